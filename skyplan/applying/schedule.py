"""Runs a plan's changes side by side. One failure stops only what waits for it."""

import queue
import threading
import traceback
from collections import deque
from graphlib import TopologicalSorter

from skyplan.planning import cost
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.plan import Change, Plan

from . import buckets, volumes
from .cluster import apply_cluster
from .events import Billing, Outcome
from .run import Applier, Run
from .strays import apply_stray

APPLIERS: dict[str, Applier] = {"cluster": apply_cluster, "stray": apply_stray, **volumes.APPLIERS, **buckets.APPLIERS}


def _carry_out(run: Run, change: Change) -> SkyplanError | None:
    try:
        run.say("begin", change.name, change.action.value)
        APPLIERS[change.kind](run, change)
    except SkyplanError as error:
        return ProblemsError(Problem(run.mask(found.message), run.mask(found.hint)) for found in error.problems)
    except Exception as error:
        # A defect here or in a plugin must not keep the other clusters from finishing.
        run.say("defect", change.name, traceback.format_exc())
        return SkyplanError(
            run.mask(f"unexpected {type(error).__name__}: {error}"), "This is a bug. The run's log has the details."
        )
    return None


def _billing(run: Run, outcome: Outcome) -> list[Billing]:
    troubled = [change for change, _ in (*outcome.failed, *outcome.skipped)]
    names = {change.name for change in troubled}
    uids = {change.work.uid for change in troubled}
    return [
        Billing(
            record.name,
            record.placement.infra,
            [n.id for n in record.nodes],
            cost.hourly_now(record),
            bool(record.intent),
        )
        for record in run.store.read().clusters.values()
        if (record.name in names or record.uid in uids) and (record.nodes or record.intent)
    ]


def run_changes(run: Run, plan: Plan, parallelism: int) -> Outcome:
    changes = {change.key: change for change in plan.changes}
    order = TopologicalSorter({key: change.work.after for key, change in changes.items()})
    order.prepare()
    outcome = Outcome()
    finished: queue.SimpleQueue[tuple[Change, SkyplanError | None]] = queue.SimpleQueue()
    ready: deque[str] = deque()
    undone: set[str] = set()
    active = 0

    def work(change: Change) -> None:
        finished.put((change, _carry_out(run, change)))

    while order.is_active():
        ready += order.get_ready()
        if ready and active < parallelism:
            change = changes[ready.popleft()]
            blocker = next((changes[key].name for key in change.work.after if key in undone), None)
            if blocker or run.halt.is_set():
                reason = f'it waits for "{blocker}"' if blocker else "interrupted"
                outcome.skipped.append((change, reason))
                run.say("skipped", change.name, reason)
                undone.add(change.key)
                order.done(change.key)
            else:
                active += 1
                threading.Thread(target=work, args=[change], daemon=True).start()
            continue
        change, error = finished.get()
        active -= 1
        if error:
            outcome.failed.append((change, error))
            undone.add(change.key)
            run.say("failed", change.name, error.message)
        else:
            outcome.done.append(change)
            run.say("done", change.name, change.action.value)
        order.done(change.key)
    outcome.billing = _billing(run, outcome)
    return outcome
