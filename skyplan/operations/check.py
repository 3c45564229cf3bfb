"""Says for each provider who you are, or what is missing."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from skyplan.concurrency.threads import parallel_map
from skyplan.provider import Query
from skyplan.provider.registry import Providers
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError

from .project import Project


@dataclass(frozen=True)
class Verdict:
    name: str
    needed: bool
    ok: bool
    message: str
    hint: str = ""


def check_providers(caller: Caller, project: Project | None) -> list[Verdict]:
    """The workspace's providers, or the spec's, or if it names none every installed one."""
    entries = project.desired.providers if project else {}
    if caller.workspace:
        entries = caller.workspace.settings.provider_entries

    def examine(name: str) -> str:
        provider = providers[name]
        if not entries and not provider.traits.by_name_only and not provider.has_credentials():
            raise SkyplanError("no credentials found", provider.traits.login_hint)
        identity = provider.identity()
        listing = provider.list_nodes(
            Query(project.name if project else "skyplan-check", provider.default_regions()[0])
        )
        if listing.gaps:
            raise SkyplanError("\n".join(listing.gaps))
        provider.diagnose()
        return identity.description or identity.account

    with closing(Providers(entries, project.folder if project else Path.cwd(), caller)) as providers:
        names = list(entries) or providers.on_offer
        results = parallel_map(examine, names)
    return [
        Verdict(name, bool(entries), True, result)
        if isinstance(result, str)
        else Verdict(name, bool(entries), False, result.message, result.hint)
        for name, result in zip(names, results, strict=True)
    ]
