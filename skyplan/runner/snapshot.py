"""One look at a project for the dashboard. Status, use, cost and the budget share one listing of each provider."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from skyplan.kinds.cluster.status import cluster_status
from skyplan.kinds.job.status import status_of
from skyplan.operations.job_names import in_order
from skyplan.operations.report import report_in
from skyplan.operations.session import Session, reading
from skyplan.operations.spending import Ledger, ledger_in
from skyplan.operations.use import use_in
from skyplan.server.dashboard.periods import spread
from skyplan.server.dashboard.snapshots import (
    DAY,
    KEPT_PERIODS,
    Activity,
    Job,
    Jobs,
    Look,
    Readings,
    Resources,
    Spend,
    Summary,
)
from skyplan_schemas.addresses import Address, KindName, cluster_address
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import ManagedJob
from skyplan_schemas.machines import Power
from skyplan_schemas.plan import Notice, NoticeCode
from skyplan_schemas.quantities import Accelerators
from skyplan_schemas.records import Recorded
from skyplan_schemas.status import Status
from skyplan_schemas.use import ClusterUse, Sample, Use

from .context import Context
from .settling import settle_in

_MOST_CHARTED_CLUSTERS = 200


def _status(context: Context, session: Session) -> Status:
    """What the state says is still worth showing when a provider refuses to answer."""
    try:
        settle_in(context, session, refresh=True)
        return report_in(session, refresh=True).status
    except SkyplanError as error:
        status = report_in(session, refresh=False).status
        message = f"the machines are shown as they were last recorded, because {error.message}\n{error.hint}"
        return status.but(warnings=[Notice(code=NoticeCode.UNKNOWN, message=message), *status.warnings])


def _with_children(status: Status, session: Session) -> Status:
    """`status` leaves out the clusters that were made for a job, a pool, a service, the gateway or the controller."""
    listed = {cluster.name for cluster in status.clusters}
    seen = session.absorbed(session.observer.look(session.state.sites())).values()
    children = [cluster_status(item) for item in seen if item.record.name not in listed]
    return status.but(clusters=[*status.clusters, *children])


def _jobs(state: Recorded) -> list[Job]:
    jobs = in_order(state.of(ManagedJob).values())
    steps = {name: job.settings.matrix or name for name, job in jobs.items()}
    return [
        Job(
            **dict(status_of(job)),
            needs=list(dict.fromkeys(steps[name] for name in job.settings.needs if name in steps)),
            values=job.settings.values,
            is_queued_by_exec=job.parent is not None,
        )
        for job in jobs.values()
    ]


def _spends(ledger: Ledger, now: float) -> list[Spend]:
    """As in `skyplan cost`, time without a label counts under the label's next value."""
    rates: defaultdict[frozenset[tuple[str, str]], float] = defaultdict(float)
    amounts: defaultdict[frozenset[tuple[str, str]], dict[int, dict[int, float]]] = defaultdict(dict)
    for account in ledger.accounts:
        labels: dict[str, str] = {}
        for stretch in reversed(account.stretches):
            labels |= stretch.labels or {}
            key, rate = frozenset(labels.items()), (stretch.hourly_cost or 0) + (stretch.storage_cost or 0)
            rates[key] += 0 if stretch.until else rate
            for length, kept in KEPT_PERIODS.items():
                periods = amounts[key].setdefault(length, {})
                for number, amount in spread(
                    rate, max(stretch.since, now - kept * length), stretch.until or now, length
                ):
                    periods[number] = round(periods.get(number, 0) + amount, 6)
    return [Spend(labels=dict(key), rate=rate, amounts=amounts[key]) for key, rate in rates.items()]


def _measures(sample: Sample) -> dict[str, float | None]:
    return {
        "gpu": fmean(sample.gpu_percents) if sample.gpu_percents else None,
        "gpu_memory": sample.gpu_memory_percent,
        "cpu": sample.cpu_percent,
        "memory": sample.memory_percent,
    }


def _mean_use(clusters: Iterable[ClusterUse], now: float) -> Readings:
    """Over all their nodes, by the minute."""
    values: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for sample in (sample for cluster in clusters for node in cluster.nodes for sample in node.history):
        for measure, value in _measures(sample).items():
            if value is not None:
                values[measure][int(now - sample.age_seconds) // 60 * 60].append(value)
    return {
        measure: [(at, round(fmean(some), 1)) for at, some in sorted(minutes.items())]
        for measure, minutes in values.items()
    }


def _readings(status: Status, use: Use, now: float) -> dict[str, Readings]:
    counts: dict[str, dict[str, float]] = {}
    for pool in status.pools:
        counts[Address.of(KindName.POOL, pool.name)] = {"workers": len(pool.workers), "queued": pool.queued}
    for service in status.services:
        counts[Address.of(KindName.SERVICE, service.name)] = {
            "ready": sum(replica.status == "ready" for replica in service.replicas),
            "wanted": service.target_replicas,
            "requests": service.requests_per_second,
        }
    readings = {
        address: _mean_use((cluster for cluster in use.clusters if cluster.parent == address), now)
        | {measure: [(int(now) // 60 * 60, value)] for measure, value in values.items()}
        for address, values in counts.items()
    }
    charted = use.clusters[:_MOST_CHARTED_CLUSTERS]
    return readings | {cluster_address(cluster.name): _mean_use([cluster], now) for cluster in charted}


def _activity(status: Status) -> Activity:
    powers = {node.status for cluster in status.clusters for node in cluster.nodes}
    if powers - {Power.STOPPED} or status.controller:
        return Activity.RUNNING
    return Activity.STOPPED if powers else Activity.NONE


def _summary(resources: Resources, jobs: Sequence[Job], ledger: Ledger, now: float) -> Summary:
    status, use = resources.status, resources.use
    running = {cluster.name: sum(node.status == Power.RUNNING for node in cluster.nodes) for cluster in status.clusters}
    gpus = {
        name: running.get(name, 0) * Accelerators.parse(cluster.accelerators).count
        for name, cluster in use.items()
        if cluster.accelerators
    }
    measured = [
        (percent, count) for name, count in gpus.items() if count and (percent := use[name].gpu_percent) is not None
    ]
    latest = [account.stretches[-1] for account in ledger.accounts]
    return Summary(
        taken_at=now,
        activity=_activity(status),
        spends=_spends(ledger, now),
        unpriced=sum(stretch.until is None and stretch.hourly_cost is None for stretch in latest),
        machines=sum(running.values()),
        gpus=sum(gpus.values()),
        gpu_percent=fmean([each for each, _ in measured], [count for _, count in measured]) if measured else None,
        idle=[use[name] for name in gpus if use[name].idle_seconds],
        jobs=Counter(job.status for job in jobs),
        warnings=len(status.warnings),
    )


def snapshot(context: Context, *, is_watched: bool = False) -> None:
    """Prints a `Look`. While nobody is watching, it logs in only to machines that skyplan has logged in to before."""
    with reading(context.project) as session:
        status, state = _with_children(_status(context, session), session), session.state
        use = use_in([session], asks_bare=is_watched)
        now = time.time()
        ledger = ledger_in(session, now - KEPT_PERIODS[DAY] * DAY, now)
    warnings = {(notice.name, notice.message): notice for notice in (*status.warnings, *use.warnings)}
    resources = Resources(
        status=status.but(jobs=[], warnings=list(warnings.values())),
        use={cluster.name: cluster.but(nodes=[]) for cluster in use.clusters},
        parents={record.name: record.parent for record in state.clusters.values() if record.parent},
        with_agent=[cluster.name for cluster in use.clusters if cluster.nodes],
    )
    jobs = _jobs(state)
    summary, readings = _summary(resources, jobs, ledger, now), _readings(status, use, now)
    print(Look(summary=summary, resources=resources, jobs=Jobs(jobs=jobs), readings=readings).model_dump_json())


def state_version(context: Context) -> None:
    """For a state that the server does not hold."""
    print(context.project.home.read().version)
