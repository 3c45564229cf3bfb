"""From a cluster's body to its request: one spelling for each meaning, and no secret's value."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skyplan_schemas.cluster import Cluster, ClusterKeys, SkyPilotOnlyKeys, SshAccess
from skyplan_schemas.errors import Problem, SkyplanError
from skyplan_schemas.mounts import BucketMount, GitWorkdir, is_local_source
from skyplan_schemas.request import ClusterRequest, ResourceRequest
from skyplan_schemas.resources import Choice, MachineKeys

from .credentials import is_credential
from .expressions import SecretText
from .infra import ProviderNames
from .inputs import Inputs
from .text import read_text
from .tree import Map, key_in, place_of

_PUBLIC_KEY = re.compile(r"(ssh-|ecdsa-|sk-)\S+ [A-Za-z0-9+/=]+( [^\n]*)?")
_SHELL_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")


@dataclass
class Normaliser:
    name: str
    cluster: Cluster
    body: Map
    providers: ProviderNames
    inputs: Inputs
    folder: Path
    """The spec's folder, from which stored paths start."""
    paths_from: Path
    """Where written paths start."""
    refusals: list[Problem] = field(default_factory=list)
    envs: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str | None] = field(default_factory=dict)
    """The values that the spec itself gives."""

    def _refuse(self, message: str, hint: str, key: str) -> None:
        self.refusals.append(Problem(message, hint, place_of(key_in(self.body, key)), f"clusters.{self.name}"))

    def request(self, project_ssh: SshAccess, added: Mapping[str, bool], **given: Any) -> ClusterRequest:
        """`added` are names from the command line that no cluster declares, and whether each is a secret."""
        cluster = self.cluster
        self._split_envs(added)
        for key, about in SkyPilotOnlyKeys.model_fields.items():
            if getattr(cluster, key) not in (None, False, {}, []):
                self._refuse(f'skyplan cannot honour "{key}"', f"{about.description} `{key}: null` drops it.", key)
        keys = {key: getattr(cluster, key) for key in ClusterKeys.model_fields}
        keys |= {
            "workdir": self._workdir(),
            "file_mounts": {self._destination(to): self._mount(source) for to, source in cluster.file_mounts.items()},
            "volumes": {self._destination(to): volume for to, volume in cluster.volumes.items()},
            "run": cluster.run or None,
            "ssh": self._ssh(project_ssh),
            "resources": self._choices(),
            "envs": self.envs,
            "secrets": sorted(self.secrets),
        }
        return ClusterRequest.model_construct(**(keys | given))

    def _split_envs(self, added: Mapping[str, bool]) -> None:
        self.secrets.update({name: None for name, secret in added.items() if secret} | self.cluster.secrets)
        written_envs = self.body.get("envs", {})
        for name, written in (dict.fromkeys(added) | self.cluster.envs).items():
            if name in self.secrets:
                continue
            if is_credential(name) or name in self.inputs.secrets or isinstance(written_envs.get(name), SecretText):
                self.secrets[name] = written
            elif (value := self.inputs.value_of(name, written)) is not None:
                self.envs[name] = value
            else:
                self._refuse(f'the env "{name}" has no value', f"Pass --env {name}=VALUE, or an --env-file.", "envs")
        for stage in self.cluster.setup:
            for name in filter(is_credential, stage.envs):
                message = f'"{name}" in the stage "{stage.name}" looks like a credential'
                self._refuse(message, "Move it to the cluster's `secrets`, which every stage gets.", "setup")
        if any("\0" in text for text in (*self.envs.values(), *(stage.run for stage in self.cluster.setup))):
            self._refuse("a script or an env holds a NUL character", "A shell cannot carry it. Remove it.", "envs")

    def _with_envs(self, text: str) -> str:
        return _SHELL_VARIABLE.sub(lambda match: self.envs.get(match[1] or match[2], match[0]), text)

    def _local_path(self, written: str) -> str:
        written = self._with_envs(written)
        if written.startswith(("~", "/")):
            return posixpath.normpath(written)
        return Path(os.path.relpath(self.paths_from / written, self.folder)).as_posix()

    def _destination(self, written: str) -> str:
        path = self._with_envs(written)
        # As in SkyPilot, a relative path starts in the working folder.
        path = posixpath.normpath(path if path == "~" or path.startswith(("~/", "/")) else f"~/sky_workdir/{path}")
        if path == "/" or not (path == "~" or path.startswith(("~/", "/"))):
            self._refuse(
                f'nothing can be put at "{written}"', "Name a path under ~, or an absolute one.", "file_mounts"
            )
        return path

    def _workdir(self) -> str | GitWorkdir | None:
        workdir = self.cluster.workdir
        if isinstance(workdir, GitWorkdir):
            return GitWorkdir(url=self._with_envs(workdir.url), ref=workdir.ref and self._with_envs(workdir.ref))
        return self._local_path(workdir) if workdir else None

    def _source(self, written: str) -> str:
        filled = self._with_envs(written)
        return self._local_path(written) if is_local_source(filled) else filled

    def _mount(self, mount: str | BucketMount) -> str | BucketMount:
        if isinstance(mount, str):
            return self._source(mount)
        # `store` has been lower-cased, and so has a variable in it.
        lowered = {name.lower(): value.lower() for name, value in self.envs.items()}
        store = mount.store and _SHELL_VARIABLE.sub(
            lambda match: lowered.get(match[1] or match[2], match[0]), mount.store
        )
        name = mount.name and self._with_envs(mount.name)
        return mount.model_copy(update={"name": name, "store": store, "source": [*map(self._source, mount.source)]})

    def _ssh(self, project: SshAccess) -> SshAccess:
        own = self.cluster.ssh
        merged = project.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
        keys = {key for written in (*project.authorized_keys, *own.authorized_keys) for key in self._keys(written)}
        identity_file = merged.identity_file and self._local_path(merged.identity_file)
        return merged.model_copy(update={"authorized_keys": sorted(keys), "identity_file": identity_file})

    def _keys(self, written: str) -> list[str]:
        if _PUBLIC_KEY.fullmatch(written.strip()):
            return [written.strip()]
        try:
            lines = read_text(self.paths_from / os.path.expanduser(written), "public key").split("\n")
        except SkyplanError as error:
            self._refuse(error.message, error.hint, "ssh")
            return []
        keys = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        if not all(map(_PUBLIC_KEY.fullmatch, keys)):
            self._refuse(f"{written} does not hold public keys", "Name the .pub file, never the private key.", "ssh")
            return []
        return keys

    def _choices(self) -> list[ResourceRequest]:
        resources = self.cluster.resources
        written = self.body.get("resources", {})
        trees = written.get("any_of") or written.get("ordered") or [written]
        ranked = [
            ((index if resources.ordered else 0, rank), request)
            for index, choice in enumerate(resources.any_of or resources.ordered or [resources])
            for rank, request in self._alternatives(choice, trees[index])
        ]
        if len(ranked) == 1:
            return [ranked[0][1]]
        preferences = sorted({rank for rank, _ in ranked})
        choices = {request.but(preference=preferences.index(rank)).model_dump_json(): rank for rank, request in ranked}
        return [ResourceRequest.model_validate_json(text) for text in sorted(choices, key=lambda t: (choices[t], t))]

    def _alternatives(self, choice: Choice, tree: Mapping[str, Any]) -> Iterator[tuple[int, ResourceRequest]]:
        holder = tree.get("infra") or tree.get("cloud")
        infra = self.providers.resolve(choice.infra or choice.cloud or "*", holder, f"clusters.{self.name}.resources")
        keys = {key: getattr(choice, key) for key in MachineKeys.model_fields}
        keys |= {"provider": infra.provider, "job_recovery": choice.job_recovery or choice.spot_recovery}
        keys |= {"region": infra.region or choice.region, "zone": infra.zone or choice.zone}
        if isinstance(choice.image_id, str) and choice.image_id.startswith("docker:"):
            keys |= {"image_id": None, "container": choice.image_id.removeprefix("docker:")}
        options = choice.accelerators
        for index, accelerators in enumerate(options.options if options else [None]):
            rank = index if options and options.ordered else 0
            yield rank, ResourceRequest.model_construct(**keys, accelerators=accelerators)
