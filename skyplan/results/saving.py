"""Takes an attempt's log, exit code and artifacts off its nodes, and stores them."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO

from skyplan.engine.events import EventKind
from skyplan.engine.run import Run
from skyplan.jobs.agent_client import Agent, AgentJob
from skyplan.provider.registry import Providers
from skyplan.setup.bucket_accounts import account_of
from skyplan.setup.link import Link, node_script
from skyplan.setup.runtime import python_on
from skyplan.transport.base import Sink, shell_file
from skyplan_schemas.buckets import logs_bucket
from skyplan_schemas.jobs import ManagedJob, Standing
from skyplan_schemas.machines import Offer
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import ClusterRequest
from skyplan_schemas.results import BucketPlace, SavedResults
from skyplan_schemas.states import Power

from .buckets import place_of
from .library import LOG, SETUP_LOG, Library, artifacts_file, log_file
from .meter import Meter

_NO_PYTHON = 91


def store_for(request: ClusterRequest, offer: Offer, providers: Providers) -> BucketPlace | None:
    bucket = logs_bucket(request)
    return place_of(bucket, account_of(bucket, offer, providers)) if bucket else None


def library_for(run: Run) -> Library:
    return Library(run.project, run.blobs, run.providers.caller)


def _pack(link: Link, workdir: str, patterns: list[str], sink: Sink) -> list[str]:
    """A container's own Python comes first, because the account may not be able to read what its root wrote."""
    script = node_script() + shell_file(__file__, "pack.sh")
    arguments = [shell_file(__file__, "node_pack.py"), workdir.removeprefix("~/"), *patterns]
    result = link.run(script, ["python3", *arguments], stdout=sink)
    if result.status == _NO_PYTHON:
        result = link.host.run(script, [python_on(link.host), *arguments], stdout=sink)
    result.check("read the artifacts")
    notes: list[str] = json.loads(result.stderr.splitlines()[-1])
    return [note.encode(errors="replace").decode() for note in notes]


class _Saver:
    def __init__(self, run: Run, library: Library, saved: SavedResults) -> None:
        self.run = run
        self.library = library
        self.saved = saved
        self.files: dict[str, int] = {}
        self.notes: list[str] = []

    def _keep(self, file: str, what: str, produce: Callable[[Sink, IO[bytes]], None]) -> None:
        say = partial(self.run.say, EventKind.PROGRESS, self.saved.name)
        meter = Meter(say, f"saving its {what}")
        with self.library.scratch() as scratch:

            def take(data: bytes) -> None:
                self.run.checkpoint()
                scratch.write(data)
                meter.add(len(data))

            produce(take, scratch)
            self.files[file] = scratch.tell()
            self.library.put(self.saved, file, scratch, Meter(say, f"uploading its {what}", meter.done))

    def keep_logs(self, head: Link, number: int, run_log: bytes | None = None) -> None:
        self._keep_log(head, number, None, run_log)
        for rank in range(self.saved.num_nodes) if self.saved.num_nodes > 1 else ():
            self._keep_log(head, number, rank, None)

    def keep_setup_log(self, file: str, cluster: ClusterRecord, links: Mapping[int, Link]) -> None:
        script = node_script() + shell_file(__file__, "setup_log.sh")
        stages = [stage.name for stage in cluster.request.setup]

        def produce(sink: Sink, scratch: IO[bytes]) -> None:
            for node in cluster.live_nodes:
                if node.status == Power.RUNNING:
                    prefix = f", rank {node.rank}" if cluster.size > 1 else ""
                    links[node.rank].host.run(script, [prefix, *stages], stdout=sink).check("read the setup's log")

        self._keep(file, "setup's log", produce)

    def _keep_log(self, head: Link, number: int, rank: int | None, content: bytes | None) -> None:
        """The agent has masked the secrets in it."""

        def produce(sink: Sink, scratch: IO[bytes]) -> None:
            arguments = {"number": number, "rank": rank, "offset": 0, "tail": None, "follow": False}
            if content is None:
                Agent(head).stream("log", arguments, sink, {})
            else:
                sink(content)
            if rank is None and self.notes:
                if scratch.tell():
                    scratch.seek(-1, 1)
                    sink(b"" if scratch.read(1) == b"\n" else b"\n")
                sink("".join(f"skyplan: {note}\n" for note in self.notes).encode())

        self._keep(log_file(rank, self.saved.num_nodes), "log", produce)

    def keep_artifacts(self, link: Link, rank: int, workdir: str, patterns: list[str]) -> None:
        def produce(sink: Sink, scratch: IO[bytes]) -> None:
            with link.checking(self.run.checkpoint):
                notes = [self.run.mask(note) for note in _pack(link, workdir, patterns, sink)]
            # It is usual that only one rank writes an artifact.
            earlier = [note for note in self.notes if note in notes or not note.endswith("was not found")]
            new = [note for note in notes if note not in earlier and not (rank and note.endswith("was not found"))]
            self.notes = earlier + new

        self._keep(artifacts_file(rank), "artifacts", produce)


def save_results(
    run: Run, job: ManagedJob, cluster: ClusterRecord, links: Mapping[int, Link], workdir: str, log: bytes | None = None
) -> str:
    """Store the results of the job's present attempt, or raise. Repeating it is safe.

    `workdir` is the job's folder on its nodes, from their home, and `log` is its log if that has been read already.
    It returns a note on artifacts that are missing.
    """
    attempt, library = job.progress.attempt, library_for(run)
    assert attempt
    if earlier := library.find(job.name, attempt.token):
        return "; ".join(earlier.notes)
    saved = SavedResults(
        name=job.name,
        token=attempt.token,
        matrix=job.settings.matrix,
        status=attempt.outcome or Standing.UNKNOWN,
        exit_code=attempt.exit_code,
        num_nodes=len(attempt.ranks) or 1,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        saved_at=run.now(),
        files={},
        bucket=store_for(job.template.request, cluster.placement, run.providers),
    )
    saver = _Saver(run, library, saved)
    # An attempt that never started has no ranks.
    for rank, node in enumerate(attempt.ranks if job.settings.artifacts else ()):
        if cluster.node(node):
            saver.keep_artifacts(links[node], rank, workdir, job.settings.artifacts)
        else:
            saver.notes.append(f"the artifacts of rank {rank} were lost with its node")
    if attempt.job_id is None:
        # It was never submitted, so the setup's output is all that says why.
        saver.keep_setup_log(LOG, cluster, links)
    else:
        saver.keep_logs(links[0], attempt.job_id, log)
    if cluster.request.setup and not job.settings.runs_on:
        saver.keep_setup_log(SETUP_LOG, cluster, links)
    library.seal(saved.but(files=saver.files, notes=saver.notes))
    return "; ".join(saver.notes)


def save_cluster_log(run: Run, cluster: ClusterRecord, head: Link, job: AgentJob) -> None:
    """Keep the log of a cluster's `run` or `exec` with the state, under the cluster's name. Repeating it is safe."""
    library = library_for(run)
    if library.find(cluster.name, job.token):
        return
    saved = SavedResults(
        name=cluster.name,
        token=job.token,
        status=job.status,
        exit_code=job.exit_code,
        num_nodes=job.num_nodes,
        started_at=job.started_at,
        ended_at=job.ended_at,
        saved_at=run.now(),
        files={},
        cluster_uid=cluster.uid,
        row=job.model_dump() | {"title": job.title, "token": job.token, "places": job.places},
    )
    saver = _Saver(run, library, saved)
    saver.keep_logs(head, job.id)
    library.seal(saved.but(files=saver.files))
