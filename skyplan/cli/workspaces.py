"""The `workspace` commands, which ask a team server."""

import getpass
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from .accounts import UserName
from .administering import ServerUrl, ask, path_part, print_rows, say
from .common import Format, FormatFlag, Yes, confirm
from .server import RoleName, role_named

app = typer.Typer(help="Manage a team server's workspaces.", epilog="Example: skyplan workspace list")


class Kind(StrEnum):
    SECRET = "secret"
    VARIABLE = "variable"
    FILE = "file"


Workspace = Annotated[str, typer.Argument(help="The workspace.", metavar="WORKSPACE")]
SecretName = Annotated[str, typer.Argument(help="Its name, or a file's path in the home folder.", metavar="NAME")]
KindFlag = Annotated[Kind, typer.Option("--kind", help="A secret for specs, or a variable or file for providers.")]


def _path(workspace: str, rest: str = "") -> str:
    return f"/workspaces/{path_part(workspace)}{rest}"


def _settings_in(path: Path) -> dict[str, Any]:
    from skyplan.spec.text import read_text
    from skyplan.spec.workspace_settings import settings_from_yaml

    return settings_from_yaml(read_text(path, "settings file"), str(path)).model_dump(
        mode="json", exclude_defaults=True
    )


@app.command("list", epilog="Example: skyplan workspace list")
def list_workspaces(format: FormatFlag = Format.TEXT, server: ServerUrl = None) -> None:
    """List your workspaces, with your role in each."""
    rows = [{"name": name, "role": role} for name, role in sorted(ask(server, "GET", "/me")["roles"].items())]
    print_rows(rows, format, name="WORKSPACE", role="ROLE")


@app.command("create", epilog="Example: skyplan workspace create ml --settings ml.yaml")
def create(
    workspace: Workspace,
    settings: Annotated[Path | None, typer.Option(help="Its settings, in YAML.", metavar="PATH")] = None,
    server: ServerUrl = None,
) -> None:
    """Make a workspace."""
    ask(server, "POST", "/workspaces", json={"name": workspace, "settings": _settings_in(settings) if settings else {}})
    say(f"Made the workspace {workspace}.")


@app.command("delete", epilog="Example: skyplan workspace delete ml")
def delete(workspace: Workspace, yes: Yes = False, server: ServerUrl = None) -> None:
    """Delete a workspace that has no project."""
    path = _path(workspace)
    if not yes:
        confirm(f"This deletes {workspace}, with its members, secrets and SSH key.")
    ask(server, "DELETE", path)
    say(f"Deleted the workspace {workspace}.")


@app.command("show", epilog="Example: skyplan workspace show ml > ml.yaml")
def show(workspace: Workspace, server: ServerUrl = None) -> None:
    """Print a workspace's settings, in YAML."""
    from skyplan.spec.workspace_settings import yaml_of_settings
    from skyplan_schemas.accounts import WorkspaceInfo

    info = WorkspaceInfo.model_validate(ask(server, "GET", _path(workspace, "/settings")))
    print(yaml_of_settings(info.settings), end="")


@app.command("set", epilog="Example: skyplan workspace set ml ml.yaml")
def set_settings(
    workspace: Workspace,
    settings: Annotated[Path, typer.Argument(help="The settings, in YAML.", metavar="PATH")],
    server: ServerUrl = None,
) -> None:
    """Replace a workspace's settings."""
    info = ask(server, "PUT", _path(workspace, "/settings"), json={"settings": _settings_in(settings)})
    say(f"The workspace {workspace} is at revision {info['revision']}.")


@app.command("ssh-key", epilog="Example: skyplan workspace ssh-key ml")
def ssh_key(workspace: Workspace, server: ServerUrl = None) -> None:
    """Print the public key that the workspace's own hosts must accept."""
    print(ask(server, "GET", _path(workspace, "/ssh-key"))["key"])


@app.command("members", epilog="Example: skyplan workspace members ml")
def members(workspace: Workspace, format: FormatFlag = Format.TEXT, server: ServerUrl = None) -> None:
    """List a workspace's members."""
    print_rows(ask(server, "GET", _path(workspace, "/members")), format, user="USER", role="ROLE")


@app.command("set-member", epilog="Example: skyplan workspace set-member ml grace@example.com --role approver")
def set_member(workspace: Workspace, user: UserName, role: RoleName, server: ServerUrl = None) -> None:
    """Add a member, or change their role."""
    ask(server, "PUT", _path(workspace, "/members"), json={"user": user, "role": role_named(role)})
    say(f"{user} has the role {role} in {workspace}.")


@app.command("remove-member", epilog="Example: skyplan workspace remove-member ml grace@example.com")
def remove_member(workspace: Workspace, user: UserName, server: ServerUrl = None) -> None:
    """Remove a member, and revoke their tokens for the workspace."""
    ask(server, "DELETE", _path(workspace, "/members"), params={"user": user})
    say(f"Removed {user} from {workspace}.")


@app.command("secrets", epilog="Example: skyplan workspace secrets ml")
def secrets(workspace: Workspace, format: FormatFlag = Format.TEXT, server: ServerUrl = None) -> None:
    """List the names of a workspace's secrets."""
    print_rows(ask(server, "GET", _path(workspace, "/secrets")), format, name="NAME", kind="KIND", updated_at="SET")


@app.command("set-secret", epilog="Example: skyplan workspace set-secret ml .kube/config --kind file < kubeconfig")
def set_secret(workspace: Workspace, name: SecretName, kind: KindFlag = Kind.SECRET, server: ServerUrl = None) -> None:
    """Store a secret from standard input. It is never shown again."""
    from skyplan_schemas.accounts import SecretKind, as_typed

    path = _path(workspace, "/secrets")
    if "=" in name:
        raise typer.BadParameter("give only the name. The value is read from standard input.", param_hint="NAME")
    if not sys.stdin.isatty():
        value = sys.stdin.buffer.read().decode(errors="surrogateescape")
    elif kind == Kind.FILE:
        raise typer.BadParameter("a file is read from standard input, as with: < PATH", param_hint="--kind")
    else:
        value = getpass.getpass("Value: ")
    ask(server, "PUT", path, json={"kind": kind, "name": name, "value": as_typed(SecretKind(kind), value)})
    say(f"Stored the {kind} {name} in {workspace}.")


@app.command("remove-secret", epilog="Example: skyplan workspace remove-secret ml HF_TOKEN")
def remove_secret(
    workspace: Workspace, name: SecretName, kind: KindFlag = Kind.SECRET, server: ServerUrl = None
) -> None:
    """Remove a secret."""
    ask(server, "DELETE", _path(workspace, "/secrets"), params={"kind": kind, "name": name})
    say(f"Removed the {kind} {name} from {workspace}.")


@app.command("audit", epilog="Example: skyplan workspace audit ml --action refused")
def audit(
    workspace: Annotated[
        str | None, typer.Argument(help="By default, the whole server.", metavar="[WORKSPACE]")
    ] = None,
    user: Annotated[str, typer.Option(help="Only this user.", metavar="NAME", show_default=False)] = "",
    action: Annotated[str, typer.Option(help="Only this action.", metavar="TEXT", show_default=False)] = "",
    limit: Annotated[int, typer.Option(min=1, help="How many entries.", metavar="N")] = 100,
    format: FormatFlag = Format.TEXT,
    server: ServerUrl = None,
) -> None:
    """Print the audit log, newest first."""
    path, wanted = "/audit" if workspace is None else _path(workspace, "/audit"), {"user": user, "action": action}
    entries: list[dict[str, Any]] = []
    while len(entries) < limit and (page := ask(server, "GET", path, params=wanted)):
        entries += page
        wanted["before"] = page[-1]["id"]
    columns = {key: key.upper() for key in ("user", "workspace", "action", "target", "detail")}
    print_rows(entries[:limit], format, at="TIME", **columns)
