"""The keys at the top of `skyplan.yaml` that hold no tasks. Checking them takes none of the kinds' models."""

from typing import Any

from pydantic import Field

from .base import Name, OneOrMore, SpecModel, VariableName
from .cluster import SshAccess
from .mounts import Volume
from .spec import Backend, Logs, Policy


class ProjectKeys(SpecModel):
    project: Name
    """Names the state, and tags every machine."""
    include: OneOrMore[str] = Field(default_factory=list)
    """Files, or patterns of them, with more clusters, jobs, pools, services, volumes and outputs."""
    variables: dict[VariableName, Any] = Field(default_factory=dict)
    """Defaults for `${{ vars.NAME }}`. They may use one another. `null` means that the value must be given."""
    providers: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """The accounts and pools to use. A key with no `type` is the provider of that name."""
    ssh: SshAccess = Field(default_factory=SshAccess)
    """Who may log in to every cluster, and how skyplan does."""
    backend: Backend | None = None
    """Where the shared state is kept."""
    logs: Logs | None = None
    """Where jobs' logs outlive their cluster."""
    policy: Policy = Field(default_factory=Policy)
    """Limits that every plan must keep."""
    volumes: dict[Name, Volume] = Field(default_factory=dict)
    """Disks that outlive clusters."""
    outputs: dict[Name, str] = Field(default_factory=dict)
    """Values that `skyplan output` prints."""
