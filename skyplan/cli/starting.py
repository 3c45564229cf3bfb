"""init, validate and check."""

from contextlib import suppress
from pathlib import Path

import typer

from skyplan_schemas.errors import SkyplanError

from .common import Common, command

app = typer.Typer()


@command(app, example="skyplan init --project vision")
def init(common: Common) -> None:
    """Write a starter spec that runs on this machine."""
    from skyplan.render.as_json import dumps
    from skyplan.render.json_schema import spec_schema
    from skyplan.render.terminal import show
    from skyplan.spec.document import find_spec, folder_of, slug

    path = find_spec(common.file or Path()) or (common.file or Path()) / "skyplan.yaml"
    name = slug(common.project or folder_of(path).name) or "starter"
    text = Path(__file__).with_name("starter.yaml").read_text().replace("PROJECT", f'"{name}"')
    try:
        with path.open("x") as file:
            file.write(text)
        with suppress(FileExistsError), path.with_name("skyplan.schema.json").open("x") as file:
            print(dumps(spec_schema()), file=file)
    except FileExistsError:
        raise SkyplanError(f"{path} already exists", "Edit it, or name another file with -f.") from None
    except OSError as error:
        raise SkyplanError(f"cannot write {path}: {error.strerror}", "Check the path.") from None
    flag = f" -f {path}" if common.file else ""
    show([f"Wrote {path}, and a schema for your editor. Next: skyplan apply{flag}"])


@command(app, example="skyplan validate --var stage=dev")
def validate(common: Common) -> None:
    """Check the spec alone, with no network and no state."""
    from skyplan.render.terminal import show
    from skyplan.render.words import count

    project = common.open()
    sizes = {kind: len(project.desired.requests.get(kind, ())) for kind in ("cluster", "job", "pool", "service")}
    counts = [count(size, kind) for kind, size in sizes.items() if size] or [count(0, "cluster")]
    show([f'The spec is valid: the project "{project.name}" has {", ".join(counts)}.'])


@command(app, example="skyplan check")
def check(common: Common) -> None:
    """Say for each provider who you are, or what is missing."""
    from skyplan.operations.check import check_providers
    from skyplan.render.terminal import line, show
    from skyplan.spec.document import find_spec

    verdicts = check_providers(common.caller, common.open() if find_spec(common.file) else None)
    width = max(len(verdict.name) for verdict in verdicts)
    for verdict in verdicts:
        failure = ("FAIL", "red") if verdict.needed else ("--  ", "dim")
        word = ("ok  ", "green") if verdict.ok else failure
        detail = "\n".join(filter(None, [verdict.message, verdict.hint])).replace("\n", "\n" + " " * (width + 8))
        show([line(word, f"  {verdict.name:{width}}  {detail}")])
    if any(verdict.needed and not verdict.ok for verdict in verdicts):
        raise typer.Exit(1)
