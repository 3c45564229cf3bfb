"""The `providers` block, and the provider, region and zone that an `infra` names."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from skyplan.provider.registry import installed, provider_class
from skyplan_schemas.base import listed, typed
from skyplan_schemas.cluster import SshAccess
from skyplan_schemas.confinement import ASK_AN_ADMIN
from skyplan_schemas.errors import Problem, did_you_mean
from skyplan_schemas.request import ProviderEntry
from skyplan_schemas.spec import KNOWN_PROVIDERS, PROVIDER_ALIASES, PROVIDERS_WITHOUT_ZONES

from .diagnostics import check
from .tree import Map, items_of, marked, place_of

if TYPE_CHECKING:
    from skyplan_schemas.hosting import Workspace

_FORMS = "Write PROVIDER, PROVIDER/REGION or PROVIDER/REGION/ZONE."


class Infra(NamedTuple):
    provider: str | None = None
    region: str | None = None
    zone: str | None = None


def _kind(word: str) -> str | None:
    kind = PROVIDER_ALIASES.get(word.lower(), word.lower())
    return kind if kind in KNOWN_PROVIDERS or kind in installed() else None


def _is_same(written: Any, stored: Any) -> bool:
    return bool(listed(typed(written)) == listed(stored))


class ProviderNames:
    def __init__(
        self,
        block: Any,
        ssh: SshAccess,
        problems: list[Problem],
        workspace: "Workspace | None",
        *,
        any_name: bool = False,
    ) -> None:
        """`any_name` is for a spec that is read away from its server, where any name may be one of the workspace's."""
        self._workspace, self._any_name = workspace, any_name
        self._problems = problems
        self._ssh = ssh
        self.entries: dict[str, ProviderEntry] = {}
        self._written = block if isinstance(block, Map) else Map()
        if workspace:
            self._take_from(workspace)
            return
        for name, body in self._written.items():
            if (body is None or isinstance(body, Map)) and not any_name:
                self._declare(name, body if body is not None else marked(Map(), name))
        self.declared = list(self.entries)

    def _take_from(self, workspace: "Workspace") -> None:
        """The block may choose among the workspace's providers, and repeat their settings."""
        self.entries = workspace.settings.provider_entries
        chosen = []
        for written, body in self._written.items():
            name = str(written) if written in self.entries else _kind(written) or written
            if name not in self.entries:
                self._not_allowed(workspace, name, written, "providers")
                continue
            chosen.append(name)
            entry = self.entries[name]
            for key, value in items_of(body):
                is_same = _kind(str(value)) == entry.type if key == "type" else _is_same(value, entry.config.get(key))
                if not is_same:
                    message = f'a spec cannot set "providers.{written}.{key}" on a team server'
                    self._problems.append(Problem(message, ASK_AN_ADMIN, place_of(key), "providers"))
        self.declared = chosen or list(self.entries)

    def _not_allowed(self, workspace: "Workspace", name: str, holder: object, within: str) -> None:
        error = workspace.lacks_provider(name)
        self._problems.append(Problem(error.message, error.hint, place_of(holder), within))

    @classmethod
    def of(
        cls, entries: Mapping[str, ProviderEntry], problems: list[Problem], workspace: "Workspace | None" = None
    ) -> "ProviderNames":
        """For an `infra` on the command line, after the spec has been loaded."""
        names = cls(None, SshAccess(), problems, workspace)
        if workspace is None:
            names.entries, names.declared = dict(entries), list(entries)
        return names

    def _entry(self, kind: str, config: dict[str, Any]) -> ProviderEntry:
        ssh = self._ssh
        return ProviderEntry(type=kind, config=config, identity_file=ssh.identity_file, proxy_jump=ssh.proxy_jump)

    def _unknown(self, word: str, holder: object, within: str, otherwise: str) -> None:
        hint = did_you_mean(word, {*self.entries, *KNOWN_PROVIDERS, *installed()}, otherwise)
        self._problems.append(Problem(f'unknown provider "{word}"', hint, place_of(holder), within))

    def _declare(self, name: str, body: Map) -> None:
        written = body.get("type", name)
        if (kind := _kind(str(written))) is None:
            self._unknown(str(written), written, "providers", f"Give it a `type`: {', '.join(sorted(installed()))}.")
            return
        # A region may be called NO.
        config = typed(body) | ({"regions": [*map(str, listed(body["regions"]))]} if "regions" in body else {})
        if kind in installed():
            checked = check(provider_class(kind).config_model, body, f"providers.{name}", self._problems)
            config = checked.model_dump(mode="json", exclude_defaults=True, exclude={"type"}) if checked else {}
        self.entries[str(name) if "type" in body else kind] = self._entry(kind, config)

    def check_pattern(self, pattern: str, within: str) -> None:
        word = pattern.strip().strip("/").partition("/")[0]
        is_known = word in self._written or word in self.entries or _kind(word)
        if not (is_known or self._any_name or set(word) & set("*?[")):
            self._unknown(word, pattern, within, _FORMS)

    def resolve(self, infra: str, holder: object, within: str) -> Infra:
        word, _, rest = infra.strip().strip("/").partition("/")
        name: str | None = word
        if word in ("*", ""):
            name = None
        elif word not in self.entries:
            name = _kind(word)
            if name is None and (self._workspace or self._any_name):
                name = word
            elif name is None:
                if word not in self._written:
                    self._unknown(word, holder, within, "Declare it under `providers`, with a `type`.")
                return Infra()
            if name not in self.declared and rest in self.declared and self.entries[rest].type == name:
                # SkyPilot writes a pool as TYPE/NAME.
                return Infra(rest)
            if self._workspace and name not in self.entries:
                self._not_allowed(self._workspace, name, holder, within)
                return Infra()
            self.entries.setdefault(name, self._entry(name, {}))
        parts = [rest] if name and self.entries[name].type in PROVIDERS_WITHOUT_ZONES else rest.split("/")
        if len(parts) > 2:
            self._problems.append(Problem(f'"{infra}" has too many parts', _FORMS, place_of(holder), within))
        region, zone = (None if part.strip() in ("*", "") else part.strip() for part in [*parts, ""][:2])
        return Infra(name, region, zone)
