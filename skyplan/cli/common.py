"""The flags that every command takes, and others that several share."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skyplan_schemas.caller import Caller
from skyplan_schemas.env_limits import is_utf8
from skyplan_schemas.errors import SkyplanError

from .remote.dispatch import ran_remotely

if TYPE_CHECKING:
    from skyplan.operations.project import Project
    from skyplan.spec.inputs import Inputs

Command = Callable[..., None]


def _option(*names: str, help: str, metavar: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Spec", show_default=False)


@dataclass(frozen=True)
class Common:
    files: Annotated[
        list[Path] | None,
        _option("-f", "--file", help="The spec. By default, the nearest skyplan.yaml here or above.", metavar="PATH"),
    ] = None
    project: Annotated[str | None, _option("--project", help="Override the spec's project.", metavar="NAME")] = None
    var: Annotated[list[str] | None, _option("--var", help="Set a variable.", metavar="NAME=VALUE")] = None
    var_file: Annotated[list[Path] | None, _option("--var-file", help="Read variables from YAML.", metavar="PATH")] = (
        None
    )
    env: Annotated[list[str] | None, _option("--env", help="Set an entry of envs.", metavar="NAME[=VALUE]")] = None
    secret: Annotated[
        list[str] | None, _option("--secret", help="Pass a secret from the environment.", metavar="NAME[=VALUE]")
    ] = None
    env_file: Annotated[list[Path] | None, _option("--env-file", help="Read envs and secrets.", metavar="PATH")] = None

    def __post_init__(self) -> None:
        if len(distinct := list(dict.fromkeys(self.files or ()))) > 1:
            raise SkyplanError(
                f"-f was given more than once: {', '.join(map(str, distinct))}",
                "A project has one spec. List the other files under its `include`, or pass variables with --var-file.",
            )

    @property
    def file(self) -> Path | None:
        return self.files[0] if self.files else None

    @property
    def caller(self) -> Caller:
        return Caller.of_process()

    def inputs(self) -> "Inputs":
        from skyplan.spec.inputs import Inputs

        return Inputs(
            self.caller,
            self.project,
            _pairs("--var", self.var, from_environment=False),
            self.var_file or (),
            _pairs("--env", self.env),
            _pairs("--secret", self.secret),
            self.env_file or (),
        )

    def open(self) -> "Project":
        from skyplan.operations.project import open_project

        project = open_project(self.file, self.inputs())
        if self.file is None and project.folder != Path.cwd():
            from skyplan.render.terminal import show

            show([f"Using the spec in {os.path.relpath(project.folder)}{os.sep}."], stderr=True)
        return project


@dataclass(frozen=True)
class TaskFlags(Common):
    """For plan and apply, which can also try a task file on other machines."""

    gpus: Annotated[
        str | None, _option("--gpus", help="For a task file: other accelerators, such as A100:8.", metavar="GPUS")
    ] = None
    infra: Annotated[
        str | None, _option("--infra", help="For a task file: another PROVIDER[/REGION[/ZONE]].", metavar="PLACE")
    ] = None
    use_spot: Annotated[
        bool | None, _option("--use-spot/--no-use-spot", help="For a task file: spot machines, or not.", metavar="")
    ] = None

    def inputs(self) -> "Inputs":
        given = {"accelerators": self.gpus, "infra": self.infra, "use_spot": self.use_spot}
        return replace(super().inputs(), resources={key: str(v) for key, v in given.items() if v is not None})


def _pairs(flag: str, words: list[str] | None, *, from_environment: bool = True) -> dict[str, str]:
    pairs = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals and not (from_environment and name in os.environ):
            # A mistyped --secret may be the secret itself, so it is not repeated.
            shown = flag if flag == "--secret" and not name.isupper() else f"{flag} {name}"
            hint = f"Write {flag} NAME=VALUE, or export NAME." if from_environment else f"Write {flag} NAME=VALUE"
            raise SkyplanError(f"{shown} has no value", hint)
        pairs[name] = value if equals else os.environ[name]
        if flag != "--secret" and not is_utf8(name + pairs[name]):
            shown = f"{flag} {name}" if is_utf8(name) else flag
            raise SkyplanError(f"{shown} was given bytes that are not UTF-8", "Check the terminal's encoding.")
    return pairs


@functools.cache
def _parameters_of(flags: type[Common]) -> list[inspect.Parameter]:
    return list(inspect.signature(flags).parameters.values())


def command(
    app: typer.Typer, name: str | None = None, *, example: str, **settings: Any
) -> Callable[[Command], Command]:
    """Register a command whose first parameter gets the common flags. A project on a server has it run there."""

    def register(function: Command) -> Command:
        first, *own = inspect.signature(function).parameters.values()
        flags = TaskFlags if first.annotation is TaskFlags else Common
        shared = _parameters_of(flags)

        @functools.wraps(function)
        def run(ctx: typer.Context, **values: Any) -> None:
            common = flags(**{parameter.name: values.pop(parameter.name) for parameter in shared})
            if not ran_remotely(ctx.command_path.removeprefix(f"{ctx.find_root().info_name} "), common, values):
                function(common, **values)

        context = inspect.Parameter("ctx", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
        parameters = [context, *own, *shared]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        # click cuts a summary that it derives, and wraps one that it is given.
        settings.setdefault(
            "short_help", (inspect.getdoc(function) or "").partition("\n")[0].partition(". ")[0].rstrip(".") + "."
        )
        app.command(name or function.__name__.replace("_", "-"), epilog=f"Example: {example}", **settings)(run)
        return function

    return register


def complete_cluster(ctx: typer.Context, incomplete: str) -> list[str]:
    return _complete(ctx, incomplete, {"cluster"})


def complete_job(ctx: typer.Context, incomplete: str) -> list[str]:
    return _complete(ctx, incomplete, {"cluster", "job", "pool", "service"})


def _complete(ctx: typer.Context, incomplete: str, kinds: set[str]) -> list[str]:
    from skyplan.operations.project import open_project
    from skyplan.spec.inputs import Inputs

    names: set[str] = set()
    try:
        file = next(iter(ctx.params.get("files") or ()), None)
        project = open_project(Path(file) if file else None, Inputs(Caller.of_process(), ctx.params.get("project")))
        # A bucket is too slow to ask at each press of Tab.
        if not project.backend:
            names |= {record.name for record in project.home.read().records() if record.kind in kinds}
        names |= {address.name for address in project.desired.by_address if address.kind in kinds}
    except SkyplanError:
        pass
    return sorted(name for name in names if name.startswith(incomplete))


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def _names(flag: str, help: str, metavar: str = "NAME") -> Any:
    return typer.Option(flag, help=help, metavar=metavar, autocompletion=complete_cluster, show_default=False)


ClusterName = Annotated[str, typer.Argument(help="The cluster.", metavar="NAME", autocompletion=complete_cluster)]
FormatFlag = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Yes = Annotated[bool, typer.Option("-y", "--auto-approve", help="Do not ask.")]
LockTimeout = Annotated[str, typer.Option(help="How long to wait for another run, such as 10m.", metavar="TIME")]
Targets = Annotated[list[str] | None, _names("--target", "Only this cluster, and what it needs.")]
Excludes = Annotated[list[str] | None, _names("--exclude", "Not this cluster, nor what needs it.")]
Replaces = Annotated[list[str] | None, _names("--replace", "Give this cluster new machines.")]
Reruns = Annotated[list[str] | None, _names("--rerun", "Run its stages and job, or one stage, again.", "NAME[:STAGE]")]


def duration(flag: str, text: str) -> float:
    from skyplan_schemas.quantities import seconds

    try:
        return seconds(text)
    except ValueError:
        raise SkyplanError(f'{flag}: "{text}" is not a length of time', "Write it like 90s or 10m.") from None


def require_terminal(approved: bool) -> None:
    if not approved and not (sys.stdin and sys.stdin.isatty()):
        raise SkyplanError("there is no terminal to ask for approval", "Nothing was changed. Pass -y to go ahead.")


def confirm(question: str, word: str = "yes") -> None:
    require_terminal(False)
    print(f'\n{question} Type "{word}" to go ahead: ', end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline().strip()
    if answer != word and not (word == "yes" and answer.lower() in ("y", "yes")):
        raise SkyplanError("cancelled", "Nothing was changed.")
