"""The `state` commands, import and force-unlock."""

import time
from typing import Annotated

import typer

from .common import ClusterName, Common, Format, FormatFlag, LockTimeout, Yes, command, duration

app = typer.Typer(help="Look into the state, or repair it.", epilog="Example: skyplan state list")
top = typer.Typer()


@command(app, "list", example="skyplan state list")
def list_names(common: Common) -> None:
    """Print the name of each cluster in the state, and the address of every other resource."""
    from skyplan_schemas.addresses import KindName

    addresses = sorted(common.open().home.read().by_address())
    for address in addresses:
        if address.kind != KindName.STRAY:
            print(address.name if address.kind == KindName.CLUSTER else address)


@command(app, example="skyplan state show trainer")
def show(common: Common, name: ClusterName) -> None:
    """Print all that the state holds about a resource, as JSON."""
    from skyplan.operations.outcomes import with_seen_outcomes
    from skyplan.operations.repairs import find_record
    from skyplan.render.as_json import dumps

    project = common.open()
    state = with_seen_outcomes(project, project.home.read())
    print(dumps(find_record(state, name, "state show").model_dump(mode="json")))


@command(app, example="skyplan state history")
def history(common: Common, format: FormatFlag = Format.TEXT) -> None:
    """List who applied what, and when."""
    from skyplan.render import as_json, terminal

    entries = common.open().home.history()
    if format == Format.JSON:
        print(as_json.dumps({"format_version": 1, "history": [entry.model_dump() for entry in entries]}))
        return
    rows = [
        [time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(entry.at)), entry.who, entry.command, ", ".join(entry.events)]
        for entry in entries
    ]
    terminal.show(terminal.table(["WHEN (UTC)", "WHO", "COMMAND", "WHAT"], rows))


@command(app, example="skyplan state rm trainer")
def rm(common: Common, name: ClusterName, yes: Yes = False, lock_timeout: LockTimeout = "0s") -> None:
    """Forget a cluster, or volume/NAME. Nothing is terminated, and it keeps billing."""
    from skyplan.operations.repairs import forget
    from skyplan.render import terminal

    terminal.show(forget(common.open(), name, duration("--lock-timeout", lock_timeout)))


@command(app, example="skyplan state recover")
def recover(common: Common, yes: Yes = False, lock_timeout: LockTimeout = "0s") -> None:
    """Rebuild the state from the machines' tags and markers, and take them over from any other copy."""
    from skyplan.operations.recover import recover_state
    from skyplan.operations.session import writing
    from skyplan.render import terminal

    with writing(common.open(), "state recover", duration("--lock-timeout", lock_timeout)) as session:
        report = recover_state(session)
    terminal.show(report.lines)
    terminal.show((f"Warning: {warning}" for warning in report.warnings), stderr=True)
    if not report.complete:
        raise typer.Exit(1)


@command(app, example="skyplan state migrate --from s3://old-bucket/skyplan")
def migrate(
    common: Common,
    source: Annotated[
        str | None, typer.Option("--from", help="The bucket that has it now, or SERVER/w/WORKSPACE.", metavar="URL")
    ] = None,
    lock_timeout: LockTimeout = "0s",
) -> None:
    """Move the state to where the spec's `backend` says, or beside the spec if it has none."""
    from skyplan.render import terminal
    from skyplan_state import moving

    from .remote import moving as with_server

    project, timeout = common.open(), duration("--lock-timeout", lock_timeout)
    origin = with_server.backend_at(source) if source else moving.where_stub_points(project.local_home)
    if any(backend and backend.server for backend in (origin, project.backend)):
        place = with_server.migrate(common, project, origin, timeout)
    else:
        place = moving.migrate(project.local_home, project.backend, origin, timeout)
    terminal.show([f"The state is now {place}. The old place holds a stub that points there."])


@command(top, "import", example="skyplan import trainer i-0abc i-0def")
def import_machines(
    common: Common,
    name: ClusterName,
    ids: Annotated[list[str], typer.Argument(help="The machines, the head first.", metavar="ID...")],
    yes: Yes = False,
    lock_timeout: LockTimeout = "0s",
) -> None:
    """Adopt existing machines as a cluster of the spec. From then on, destroy terminates them."""
    from skyplan.operations.repairs import import_cluster
    from skyplan.operations.session import writing
    from skyplan.render import terminal

    with writing(common.open(), "import", duration("--lock-timeout", lock_timeout)) as session:
        terminal.show(import_cluster(session, name, ids))


@command(top, "force-unlock", example="skyplan force-unlock")
def force_unlock(common: Common, yes: Yes = False) -> None:
    """End every lease on a shared state at once. Each holder stops at its next write."""
    from skyplan.render import terminal

    holder = common.open().home.force_unlock()
    terminal.show([f"Ended the lease of {holder}." if holder else "The state is not locked."])
