"""`${{ vars.X }}`, `${{ env.X }}`, `${{ matrix.X }}` and references to clusters and services."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from skyplan_schemas.env_limits import is_utf8
from skyplan_schemas.errors import Place, Problem, did_you_mean
from skyplan_schemas.request import reference_text

from .credentials import is_credential, is_secret, is_surely_secret
from .leaks import advice
from .tree import BareText, Map, Seq, Text, marked, place_of

_EXPRESSION = re.compile(r"(\$?)\$\{\{(.*?)(\}\}|$)", re.MULTILINE)
_ATTRIBUTES = {"clusters": ("ip", "internal_ip", "internal_ips"), "services": ("url",)}
_REFERENCE_FORMS = {
    "clusters": "Write clusters.NAME.ip, .internal_ip or .internal_ips.",
    "services": "Write services.NAME.url.",
}
# The paths, within a cluster or the spec, of values that are not needed until apply.
_LATE = re.compile(r"envs\.[^.]+|run|setup|setup\.[0-9]+\.(run|envs\.[^.]+)|outputs\..+")
_MAY_BE_SECRET = re.compile(r"(envs|secrets)(\.[^.]+)?")


class Unresolved(Text):
    """Text whose expression was faulty."""


class SecretText(Text):
    """Text that holds a credential from a variable or the environment."""


@dataclass(frozen=True)
class UnsetVariable(Problem):
    name: str = ""

    @classmethod
    def of(cls, name: str, place: Place | None, path: str) -> Self:
        hint = f"Pass --var {name}=VALUE, or a --var-file."
        return cls(f'the variable "{name}" has no value', hint, place, path, name)


class _FaultError(Exception):
    def problem(self, place: Place | None, path: str) -> Problem:
        return Problem(self.args[0], self.args[1], place, path)


class _UnsetError(_FaultError):
    def problem(self, place: Place | None, path: str) -> Problem:
        return UnsetVariable.of(self.args[0], place, path)


def _holds_secret(name: str, value: str, path: str) -> bool:
    if isinstance(value, SecretText):
        return True
    # Elsewhere a secret is refused, which a value that only looks random does not warrant.
    return bool(value) and (is_secret(name, value) if _MAY_BE_SECRET.fullmatch(path) else is_surely_secret(name, value))


def _part_of(value: Any, path: str, steps: list[str]) -> Any:
    for step in steps:
        if isinstance(value, Unresolved):
            break
        if not isinstance(value, dict):
            raise _FaultError(f'{path} is not a mapping, so it has no "{step}"', f"Write ${{{{ {path} }}}}.")
        if step not in value:
            hint = did_you_mean(step, value, f"Its keys are: {', '.join(value)}.")
            raise _FaultError(f'{path} has no key "{step}"', hint)
        value, path = value[step], f"{path}.{step}"
    return value


@dataclass
class Scope:
    environ: Mapping[str, str] = field(repr=False)
    variables: Mapping[str, Any]
    problems: list[Problem]
    within: str = ""
    matrix: Mapping[str, Any] = field(default_factory=dict)
    allows_credentials: bool = False
    references: dict[str, Text] = field(default_factory=dict)
    """Each `NAME.ATTRIBUTE` that was met, with the text that holds it."""

    def fill(self, tree: Any, path: str = "") -> Any:
        prefix = path and f"{path}."
        if isinstance(tree, Map):
            filled = marked(Map(), tree)
            for written, value in tree.items():
                key = self._fill_text(written, f"{prefix}<key>") if "${{" in written else written
                if not isinstance(key, str) or key in filled:
                    self.problems.append(Problem(f'"{written}" does not give a key of its own', "", place_of(written)))
                else:
                    filled[key] = self.fill(value, f"{prefix}{key}")
            return filled
        if isinstance(tree, Seq):
            return marked(Seq(self.fill(item, f"{prefix}{index}") for index, item in enumerate(tree)), tree)
        return self._fill_text(tree, path) if isinstance(tree, str) and "${{" in tree else tree

    def _fill_text(self, text: Any, path: str) -> Any:
        secret = faulty = False

        def value_of(match: re.Match[str]) -> Any:
            nonlocal secret
            if match[1]:
                return match[0][1:]
            if not match[3]:
                raise _FaultError('an expression has no closing "}}"', 'Close it, or write "$${{" for the text itself.')
            kind, _, name = match[2].strip().partition(".")
            if kind == "env" and name not in self.environ and is_credential(name):
                self._check_secret_fits(kind, name, path)
                if match[0] == text and path.endswith(f".{name}"):
                    return None
            value = self._look_up(kind, name, text, path)
            if kind in ("env", "vars") and isinstance(value, str) and _holds_secret(name, value, path):
                self._check_secret_fits(kind, name, path)
                secret = True
            elif isinstance(value, str) and not is_utf8(value) and not path.startswith("secrets."):
                raise _FaultError(f"{kind}.{name} holds bytes that are not UTF-8", "Set it again, as UTF-8 text.")
            return value

        def text_of(match: re.Match[str]) -> str:
            nonlocal faulty
            if isinstance(value := value_of(match), str):
                faulty |= isinstance(value, Unresolved)
                return value
            raise _FaultError(f"{match[0]} is not text", "A list or a mapping must be the whole value.")

        try:
            match = _EXPRESSION.match(text)
            value = value_of(match) if match and match[0] == text else _EXPRESSION.sub(text_of, text)
        except _FaultError as fault:
            within = ".".join(filter(None, [self.within, path.removesuffix("<key>").rstrip(".")]))
            self.problems.append(fault.problem(place_of(text), within))
            return marked(Unresolved(text), text)
        if faulty:
            # The variable has had its own error.
            return marked(Unresolved(text), text)
        if not isinstance(value, str) or isinstance(value, Unresolved):
            return value
        if secret:
            return marked(SecretText(value), text)
        return marked(BareText(value) if isinstance(value, BareText) else Text(value), text)

    def _check_secret_fits(self, kind: str, name: str, path: str) -> None:
        if not self.allows_credentials and not _MAY_BE_SECRET.fullmatch(path):
            hint = advice(path, name.upper())
            raise _FaultError(
                f"{kind}.{name} looks like a credential, and here it would be stored in the state",
                f"{hint} If it is no credential, give it another name.",
            )

    def _look_up(self, kind: str, name: str, text: Any, path: str) -> Any:
        if kind == "vars":
            name, *steps = name.split(".")
            if name not in self.variables:
                hint = did_you_mean(name, self.variables, "Declare it under `variables`.")
                raise _FaultError(f'unknown variable "{name}"', hint)
            if self.variables[name] is None:
                raise _UnsetError(name)
            return _part_of(self.variables[name], f"vars.{name}", steps)
        if kind == "env":
            if name not in self.environ:
                raise _FaultError(f'the environment variable "{name}" is not set', "Set it, or use a variable.")
            return self.environ[name]
        if kind == "matrix":
            key, *steps = name.split(".")
            if key not in self.matrix:
                hint = did_you_mean(key, self.matrix, "List its values under the cluster's `matrix`.")
                raise _FaultError(f'unknown matrix key "{key}"', hint)
            return _part_of(self.matrix[key], f"matrix.{key}", steps)
        if kind in _ATTRIBUTES:
            return self._reference(kind, name, text, path)
        otherwise = "Use vars.X, env.X, matrix.X, clusters.X.ip or services.X.url."
        hint = did_you_mean(kind, ("vars", "env", "matrix", *_ATTRIBUTES), otherwise)
        raise _FaultError(f'unknown expression "{kind}"', f'{hint} Write "$${{{{" for the text itself.')

    def _reference(self, block: str, reference: str, text: Any, path: str) -> str:
        kind, attribute = block.removesuffix("s"), reference.rpartition(".")[2]
        if attribute not in _ATTRIBUTES[block] or "." not in reference:
            hint = did_you_mean(attribute, _ATTRIBUTES[block], _REFERENCE_FORMS[block])
            raise _FaultError(f'a {kind} has no "{attribute}"', hint)
        if not _LATE.fullmatch(path):
            raise _FaultError(
                f"a {kind}'s address cannot be used here",
                "It is known only during apply, so it can go in `envs`, `setup`, `run` and `outputs`.",
            )
        self.references.setdefault(reference, text)
        return reference_text(reference)
