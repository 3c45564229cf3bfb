"""Sorts a cluster's variables into envs and secrets, and finds their values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import yaml

from .credentials import is_distinctive, is_secret
from .expressions import SecretText
from .inputs import Inputs
from .tree import BareText, Map, Seq, items_of

# SkyPilot would also turn 3.10 into 3.1, 010 into 8, 18:00 into 1080 and `no` into False, which loses what was meant.
_RESPELT = re.compile(r"(?i:true|false)|[-+]?[1-9][0-9]*(_[0-9]+)+|[-+]?[0-9]+\.[0-9]*[eE][-+][0-9]+")


@dataclass
class Envs:
    values: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str | None] = field(default_factory=dict, repr=False)
    """With the values that the spec itself gives."""
    secret_envs: list[str] = field(default_factory=list)
    """The secrets that were given as envs."""
    secret_values: dict[str, str] = field(default_factory=dict, repr=False)
    """Those that are set, from any source."""
    credentials: set[str] = field(default_factory=set, repr=False)
    """The values that must not turn up anywhere else in the cluster."""
    missing: list[str] = field(default_factory=list)
    given: set[str] = field(default_factory=set)
    """The names that the command line or an env file sets."""


def written(body: Map, key: str) -> dict[str, str | None]:
    block = body.get(key)
    if isinstance(block, Seq):
        return {name: None for name in block if isinstance(name, str)}
    return {name: value for name, value in items_of(block) if isinstance(value, str | None)}


def sort_envs(body: Map, inputs: Inputs, added: Mapping[str, bool]) -> Envs:
    """`added` are names from the command line that no cluster declares, and whether --secret gave each."""
    envs = Envs(given={*inputs.envs, *inputs.from_env_files})
    # `secrets: {KEY: null}` over a task file's `envs: {KEY: ...}` means that the environment gives it.
    secrets = {name: None for name, secret in added.items() if secret} | written(body, "secrets")
    texts = {name: text for name, text in (dict.fromkeys(added) | written(body, "envs")).items() if name not in secrets}
    values = {name: inputs.value_of(name, text) for name, text in (secrets | texts).items()}
    hidden = {
        name
        for name, text in texts.items()
        if name in inputs.secrets or isinstance(text, SecretText) or is_secret(name, values[name])
    }
    # Under `secrets`, a bucket's name may be listed out of caution, and then be written elsewhere on purpose.
    envs.credentials = {
        str(value)
        for name in (*secrets, *hidden)
        if (value := values[name]) and is_distinctive(value) and (name in hidden or is_secret(name, value))
    }
    for name, text in texts.items():
        value = values[name]
        if name in hidden or (value and any(credential in value for credential in envs.credentials)):
            secrets[name] = text
            envs.secret_envs.append(str(name))
        elif value is None:
            envs.missing.append(name)
        else:
            envs.values[str(name)] = str(value)
    envs.secrets = {str(name): None if text is None else str(text) for name, text in secrets.items()}
    envs.secret_values = {str(name): str(value) for name in secrets if (value := values[name]) is not None}
    return envs


def respell_as_skypilot(envs: Envs, body: Map, task: Map) -> dict[str, str]:
    """SkyPilot prints a task's values as Python does. Returns those that this changes, as they were typed."""
    as_typed, merged = {}, written(body, "envs")
    for name, text in written(task, "envs").items():
        # The project's own keys and the command line override the task file, and stay as typed.
        stands = merged.get(name) is text and name not in envs.given and envs.values.get(name) == text
        if stands and isinstance(text, BareText) and _RESPELT.fullmatch(text):
            as_typed[str(name)] = str(text)
            envs.values[name] = str(yaml.safe_load(str(text)))
    return as_typed
