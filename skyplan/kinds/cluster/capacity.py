"""How much of a cluster a job takes, and what the cluster has free."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skyplan_schemas.fit import same_accelerator
from skyplan_schemas.machines import Offer, Power
from skyplan_schemas.quantities import Accelerators, Amount
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import ClusterRequest, ResourceRequest


class Demand(NamedTuple):
    """What a job holds on each of its nodes: whole GPUs, or CPUs if it has no GPU."""

    nodes: int
    gpus: int
    cpus: float


@dataclass(frozen=True)
class Capacity:
    """What one cluster, or one worker of a pool, has."""

    nodes: int
    accelerators: str | None
    accelerator_memory: float | None
    cpus: float
    memory: float | None

    @classmethod
    def of(cls, request: ClusterRequest, offer: Offer) -> "Capacity":
        asked = request.resources[offer.choice]
        cpus = offer.cpus or (Amount.parse(asked.cpus).value if asked.cpus else 1)
        accelerators = offer.accelerators or asked.accelerators
        return cls(offer.size(request), accelerators, offer.accelerator_memory, cpus, offer.memory)

    @property
    def gpus(self) -> int:
        return math.ceil(Accelerators.parse(self.accelerators).count) if self.accelerators else 0

    def _has(self, wanted: Accelerators) -> bool:
        if not self.accelerators:
            return False
        name = Accelerators.parse(self.accelerators).name
        return math.ceil(wanted.count) <= self.gpus and same_accelerator(wanted, name, self.accelerator_memory)

    def _lack(self, nodes: int, wanted: ResourceRequest) -> str:
        if nodes > self.nodes:
            return f"it needs {nodes} nodes, and there are {self.nodes}"
        if wanted.accelerators and not self._has(Accelerators.parse(wanted.accelerators)):
            return f"it needs {wanted.accelerators}, and a node has {self.accelerators or 'no GPU'}"
        if wanted.cpus and Amount.parse(wanted.cpus).value > self.cpus:
            return f"it needs {wanted.cpus} CPUs, and a node has {self.cpus:g}"
        if wanted.memory and self.memory:
            amount = Amount.parse(wanted.memory)
            if amount.value * (self.cpus if amount.suffix == "x" else 1) > self.memory:
                return f"it needs {wanted.memory} GB of memory, and a node has {self.memory:g}"
        return ""

    def demand(self, job: ClusterRequest) -> Demand | None:
        """That of the job's first alternative that fits here when nothing else runs."""
        for wanted in job.resources:
            if self._lack(job.num_nodes, wanted):
                continue
            if wanted.accelerators:
                return Demand(job.num_nodes, math.ceil(Accelerators.parse(wanted.accelerators).count), 0)
            return Demand(job.num_nodes, 0, Amount.parse(wanted.cpus).value if wanted.cpus else min(1, self.cpus))
        return None

    def slots(self, job: ClusterRequest) -> int:
        """How many such jobs one node holds at once."""
        if (demand := self.demand(job)) is None:
            return 0
        return self.gpus // demand.gpus if demand.gpus else int(self.cpus / demand.cpus + 1e-9)

    def misfit(self, job: ClusterRequest) -> str:
        """Why it could never hold the job, or nothing."""
        return "" if self.demand(job) else self._lack(job.num_nodes, job.resources[0])


class Space:
    """What is free on each node of one cluster."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self._gpus = [capacity.gpus] * capacity.nodes
        self._cpus = [capacity.cpus] * capacity.nodes

    @property
    def free(self) -> tuple[int, float]:
        return sum(self._gpus), sum(self._cpus)

    def _ranks(self, demand: Demand) -> list[int]:
        # The agent gives a job the first nodes that have its GPUs free, so one with no GPU gets the very first.
        ranks = [rank for rank, gpus in enumerate(self._gpus) if not demand.gpus or gpus >= demand.gpus]
        return ranks[: demand.nodes]

    def fits(self, job: ClusterRequest) -> bool:
        if (demand := self.capacity.demand(job)) is None:
            return False
        ranks = self._ranks(demand)
        return len(ranks) == demand.nodes and all(
            self._cpus[rank] + 1e-9 >= demand.cpus for rank in ranks if demand.cpus
        )

    def hold(self, job: ClusterRequest, ranks: Sequence[int] = ()) -> None:
        """`ranks` are those that the agent has chosen, if it has."""
        if demand := self.capacity.demand(job):
            for rank in [rank for rank in ranks if rank < self.capacity.nodes] or self._ranks(demand):
                self._gpus[rank] -= demand.gpus
                self._cpus[rank] -= demand.cpus


def shape_of(job: ClusterRequest) -> tuple[object, ...]:
    """Jobs of one shape take the same room."""
    return job.num_nodes, *((each.accelerators, each.cpus, each.memory) for each in job.resources)


def why_not_up(cluster: ClusterRecord) -> str:
    """Why it cannot be given a job now, or nothing."""
    if cluster.parked:
        return f'"{cluster.name}" is parked, and `skyplan start {cluster.name}` wakes it'
    if cluster.unfinished or not cluster.established:
        return f'"{cluster.name}" is not set up yet'
    statuses = [node.status for node in cluster.live_nodes]
    if other := next((status for status in statuses if status != Power.RUNNING), None):
        return f'"{cluster.name}" is {other}'
    return "" if len(statuses) >= cluster.size else f'"{cluster.name}" lacks a node'


def taking_jobs(request: ClusterRequest) -> ClusterRequest:
    """For machines that get their jobs later, and whose own `run` therefore ends at once.

    Having a `run` is what gets a cluster its first login, the agent, Ray and the ways between its nodes. The script
    stays behind the `exit`, as the tools that it names are installed too.
    """
    return request.but(run=f"exit 0\n{request.run or ''}".strip(), restart_on=[])
