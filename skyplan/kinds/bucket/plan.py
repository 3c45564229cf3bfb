"""Plans to create the buckets that were found to be missing."""

from dataclasses import dataclass, field

from pydantic import Field

from skyplan.engine.kind import Planner
from skyplan_schemas.addresses import KindName
from skyplan_schemas.base import Model
from skyplan_schemas.buckets import Bucket
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.machines import Power
from skyplan_schemas.mounts import BucketMount
from skyplan_schemas.plan import Action, Change, DiffItem, Notice, NoticeCode, Work
from skyplan_schemas.records import Record
from skyplan_schemas.request import ClusterRequest


class BucketAccess(Model):
    """A bucket, and the credentials of the first cluster that names it."""

    bucket: Bucket
    account: dict[str, str | None] = Field(default_factory=dict)
    cluster: str
    envs: dict[str, str] = Field(default_factory=dict)
    secrets: list[str] = Field(default_factory=list)
    """Names alone."""


class BucketWork(Work):
    access: BucketAccess


class BucketChange(Change):
    kind: str = KindName.BUCKET
    work: BucketWork


@dataclass
class Absent:
    """A bucket that was not found."""

    access: BucketAccess
    clusters: list[str] = field(default_factory=list)
    unknown: str | None = None
    """Why it may be there all the same."""


def request_on_machines(change: Change) -> ClusterRequest | None:
    """What the change runs on machines, at once or later through the controller."""
    if isinstance(change, ClusterChange):
        return change.work.request if change.work.power == Power.RUNNING else None
    from skyplan_schemas.jobs import ManagedJobChange
    from skyplan_schemas.pools import PoolChange
    from skyplan_schemas.service_records import ServiceChange

    if isinstance(change, PoolChange | ManagedJobChange) and change.work.template and change.offers:
        return change.work.template.request
    if isinstance(change, ServiceChange) and change.work.revision and change.offers:
        return change.work.revision.template.request
    return None


class BucketPlanner(Planner[None, Record, BucketChange]):
    def _warn_of_those_that_stay(self) -> None:
        for change in self.draft.changes_of(ClusterChange).values():
            mounts = change.work.request.file_mounts if change.work.request else {}
            for path, mount in mounts.items():
                if isinstance(mount, BucketMount) and not mount.persistent:
                    message = f"`persistent: false` has no effect at {path}: skyplan never deletes a bucket"
                    self.draft.warnings.append(Notice(code="bucket-kept", name=change.name, message=message))

    def _create(self, absent: Absent) -> None:
        draft, bucket = self.draft, absent.access.bucket
        taken = draft.changes_of(BucketChange)
        create = BucketChange(
            name=f"{bucket.name}-{len(taken)}" if bucket.name in taken else bucket.name,
            action=Action.CREATE,
            diff=[DiffItem(path="url", after=bucket.url)],
            work=BucketWork(access=absent.access),
        )
        names = set(absent.clusters)
        users = [change for change in draft.changes.values() if change.name in names and request_on_machines(change)]
        draft.put(create, *(change.waiting_for(create.address) for change in users))

    def finish(self) -> None:
        self._warn_of_those_that_stay()
        found: list[Absent] = self.world.observation.answers.get(KindName.BUCKET, [])
        for absent in found:
            if absent.unknown:
                self.draft.warnings.append(
                    Notice(code=NoticeCode.UNKNOWN, name=absent.clusters[0], message=absent.unknown)
                )
            else:
                self._create(absent)
