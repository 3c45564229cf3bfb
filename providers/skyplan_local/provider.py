import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from skyplan.provider import Caller, Identity, ProcessTransport, ProviderConfig, Transport
from skyplan.provider.kit import AcceleratorText, FolderProvider, Host


class LocalConfig(ProviderConfig):
    root: str | None = None
    """The folder that holds the nodes. The default is `SKYPLAN_LOCAL_ROOT`, or else the user's data folder."""
    accelerators: AcceleratorText | None = None
    """This machine's GPUs, such as `A100:8`. The default is what `nvidia-smi` reports."""


class _NodeTransport(ProcessTransport):
    def __init__(self, environment: Mapping[str, str], caller: Caller) -> None:
        super().__init__(environment, caller)
        self._wrapper = caller.wrapper

    def execute(self, argv: Sequence[str], *streams: Any, **named: Any) -> int:
        return super().execute([*self._wrapper, *argv], *streams, **named)

    def terminal(self, argv: Sequence[str]) -> int:
        return super().terminal([*self._wrapper, *argv])


class LocalProvider(FolderProvider[LocalConfig]):
    config_model = LocalConfig
    traits = replace(
        FolderProvider.traits,
        ignores={**FolderProvider.traits.ignores, "ssh.authorized_keys": "nobody logs in to a local node"},
        by_name_only=True,
        jobs_on_ray=False,
        tested_against="real processes, on Linux",
    )
    one_node_a_host = False

    def identity(self) -> Identity:
        machine = b""
        with suppress(OSError):
            machine = Path("/etc/machine-id").read_bytes()
        # Another machine or another folder cannot see these nodes, and must not take them for lost.
        root = self.hosts()[0].root
        return Identity(f"{hashlib.sha256(b'skyplan' + machine).hexdigest()[:12]}:{root}", f"nodes are kept in {root}")

    def hosts(self) -> list[Host]:
        # Not under the spec's .skyplan: nodes must outlive a lost state.
        default = os.environ.get("SKYPLAN_LOCAL_ROOT") or user_data_path("skyplan") / "local"
        root = self.context.path(self.config.root) if self.config.root else default
        return [Host("localhost", os.path.abspath(root), self.config.accelerators)]

    def reach(self, host: Host, environment: Mapping[str, str]) -> Transport:
        return _NodeTransport(environment, self.context.caller)

    def addresses(self, host: Host, arrived_at: str | None) -> tuple[str, str]:
        return "127.0.0.1", "127.0.0.1"
