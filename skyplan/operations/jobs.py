"""A cluster's jobs and logs. These need only read access to the state, and record what they see if they can."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from skyplan.agent import JOB_FOLDERS
from skyplan.concurrency.retry import pauses, setting
from skyplan.concurrency.threads import parallel_map, parallel_map_or_raise
from skyplan.jobs.agent_client import Agent, AgentJob, NoAgentError
from skyplan.jobs.submissions import Submitter, script_of, summary_of, with_outcome
from skyplan.jobs.workdirs import send_workdir
from skyplan.kinds.cluster.applying.handles import handle_of
from skyplan.kinds.cluster.planning.jobs import outcome_is_open
from skyplan.kinds.cluster.planning.references import addresses_in
from skyplan.provider import Power, TransientError, Transport
from skyplan.render.words import count
from skyplan.results.library import Library, log_file
from skyplan.setup.environment.variables import gpus_per_node
from skyplan.setup.files.node_paths import listed
from skyplan.setup.link import Link
from skyplan.setup.steps.step import require_secrets_on_nodes
from skyplan.spec.credentials import is_secret
from skyplan.transport.base import Sink
from skyplan_schemas.base import check_variable_name
from skyplan_schemas.env_limits import value_problems
from skyplan_schemas.errors import ProblemsError, SkyplanError, did_you_mean
from skyplan_schemas.records import ClusterRecord, NodeRecord
from skyplan_schemas.request import ClusterRequest
from skyplan_schemas.states import JobState
from skyplan_state.edits import new_id

from .access import current_record, transport_to
from .job_names import library_of
from .outcomes import record_outcomes
from .project import Project
from .session import Session, reading
from .stored_logs import copy_stored_log, stored_jobs, stored_outcome


def given_variables(project: Project, owner: str, request: ClusterRequest) -> tuple[dict[str, str], dict[str, str]]:
    """The variables and the secrets that the command line gives one job on a cluster or a pool."""
    inputs = project.inputs
    # As in apply, a project takes from an env file only the names that it declares, and a task takes them all.
    is_task = project.document and project.document.task_name
    declared = {*request.envs, *request.secrets}
    from_files = {name: value for name, value in inputs.from_env_files.items() if is_task or name in declared}
    envs, secrets = {}, {}
    for name, value in {**from_files, **inputs.envs, **inputs.secrets}.items():
        try:
            check_variable_name(name)
        except ValueError as error:
            raise SkyplanError(*str(error).rsplit("\n", 1)) from None
        if name in request.secrets:
            secrets[name] = value
        elif name in inputs.secrets or is_secret(name, value):
            raise SkyplanError(f'"{owner}" has no secret {name}', "Add it to `secrets`, and apply.")
        else:
            envs[name] = value
    if problems := [*value_problems(envs, "env"), *value_problems(secrets, "secret")]:
        raise ProblemsError(problems)
    return envs, secrets


class ClusterJobs:
    def __init__(self, session: Session, record: ClusterRecord) -> None:
        self.session = session
        self.record = record
        """Its job is kept up to date with whatever the head says."""
        self._state = session.state
        self._links: dict[int, Link] = {}
        self._ended: dict[str, AgentJob] = {}
        """By token, the jobs whose logs were read to their end."""

    def _connect(self, rank: int) -> Transport:
        return transport_to(self.session, self.record, rank)

    def link(self, rank: int) -> Link:
        return self._links.setdefault(rank, Link(rank, partial(self._connect, rank), time.sleep))

    @property
    def head(self) -> Agent:
        return Agent(self.link(0))

    @property
    def head_runs(self) -> bool:
        node = self.record.node(0)
        return node is not None and node.status == Power.RUNNING

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()

    def _look_again(self) -> None:
        self.close()
        self.record_outcome()
        with reading(self.session.project) as session:
            self.record, self._state = current_record(session, self.record.name), session.state
        self.read_stored_outcome()

    def _hear(self, jobs: list[AgentJob]) -> list[AgentJob]:
        for job in jobs:
            self.record = self.record.but(job=with_outcome(self.record.job, job))
        return jobs

    def _ask(self, verb: str, **arguments: object) -> list[AgentJob]:
        return self._hear(self.head.jobs(verb, **arguments))

    def read_stored_outcome(self) -> None:
        """A head that has gone may have left word of `run` in `logs.store`."""
        record = self.record
        if record.job and record.request.logs_store and outcome_is_open(record) and not self.head_runs:
            self.record = record.but(job=stored_outcome(self.session, record, record.job))

    def record_outcome(self) -> None:
        record_outcomes(self.session.project, self._state, [self.record])

    def _reconnecting(self) -> Iterator[None]:
        """Each turn is another attempt, for as long as the head is up. It raises nothing itself."""
        deadline, backoff = 0.0, pauses(0.5, 8)
        while True:
            began = time.monotonic()
            yield
            if not deadline or time.monotonic() > began + 60:
                deadline = time.monotonic() + setting("SKYPLAN_SSH_TIMEOUT", 300)
            time.sleep(next(backoff))
            self._look_again()
            if time.monotonic() > deadline or not self.head_runs:
                return

    def _recorded_run(self) -> list[AgentJob]:
        """With the head stopped, the state and the provider's notes may still know how `run` went."""
        job = self.record.job
        if job is None:
            return []
        status = JobState.UNKNOWN if outcome_is_open(self.record) else job.status
        summary = summary_of(self.record.request.run or "")
        size: dict[str, Any] = {"num_nodes": self.record.size, "gpus": gpus_per_node(self.record)}
        known = AgentJob(id=job.job_id or 0, name="run", status=status, summary=summary, **size)
        return [known.but(exit_code=job.exit_code, task_id=job.task_id, token=job.submission or "")]

    @cached_property
    def _library(self) -> Library:
        return library_of(self.session.project)

    def _remembered(self) -> list[AgentJob]:
        """With the head down: the jobs whose logs were kept somewhere else, and `run`."""
        saved = self._library.attempts(self.record.name)
        kept = [AgentJob(**each.row) for each in saved if each.cluster_uid == self.record.uid]
        jobs = {job.token: job for job in (*stored_jobs(self.session, self.record), *kept)}
        for run in self._recorded_run():
            jobs.setdefault(run.token, run)
        return sorted(jobs.values(), key=lambda job: job.id)

    def all(self) -> list[AgentJob]:
        try:
            return self._ask("jobs") if self.head_runs else self._remembered()
        except NoAgentError:
            return []

    def find(self, which: str | None) -> AgentJob:
        """A job's number, `run`, or else the latest."""
        if which not in (None, "run") and not (which and which.isascii() and which.isdigit() and len(which) < 18):
            raise SkyplanError(f'"{which}" does not name a job', "Give its number from `skyplan jobs list`, or `run`.")
        if not self.head_runs:
            for job in reversed(self._recorded_run() if which == "run" else self._remembered()):
                if which in (None, "run", str(job.id)):
                    return job
        if which != "run":
            return self._ask("job", number=which and int(which))[0]
        if (run := self.head.status().run) is None:
            raise SkyplanError(f'"{self.record.name}" has no `run`', "`skyplan jobs list` shows its other jobs.")
        return self._hear([run])[0]

    def _check_size(self, num_nodes: int, gpus: int) -> None:
        record, running = self.record, sum(node.status == Power.RUNNING for node in self.record.live_nodes)
        if num_nodes > running:
            raise SkyplanError(f'--num-nodes {num_nodes}: "{record.name}" has {running} running', "Ask for fewer.")
        if gpus > (most := gpus_per_node(record)):
            raise SkyplanError(f'--gpus {gpus}: each node of "{record.name}" has {most}', "It would wait for ever.")

    def _upload(self, source: Path, token: str, nodes: Sequence[NodeRecord], warn: Callable[[str], None]) -> None:
        """Into a folder of the job's own, so that neither other jobs' files nor what was applied change."""
        if not source.is_dir():
            raise SkyplanError(f"--workdir: {source} is not a folder", "Name the folder to upload.")
        request = self.record.request.but(workdir=str(source.absolute()), file_mounts={})
        tree = self.session.local_inputs.scanner.tree(request)
        if tree.credentials:
            warn(f"Warning: credential files are not uploaded: {listed(sorted(tree.credentials.values()))}")

        sent = parallel_map_or_raise(
            lambda node: send_workdir(self.link(node.rank), source.absolute(), tree, token), nodes
        )
        warn(f"Sent {count(max(sent), 'file')}. The job runs in ~/{JOB_FOLDERS}/{token}.")

    def execute(
        self,
        words: Sequence[str],
        *,
        num_nodes: int,
        gpus: int,
        workdir: Path | None,
        warn: Callable[[str], None],
        name: str | None = None,
        priority: int = 0,
    ) -> AgentJob:
        session, record, head = self.session, self.record, self.head
        require_secrets_on_nodes(record)
        envs, secrets = given_variables(session.project, record.name, record.request)
        head.link.transport  # noqa: B018 - it says why a stopped cluster cannot be reached
        self._check_size(num_nodes, gpus)
        provider, providers = record.placement.provider, session.providers
        handle = handle_of(record, session.state.project, session.state.owner)
        submitter = Submitter(
            record, providers[provider], handle, providers.traits(provider), providers.entry(provider).type
        )
        nodes = submitter.nodes_for(num_nodes, gpus)
        if secrets or priority:
            # An older agent would ignore a priority, put secrets in its job table, and use the cluster's values.
            parallel_map_or_raise(lambda node: Agent(self.link(node.rank)).install(), nodes)
        elif not record.request.run:
            parallel_map_or_raise(lambda node: self._need_agent(node.rank), nodes)
        token, known = new_id(), addresses_in(session.state, record.request.references)
        size: dict[str, Any] = {"nodes": nodes, "num_nodes": num_nodes, "gpus": gpus}
        job = submitter.job("exec", token, f"sky-{record.uid}-{token[:8]}", script_of(words), known, envs=envs, **size)
        job |= {"title": name or "", "priority": priority}
        if workdir:
            self._upload(workdir, token, nodes, warn)
            job["script"] = f"cd ~/{JOB_FOLDERS}/{token} || exit\n{job['script']}"
        return head.jobs("submit", job=job | {"secrets": secrets} if secrets else job)[0]

    def _need_agent(self, rank: int) -> Agent:
        agent = Agent(self.link(rank))
        if not agent.is_up_to_date():
            agent.install()
        return agent

    def wait(self, jobs: Sequence[AgentJob], seconds: float | None = None) -> list[AgentJob]:
        jobs = [self._ended.get(job.token, job) for job in jobs]
        if not any(job.active for job in jobs):
            return list(jobs)
        trouble: SkyplanError | None = None
        for _ in self._reconnecting():
            try:
                return self._ask("wait", numbers=[job.id for job in jobs], seconds=seconds)
            except TransientError as error:
                trouble = error
        if trouble and self.head_runs:
            raise SkyplanError(trouble.message, "The job goes on. Try again once the head answers.")
        return self.as_last_known(jobs)

    def as_last_known(self, jobs: Sequence[AgentJob]) -> list[AgentJob]:
        """For a head that has stopped."""
        known = {job.token: job for job in self._remembered()}
        return [(known.get(job.token) or job.but(status=JobState.UNKNOWN)) if job.active else job for job in jobs]

    def cancel(self, jobs: Sequence[AgentJob]) -> list[AgentJob]:
        return self._ask("end", numbers=[job.id for job in jobs], status=JobState.CANCELLED, reason="")

    def _copy(self, rank: int, verb: str, arguments: dict[str, Any], sink: Sink) -> None:
        """A connection that breaks is made again, and the log goes on from the same byte."""
        offset: int | None = None
        trouble: SkyplanError | None = None
        for _ in self._reconnecting():
            reply: dict[str, Any] = {}
            copied = 0

            def count(data: bytes) -> None:
                nonlocal copied
                copied += len(data)
                sink(data)

            try:
                Agent(self.link(rank)).stream(verb, arguments | {"offset": offset}, count, reply)
            except TransientError as error:
                trouble = error
                offset = reply["offset"] + copied if "offset" in reply else offset
            else:
                heard = self._hear([AgentJob(**job) for job in reply.get("jobs", ())])
                self._ended |= {job.token: job for job in heard if not job.active}
                return
        if trouble and (self.head_runs or not arguments["follow"]):
            raise trouble

    def log(
        self, job: AgentJob, sink: Sink, *, rank: int | None = None, tail: int | None = None, follow: bool = False
    ) -> None:
        if rank is not None and rank >= job.num_nodes:
            raise SkyplanError(f"job {job.id} has no rank {rank}", f"It ran on {job.num_nodes} node(s).")
        if not self.head_runs and (saved := job.token and self._library.find(self.record.name, job.token)):
            self._library.copy_log(saved, log_file(rank, saved.num_nodes), sink, tail=tail)
            return
        if not self.head_runs and self.record.request.logs_store:
            copy_stored_log(self.session, self.record, job, sink, rank=rank, tail=tail)
            return
        if self.record.node(0) is None:
            hint = "Set `logs.store`, or keep the controller running until the cluster has parked itself."
            raise SkyplanError(f'the head of "{self.record.name}" is gone, and its log was not kept', hint)
        self._copy(0, "log", {"number": job.id, "rank": rank, "tail": tail, "follow": follow}, sink)

    def stages(self, only: str | None) -> list[str]:
        names = [stage.name for stage in self.record.request.setup]
        if only is not None and only not in names:
            hint = did_you_mean(only, names, f"Its stages are: {', '.join(names) or 'none'}.")
            raise SkyplanError(f'"{self.record.name}" has no stage "{only}"', hint)
        return names if only is None else [only]

    def stage_log(self, name: str, rank: int, sink: Sink, *, tail: int | None, follow: bool) -> None:
        self._need_agent(rank)
        self._copy(rank, "stage_log", {"name": name, "tail": tail, "follow": follow}, sink)


@contextmanager
def jobs_in(session: Session, record: ClusterRecord) -> Iterator[ClusterJobs]:
    with closing(ClusterJobs(session, record)) as jobs:
        try:
            jobs.read_stored_outcome()
            yield jobs
        finally:
            jobs.record_outcome()


@contextmanager
def jobs_of(project: Project, name: str) -> Iterator[ClusterJobs]:
    with reading(project) as session, jobs_in(session, current_record(session, name)) as jobs:
        yield jobs


@dataclass(frozen=True)
class Listed:
    """One cluster's jobs."""

    jobs: list[AgentJob]
    head_is: str = ""
    """Where the head is not running, its status. Only `run`, and jobs whose logs were kept, are known then."""


def jobs_by_cluster(project: Project, named: Sequence[str] | None) -> dict[str, Listed | SkyplanError]:
    """With no names, those of every cluster that has no parent."""
    with reading(project) as session:
        own = sorted(record.name for record in session.state.clusters.values() if not record.parent)
        names = own if named is None else named
        records = [current_record(session, each) for each in names]
        seen: list[ClusterRecord] = []

        def ask(record: ClusterRecord) -> Listed:
            # A bare cloud machine is connected to only if it is named.
            bare = record.job is None and not any(node.markers or node.host_key for node in record.nodes)
            if named is None and bare and session.providers.traits(record.placement.provider).own_machines:
                return Listed([])
            with closing(ClusterJobs(session, record)) as jobs:
                jobs.read_stored_outcome()
                try:
                    found = jobs.all()
                except TransientError as error:
                    raise SkyplanError(f"its head is unreachable: {error.message}", error.hint) from None
                finally:
                    seen.append(jobs.record)
                if jobs.head_runs:
                    return Listed(found)
                head = record.node(0)
                return Listed(found, head.status.value if head else "gone")

        answers = dict(zip(names, parallel_map(ask, records, 16), strict=True))
        record_outcomes(project, session.state, seen)
        return answers
