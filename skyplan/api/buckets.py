"""Looks for the buckets that a plan's clusters name, and plans to create those that are missing."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from skyplan.applying.stores import Store, account_of, store_of
from skyplan.nodes.supplies import Supplies
from skyplan.planning.inputs import World
from skyplan.provider.registry import Providers
from skyplan.provider.threads import side_by_side
from skyplan_schemas.buckets import bucket_uses
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.machines import Offer, Power
from skyplan_schemas.mounts import BucketMount
from skyplan_schemas.plan import Action, Change, DiffItem, Notice, Plan, Work
from skyplan_schemas.request import ClusterRequest


@dataclass
class _Wanted:
    store: Store
    data: dict[str, object]
    """What apply needs to make it."""
    clusters: list[str] = field(default_factory=list)


def _clusters(plan: Plan, world: World) -> Iterator[tuple[str, ClusterRequest, list[Offer]]]:
    """Those that the plan runs and, unless it was narrowed, those that run already."""
    options = world.options
    if options.destroy or options.refresh_only or options.wake or options.park:
        return
    for change in plan.changes:
        if change.kind == "cluster" and change.work.request and change.placement and change.work.power == Power.RUNNING:
            yield change.name, change.work.request, [change.placement, *change.candidates]
    listed = {change.work.uid for change in (*plan.changes, *plan.pending)}
    for record in () if options.targets or options.excludes else world.recorded.clusters.values():
        if record.uid not in listed and record.request.state == "running":
            yield record.name, record.request, [record.placement]


def _wanted(plan: Plan, world: World, providers: Providers, supplies: Supplies) -> list[_Wanted]:
    wanted: dict[tuple[str, str | None], _Wanted] = {}
    for name, request, offers in _clusters(plan, world):
        catalogs = dict.fromkeys(providers.traits(offer.provider).catalog for offer in offers)
        uses, *elsewhere = (bucket_uses(request, catalog) for catalog in catalogs)
        if any(other != uses for other in elsewhere):
            raise SkyplanError(f'"{name}" may run in several clouds, so its buckets need a `store`', "Add `store: s3`.")
        for bucket in (use.bucket for use in uses if use.named):
            account = account_of(bucket, offers[0], providers)
            envs = {key: value for key, value in request.envs.items() if bucket.reads(key)}
            store = store_of(bucket, account, envs | supplies.secrets(name, request))
            data: dict[str, object] = {
                "bucket": asdict(store.bucket),
                "account": account,
                "cluster": name,
                "envs": envs,
                "secrets": list(filter(bucket.reads, request.secrets)),
            }
            wanted.setdefault((bucket.url, store.bucket.endpoint_url), _Wanted(store, data)).clusters.append(name)
    return list(wanted.values())


def _kept_anyway(plan: Plan) -> Iterator[Notice]:
    for change in plan.changes:
        for path, mount in change.work.request.file_mounts.items() if change.work.request else ():
            if isinstance(mount, BucketMount) and not mount.persistent:
                message = f"`persistent: false` has no effect at {path}: skyplan never deletes a bucket"
                yield Notice(code="bucket-kept", name=change.name, message=message)


def _exists(wanted: _Wanted) -> bool:
    with wanted.store.trying("look for"):
        return wanted.store.exists()


def with_missing_buckets(plan: Plan, world: World, providers: Providers, supplies: Supplies) -> Plan:
    wanted = _wanted(plan, world, providers, supplies)
    warnings = [*plan.warnings, *_kept_anyway(plan)]
    creates: dict[str, Change] = {}
    first: dict[str, list[str]] = {}
    for item, found in zip(wanted, side_by_side(_exists, wanted, most=16), strict=True):
        bucket = item.store.bucket
        if isinstance(found, SkyplanError):
            # Unknown is not absent. The nodes may well be allowed in where this machine is not.
            message = f"{found.message}. It is not created if it is missing. {found.hint}".strip()
            warnings.append(Notice(code="unknown", name=item.clusters[0], message=message))
        elif not found:
            name = f"{bucket.name}-{len(creates)}" if bucket.name in creates else bucket.name
            creates[name] = create = Change(
                kind="bucket",
                name=name,
                action=Action.CREATE,
                diff=[DiffItem(path="url", after=bucket.url)],
                work=Work(data=item.data),
            )
            for cluster in item.clusters:
                first.setdefault(f"cluster/{cluster}", []).append(create.key)
    changes = [
        change.but(work=change.work.but(after=sorted({*change.work.after, *first.get(change.key, ())})))
        for change in plan.changes
    ]
    return plan.but(changes=[*creates.values(), *changes], warnings=warnings)
