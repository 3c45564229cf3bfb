"""How the controller runs the attempts of jobs on clusters that are up."""

import base64
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from skyplan.agent import JOB_FOLDERS
from skyplan.concurrency.threads import parallel_map_or_raise
from skyplan.engine.run import Run
from skyplan.jobs.agent_client import Agent, AgentError, AgentJob, NoAgentError, agent_script
from skyplan.jobs.submissions import Submitter
from skyplan.provider import Transport
from skyplan.setup.environment.variables import gpus_per_node
from skyplan.setup.files.archives import archive, in_workdir
from skyplan.setup.link import Link
from skyplan.setup.steps.step import require_secrets_on_nodes
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import ManagedJob
from skyplan_schemas.records import ClusterRecord, NodeRecord
from skyplan_schemas.request import fill_references

from .applying.handles import handle_of, open_transport
from .capacity import Capacity
from .children import MissingSecretError, inputs_of
from .planning.references import addresses_in

# A node deletes a bundle that has not been asked about for a week.
_BUNDLE_CHECK_SECONDS = 3600


def _token(job: ManagedJob) -> str:
    assert job.progress.attempt
    return job.progress.attempt.token


def workdir_of(job: ManagedJob) -> str:
    """Where its attempt runs on each of its nodes, and so where the artifacts are. It is relative to the home."""
    return f"{JOB_FOLDERS}/{_token(job)}" if job.settings.runs_on else "sky_workdir"


@dataclass(frozen=True)
class Submission:
    job: ManagedJob
    """Its attempt's token must be on disk already. A head takes each token once."""
    envs: Mapping[str, str] = field(default_factory=dict)
    """Variables beside the job's own."""
    log_store: str | None = None
    """A path under the cluster's `logs.store`, to which the head copies the log while the attempt runs."""


@dataclass
class _Connection:
    link: Link
    identity: tuple[object, ...]
    preparing: threading.Lock = field(default_factory=threading.Lock)
    has_agent: bool = False
    bundles: dict[str, float] = field(default_factory=dict)
    """When the node was last known to have each one."""


class Runner:
    """It keeps one connection for each node, and threads may share it.

    Each call may raise SkyplanError, which says nothing about the attempts, and each is safe to repeat.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._mutex = threading.Lock()
        self._connections: dict[tuple[str, int], _Connection] = {}

    def _connect(self, cluster: ClusterRecord, node: NodeRecord) -> Transport:
        run = self._run
        handle = handle_of(cluster, run.project, run.store.owner)
        return open_transport(run.providers[cluster.placement.provider], handle, node, run.local_inputs)

    def _connection(self, cluster: ClusterRecord, rank: int) -> _Connection:
        if (node := cluster.node(rank)) is None:
            raise SkyplanError(f'"{cluster.name}" has no node {rank}')
        identity = node.id, node.ip, node.internal_ip, node.boot, node.ports
        with self._mutex:
            known = self._connections.get((cluster.uid, rank))
            if known and known.identity == identity:
                return known
            made = _Connection(Link(rank, partial(self._connect, cluster, node), self._run.sleep), identity)
            self._connections[cluster.uid, rank] = made
        if known:
            known.link.close()
        return made

    def link(self, cluster: ClusterRecord, rank: int = 0) -> Link:
        return self._connection(cluster, rank).link

    def links(self, cluster: ClusterRecord) -> dict[int, Link]:
        """By rank. None connects until it is used, and they are the runner's to close."""
        return {node.rank: self.link(cluster, node.rank) for node in cluster.live_nodes}

    def agent(self, cluster: ClusterRecord, rank: int = 0) -> Agent:
        """The node's agent, which is installed or upgraded first."""
        connection = self._connection(cluster, rank)
        agent = Agent(connection.link)
        if not connection.has_agent:
            with connection.preparing:
                if not connection.has_agent:
                    agent.install_unless_current()
                    connection.has_agent = True
        return agent

    def _ask(self, cluster: ClusterRecord, verb: str, **arguments: object) -> dict[str, AgentJob]:
        try:
            return {job.token: job for job in self.agent(cluster).jobs(verb, **arguments)}
        except (NoAgentError, AgentError) as error:
            if isinstance(error, AgentError) and error.code != "older":
                raise
            # Its disk was erased, or an older skyplan has put its own agent there.
            self.forget(cluster.uid)
            return {job.token: job for job in self.agent(cluster).jobs(verb, **arguments)}

    def _send_bundle(self, cluster: ClusterRecord, job: ManagedJob, digest: str, node: NodeRecord) -> None:
        connection = self._connection(cluster, node.rank)
        with connection.preparing:
            if digest in connection.bundles and time.monotonic() < connection.bundles[digest] + _BUNDLE_CHECK_SECONDS:
                return
            link, script, where = connection.link.host, agent_script("bundle.sh"), [JOB_FOLDERS, digest]
            if "yes" not in link.run(script, ["has", *where]).check("look for the job's files"):
                inputs = inputs_of(self._run, job.address, job.template)
                tree = inputs.scanner.tree(job.template.request.but(file_mounts={}))
                link.run(script, ["take", *where], archive(in_workdir(tree), ".skyplan")).check(
                    "upload the job's files"
                )
            connection.bundles[digest] = time.monotonic()

    def _secrets(self, job: ManagedJob) -> dict[str, str]:
        request = job.template.request
        values = inputs_of(self._run, job.address, job.template.but(bundle=None)).secrets(job.name, request)
        if missing := [name for name in request.secrets if name not in values]:
            raise MissingSecretError(missing[0])
        return values

    def _submitter(self, cluster: ClusterRecord) -> Submitter:
        run, name = self._run, cluster.placement.provider
        handle = handle_of(cluster, run.project, run.store.owner)
        return Submitter(
            cluster, run.providers[name], handle, run.providers.traits(name), run.providers.entry(name).type
        )

    def nodes_for(self, cluster: ClusterRecord, job: ManagedJob) -> list[NodeRecord]:
        """Those on which the agent may start it."""
        num_nodes, gpus = _share(cluster, job)
        nodes = self._submitter(cluster).nodes_for(num_nodes, gpus)
        if len(nodes) < num_nodes:
            raise SkyplanError(f'only {len(nodes)} of the nodes of "{cluster.name}" are running')
        return nodes

    def prepare(self, cluster: ClusterRecord, job: ManagedJob) -> None:
        """Give the nodes the agent and the job's files. It costs nothing the second time, and `submit` calls it."""
        require_secrets_on_nodes(cluster)
        bundle = _own_files(job)

        def prepare_node(node: NodeRecord) -> None:
            self.agent(cluster, node.rank)
            if bundle:
                self._send_bundle(cluster, job, bundle, node)

        if job.settings.runs_on:
            self._secrets(job)
        parallel_map_or_raise(prepare_node, self.nodes_for(cluster, job))

    def _document(self, cluster: ClusterRecord, submission: Submission) -> dict[str, Any]:
        job = submission.job
        request, settings = job.template.request, job.settings
        self.prepare(cluster, job)
        references = [*cluster.request.references, *request.references]
        known = addresses_in(self._run.store.read(), references) if references else {}
        envs = {name: fill_references(value, known) for name, value in request.envs.items()} | dict(submission.envs)
        script = fill_references(request.run or "", known)
        num_nodes, gpus = _share(cluster, job)
        size: dict[str, Any] = {"nodes": self.nodes_for(cluster, job), "num_nodes": num_nodes, "gpus": gpus}
        document = self._submitter(cluster).job("job", _token(job), job.task_id, script, known, envs=envs, **size) | {
            "title": job.name,
            "priority": settings.priority,
            "timeout": settings.timeout,
            "store": submission.log_store,
            # Each node puts its own home before these.
            "paths": {"SKYPLAN_INPUTS": f"sky_inputs/{_token(job)}"},
            "ends_leftovers": True,
        }
        if settings.runs_on:
            # Machines that were made for the job have its files and its secrets.
            document["secrets"] = self._secrets(job)
            document["own_folder"] = {"bundle": _own_files(job), "private": settings.artifacts}
            document |= _cpu_share(cluster, job)
        return document

    def submit(self, cluster: ClusterRecord, *submissions: Submission) -> dict[str, AgentJob]:
        """Queue them on the head in one call. The answer is by token."""
        return self._ask(cluster, "submit_all", jobs=[self._document(cluster, each) for each in submissions])

    def poll(self, cluster: ClusterRecord, tokens: Collection[str], wait: float = 0) -> dict[str, AgentJob]:
        """By token, without those that the head has never been given.

        It waits for up to `wait` seconds, and returns as soon as any of them starts or is found to have ended.
        """
        return self._ask(cluster, "watch", tokens=list(tokens), seconds=wait)

    def recall(self, cluster: ClusterRecord, tokens: Collection[str]) -> dict[str, AgentJob]:
        """Take back those that have not started. The others run on."""
        return self._ask(cluster, "recall", tokens=list(tokens))

    def short_logs(self, cluster: ClusterRecord, numbers: Collection[int]) -> dict[int, bytes]:
        """Of jobs that have ended, by their numbers on the head. Long ones are left out."""
        logs = self.agent(cluster).peek("short_logs", numbers=list(numbers))["logs"]
        return {int(number): base64.b64decode(log) for number, log in logs.items()}

    def cancel(self, cluster: ClusterRecord, tokens: Collection[str], reason: str = "") -> dict[str, AgentJob]:
        """It returns once their processes have ended. A token that the head does not know can then never run."""
        return self._ask(cluster, "cancel", tokens=list(tokens), reason=reason)

    def clean(self, cluster: ClusterRecord, *jobs: ManagedJob) -> None:
        """Delete the folders of attempts that have ended, once their results are safe elsewhere."""
        folders = [workdir_of(job) for job in jobs if job.settings.runs_on]

        def delete(node: NodeRecord) -> None:
            self.link(cluster, node.rank).host.run(agent_script("discard.sh"), folders).check("delete a job's folder")

        parallel_map_or_raise(delete, cluster.live_nodes if folders else [])

    def forget(self, uid: str) -> None:
        """Close the connections to one cluster."""
        with self._mutex:
            gone = [self._connections.pop(key) for key in list(self._connections) if key[0] == uid]
        for connection in gone:
            connection.link.close()

    def keep_only(self, uids: Collection[str]) -> None:
        for uid in {uid for uid, _ in list(self._connections) if uid not in uids}:
            self.forget(uid)

    def close(self) -> None:
        self.keep_only(())


def _own_files(job: ManagedJob) -> str | None:
    has_workdir = job.settings.runs_on and isinstance(job.template.request.workdir, str)
    return job.template.bundle if has_workdir else None


def _cpu_share(cluster: ClusterRecord, job: ManagedJob) -> dict[str, float]:
    """A head that is given more jobs than it has room for has to count CPUs itself. Only single nodes are."""
    capacity = Capacity.of(cluster.request, cluster.placement)
    demand = capacity.demand(job.template.request)
    return {"cpus": demand.cpus, "cpu_limit": capacity.cpus} if demand and demand.cpus and cluster.size == 1 else {}


def _share(cluster: ClusterRecord, job: ManagedJob) -> tuple[int, int]:
    """How many nodes it gets, and how many GPUs on each."""
    if job.settings.runs_on is None:
        return cluster.size, gpus_per_node(cluster)
    capacity, request = Capacity.of(cluster.request, cluster.placement), job.template.request
    if (demand := capacity.demand(request)) is None:
        raise SkyplanError(f'the job does not fit on "{cluster.name}": {capacity.misfit(request)}')
    return demand.nodes, demand.gpus
