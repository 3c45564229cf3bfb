"""Reads the spec's `gateway` block, or supplies one for a project that has services."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from skyplan_schemas.addresses import KindName
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.gateway import Gateway, GatewayKeys, GatewayRequest
from skyplan_schemas.service import Tls
from skyplan_schemas.service_records import ServiceRequest

from .urls import NAME, host_label

if TYPE_CHECKING:
    from skyplan.spec.load import Loader
    from skyplan.spec.task import Task

_NOT_FOR_A_GATEWAY = {
    "ports": "Use `gateway.ports`.",
    "autostop": "Remove it. The gateway stays up, so that a request can wake a service.",
}


def living(services: Mapping[str, ServiceRequest]) -> dict[str, ServiceRequest]:
    return {name: service for name, service in services.items() if service.replica.state != "terminated"}


def _keys(task: "Task[Gateway]") -> GatewayKeys:
    keys = GatewayKeys(**{key: getattr(task.body, key) for key in GatewayKeys.model_fields})
    if isinstance(keys.tls, Tls):
        keys = keys.but(tls=Tls(**{key: task.local_path(path) for key, path in keys.tls}))
    if keys.acme and keys.acme.trusted_root:
        keys = keys.but(acme=keys.acme.but(trusted_root=task.local_path(keys.acme.trusted_root)))
    return keys


def _check_services(task: "Task[Gateway]", keys: GatewayKeys, services: Mapping[str, ServiceRequest]) -> None:
    labels: dict[str, str] = {}
    for name, service in services.items():
        if keys.domain and (twin := labels.setdefault(host_label(name), name)) != name:
            message = f'the services "{twin}" and "{name}" would both be at {host_label(name)}.{keys.domain}'
            task.refuse(message, "Rename one of them.", "domain")
        if keys.domain and service.settings.tls and keys.tls == "none":
            message = f'the service "{name}" has a certificate, and shares its port with services that speak plain HTTP'
            task.refuse(message, "Remove `tls: none`, or the service's `tls`.", "tls")
    if not keys.domain and len(services) > len(keys.port_range):
        message = f"the gateway has {len(keys.port_range)} ports for {len(services)} services"
        task.refuse(message, "Widen `gateway.ports`, or set `gateway.domain`.", "ports")


def _digests(loader: "Loader", keys: GatewayKeys, services: Mapping[str, ServiceRequest]) -> dict[str, str]:
    """A file that is not here is left out. It matters only to an apply that must send it."""
    pairs = [keys.tls, *(service.settings.tls for service in services.values())]
    paths = [pair.certfile for pair in pairs if isinstance(pair, Tls)]
    paths += [keys.acme.trusted_root] if keys.acme and keys.acme.trusted_root else []
    digests = {}
    for path in paths:
        with suppress(OSError, ValueError, SkyplanError):
            file = loader.document.path.parent / loader.inputs.caller.path(path)
            loader.inputs.caller.check_inside(file, path)
            digests[path] = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    return digests


def load_gateway(loader: "Loader") -> dict[str, GatewayRequest]:
    services = living(loader.requests_of(KindName.SERVICE))
    if (task := loader.single(KindName.GATEWAY, Gateway, {} if services else None)) is None:
        return {}
    for key, hint in _NOT_FOR_A_GATEWAY.items():
        if any(getattr(choice, key) for choice in task.request.resources):
            task.refuse(f'the gateway cannot have "resources.{key}"', hint, "resources", key)
    keys = _keys(task)
    _check_services(task, keys, services)
    machine = task.request.but(logs_store=None)
    return {NAME: GatewayRequest(machine=machine, settings=keys, certificates=_digests(loader, keys, services))}
