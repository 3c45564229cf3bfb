"""The top level of `skyplan.yaml`. It is apart from spec.py because each kind's models build on that."""

from pydantic import Field

from .base import Name
from .cluster import Cluster
from .declared_controller import Controller
from .gateway import Gateway
from .job_body import Job
from .pools import Pool
from .project_keys import ProjectKeys
from .service import Service


class Spec(ProjectKeys):
    defaults: Cluster | None = None
    """Keys that every cluster, job, pool and service inherits."""
    clusters: dict[Name, Cluster] = Field(default_factory=dict)
    """The clusters, by name."""
    jobs: dict[Name, Job] = Field(default_factory=dict)
    """Work that runs to its end, by name."""
    pools: dict[Name, Pool] = Field(default_factory=dict)
    """Warm workers for jobs, by name."""
    services: dict[Name, Service] = Field(default_factory=dict)
    """Replicas behind the gateway, by name."""
    gateway: Gateway | None = None
    """The front door of the services."""
    controller: Controller | None = None
    """The cluster that drives jobs, pools and services, in place of this machine."""
