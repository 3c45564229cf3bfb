"""Plans a pool's envelope: its template, and how many workers it may have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from skyplan.engine.cost import Estimate, Footprint, added_up
from skyplan.engine.kind import Planner, Seen
from skyplan.kinds.cluster.planning.effects import diff
from skyplan.kinds.cluster.planning.estimate import estimate as cluster_estimate
from skyplan.kinds.cluster.planning.references import planned_addresses
from skyplan.kinds.cluster.planning.review import price_notices, settings_of
from skyplan.kinds.cluster.planning.templates import changed_files, footprints_of, plan_template
from skyplan.kinds.job.machines import is_billed
from skyplan.render.words import count, machine, some
from skyplan_schemas.machines import Offer
from skyplan_schemas.plan import Action, DiffItem, Notice
from skyplan_schemas.pools import PoolChange, PoolRecord, PoolRequest, PoolSize, PoolWork, WorkerState
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.templates import Template
from skyplan_schemas.world import World

from .autostop import idle_minutes, with_autostop
from .room import jobs_of, jobs_on, workers_of


def jobs_ended_with(pool: PoolRecord, state: Recorded) -> list[str]:
    jobs = jobs_of(state, pool.address)
    return sorted(job.name for job in jobs if job.progress.open_attempt or not job.progress.status.ended)


def _expected(size: PoolSize, workers: Sequence[ClusterRecord]) -> int:
    return max(size.least, min(len(workers), size.most))


def _size_in_words(size: PoolSize, template: Template) -> str:
    nodes, kind = template.request.num_nodes, machine(template.offers[0])
    shape = f"{nodes} x {kind}" if kind else count(nodes, "node")
    workers = f"{count(size.most, 'worker')} of {shape}"
    if size.least == size.most:
        return f"it keeps {workers}"
    return f"it keeps from {size.least} to {workers}, as its jobs need them"


def _diff(record: PoolRecord, size: PoolSize, template: Template) -> list[DiffItem]:
    old = record.template
    sizes = zip(record.size, size, strict=True)
    items = [DiffItem(path=f"pool.{key}", before=was, after=now) for (key, was), (_, now) in sizes if was != now]
    items += diff((old.request, old.offers[0].choice), (template.request, template.offers[0].choice), set(), set())
    secrets = {*old.request.secrets} ^ {*template.request.secrets}
    secrets |= {name for name, hashed in template.secret_hashes.items() if old.secret_hashes.get(name) != hashed}
    return items + [DiffItem(path=f"secrets.{name}", sensitive=True) for name in sorted(secrets)]


def _stopping(template: Template) -> list[Offer]:
    return [offer for offer in template.offers if template.request.resources[offer.choice].autostop]


def _autostop_in_words(minutes: float | None) -> str:
    if minutes is None:
        return "its workers lose the default autostop"
    return f"if no controller is running, workers above the minimum stop after {minutes:g} idle minutes"


def _autostop_notices(name: str, template: Template, world: World) -> Iterator[Notice]:
    stopping = _stopping(template)
    grants = (grant for offer in stopping for grant in world.traits(offer.provider).grants(template.request, offer))
    yield from (Notice(code="grants-access", name=name, message=f"creates {grant}") for grant in dict.fromkeys(grants))
    others = [offer for offer in template.offers if offer not in stopping]
    if places := sorted({offer.provider for offer in others if is_billed(offer, world.traits(offer.provider))}):
        message = (
            f"its workers on {some(places)} cannot stop themselves and keep their disks, so only a running controller"
            " shrinks the pool. Keep this machine on, or declare `controller`"
        )
        yield Notice(code="needs-controller", name=name, message=message)


class PoolPlanner(Planner[PoolRequest, PoolRecord, PoolChange]):
    def plan(self, name: str, wanted: PoolRequest | None, seen: Seen[PoolRecord] | None) -> PoolChange | None:
        record = seen.record if seen else None
        if wanted is None:
            return self._removal(record) if record else None
        template, content = plan_template(name, wanted.worker, record.template if record else None, self.world)
        self.draft.warnings += [notice.but(name=name) for notice in content.notices]
        workers = workers_of(self.world.recorded, record.address) if record else []
        guarded = self._guarded(wanted, template)
        minutes = idle_minutes(wanted.size) if guarded and _stopping(guarded) else None
        change = PoolChange(
            name=name,
            action=Action.UPDATE if record else Action.CREATE,
            reasons=self._reasons(record, wanted.size, template) if record else [_size_in_words(wanted.size, template)],
            diff=_diff(record, wanted.size, template) if record else [],
            files=changed_files(content, record.template if record else None, template),
            nodes_before=sum(len(worker.nodes) for worker in workers),
            nodes_after=_expected(wanted.size, workers) * template.offers[0].size(template.request),
            placement=template.offers[0],
            candidates=template.offers[1:],
            work=PoolWork(
                uid=record.uid if record else None, size=wanted.size, template=template, autostop_minutes=minutes
            ),
        )
        if minutes != (record.autostop_minutes if record else None):
            change = change.but(reasons=[*change.reasons, _autostop_in_words(minutes)])
        if not (change.reasons or change.diff):
            return None
        if guarded:
            self.draft.warnings += _autostop_notices(name, guarded, self.world)
        if record:
            return change
        self.draft.warnings += price_notices(name, template.offers)
        settings = settings_of(template.request.but(run=None), template.offers[0].choice)
        return change.but(settings=settings)

    def _guarded(self, wanted: PoolRequest, template: Template) -> Template | None:
        """The template of the workers above the minimum, if the default autostop applies to the pool."""
        if not wanted.default_autostop or wanted.size.least == wanted.size.most:
            return None
        return with_autostop(template, idle_minutes(wanted.size), self.world.traits)

    def _reasons(self, record: PoolRecord, size: PoolSize, template: Template) -> list[str]:
        workers = workers_of(self.world.recorded, record.address)
        busy = sorted(name for name, jobs in jobs_on(self.world.recorded, workers).items() if jobs)
        failed = [name for name, worker in record.progress.workers.items() if worker.state == WorkerState.FAILED]
        reasons = ["calls off an interrupted removal"] if record.doomed else []
        if (size.least, size.most) != (record.size.least, record.size.most):
            reasons.append(_size_in_words(size, template))
        if len(workers) > size.most and size.most < record.size.most:
            reasons.append(f"removes {count(len(workers) - size.most, 'worker')}, each once its jobs have ended")
        if template.bundle != record.template.bundle:
            reasons.append("its files have changed")
        addresses = planned_addresses(template.request.references, self.draft)
        moved = [key for key, value in addresses.items() if record.addresses.get(key, value) != value]
        if moved:
            reasons.append(f"{some(moved)} changed")
        if template != record.template or moved:
            reasons.append("each worker is brought up to date before it takes another job")
            if busy:
                reasons.append(f"the jobs that run on {some(busy)} finish first")
        elif failed:
            reasons.append(f"tries again in place of {some(failed)}, whose setup failed")
        return reasons

    def _removal(self, record: PoolRecord) -> PoolChange:
        workers = workers_of(self.world.recorded, record.address)
        jobs = jobs_ended_with(record, self.world.recorded)
        nodes = sum(len(worker.nodes) for worker in workers)
        reasons = [f"terminates {some([worker.name for worker in workers], 10)}"] if workers else []
        if jobs:
            reasons.append(f"ends {count(len(jobs), 'job')}: {some(jobs, 20)}")
        return PoolChange(
            name=record.name,
            action=Action.TERMINATE,
            destructive=bool(nodes or jobs),
            disks_lost=nodes,
            reasons=reasons,
            nodes_before=nodes,
            placement=workers[0].placement if workers else None,
            work=PoolWork(uid=record.uid, ends_jobs=jobs),
        )


def _larger(present: Footprint, new: Footprint) -> Footprint:
    """A worker that is there may stay as it is, or give its place to a new one."""

    def higher(one: float | None, other: float | None) -> float | None:
        return None if one is None or other is None else max(one, other)

    return replace(
        new,
        machines=higher(present.machines, new.machines),
        storage=higher(present.storage, new.storage),
        nodes=max(present.nodes, new.nodes),
    )


def estimate(record: PoolRecord | None, change: PoolChange | None, world: World) -> Estimate:
    workers = workers_of(world.recorded, record.address) if record else []
    estimates = [cluster_estimate(worker, None, world) for worker in workers]
    now = added_up([each.now for each in estimates])
    template, size = (change.work.template, change.work.size) if change else (None, PoolSize())
    if record and not change:
        template, size = record.template, record.size
    if template is None:
        return Estimate(now)
    singles = footprints_of(template, 1, world)
    if not size.least:
        # The controller ends the last worker once it is idle.
        singles = [replace(single, runs_unattended=False) for single in singles]
    expected = _expected(size, workers)
    is_steady = not change or (record and template == record.template and expected == len(workers))
    after = now if is_steady and len(workers) >= size.least else added_up([singles[0]] * expected)
    if after.offer:
        after = replace(after, runs_unattended=singles[0].runs_unattended)
    more = max(0, size.most - len(workers))
    peaks = [added_up([*(_larger(each.dearest, single) for each in estimates), *[single] * more]) for single in singles]
    return Estimate(now, [after, *peaks])
