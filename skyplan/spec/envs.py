"""Sorts a cluster's variables into envs and secrets, and finds their values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .credentials import is_credential
from .expressions import SecretText
from .inputs import Inputs
from .tree import Map, Seq


@dataclass
class Envs:
    values: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str | None] = field(default_factory=dict, repr=False)
    """With the values that the spec itself gives."""
    missing: list[str] = field(default_factory=list)


def written(body: Map, key: str) -> dict[str, str | None]:
    """What is of another shape is left for the model to complain about."""
    block = body.get(key)
    if isinstance(block, Seq):
        return {name: None for name in block if isinstance(name, str)}
    items = block.items() if isinstance(block, Map) else ()
    return {name: value for name, value in items if isinstance(value, str | None)}


def sort_envs(body: Map, inputs: Inputs, added: Mapping[str, bool]) -> Envs:
    """`added` are names from the command line that no cluster declares, and whether each is a secret."""
    envs = Envs()
    secrets = {name: None for name, secret in added.items() if secret} | written(body, "secrets")
    for name, text in (dict.fromkeys(added) | written(body, "envs")).items():
        if name in secrets:
            # `secrets: {KEY: null}` over a task file's `envs: {KEY: ...}` means that the environment gives it.
            continue
        if is_credential(name) or name in inputs.secrets or isinstance(text, SecretText):
            secrets[name] = text
        elif (value := inputs.value_of(name, text)) is not None:
            envs.values[str(name)] = str(value)
        else:
            envs.missing.append(name)
    envs.secrets = {str(name): None if text is None else str(text) for name, text in secrets.items()}
    return envs
