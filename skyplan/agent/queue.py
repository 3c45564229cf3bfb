"""Which pending jobs start now, and on which nodes and GPUs."""

from __future__ import annotations

from typing import Dict, Iterator, List, Sequence

from .table import Job

# From a node's rank, as text because it is kept as JSON, to positions among that node's GPUs.
Places = Dict[str, List[int]]


def _place(job: Job, taken: set[tuple[str, int]]) -> Places | None:
    places: Places = {}
    for node in job["nodes"]:
        rank = str(node["rank"])
        free = [gpu for gpu in range(job["gpus_per_node"]) if (rank, gpu) not in taken]
        if len(free) >= job["gpus"]:
            places[rank] = free[: job["gpus"]]
            if len(places) == job["num_nodes"]:
                return places
    return None


def _held(places: Places) -> set[tuple[str, int]]:
    return {(rank, gpu) for rank, gpus in places.items() for gpu in gpus}


def startable(active: Sequence[Job]) -> Iterator[tuple[Job, Places]]:
    """Jobs get GPUs by priority and then by age, and none overtakes, so that small ones cannot starve a large one.

    Those that name a `cpu_limit` wait for CPUs in the same way.
    """
    running = [job for job in active if job["status"] == "running"]
    taken = {slot for job in running for slot in _held(job["places"])}
    cpus = sum(job.get("cpus", 0) for job in running)
    blocked = short_of_cpus = False
    for job in sorted(active, key=lambda job: -job.get("priority", 0)):
        if job["status"] != "pending" or (blocked and job["gpus"]):
            continue
        if job.get("cpu_limit"):
            short_of_cpus = short_of_cpus or cpus + job["cpus"] > job["cpu_limit"] + 1e-9
            if short_of_cpus:
                continue
        replaces = job["name"] == "run" and any(other["name"] == "run" for other in running)
        places = None if replaces else _place(job, taken)
        if places is None:
            blocked = blocked or bool(job["gpus"])
        else:
            taken |= _held(places)
            cpus += job.get("cpus", 0)
            yield job, places
