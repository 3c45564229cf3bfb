"""Before a state moves to or from a team server: whether its new keeper can see and reach every machine."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

from skyplan.concurrency.threads import parallel_map
from skyplan.engine.kind import Seen
from skyplan.kinds import all_kinds
from skyplan_schemas.controller_records import declared_in
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.states import Power
from skyplan_state.database import read_recorded
from skyplan_state.state_object import opened_copy

from .access import transport_to
from .project import Project
from .session import Session

_FIRST = "With `backend` as it was,"


def _settings_problems(project: Project, state: Recorded) -> Iterator[Problem]:
    if (workspace := project.caller.workspace) is None:
        return
    if declared_in(state):
        message = "the project has a controller on a machine of its own, and on a server the server is the controller"
        yield Problem(message, f"{_FIRST} remove `controller` from the spec and apply.")
    theirs = workspace.settings.provider_entries
    for name in sorted(state.providers_in_use()):
        kind = state.providers[name].type if name in state.providers else name
        if name not in theirs or theirs[name].type != kind:
            yield Problem(
                f'the project has resources on the provider "{name}", and the workspace has no {kind} of that name',
                "Add it to the workspace's `providers`, with credentials for the same account.",
            )


def _login_problem(session: Session, keeper: str, record: ClusterRecord) -> Problem | None:
    running = [node.rank for node in record.live_nodes if node.status == Power.RUNNING]
    try:
        traits = session.providers.traits(record.placement.provider)
        if traits.needs_key and record.public_key:
            key = session.local_inputs.public_key(record.request.ssh)
            admitted = [known.split()[:2] for known in (record.public_key, *record.request.ssh.authorized_keys)]
            if key.split() not in admitted:
                hint = f"{_FIRST} add this key to `ssh.authorized_keys` and apply:\n  {key}"
                return Problem(f'"{record.name}" does not accept the SSH key of {keeper}', hint)
            if key.split() != admitted[0] and len(running) < len(record.live_nodes):
                message = f'"{record.name}" is not running, so the SSH key of {keeper} cannot be tried on it'
                return Problem(message, f"{_FIRST} start it. It can be stopped again after the move.")
        for rank in running:
            transport_to(session, record, rank).close()
    except SkyplanError as error:
        return Problem(f'{keeper} cannot log in to "{record.name}": {error.message}', error.hint)
    return None


def _is_missing(state: Recorded, seen: Seen[Any]) -> bool:
    record = seen.record
    if isinstance(record, ClusterRecord):
        return len(record.live_nodes) < len(state.clusters[record.uid].live_nodes)
    return any((drift.path, drift.found) == ("status", "deleted") for drift in seen.drift)


def _machine_problems(session: Session, keeper: str) -> Iterator[Problem]:
    clusters = []
    for seen in session.seen(session.world(session.observe())):
        record = seen.record
        if seen.unknown:
            hint = "Give it credentials for the same account."
            yield Problem(f"{keeper} cannot see {record.address}: {seen.unknown}", hint)
        elif _is_missing(session.state, seen):
            yield Problem(
                f"{keeper} does not find {record.address}, and so would make it again",
                f"It needs the same account, and `local` machines cannot move. {_FIRST} apply if it is gone already,"
                " or destroy it.",
            )
        elif isinstance(record, ClusterRecord) and record.live_nodes:
            clusters.append(record)
    for found in parallel_map(partial(_login_problem, session, keeper), clusters, 16):
        if found:
            yield found if isinstance(found, Problem) else found.problems[0]


def require_takeover(project: Project, data: bytes) -> None:
    """`project` is as its new keeper has it, and `data` is the state's file."""
    keeper = "the server" if project.caller.workspace else "this machine"
    # Each kind brings the type of its records.
    all_kinds()
    with opened_copy(data, "that is to move") as db:
        state = read_recorded(db, project.name)
    if not (problems := list(_settings_problems(project, state))):
        with closing(Session(project, state)) as session:
            problems = list(_machine_problems(session, keeper))
    if problems:
        raise ProblemsError([*problems, Problem("the state was not moved", "Then run `skyplan state migrate` again.")])
