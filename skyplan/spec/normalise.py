"""From a cluster's body to its request: one spelling for each meaning, and no secret's value."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skyplan_schemas.base import is_off
from skyplan_schemas.caller import Caller
from skyplan_schemas.cluster import Cluster, ClusterKeys, SkyPilotOnlyKeys, SshAccess
from skyplan_schemas.compact import compact
from skyplan_schemas.descriptions import descriptions
from skyplan_schemas.env_limits import is_utf8, total_problems, value_problems
from skyplan_schemas.errors import Problem, SkyplanError
from skyplan_schemas.mounts import BucketMount, GitWorkdir, is_local_source
from skyplan_schemas.request import ClusterRequest, ResourceRequest
from skyplan_schemas.resources import Choice, MachineKeys

from .envs import Envs
from .infra import ProviderNames
from .paths import PUBLIC_KEY
from .text import read_text
from .tree import Map, key_in, place_of

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def _found_in(tree: object, text: str) -> object:
    """The text as it was written there, which knows its place."""
    if isinstance(tree, dict | list):
        found = (_found_in(item, text) for item in (tree.values() if isinstance(tree, dict) else tree))
        return next(filter(None, found), None)
    return tree if tree == text else None


@dataclass
class Normaliser:
    kind: str
    within: str
    cluster: Cluster
    body: Map
    providers: ProviderNames
    folder: Path
    """The spec's folder, from which stored paths start."""
    paths_from: Path
    """Where written paths start."""
    caller: Caller
    refusals: list[Problem]

    def _refuse(self, message: str, hint: str, key: str) -> None:
        self.refusals.append(Problem(message, hint, place_of(key_in(self.body, key)), self.within))

    def request(self, project_ssh: SshAccess, envs: Envs, **given: Any) -> ClusterRequest:
        cluster = self.cluster
        self._check_envs(envs)
        for key in SkyPilotOnlyKeys.model_fields:
            # `service` belongs to a service, and `pool` to a pool.
            if key != self.kind and not is_off(getattr(cluster, key)):
                why = descriptions(SkyPilotOnlyKeys).get(key, "")
                self._refuse(f'skyplan cannot honour "{key}"', f"{why} `{key}: null` drops it.", key)
        keys = {key: getattr(cluster, key) for key in ClusterKeys.model_fields}
        keys |= {
            "workdir": self._workdir(),
            "file_mounts": self._file_mounts(),
            "volumes": {self._destination(to): volume for to, volume in cluster.volumes.items()},
            "run": cluster.run or None,
            "ssh": self._ssh(project_ssh),
            "resources": self._choices(),
            "envs": envs.values,
            "secrets": sorted(envs.secrets),
            "secret_envs": sorted(envs.secret_envs),
        }
        return compact(ClusterRequest.model_construct(**(keys | given)))

    def _check_envs(self, envs: Envs) -> None:
        for name in envs.missing:
            self._refuse(f'the env "{name}" has no value', f"Pass --env {name}=VALUE, or an --env-file.", "envs")
        scripts = [self.cluster.run or "", *(stage.run for stage in self.cluster.setup)]
        if any("\0" in text for text in scripts):
            self._refuse("a script holds a NUL character", "A shell cannot carry it. Remove it.", "run")
        self._check_limits(envs)

    def _check_limits(self, envs: Envs) -> None:
        """The lines are not quoted: they are too long to help, and may be secret."""
        problems = [*value_problems(envs.values, "env"), *value_problems(envs.secret_values, "secret")]
        problems += [
            Problem(f'the env "{name}" holds bytes that are not UTF-8', "Set it again, as UTF-8 text.")
            for name, value in envs.values.items()
            if not is_utf8(value)
        ]
        for own in [{}, *(stage.envs for stage in self.cluster.setup if stage.envs)]:
            problems += [*value_problems(own, "env"), *total_problems(envs.values | envs.secret_values | own)]
        for found in problems:
            place = place_of(key_in(self.body, "envs"), quoted=False)
            self.refusals.append(Problem(found.message, found.hint, place, self.within))

    def _refuse_control_characters(self, path: str) -> bool:
        if found := bool(_CONTROL_CHARACTER.search(path)):
            message = f"the path {path!r} holds a line break or another control character"
            self._refuse(message, "Remove it.", "file_mounts")
        return found

    def _file_mounts(self) -> dict[str, str | BucketMount]:
        mounts: dict[str, str | BucketMount] = {}
        for to, written in self.cluster.file_mounts.items():
            mount = self._mount(written)
            # As with cp, a file goes into a destination that ends in a slash.
            if to.endswith("/") and isinstance(mount, str) and is_local_source(mount) and "\0" not in mount:
                # By way of bytes, since the locale may not be able to spell the name.
                local = os.fsdecode(mount.encode(errors="surrogateescape"))
                if os.path.isfile(self.folder / self.caller.path(local)):
                    to += posixpath.basename(mount)
            path = self._destination(to)
            if path in mounts:
                self._refuse(f'two entries of "file_mounts" name {path}', "Remove one of them.", "file_mounts")
            mounts[path] = mount
        return mounts

    def _refuse_outside(self, written: str) -> None:
        if self.caller.workspace is None:
            return
        try:
            self.caller.check_inside(self.paths_from / self.caller.path(written), written)
        except SkyplanError as error:
            self.refusals.append(
                Problem(error.message, error.hint, place_of(_found_in(self.body, written)), self.within)
            )

    def local_path(self, written: str) -> str:
        if self._refuse_control_characters(written):
            return written
        self._refuse_outside(written)
        if written.startswith(("~", "/")):
            return posixpath.normpath(written)
        return Path(os.path.relpath(self.paths_from / written, self.folder)).as_posix()

    def _destination(self, written: str) -> str:
        if self._refuse_control_characters(written):
            return written
        # As in SkyPilot, a relative path starts in the working folder.
        path = posixpath.normpath(written if f"{written}/".startswith(("~/", "/")) else f"~/sky_workdir/{written}")
        if not path.strip("/") or not (path == "~" or path.startswith(("~/", "/"))):
            self._refuse(
                f'nothing can be put at "{written}"', "Name a path under ~, or an absolute one.", "file_mounts"
            )
        return path

    def _workdir(self) -> str | GitWorkdir | None:
        workdir = self.cluster.workdir
        if isinstance(workdir, GitWorkdir):
            return workdir
        return self.local_path(workdir) if workdir else None

    def _source(self, written: str) -> str:
        return self.local_path(written) if is_local_source(written) else written

    def _mount(self, mount: str | BucketMount) -> str | BucketMount:
        if isinstance(mount, str):
            return self._source(mount)
        return mount.model_copy(update={"source": [*map(self._source, mount.source)]})

    def _ssh(self, project: SshAccess) -> SshAccess:
        own = self.cluster.ssh
        if not (own.model_fields_set or project.authorized_keys or project.identity_file):
            return project
        merged = project.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
        keys = {key for written in (*project.authorized_keys, *own.authorized_keys) for key in self._keys(written)}
        identity_file = merged.identity_file and self.local_path(merged.identity_file)
        return merged.model_copy(update={"authorized_keys": sorted(keys), "identity_file": identity_file})

    def _keys(self, written: str) -> list[str]:
        if PUBLIC_KEY.fullmatch(written.strip()):
            return [written.strip()]
        try:
            self.caller.check_inside(path := self.paths_from / self.caller.path(written), written)
            lines = read_text(path, "public key").split("\n")
        except SkyplanError as error:
            self._refuse(error.message, error.hint, "ssh")
            return []
        keys = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        if not all(map(PUBLIC_KEY.fullmatch, keys)):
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

    def _images(self, written: str | dict[str, str] | None) -> tuple[str | dict[str, str] | None, str | None]:
        """The machine's image, and the container's."""
        if not isinstance(written, dict):
            return (None, written[7:]) if written and written.startswith("docker:") else (written or None, None)
        images = {region: image for region, image in written.items() if region != "docker"}
        containers = {image[7:] for image in images.values() if image.startswith("docker:")}
        containers |= {written["docker"].removeprefix("docker:")} if "docker" in written else set()
        if len(containers) > 1:
            self._refuse("`image_id` names several containers", "Use `any_of`, with one for each `infra`.", "resources")
        images = {region: image for region, image in images.items() if not image.startswith("docker:")}
        anywhere = images.get("null") or images.get("~")
        return anywhere or images or None, min(containers, default=None)

    def _alternatives(self, choice: Choice, tree: Mapping[str, Any]) -> Iterator[tuple[int, ResourceRequest]]:
        holder = tree.get("infra") or tree.get("cloud")
        infra = self.providers.resolve(choice.infra or choice.cloud or "*", holder, f"{self.within}.resources")
        keys = {key: getattr(choice, key) for key in MachineKeys.model_fields}
        keys |= {"provider": infra.provider, "job_recovery": choice.job_recovery or choice.spot_recovery}
        keys |= {"region": infra.region or choice.region, "zone": infra.zone or choice.zone}
        keys["image_id"], keys["container"] = self._images(choice.image_id)
        options = choice.accelerators
        for index, accelerators in enumerate(options.options if options else [None]):
            rank = index if options and options.ordered else 0
            yield rank, ResourceRequest.model_construct(**keys, accelerators=accelerators, preference=0)
