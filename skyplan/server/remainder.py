"""An apply that was cut short is planned again. The new plan may only be what is left of the one that was agreed."""

from skyplan_schemas.addresses import KindName
from skyplan_schemas.plan import Action, Change, Cost, Plan


def _is_dearer(new: Cost, agreed: Cost) -> bool:
    return agreed.at_most is not None and (new.at_most is None or new.at_most > agreed.at_most + 1e-6)


def _excess_of(new: Change, agreed: Change | None) -> str | None:
    if agreed is None:
        # The machines of a create that was cut short are removed as a stray.
        return None if new.kind == KindName.STRAY else "was not in it"
    if new.removes and not agreed.removes:
        return "would be removed"
    if new.disks_lost > agreed.disks_lost or (new.destructive and not agreed.destructive):
        return "would lose more"
    if _is_dearer(new.hourly_cost, agreed.hourly_cost) or _is_dearer(new.storage_cost, agreed.storage_cost):
        return "would cost more"
    if new.node_ids(Action.TERMINATE) - agreed.node_ids(Action.TERMINATE):
        return "would lose other machines"
    if new.job and not agreed.job:
        return "would run its job again"
    return None


def excess(new: Plan, agreed: Plan) -> str | None:
    """What the new plan does beyond the agreed one."""
    changes = {change.address: change for change in agreed.changes}
    for change in new.changes:
        if fault := _excess_of(change, changes.get(change.address)):
            return f"{change.address} {fault}"
    if set(new.basis.expired_results) - set(agreed.basis.expired_results):
        return "more results would be deleted"
    return None
