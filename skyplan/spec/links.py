"""What clusters say of each other: references, `depends_on` and `moved_from`."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from skyplan_schemas.base import listed
from skyplan_schemas.errors import Problem, did_you_mean
from skyplan_schemas.request import ClusterRequest

from .members import Members
from .tree import Text, place_of


@dataclass
class Links:
    members: Members
    problems: list[Problem]

    def _problem(self, message: str, hint: str, holder: object, within: str = "") -> None:
        self.problems.append(Problem(message, hint, place_of(holder), within))

    def referred_to(self, references: Mapping[str, Text], within: str) -> set[str]:
        names = set()
        for reference, holder in references.items():
            name = reference.rpartition(".")[0]
            if name in self.members.by_name:
                names.add(name)
            elif group := self.members.groups.get(name):
                hint = f'Name one of its clusters, such as "{group[0]}".'
                self._problem(f'"{name}" is a matrix', hint, holder, within)
            else:
                self._problem(f'unknown cluster "{name}"', did_you_mean(name, self.members.by_name), holder, within)
        return names

    def _needs(self, name: str) -> list[str]:
        members, groups = self.members.by_name, self.members.groups
        member = members[name]
        names = self.referred_to(member.references, f"clusters.{member.key}")
        if name in names:
            hint = "Use $SKYPILOT_NODE_IPS in its scripts."
            self._problem(f'"{name}" refers to itself', hint, member.key, "clusters")
            names.discard(name)
        for written in listed(member.body.get("depends_on", [])):
            if isinstance(written, str) and (written in groups or written in members):
                names.update(groups.get(written, [str(written)]))
            elif isinstance(written, str):
                hint = did_you_mean(written, {*groups, *members})
                self._problem(f'unknown cluster "{written}"', hint, written, f"clusters.{member.key}.depends_on")
        return sorted(names)

    def dependencies(self) -> dict[str, list[str]]:
        needs = {name: self._needs(name) for name in self.members.by_name}
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"clusters depend on each other in a cycle: {' -> '.join(cycle)}"
            holder = self.members.by_name[cycle[0]].key
            self._problem(message, "Remove one `depends_on` or reference.", holder, "clusters")
        return needs

    def check_addresses(self, requests: Mapping[str, ClusterRequest]) -> None:
        for name, request in requests.items():
            for other in {reference.rpartition(".")[0] for reference in request.references}:
                if request.state != "terminated" and other in requests and requests[other].state == "terminated":
                    message = f'"{name}" uses the address of "{other}", which is terminated'
                    self._problem(message, "Remove the reference.", self.members.by_name[name].key, "clusters")

    def moves(self) -> dict[str, str]:
        """From a cluster's name to its earlier one."""
        successors: dict[str, str] = {}
        for name, member in self.members.by_name.items():
            if isinstance(old := member.body.get("moved_from"), str) and old != name:
                if old in successors:
                    self._problem(f'two clusters are moved from "{old}"', "Keep one.", old)
                successors[str(old)] = name
        return {name: old for old, name in successors.items()}
