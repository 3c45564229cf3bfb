"""What a project has spent: the state's up-times, and what its providers say has happened since."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from skyplan.catalog.recorded_prices import as_billed
from skyplan.catalog.source import age_text
from skyplan.engine.cost import total
from skyplan.kinds.cluster.planning.absorb import absorb
from skyplan.kinds.cluster.planning.metering import usage_since
from skyplan.kinds.volume.changes import disk_of
from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import Notice
from skyplan_schemas.records import ClusterRecord, Recorded, Usage, VolumeRecord
from skyplan_schemas.spending import Group, Spending, Spent, metered
from skyplan_schemas.world import Observation

from .project import Project
from .session import Session, reading

# The changes of rate since the state was written, or why the provider could not say.
_News = list[Usage] | str


class Account(NamedTuple):
    """The stretches of one cluster or volume, oldest first."""

    project: str
    stretches: Sequence[Usage]
    asked: bool
    """Whether its provider has just said how it stands."""


class Ledger(NamedTuple):
    accounts: list[Account]
    warnings: list[Notice]


def _cluster_news(record: ClusterRecord, session: Session, observation: Observation, now: float) -> _News:
    try:
        seen = absorb(record, observation, session.state, session.providers.traits(record.placement.provider))
    except SkyplanError as error:
        return error.message
    return seen.unknown or usage_since(record, seen, now)


def _volume_news(record: VolumeRecord, observation: Observation, now: float) -> _News:
    if record.site in observation.silent:
        return f"{record.site} did not answer: {observation.silent[record.site]}"
    listing = observation.views[record.site].listing
    if record.disk and (reason := listing.unknown.get(record.disk.id)):
        return reason
    return [] if disk_of(record, listing.volumes) else [Usage(uid=record.uid, name="", since=now, end_unknown=True)]


def _news(session: Session, now: float) -> dict[str, _News]:
    """By uid."""
    state = session.state
    observation = session.observer.look(state.sites())
    return {
        **{uid: _cluster_news(record, session, observation, now) for uid, record in state.clusters.items()},
        **{uid: _volume_news(record, observation, now) for uid, record in state.volumes.items()},
    }


def _spent(account: Account, start: float, now: float) -> Spent:
    stretches, last = account.stretches, account.stretches[-1]
    timed = [(item, max(0, (item.until or now) - max(item.since, start)) / 3600) for item in stretches]
    machines = total(None if s.hourly_cost is None else s.hourly_cost * hours for s, hours in timed if hours)
    disks = total(None if s.storage_cost is None else s.storage_cost * hours for s, hours in timed if hours)
    idle = "stopped" if last.kind == KindName.CLUSTER else "present"
    present = "running" if last.running else idle
    return Spent(
        project=account.project,
        kind=last.kind,
        name=last.name,
        parent=last.parent,
        labels=last.labels or {},
        status="terminated" if last.until else present,
        known_at=now if account.asked else last.until or last.since,
        since=stretches[0].since,
        until=last.until,
        hours=round(sum(hours for item, hours in timed if item.running), 6),
        node_hours=round(sum(hours * item.running for item, hours in timed), 6),
        cost=machines,
        storage_cost=disks,
        hourly_cost=0 if last.until else last.hourly_cost,
        hourly_storage_cost=0 if last.until else last.storage_cost,
    )


def _date(when: float) -> str:
    return f"{datetime.fromtimestamp(when, UTC):%Y-%m-%d %H:%M} UTC"


def _doubts(item: Spent, stretches: Sequence[Usage], news: _News, start: float, now: float) -> Iterator[Notice]:
    for stretch in stretches:
        if stretch.end_unknown and stretch.until and stretch.until > start:
            message = (
                f'"{item.name}" was changed, stopped or deleted between {_date(stretch.since)} and'
                f" {_date(stretch.until)}, and its provider does not say when. The figures assume no change"
                " before the later time"
            )
            yield Notice(code="time-unknown", name=item.name, message=message)
    if isinstance(news, str) and not item.until:
        message = (
            f'what skyplan knows of "{item.name}" is {age_text(now - item.known_at)} old ({_date(item.known_at)}),'
            f" and the figures assume that it is still {item.status}. {news}"
        )
        yield Notice(code="not-asked", name=item.name, message=message)


def _with_labels(stretch: Usage, state: Recorded) -> Usage:
    """The first release recorded none, so its stretches take those that the resource has now."""
    if stretch.labels is None and (cluster := state.clusters.get(stretch.uid)):
        return stretch.but(labels=cluster.resources.labels)
    if stretch.labels is None and (volume := state.volumes.get(stretch.uid)):
        return stretch.but(labels=volume.request.labels)
    return stretch


def ledger_of(project: Project, start: float, now: float) -> Ledger:
    """What was there at any time since `start`. It writes nothing and takes no lock."""
    with reading(project) as session:
        return ledger_in(session, start, now)


def ledger_in(session: Session, start: float, now: float) -> Ledger:
    project, state = session.project, session.state
    if not state.owner:
        message = f'there is no state here, so nothing is recorded of what the project "{project.name}" has spent'
        return Ledger([], [Notice(code="no-state", message=message)])
    by_uid: defaultdict[str, list[Usage]] = defaultdict(list)
    for stretch in sorted(project.home.usage(), key=lambda stretch: stretch.since):
        by_uid[stretch.uid].append(_with_labels(as_billed(stretch, state.clusters.get(stretch.uid)), state))
    news = _news(session, now)
    # A cluster whose first create was cut short has machines, and no stretch yet.
    by_uid |= {uid: [] for uid in news.keys() - by_uid.keys()}
    ledger = Ledger([], [])
    for uid, stretches in by_uid.items():
        told = news.get(uid, [])
        if not isinstance(told, str):
            stretches[-1:] = metered(stretches[-1] if stretches else None, told)
        if stretches and (stretches[-1].until or now) >= start:
            account = Account(project.name, stretches, asked=not isinstance(told, str))
            ledger.accounts.append(account)
            ledger.warnings.extend(_doubts(_spent(account, start, now), stretches, told, start, now))
    return ledger


def _by_label(stretches: Sequence[Usage], key: str) -> dict[str | None, list[Usage]]:
    """Time counts under the value that the label had then. Time without the label counts under its next value."""
    parts: dict[str | None, list[Usage]] = {}
    value = None
    for stretch in reversed(stretches):
        value = (stretch.labels or {}).get(key) or value
        parts.setdefault(value, []).insert(0, stretch)
    return parts


def _parts(account: Account, by: str, *, across_projects: bool) -> dict[str | None, list[Usage]]:
    last = account.stretches[-1]
    if by == "project":
        return {account.project: list(account.stretches)}
    if by == "name":
        address = last.parent or Address.of(last.kind, last.name)
        return {f"{account.project}/{address}" if across_projects else address: list(account.stretches)}
    return _by_label(account.stretches, by.removeprefix("label:"))


def _group(name: str | None, items: Sequence[Spent]) -> Group:
    return Group(
        name=name,
        count=len(items),
        node_hours=round(sum(item.node_hours for item in items), 6),
        cost=total(item.cost for item in items),
        storage_cost=total(item.storage_cost for item in items),
        hourly_cost=total(item.hourly_cost for item in items),
        hourly_storage_cost=total(item.hourly_storage_cost for item in items),
    )


def summed(project: str | None, ledger: Ledger, start: float, now: float, by: str) -> Spending:
    items = sorted(
        (_spent(account, start, now) for account in ledger.accounts),
        key=lambda item: (item.project, item.name, item.since),
    )
    members: defaultdict[str | None, list[Spent]] = defaultdict(list)
    for account in ledger.accounts:
        for name, stretches in _parts(account, by, across_projects=project is None).items():
            if (stretches[-1].until or now) >= start:
                members[name].append(_spent(account._replace(stretches=stretches), start, now))
    groups = [_group(name, parts) for name, parts in members.items()]
    return Spending(
        project=project,
        by=by,
        groups=sorted(groups, key=lambda group: (-(group.cost or 0) - (group.storage_cost or 0), group.name or "")),
        clusters=[item for item in items if item.kind == KindName.CLUSTER],
        volumes=[item for item in items if item.kind == KindName.VOLUME],
        cost=total(item.cost for item in items),
        storage_cost=total(item.storage_cost for item in items),
        warnings=ledger.warnings,
    )


def spending(project: Project, within: float | None = None, now: float | None = None, by: str = "name") -> Spending:
    """Over the last `within` seconds."""
    now = time.time() if now is None else now
    start = 0 if within is None else now - within
    return summed(project.name, ledger_of(project, start, now), start, now, by)
