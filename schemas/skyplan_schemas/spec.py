"""The settings of a whole project: its providers, backend, logs and policy."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from .base import Name, OneOrMore, SpecModel
from .quantities import Seconds

if TYPE_CHECKING:
    from .machines import Node
    from .request import ClusterRequest

# Valid in a spec whether or not a plugin for them is installed.
KNOWN_PROVIDERS = frozenset(
    {"aws", "azure", "cudo", "do", "fluidstack", "gcp", "hyperbolic", "ibm", "kubernetes", "lambda", "local"}
    | {"mithril", "nebius", "oci", "paperspace", "primeintellect", "runpod", "scp", "seeweb", "shadeform", "slurm"}
    | {"ssh", "vast", "verda", "vsphere", "yotta"}
)
PROVIDER_ALIASES = {"k8s": "kubernetes", "digitalocean": "do"}
# Their regions may hold "/", as the context of an EKS cluster does.
PROVIDERS_WITHOUT_ZONES = frozenset({"kubernetes"})


class ProviderConfig(SpecModel):
    """The keys that every provider takes. They are stored in the state, so none of them holds a credential."""

    type: str | None = None
    """The kind of provider. The default is the provider's name."""
    endpoint_url: str | None = None
    """Another address for the provider's API."""
    regions: OneOrMore[str] = Field(default_factory=list)
    """The regions that may be used."""

    fixed_at_creation: ClassVar[tuple[str, ...]] = ()
    """The keys that a machine takes when it is made and cannot change. A plan refuses to leave one unmet."""
    choices: ClassVar[tuple[str, ...]] = ()
    """Those of them that list what may be used, so that a longer list is still met."""

    def unmet(self, before: Self, request: "ClusterRequest", nodes: "Sequence[Node]") -> list[str]:
        """The keys that these nodes, which were made with `before`, do not follow."""
        keys = []
        for key in self.fixed_at_creation:
            old, new = getattr(before, key), getattr(self, key)
            widened = key in self.choices and old and set(old) <= set(new)
            if old != new and not widened:
                keys.append(key)
        return keys


class Backend(SpecModel):
    url: str = ""
    """A folder in a bucket, such as `s3://bucket/skyplan`. Each project is one object there."""
    endpoint_url: str | None = None
    """Another address for the store's API."""
    region: str | None = None
    """The bucket's region, on S3."""
    profile: str | None = None
    """The AWS profile to read and write the state with."""
    server: str | None = None
    """A team server, such as `https://skyplan.example.com`, in place of `url`. It runs the commands too."""
    workspace: Name | None = None
    """The workspace on that server."""

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if not (self.server or self.url):
            raise ValueError("it names no place\nSet `url` to a bucket, or `server` and `workspace` to a team server.")
        if self.server and (self.url or self.endpoint_url or self.region or self.profile):
            raise ValueError("`server` goes with none of a bucket's keys\nKeep only `server` and `workspace`.")
        if bool(self.server) != bool(self.workspace):
            raise ValueError("`server` and `workspace` go together\nSet both, or neither.")
        return self


def _with_unit(value: Any) -> Any:
    # Somebody who writes 30 means days, and would lose their results after 30 seconds.
    if re.fullmatch(r"[0-9.]*[1-9][0-9.]*", str(value).strip()):
        raise ValueError(f'"{value}" has no unit\nWrite it like 30d or 12h.')
    return value


class Logs(SpecModel):
    store: str | None = None
    """A bucket URL where jobs' logs, exit codes and artifacts are kept. Without it they are kept with the state."""
    retention: Annotated[Seconds, BeforeValidator(_with_unit)] | None = None
    """How long to keep the results of earlier attempts, and of jobs that have left the spec. By default, for ever."""


class Policy(SpecModel):
    max_hourly_cost: float | None = Field(default=None, ge=0)
    """The most that the whole project may cost an hour, in US dollars."""
    max_nodes: int | None = Field(default=None, ge=0)
    """The most nodes that the whole project may have."""
    allowed_infra: OneOrMore[str] | None = None
    """The providers, regions or zones that may be used."""
    require_autostop: bool = False
    """Every cluster must have `autostop` or `max_lifetime`."""
    require_labels: OneOrMore[str] = Field(default_factory=list)
    """Labels that every cluster must have."""

    @property
    def has_limits(self) -> bool:
        """Whether it limits the project as a whole, so that writers have to share."""
        return self.max_hourly_cost is not None or self.max_nodes is not None
