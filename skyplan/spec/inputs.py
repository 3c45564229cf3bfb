"""What the command line gives a spec: variables, env values and secrets."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError

from .text import read_text


@dataclass(frozen=True)
class Inputs:
    caller: Caller
    project: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    var_files: Sequence[Path] = ()
    envs: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    env_files: Sequence[Path] = ()
    resources: Mapping[str, str] = field(default_factory=dict)
    """Keys of `resources` that override a task file's, from --gpus, --infra and --use-spot."""
    env_file_values: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Those of env files that have been read already, as by the client of a team server."""

    @cached_property
    def from_env_files(self) -> dict[str, str]:
        read = {name: value for path in self.env_files for name, value in _read_env_file(path, self.caller).items()}
        return {**self.env_file_values, **read}

    def value_of(self, name: str, written: str | None) -> str | None:
        """The command line overrides the spec, and the environment fills what is still null."""
        for value in (self.secrets.get(name), self.envs.get(name), self.from_env_files.get(name), written):
            if value is not None:
                return value
        return self.caller.environ.get(name)


def _read_env_file(path: Path, caller: Caller) -> dict[str, str]:
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(read_text(path, "env file"))):
        value = caller.environ.get(binding.key) if binding.key and binding.value is None else binding.value
        if binding.error or (binding.key and value is None):
            # The line is not shown, as it may hold a secret.
            text = binding.original.string
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise SkyplanError(f"cannot read line {line} of the env file {path}", "Write each line as NAME=value.")
        if binding.key and value is not None:
            values[binding.key] = value
    return values
