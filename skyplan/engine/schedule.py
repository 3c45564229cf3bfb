"""Runs a plan's changes side by side. One failure stops only what waits for it."""

import queue
import threading
import traceback
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

from skyplan_schemas.addresses import Address
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.plan import Change, Plan
from skyplan_schemas.records import Recorded

from .events import Billing, EventKind, Outcome
from .kind import Kinds
from .preconditions import claimed_by
from .run import Run

# Each release rewrites the whole claim, so those of changes that end close together are made as one.
_RELEASE_SECONDS = 0.5


def _carry_out(run: Run, batch: Sequence[Change], kinds: Kinds) -> SkyplanError | None:
    try:
        for change in batch:
            run.say(EventKind.BEGIN, change.name, change.action.value)
        kinds[batch[0].kind].apply_batch(run, batch)
    except SkyplanError as error:
        return ProblemsError(Problem(run.mask(found.message), run.mask(found.hint)) for found in error.problems)
    except Exception as error:
        # A defect here or in a plugin must not keep the other changes from finishing.
        run.say(EventKind.DEFECT, batch[0].name, traceback.format_exc())
        return SkyplanError(
            run.mask(f"unexpected {type(error).__name__}: {error}"), "This is a bug. The run's log has the details."
        )
    return None


def _batches(changes: Iterable[Change], state: Recorded, kinds: Kinds) -> Iterable[list[Change]]:
    batches: dict[object, list[Change]] = {}
    for change in changes:
        name = kinds[change.kind].batch_of(change, state)
        batches.setdefault(change.address if name is None else (change.kind, name), []).append(change)
    return batches.values()


def _billing(run: Run, outcome: Outcome, kinds: Kinds) -> list[Billing]:
    troubled = [change for change, _ in (*outcome.failed, *outcome.skipped)]
    addresses, uids = {change.address for change in troubled}, {change.work.uid for change in troubled}
    return [
        billing
        for record in run.store.read().records()
        if record.address in addresses or record.parent in addresses or record.uid in uids
        if (billing := kinds[record.kind].billing(record))
    ]


def run_changes(run: Run, plan: Plan, kinds: Kinds, parallelism: int) -> Outcome:
    changes = {change.address: change for change in plan.changes}
    order = TopologicalSorter({key: change.work.after for key, change in changes.items()})
    order.prepare()
    outcome = Outcome()
    finished: queue.SimpleQueue[tuple[list[Change], SkyplanError | None]] = queue.SimpleQueue()
    ready: deque[list[Change]] = deque()
    undone: set[Address] = set()
    freed: set[Address] = set()
    active = 0
    holders = Counter(address for change in plan.changes for address in claimed_by(change))

    def work(batch: list[Change]) -> None:
        finished.put((batch, _carry_out(run, batch, kinds)))

    def skips(change: Change) -> bool:
        blocker = next((changes[key].name for key in change.work.after if key in undone), None)
        if not (blocker or run.halt.is_set()):
            return False
        reason = f'it waits for "{blocker}"' if blocker else "interrupted"
        outcome.skipped.append((change, reason))
        run.say(EventKind.SKIPPED, change.name, reason)
        undone.add(change.address)
        order.done(change.address)
        return True

    def note_end(change: Change, error: SkyplanError | None) -> None:
        if error:
            outcome.failed.append((change, error))
            undone.add(change.address)
            run.say(EventKind.FAILED, change.name, error.message)
        else:
            outcome.done.append(change)
            run.say(EventKind.DONE, change.name, change.action.value)
        order.done(change.address)
        # Other writers need not wait for the rest of the plan.
        holders.subtract(claimed_by(change))
        freed.update(address for address in claimed_by(change) if not holders[address])

    while order.is_active():
        if addresses := order.get_ready():
            ready += _batches([changes[address] for address in addresses], run.store.read(), kinds)
        if ready and active < parallelism:
            if batch := [change for change in ready.popleft() if not skips(change)]:
                active += 1
                threading.Thread(target=work, args=[batch], daemon=True).start()
            continue
        try:
            batch, error = finished.get(timeout=_RELEASE_SECONDS if freed else None)
        except queue.Empty:
            run.store.release(frozenset(freed))
            freed.clear()
            continue
        active -= 1
        for change in batch:
            note_end(change, error)
    outcome.billing = _billing(run, outcome, kinds)
    return outcome
