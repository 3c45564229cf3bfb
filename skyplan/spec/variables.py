"""Gives each of the spec's variables its value. One variable may use others."""

import os
import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from skyplan_schemas.errors import Problem, did_you_mean

from .expressions import Scope, Unresolved
from .files import without_extensions
from .inputs import Inputs
from .text import read_text
from .tree import BareText, Map, key_in, marked, parse, place_of

FILE_VARIABLE = "SKYPLAN_VAR_FILE"
MAX_CHARACTERS = 1 << 20
_USE = re.compile(r"(?<!\$)\$\{\{\s*vars\.(\w+)")
_EXPRESSION = re.compile(r"\$\{\{\s*(vars|env)\.")


def files_in_environment(environ: Mapping[str, str]) -> list[Path]:
    return [Path(name) for name in environ.get(FILE_VARIABLE, "").split(os.pathsep) if name]


class _Sources:
    """What is written for each variable. A later source replaces an earlier one."""

    def __init__(self, declared: Map, problems: list[Problem]) -> None:
        self._declared, self._problems = declared, problems
        self.values: dict[str, Any] = dict(declared)
        self.literal: set[str] = set()
        """The names whose values are taken as they are, with no expressions."""

    def _set(self, name: str, value: Any, *, literal: bool) -> None:
        if name not in self._declared:
            hint = did_you_mean(name, self._declared, "Declare it under `variables`.")
            self._problems.append(Problem(f'the spec has no variable "{name}"', hint, place_of(name)))
        elif value is not None:
            self.values[name] = value
            self.literal.discard(name)
            if literal:
                self.literal.add(name)

    def take_file(self, path: Path, what: str) -> None:
        for document in parse(read_text(path, what), str(path), self._problems):
            if isinstance(document, Map):
                for name, value in without_extensions(document).items():
                    self._set(name, value, literal=not _EXPRESSION.search(repr(value)))
            else:
                hint = "Write `name: value` lines."
                self._problems.append(Problem("a var file must be a mapping", hint, place_of(document)))

    def take_text(self, name: str, text: str, source: str) -> None:
        default = self._declared.get(name)
        untyped = default is None or (isinstance(default, str) and bool(_USE.match(default)))
        structured = isinstance(default, dict | list) or (untyped and text[:1] == "[")
        parsed = parse(text, source, self._problems) if structured else []
        self._set(name, parsed[0] if parsed else BareText(text), literal=True)


def _in_environment(declared: Map, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each variable that the environment sets, and by which name. Other names may be another project's."""
    for name in declared:
        spellings = [name] if name.upper() in declared else [name, name.upper()]
        found = [
            key for spelling in spellings if (key := f"SKYPLAN_VAR_{spelling}") in environ and key != FILE_VARIABLE
        ]
        if found:
            yield name, found[0]


def _in_order(uses: dict[str, set[str]], declared: Map, problems: list[Problem]) -> tuple[list[str], set[str]]:
    """The names with each after those that it uses, and those that are in a cycle."""
    cyclic: set[str] = set()
    while True:
        graph = {name: () if name in cyclic else sorted(used) for name, used in uses.items()}
        try:
            return list(TopologicalSorter(graph).static_order()), cyclic
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"variables use each other in a cycle: {' -> '.join(cycle)}"
            place = place_of(key_in(declared, cycle[0]))
            problems.append(Problem(message, "Give one of them a value of its own.", place, "variables"))
            cyclic.update(cycle)


def variable_values(declared: Map, inputs: Inputs, problems: list[Problem]) -> dict[str, Any]:
    environ, sources = inputs.caller.environ, _Sources(declared, problems)
    if declared:
        for path in files_in_environment(environ):
            inputs.caller.check_inside(path, f"{path}, which {FILE_VARIABLE} names,")
            sources.take_file(path, f"var file of {FILE_VARIABLE},")
    for name, key in _in_environment(declared, environ):
        sources.take_text(name, environ[key], key)
    for path in inputs.var_files:
        sources.take_file(path, "var file")
    for name, text in inputs.variables.items():
        sources.take_text(name, text, f"--var {name}")

    values = sources.values
    uses = {
        name: set() if name in sources.literal else set(_USE.findall(repr(value))) & values.keys()
        for name, value in values.items()
    }
    order, cyclic = _in_order(uses, declared, problems)
    # A credential in a variable is checked where the variable is used.
    scope = Scope(environ, values, problems, "variables", allows_credentials=True)
    for name in order:
        key = key_in(declared, name)
        if name not in cyclic and name not in sources.literal:
            values[name] = scope.fill(values[name], name)
        too_long = bool(uses[name]) and len(repr(values[name])) > MAX_CHARACTERS
        if too_long:
            message = f'the variable "{name}" expands to more than {MAX_CHARACTERS:,} characters'
            problems.append(Problem(message, "Check how it uses the others.", place_of(key), "variables"))
        if too_long or name in cyclic:
            values[name] = marked(Unresolved(f"${{{{ vars.{name} }}}}"), key)
    return values
