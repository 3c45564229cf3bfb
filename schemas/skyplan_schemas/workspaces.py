"""The settings of a workspace on a team server."""

from typing import Any

from pydantic import Field

from .base import Name, SpecModel
from .request import ProviderEntry
from .spec import PROVIDER_ALIASES, Policy


class Approval(SpecModel):
    always: bool = False
    """Every plan with a change needs a second person."""
    when_destructive: bool = False
    """A plan that loses a disk or saved results, or may end a job, needs a second person."""
    above_hourly_cost: float | None = Field(default=None, ge=0)
    """A plan that spends more, and leaves its project able to cost more than this, needs a second person."""


class WorkspaceSettings(SpecModel):
    providers: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """The only providers that its projects may use, written as in a spec."""
    proxy_jump: str | None = None
    """A jump host through which the server reaches all its machines, as `ssh -J` takes it."""
    policy: Policy = Field(default_factory=Policy)
    """Limits that each of its projects must keep."""
    budget: float | None = Field(default=None, ge=0)
    """The most that all its projects together may cost an hour, in US dollars."""
    approval: Approval = Field(default_factory=Approval)
    """Which plans need a second person."""

    @property
    def provider_entries(self) -> dict[str, ProviderEntry]:
        """Under the names that a spec with the same block would give them."""
        entries = {}
        for name, settings in self.providers.items():
            written = str(settings.get("type", name)).lower()
            kind = PROVIDER_ALIASES.get(written, written)
            config = {key: value for key, value in settings.items() if key != "type"}
            entry = ProviderEntry(type=kind, config=config, proxy_jump=self.proxy_jump)
            entries[name if "type" in settings else kind] = entry
        return entries

    @property
    def allows_local(self) -> bool:
        return any(entry.type == "local" for entry in self.provider_entries.values())
