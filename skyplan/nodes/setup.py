"""Takes a cluster's nodes through the steps that the plan lists, side by side."""

import itertools
import json
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from skyplan.planning.steps import OWN, Addresses, Step
from skyplan.provider.threads import side_by_side
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.quantities import Accelerators
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import fill_references

from .link import Link
from .stages import run_stage
from .supplies import Supplies
from .sync import sync_files


def gpus_per_node(record: ClusterRecord) -> int:
    accelerators = record.placement.accelerators or record.resources.accelerators
    return math.ceil(Accelerators.parse(accelerators).count) if accelerators else 0


def node_variables(record: ClusterRecord, rank: int) -> dict[str, str]:
    """SkyPilot's variables."""
    shared = {
        "NODE_RANK": str(rank),
        "NODE_IPS": "\n".join(node.internal_ip or node.ip or "" for node in record.live_nodes),
        "NUM_GPUS_PER_NODE": str(gpus_per_node(record)),
    }
    return {
        **{f"SKYPILOT_{prefix}{name}": value for prefix in ("", "SETUP_") for name, value in shared.items()},
        "SKYPILOT_NUM_NODES": str(len(record.live_nodes)),
        "SKYPILOT_TASK_ID": record.job.task_id if record.job else f"sky-{record.uid}",
    }


@dataclass
class Setup:
    record: ClusterRecord
    steps: Sequence[Step]
    planned: Mapping[tuple[str, int], bool]
    """Each step and rank that the plan lists, and whether it is forced."""
    links: Mapping[int, Link]
    supplies: Supplies
    addresses: Addresses
    say: Callable[[str, int, str, str], str]
    """Takes the kind of event, the rank, the step and the text, and returns the text masked."""
    checkpoint: Callable[[], None]
    """Raises once the run has been told to stop."""
    runners: Mapping[str, Callable[[Link, Step], str]]
    """For the steps that need more than a node, by name up to the first ":"."""
    markers: dict[int, dict[str, str]] = field(default_factory=dict)
    """What each node that was reached has finished."""
    _redone: set[int] = field(default_factory=set)
    _mutex: threading.Lock = field(default_factory=threading.Lock)

    def run(self) -> None:
        failures: dict[int, SkyplanError] = {}
        # Nodes go at their own pace, except that all wait for a stage that only the head or the workers run.
        for nodes, phase in itertools.groupby(self.steps, key=lambda step: step.nodes):
            steps = list(phase)
            ranks = sorted({rank for step in steps for rank in self.links if (step.name, rank) in self.planned})
            able = [rank for rank in ranks if rank not in failures]
            results = side_by_side(lambda rank, steps=steps: self._node(rank, steps), able)  # type: ignore[misc]
            failures |= {rank: error for rank, error in zip(able, results, strict=True) if error}
            if nodes != "all" and failures.keys() & set(ranks):
                break
        if failures:
            raise self._summary(failures)

    def _summary(self, failures: Mapping[int, SkyplanError]) -> SkyplanError:
        alike: dict[str, list[int]] = {}
        for rank, error in sorted(failures.items()):
            alike.setdefault(error.message.partition("\n")[0], []).append(rank)
        return ProblemsError(
            Problem(
                f"node{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}: {failures[ranks[0]].message}",
                failures[ranks[0]].hint,
            )
            for ranks in alike.values()
        )

    def _node(self, rank: int, steps: Sequence[Step]) -> None:
        link = self.links[rank]
        if rank not in self.markers:
            self.markers[rank] = link.markers()
        done = self.markers[rank]
        for step in steps:
            if (step.name, rank) not in self.planned:
                continue
            stale = done.get(step.name) != step.digest
            again = step.stage is not None and (self.planned[step.name, rank] or rank in self._redone)
            if not (stale or again):
                continue
            self.checkpoint()
            self.say("step", rank, step.name, "")
            done.pop(step.name, None)
            result = self._step(link, step, again=again)
            if step.digest:
                done[step.name] = step.digest
            if stale and step.stage and not step.every_boot:
                self._redone.add(rank)
            self.say("step_done", rank, step.name, result)

    def _step(self, link: Link, step: Step, *, again: bool) -> str:
        request = self.record.request
        if runner := self.runners.get(step.name.partition(":")[0]):
            return runner(link, step)
        if step.name == f"{OWN}files":
            with self._mutex:
                tree = self.supplies.scanner.tree(request)
            return sync_files(link, tree, step.digest)
        if step.name == f"{OWN}secrets":
            values = itertools.chain(*self.supplies.secrets(self.record.name, request).items())
            link.script(
                "node.sh",
                [
                    "secrets",
                    step.digest or "",
                    json.dumps(self.record.secret_hashes),
                    " ".join(request.secrets),
                    *values,
                ],
            ).check("store secrets")
            return ""
        assert step.stage
        envs = {
            name: fill_references(value, self.addresses) for name, value in (request.envs | step.stage.envs).items()
        }
        run_stage(
            link,
            step,
            fill_references(step.stage.run, self.addresses),
            node_variables(self.record, link.rank) | envs,
            lambda line: self.say("output", link.rank, step.name, line),
            again=again,
        )
        return ""
