"""Tells the server what a project can cost and which providers it uses."""

from skyplan.operations.commitment import commitment_of
from skyplan.operations.session import Session, reading
from skyplan_schemas.plan import Plan
from skyplan_schemas.world import Observation

from .context import Context


def settle_in(context: Context, session: Session, *, refresh: bool = False) -> None:
    """Call it before the state is read again. With `refresh`, machines that have stopped by themselves do not count."""
    version = context.host.state_version
    world = session.world(session.observe() if refresh else Observation())
    seen = session.seen(world) if refresh else []
    committed = commitment_of(Plan(project=context.task.project), seen, session.kinds, world).before
    context.host.ask("settle", committed=committed, providers=sorted(session.state.providers_in_use()), version=version)


def settle(context: Context) -> None:
    with reading(context.project) as session:
        settle_in(context, session)
