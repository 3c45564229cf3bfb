"""comment and schema."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan.ci import actions
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError

from .common import Common, command

if TYPE_CHECKING:
    from skyplan_schemas.plan import Plan

app = typer.Typer()


class Forge(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"


class Document(StrEnum):
    SPEC = "spec"
    PLAN = "plan"
    STATUS = "status"
    COST = "cost"


def post_comment(
    common: Common,
    make: Callable[[], "Plan"] | None,
    forge: Forge | None,
    repo: str | None,
    pr: int | None,
    api_url: str | None,
) -> None:
    """With no way to make a plan, it says that planning failed."""
    from skyplan.ci.comments import ForbiddenError, post_failure, post_plan
    from skyplan.ci.forges import find_thread
    from skyplan.render.terminal import show

    def say(text: str) -> None:
        show([text], stderr=True)

    thread = find_thread(Caller.of_process().environ, forge, repo, pr, api_url)
    try:
        if make is None:
            project = common.project or common.open().name
            done = post_failure(thread, project, say)
        else:
            made = make()
            project, done = made.project, post_plan(thread, made, say)
    except ForbiddenError as error:
        # Every pull request from a fork has such a token, and must not fail for it.
        message = f"no comment was posted. {error.message}. {error.hint}"
        actions.annotate("warning", message)
        say(f"Warning: {message}")
    else:
        show([f'{done} the comment for "{project}".'])


@command(app, example="skyplan plan --out pr.plan && skyplan comment pr.plan")
def comment(
    common: Common,
    saved: Annotated[Path | None, typer.Argument(help="A file from `plan --out`.", metavar="[FILE]")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Say that planning failed, in place of a plan.")] = False,
    forge: Annotated[Forge | None, typer.Option(help="The default is the one that runs this job.")] = None,
    repo: Annotated[str | None, typer.Option(help="The repository.", metavar="OWNER/NAME")] = None,
    pr: Annotated[int | None, typer.Option(min=1, help="The pull or merge request.", metavar="NUMBER")] = None,
    api_url: Annotated[str | None, typer.Option(help="The forge's API.", metavar="URL")] = None,
) -> None:
    """Post a plan on a pull request, or update the one posted before.

    The token is read from GITHUB_TOKEN or GITLAB_TOKEN. With no FILE, it plans first.
    """
    import skyplan
    from skyplan.operations.saved_plan import read_plan

    def make() -> "Plan":
        return read_plan(saved).plan if saved else skyplan.plan(common.open())

    if saved and failed:
        raise SkyplanError("--failed posts no plan", "Give FILE or --failed, not both.")
    post_comment(common, None if failed else make, forge, repo, pr, api_url)


@command(app, example="skyplan schema > skyplan.schema.json")
def schema(
    common: Common,
    document: Annotated[
        Document, typer.Argument(help="spec, plan, status or cost.", metavar="[DOCUMENT]")
    ] = Document.SPEC,
) -> None:
    """Print a JSON Schema: the spec's, or that of --format json."""
    from skyplan.render.as_json import dumps
    from skyplan.render.json_schema import SCHEMAS

    print(dumps(SCHEMAS[document]()))
