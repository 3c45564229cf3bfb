"""plan and comment. The server makes the plan, and it is shown here as a local one is."""

import json
from pathlib import Path
from typing import Any

import typer
from pydantic import TypeAdapter

from skyplan.operations.project import open_project
from skyplan.operations.saved_plan import parse_plan, refuse_to_overwrite, write_plan
from skyplan.provider.registry import installed
from skyplan.remote.calls import call, request_for
from skyplan.remote.project import RemoteProject
from skyplan.remote.saved_plans import copy_for_file
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.plan import Plan
from skyplan_schemas.remote import Channel

from ..common import Common
from ..planning import PlanFormat, check_plan_flags, conclude_plan
from ..pull_requests import post_comment
from .commands import local_spec


def require_built_in_providers(common: Common) -> None:
    providers = open_project(common.file, common.inputs()).desired.providers
    if unknown := [name for name, entry in providers.items() if entry.type not in installed()]:
        raise SkyplanError(
            f'--base does not ask the server, and only the workspace knows the provider "{unknown[0]}"',
            "Leave out --base to have the server make the plan. With --offline it uses no credentials.",
        )


def _made(project: RemoteProject, common: Common, out: Path | None = None, **flags: Any) -> Plan:
    if out:
        refuse_to_overwrite(out)
    is_destroy, is_narrowed = bool(flags.get("destroy")), bool(flags.get("target") or flags.get("exclude"))
    spec = local_spec(project, common, may_be_broken=is_destroy)
    source = spec.send(spec.spec_alone() if is_destroy else spec.with_files(is_narrowed=is_narrowed))
    arguments = flags | {"keep": bool(out) and not flags["offline"], "errors_as_json": True}
    said = bytearray()
    status = call(project, request_for("plan", arguments, source, shown=[Channel.STDERR]), stdout=said.extend)
    if status:
        if said.startswith(b"["):
            raise ProblemsError(TypeAdapter(list[Problem]).validate_python(json.loads(said)))
        raise typer.Exit(status)
    text, _, stored = said.decode().partition("\n")
    if out:
        write_plan(copy_for_file(project, text, json.loads(stored)["id"] if stored else None), out)
    return parse_plan(text, "on the server").plan


def plan(
    project: RemoteProject, common: Common, *, format: PlanFormat, detailed_exitcode: bool, base: None, **flags: Any
) -> None:
    is_blind, redoes = flags["no_refresh"] or flags["offline"], bool(flags["replace"] or flags["rerun"])
    check_plan_flags(refresh_only=flags["refresh_only"], destroy=flags["destroy"], is_blind=is_blind, redoes=redoes)
    made = _made(project, common, **flags)
    conclude_plan(made, format, detailed_exitcode=detailed_exitcode, refresh_only=flags["refresh_only"])


def comment(project: RemoteProject, common: Common, *, saved: None, failed: bool, **where: Any) -> None:
    post_comment(common, lambda: _made(project, common), **where)
