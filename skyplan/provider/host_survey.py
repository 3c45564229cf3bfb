"""Reads what host.sh says about a host and the claims on it."""

import json
import math
import re
from dataclasses import dataclass, field

from skyplan_schemas.fit import same_accelerator, shape_misfits
from skyplan_schemas.machines import Shape
from skyplan_schemas.quantities import Accelerators
from skyplan_schemas.request import ResourceRequest

from .errors import ProviderError
from .tags import CLUSTER, PROJECT


@dataclass
class Claim:
    id: str
    fields: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def tags(self) -> dict[str, str]:
        try:
            return {str(key): str(value) for key, value in json.loads(self.fields["claim"])["tags"].items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            # A known node with no tags is drift, which the next apply repairs.
            return {}

    @property
    def slots(self) -> list[str]:
        return self.fields.get("slots", "").split()

    @property
    def gpus(self) -> list[str]:
        return [slot for slot in self.slots if slot != "host"]

    @property
    def holder(self) -> str:
        return f"{self.tags.get(PROJECT, '?')}/{self.tags.get(CLUSTER, '?')}"


@dataclass
class Survey:
    facts: dict[str, str]
    claims: list[Claim]
    """Every claim in the folder. With a shared home, some are other hosts'."""
    accelerators: Accelerators | None
    accelerator_memory: float | None

    @property
    def own_claims(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.fields.get("machine") == self.facts["machine"]]

    @property
    def gpu_count(self) -> int:
        return int(self.accelerators.count) if self.accelerators else 0

    @property
    def free_gpus(self) -> int:
        taken = {slot for claim in self.own_claims for slot in claim.slots}
        return 0 if "host" in taken else max(0, self.gpu_count - len(taken))

    def shape(self, gpus: int) -> Shape:
        named = f"{self.accelerators.name}:{gpus}" if gpus and self.accelerators else None
        return Shape(
            cpus=float(self.facts["cpus"]),
            # The kernel keeps some for itself, and a 16 GB host should meet `memory: 16+`.
            memory=math.ceil(int(self.facts["memory"]) / 2**20 * 1.03),
            accelerators=named,
            accelerator_memory=self.accelerator_memory if named else None,
        )

    def could_hold(self, wanted: ResourceRequest) -> bool:
        """Whether the host is large enough, were it free."""
        if shape_misfits(wanted.but(accelerators=None), self.shape(0), at_least=True):
            return False
        if wanted.accelerators is None:
            return True
        asked = Accelerators.parse(wanted.accelerators)
        return (
            self.accelerators is not None
            and same_accelerator(asked, self.accelerators.name, self.accelerator_memory)
            and asked.count <= self.gpu_count
        )


def gpus_for(wanted: ResourceRequest) -> int:
    return math.ceil(Accelerators.parse(wanted.accelerators).count) if wanted.accelerators else 0


def gpu_name(reported: str) -> str:
    """The catalog's name for what a driver or a label calls `NVIDIA A100-SXM4-80GB` or `GeForce RTX 4090`."""
    words = [word for word in re.split(r"[\s_-]+", reported.upper()) if word not in ("NVIDIA", "TESLA", "GEFORCE", "")]
    if words[:1] == ["QUADRO"]:
        words = words[1:]
    if words[:1] in (["RTX"], ["GTX"]):
        rest = [word for word in words[1:] if word != "GENERATION"]
        return "".join(rest) if rest and rest[0].startswith("A") else "".join([words[0], *rest]).replace("ADA", "-ADA")
    for name, size in (("A100", "80GB"), ("V100", "32GB")):
        if name in words and size in words:
            return f"{name}-{size}"
    return words[0] if words else "GPU"


def read_survey(text: str, declared: str | None) -> Survey:
    facts: dict[str, str] = {}
    claims: list[Claim] = []
    gpus: list[str] = []
    for line in text.splitlines():
        key, _, value = line.partition(" ")
        if key == "node":
            claims.append(Claim(value))
        elif key == ".note":
            name, _, note = value.partition(" ")
            claims[-1].notes[name] = note
        elif key.startswith("."):
            claims[-1].fields[key[1:]] = value
        elif key == "gpu":
            gpus.append(value)
        else:
            facts[key] = value
    if not (facts.get("cpus", "").isdigit() and facts.get("memory", "").isdigit()):
        raise ProviderError("the host did not report its CPUs and memory")
    if declared or not gpus:
        return Survey(facts, claims, Accelerators.parse(declared) if declared else None, None)
    name, _, megabytes = gpus[0].rpartition(",")
    memory = int(megabytes) / 1024 if megabytes.strip().isdigit() else None
    return Survey(facts, claims, Accelerators(gpu_name(name), len(gpus)), memory)
