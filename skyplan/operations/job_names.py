"""What the names on the command line of `logs`, `fetch` and `jobs` stand for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from skyplan.kinds.job import actions
from skyplan.results.buckets import place_of
from skyplan.results.library import Library
from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.buckets import logs_bucket
from skyplan_schemas.errors import SkyplanError, did_you_mean
from skyplan_schemas.jobs import ManagedJob
from skyplan_schemas.records import Record, Recorded
from skyplan_schemas.results import SavedResults

from .project import Project, applied_cluster

_KINDS = (KindName.JOB, KindName.POOL, KindName.SERVICE, KindName.CLUSTER)


@dataclass
class Chosen:
    jobs: dict[str, ManagedJob] = field(default_factory=dict)
    """By name."""
    clusters: dict[str, list[str]] = field(default_factory=dict)
    """Each with the jobs of its own that were named after it."""
    gone: list[SavedResults] = field(default_factory=list)
    """The latest results of what is no longer in the state."""
    workers: list[str] = field(default_factory=list)
    """The clusters of the pools that were named."""

    def __len__(self) -> int:
        return len(self.jobs) + len(self.clusters) + len(self.gone)

    def add(self, other: "Chosen") -> None:
        self.jobs |= other.jobs
        self.gone += [saved for saved in other.gone if saved not in self.gone]
        self.workers += other.workers
        for name, words in other.clusters.items():
            self.clusters.setdefault(name, []).extend(words)


def in_order(jobs: Iterable[ManagedJob]) -> dict[str, ManagedJob]:
    return {job.name: job for job in actions.in_order(jobs)}


def library_of(project: Project, *, search_store: bool = False) -> Library:
    """With `search_store`, it also finds what is in the spec's `logs.store` and unknown to the state."""
    requests = project.desired_if_valid.requests.get(KindName.JOB, {}).values() if search_store else ()
    bucket = next((logs_bucket(request.task) for request in requests), None)
    return Library(project.name, project.home.blobs, project.caller, place_of(bucket, {}) if bucket else None)


def _is_number(word: str) -> bool:
    return word.isascii() and word.isdigit()


class _Names:
    def __init__(self, project: Project, state: Recorded, *, gone_too: bool) -> None:
        self.project = project
        self.state = state
        self.gone_too = gone_too
        self.records = [record for record in state.records() if record.kind in _KINDS]
        self.jobs = in_order(state.of(ManagedJob).values())

    def _records(self, word: str) -> list[Record]:
        kind, _, name = word.rpartition("/")
        records = [record for record in self.records if record.kind == kind or not kind]
        if exact := [record for record in records if record.name == name]:
            # A job's own cluster has the job's name.
            return [record for record in exact if record.kind != KindName.CLUSTER] or exact
        jobs = self.jobs.values() if kind in ("", KindName.JOB) else ()
        if members := [job for job in jobs if name in (job.settings.matrix, job.settings.group)]:
            return list(members)
        # Workers and replicas are reached through their parents, unless clusters are asked for.
        records = [record for record in records if kind or record.kind != KindName.CLUSTER or not record.parent]
        if matches := [record for record in records if fnmatchcase(record.name, name)]:
            return matches
        made = self.project.desired_if_valid.groups.get(Address.of(kind or KindName.CLUSTER, name), ())
        return [record for record in records if record.address in made]

    def _gone(self, word: str) -> list[SavedResults]:
        pattern = word.rpartition("/")[2]
        for search_store in (False, True):
            library = library_of(self.project, search_store=search_store)
            tokens = library.tokens()
            names = [name for name in sorted(tokens) if fnmatchcase(name, pattern) or name.startswith(f"{pattern}-")]
            latest = [saved for name in names for saved in library.attempts(name, tokens[name])[-1:]]
            if found := [saved for saved in latest if fnmatchcase(saved.name, pattern) or saved.matrix == pattern]:
                return found
        return []

    def meaning(self, word: str) -> Chosen | None:
        records = self._records(word)
        if not records:
            gone = self._gone(word) if self.gone_too else []
            return Chosen(gone=gone) if gone else None
        addresses = {record.address for record in records}
        clusters = sorted(self.state.clusters.values(), key=lambda cluster: (len(cluster.name), cluster.name))
        children = [cluster for cluster in clusters if cluster.parent and cluster.parent in addresses]
        pools = {address for address in addresses if address.kind == KindName.POOL}
        named = sorted(record.name for record in records if record.kind == KindName.CLUSTER)
        replicas = [child.name for child in children if child.parent and child.parent.kind == KindName.SERVICE]
        return Chosen(
            in_order(job for job in self.jobs.values() if job.address in addresses or job.settings.runs_on in pools),
            {name: [] for name in [*named, *replicas]},
            workers=[child.name for child in children if child.parent in pools],
        )

    def unknown(self, word: str) -> SkyplanError:
        names = {record.name for record in self.records}
        names |= {job.settings.matrix for job in self.jobs.values() if job.settings.matrix}
        desired = self.project.desired_if_valid
        written = [address for address in (*desired.by_address, *desired.groups) if address.kind != KindName.CLUSTER]
        if any(word in (address, address.name) for address in written if address.kind in _KINDS):
            return SkyplanError(f'"{word}" has not been applied', "Run `skyplan apply`.")
        if "/" not in word and all(record.kind == KindName.CLUSTER for record in self.records):
            applied_cluster(self.state, word)
        hint = did_you_mean(word.rpartition("/")[2], names, "`skyplan status` shows what there is.")
        return SkyplanError(f'the project "{self.state.project}" has no job, pool, service or cluster "{word}"', hint)

    def _kept(self, whole: Chosen, number: str) -> list[SavedResults]:
        """A job of a cluster that has been destroyed."""
        found = []
        for latest in whole.gone:
            attempts = library_of(self.project).attempts(latest.name)
            its_own = [saved for saved in attempts if saved.cluster_uid == latest.cluster_uid]
            found += [saved for saved in its_own if str(saved.row.get("id")) == number][-1:]
        return found

    def numbered(self, name: str, whole: Chosen, numbers: Sequence[str]) -> Chosen:
        """A pool's or a matrix's jobs, or a service's replicas, by their numbers."""
        part = Chosen()
        for number in numbers:
            replica = f"{name.rpartition('/')[2]}-{number}"
            if jobs := [job for job in whole.jobs.values() if str(job.number) == number]:
                part.jobs |= in_order(jobs)
            elif kept := self._kept(whole, number):
                part.gone += kept
            elif replica in whole.clusters:
                part.clusters[replica] = []
            elif self.gone_too and (gone := self._gone(replica)):
                part.gone += gone
            else:
                raise SkyplanError(f'"{name}" has no job {number}', f"`skyplan jobs list {name}` shows its jobs.")
        return part


def choose(project: Project, state: Recorded, words: Sequence[str], *, gone_too: bool = False) -> Chosen:
    """A number or `run` that follows a cluster's name is one of its jobs. Any other word is a name of its own."""
    names, chosen = _Names(project, state, gone_too=gone_too), Chosen()
    waiting = list(words)
    while waiting:
        word = waiting.pop(0)
        if (found := names.meaning(word)) is None:
            raise names.unknown(word)
        is_cluster = [*found.clusters] == [word.removeprefix("cluster/")]
        its_jobs: list[str] = []
        while waiting and (
            _is_number(waiting[0])
            or (found.clusters and waiting[0] == "run")
            or (is_cluster and names.meaning(waiting[0]) is None)
        ):
            its_jobs.append(waiting.pop(0))
        if is_cluster or (its_jobs and not any(map(_is_number, its_jobs))):
            found.clusters = dict.fromkeys(found.clusters, its_jobs)
        elif its_jobs:
            found = names.numbered(word, found, its_jobs)
        chosen.add(found)
    return chosen
