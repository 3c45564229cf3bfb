"""How busy clusters are, as the agents on their nodes have sampled it."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

from skyplan.concurrency.threads import parallel_map, run_with_patience
from skyplan.engine.cost import total
from skyplan.jobs.agent_client import Agent, AgentError, NoAgentError
from skyplan.kinds.cluster.planning.absorb import Absorbed
from skyplan.kinds.cluster.planning.schedules import next_switch
from skyplan.kinds.cluster.status import cluster_status
from skyplan.setup.link import Link
from skyplan.setup.steps.agent import wants_agent
from skyplan_schemas import pricing
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.machines import Power
from skyplan_schemas.plan import Notice, NoticeCode
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.use import ClusterUse, NodeUse, Sample, Use

from .access import transport_to
from .project import Project
from .session import Session, reading

_PATIENCE_SECONDS = 30
_Reply = dict[str, Any]


@dataclass
class _Cluster:
    session: Session
    seen: Absorbed
    replies: dict[int, _Reply | str] = field(default_factory=dict)
    """For each running node what its agent said, or why it said nothing."""


def _ask(session: Session, record: ClusterRecord, rank: int) -> _Reply:
    """The connection is closed at once, so that autostop cannot take it for a session."""
    with closing(Link(rank, partial(transport_to, session, record, rank), time.sleep)) as link:
        agent = Agent(link)
        try:
            return agent.ask("usage")
        except (NoAgentError, AgentError) as error:
            is_missing = not isinstance(error, AgentError) or error.code == "older"
            if not is_missing:
                raise
            if wants_agent(record.request, record.placement) or record.unfinished or not record.established:
                raise SkyplanError("it has no agent that samples its use until `skyplan apply` has run") from None
        # No apply gives this cluster an agent, so it gets one here, as it does from `exec`.
        agent.install()
        return agent.ask("usage")


def _ask_all(clusters: Sequence[_Cluster]) -> None:
    """A node that hangs is left behind."""
    nodes = [
        (cluster, node.rank)
        for cluster in clusters
        for node in cluster.seen.record.live_nodes
        if node.status == Power.RUNNING and not cluster.seen.unknown
    ]
    for cluster, rank in nodes:
        cluster.replies[rank] = f"no answer within {_PATIENCE_SECONDS} seconds"

    def ask(node: tuple[_Cluster, int]) -> None:
        cluster, rank = node
        try:
            cluster.replies[rank] = _ask(cluster.session, cluster.seen.record, rank)
        except SkyplanError as error:
            cluster.replies[rank] = error.message

    run_with_patience(lambda: parallel_map(ask, nodes), _PATIENCE_SECONDS)


def _percent(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else round(min(100, 100 * part / whole), 1)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 1) if known else None


def _accelerators(record: ClusterRecord) -> str | None:
    return record.placement.accelerators or record.resources.accelerators


def _node_use(record: ClusterRecord, rank: int, reply: _Reply) -> NodeUse:
    offer = record.placement
    history = [
        Sample(
            age_seconds=round(sample["age"], 1),
            gpu_percents=sample["gpus"],
            gpu_memory_percent=_percent(sample["gpu_memory"], reply["gpu_memory_total"]),
            cpu_percent=_percent(sample["cores"], offer.cpus or reply["cores_total"]),
            memory_percent=_percent(sample["memory"], offer.memory or reply["memory_total"]),
        )
        for sample in reply["samples"]
    ]
    use = NodeUse(rank=rank, watched_seconds=round(reply["watched"], 1), history=history)
    if not history:
        return use
    has_gpus = bool(_accelerators(record))
    counts = reply["gpus" if has_gpus else "cpus"]
    is_known = (history[-1].gpu_percents if has_gpus else history[-1].cpu_percent) is not None
    return use.but(
        idle_seconds=round(counts["idle_for"], 1) if is_known else None,
        total_idle_seconds=round(counts["idle"], 1) if is_known or counts["idle"] else None,
    )


def _idle_cost(record: ClusterRecord, nodes: Sequence[NodeUse]) -> float | None:
    price = pricing.hourly(record.placement, 1, 1)
    seconds = total(node.total_idle_seconds for node in nodes)
    return None if price is None or seconds is None else round(price * seconds / 3600, 6)


def _cluster_use(cluster: _Cluster, replies: dict[int, _Reply], now: float) -> ClusterUse:
    record = cluster.seen.record
    nodes = [_node_use(record, rank, reply) for rank, reply in sorted(replies.items())]
    latest = [node.history[-1] for node in nodes if node.history]
    idle = [node.idle_seconds for node in nodes if node.idle_seconds is not None]
    all_answered = len(nodes) == len(cluster.replies) and not cluster.seen.unknown
    head, stop = replies.get(0, {}), next_switch(record, now)
    return ClusterUse(
        project=cluster.session.state.project,
        name=record.name,
        parent=record.parent,
        status=cluster_status(cluster.seen).status,
        labels=record.resources.labels,
        accelerators=_accelerators(record),
        hourly_cost=pricing.hourly_now(record),
        gpu_percent=_mean(percent for sample in latest for percent in sample.gpu_percents or ()),
        gpu_memory_percent=_mean(sample.gpu_memory_percent for sample in latest),
        cpu_percent=_mean(sample.cpu_percent for sample in latest),
        memory_percent=_mean(sample.memory_percent for sample in latest),
        jobs=head.get("jobs"),
        idle_seconds=min(idle) if idle and len(idle) == len(cluster.replies) else None,
        idle_cost=_idle_cost(record, nodes) if all_answered else None,
        autostop_seconds=head.get("autostop_in"),
        lifetime_seconds=head.get("lifetime_in"),
        scheduled_stop_seconds=stop.at - now if stop and stop.stops else None,
        has_autostop=record.resources.autostop is not None,
        nodes=nodes,
    )


def _troubles(cluster: _Cluster, replies: dict[int, _Reply], use: ClusterUse) -> list[Notice]:
    silent = {rank: why for rank, why in cluster.replies.items() if isinstance(why, str)}
    unread = [node.rank for node in use.nodes if use.accelerators and node.idle_seconds is None]
    messages = [cluster.seen.unknown] if cluster.seen.unknown else []
    if silent:
        messages.append(f"the use of node {min(silent)} is unknown: {silent[min(silent)]}")
    if held_up := replies.get(0, {}).get("held_up"):
        messages.append(held_up)
    elif unread:
        messages.append(f"nvidia-smi cannot say how busy the GPUs of node {unread[0]} are")
    return [Notice(code=NoticeCode.UNKNOWN, name=use.name, message=message) for message in messages]


def _was_never_reached(cluster: _Cluster) -> bool:
    record = cluster.seen.record
    is_bare = record.job is None and not any(node.markers or node.host_key for node in record.nodes)
    return is_bare and cluster.session.providers.traits(record.placement.provider).own_machines


def use_in(sessions: Sequence[Session], warnings: Sequence[Notice] = (), *, asks_bare: bool = True) -> Use:
    """Without `asks_bare`, a cloud machine that skyplan has never logged in to is left alone."""
    notices, found = list(warnings), []
    clusters = [
        _Cluster(session, seen)
        for session in sessions
        for seen in session.absorbed(session.observer.look(session.state.sites())).values()
        if seen.record.nodes
    ]
    _ask_all([cluster for cluster in clusters if asks_bare or not _was_never_reached(cluster)])
    for asked in clusters:
        # A node that was left behind may still answer.
        cluster = replace(asked, replies=dict(asked.replies))
        replies = {rank: reply for rank, reply in cluster.replies.items() if isinstance(reply, dict)}
        found.append(_cluster_use(cluster, replies, time.time()))
        notices += _troubles(cluster, replies, found[-1])
    found.sort(key=lambda use: (not use.idle_seconds, -(use.hourly_cost or 0), use.project, use.name))
    return Use(
        clusters=found,
        hourly_cost=total(use.hourly_cost for use in found),
        idle_cost=total(use.idle_cost for use in found),
        warnings=notices,
    )


def use_of(projects: Sequence[Project], warnings: Sequence[Notice] = ()) -> Use:
    """It writes nothing to a state, and takes no lock."""
    with ExitStack() as stack:
        return use_in([stack.enter_context(reading(project)) for project in projects], warnings)
