"""Chooses the gateway's machine: where it is, how large, and which ports are open."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from skyplan.kinds.cluster.planning.placement import candidates_for
from skyplan.kinds.cluster.planning.templates import plan_template
from skyplan_schemas.addresses import KindName
from skyplan_schemas.cluster import Stage
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.gateway import EVERYWHERE, GatewayKeys, GatewayRequest
from skyplan_schemas.machines import Offer
from skyplan_schemas.request import ClusterRequest, ResourceRequest
from skyplan_schemas.resources import Port
from skyplan_schemas.service_records import ServiceRequest
from skyplan_schemas.templates import Template
from skyplan_schemas.world import RefusedError, World

from .load import living
from .reach import DIRECT_TYPES
from .urls import NAME

_AT_BOOT = Stage(
    name="gateway",
    run='start=$HOME/.skyplan/gateway/start; [ ! -f "$start" ] || nohup sh "$start" </dev/null >/dev/null 2>&1 &',
    every_boot=True,
)
# CPUs and GB of memory.
_SIZES = {"kubernetes": ("0.25", "0.5"), "slurm": ("1", "1")}
# A search by size passes over these, which serve a gateway well at a fraction of the price.
_SHARED_CORES = {"aws": "t3.small", "gcp": "e2-small", "azure": "Standard_B2s"}
_CLOUD_DISK = 50
_USUAL_DISK = ResourceRequest().disk_size


def services_of(world: World) -> Mapping[str, ServiceRequest]:
    return living(world.desired.requests.get(KindName.SERVICE, {}))


def _first_offers(world: World) -> Iterator[Offer]:
    for service in services_of(world).values():
        try:
            yield candidates_for(service.replica, world)[0]
        except SkyplanError:
            # The service's own plan says why.
            continue


def _places(world: World) -> list[tuple[str | None, str | None]]:
    """The providers and regions to try in turn, for a gateway with no `infra`."""
    offers = list(_first_offers(world))
    if direct := [offer for offer in offers if world.type_of(offer.provider) in DIRECT_TYPES]:
        return [(direct[0].provider, direct[0].region or None)]
    if clouds := [offer for offer in offers if world.type_of(offer.provider) != "ssh"]:
        return [(clouds[0].provider, clouds[0].region or None), (clouds[0].provider, None), (None, None)]
    # On a pool it would take a whole host, with its GPUs. With no service that can be placed, any place will do.
    return [("local", None)] if services_of(world) else [(None, None)]


def _small(choice: ResourceRequest, world: World) -> ResourceRequest:
    """The first small size that the cloud has a price for."""
    shared = _SHARED_CORES.get(world.type_of(choice.provider or ""))
    named = [choice.but(instance_type=shared)] if shared and not (choice.arch or choice.use_spot) else []
    for sized in (*named, choice.but(cpus="2+", memory="2+")):
        with suppress(SkyplanError):
            if any(offer.price is not None for offer in world.offers(sized)):
                return sized
    return choice


def _sized(choice: ResourceRequest, world: World) -> ResourceRequest:
    traits = world.traits(choice.provider) if choice.provider else None
    is_cloud = traits is None or traits.own_machines
    is_sized = choice.cpus or choice.memory or choice.instance_type or choice.accelerators
    if is_cloud and not is_sized:
        choice = _small(choice, world)
    elif not is_sized and (size := _SIZES.get(world.type_of(choice.provider or ""))):
        choice = choice.but(cpus=size[0], memory=size[1])
    if traits and is_cloud and "resources.disk_size" in traits.honours and choice.disk_size == _USUAL_DISK:
        choice = choice.but(disk_size=_CLOUD_DISK)
    return choice


def _with_ports(choice: ResourceRequest, keys: GatewayKeys) -> ResourceRequest:
    first, last = keys.port_range[0], keys.port_range[-1]
    port = Port(port=f"{first}-{last}" if last > first else str(first), allowed_cidrs=keys.allowed_cidrs)
    return choice.but(ports=[port])


def _labelled(choice: ResourceRequest, world: World) -> ResourceRequest:
    """The labels that `policy` requires come from the services, unless the gateway has its own."""
    required = world.desired.policy.require_labels
    theirs = [service.replica.resources[0].labels for service in reversed([*services_of(world).values()])]
    borrowed = {key: value for labels in theirs for key, value in labels.items() if key in required}
    return choice.but(labels={**borrowed, **choice.labels})


def _machine(request: GatewayRequest, choices: list[ResourceRequest], world: World) -> ClusterRequest:
    resources = [_with_ports(_labelled(choice, world), request.settings) for choice in choices]
    return request.machine.but(resources=resources, setup=[_AT_BOOT], ray=False)


def _require_usable(request: GatewayRequest, template: Template, world: World) -> Template:
    provider = template.offers[0].provider
    if request.settings.allowed_cidrs != EVERYWHERE and "resources.ports" not in world.traits(provider).honours:
        raise RefusedError(
            f"skyplan does not change the firewall on {provider}, so `allowed_cidrs` would have no effect",
            "Remove it, and limit who may connect in your own firewall.",
        )
    if world.type_of(provider) == "kubernetes":
        entry = world.desired.providers.get(provider)
        config = {**(entry.config if entry else {}), **(request.machine.config.get("kubernetes") or {})}
        if (mode := str(config.get("ports")).lower()) in ("ingress", "nodeport"):
            raise RefusedError(
                f"it cannot be reached with `ports: {mode}` on Kubernetes",
                "Give the gateway `config: {kubernetes: {ports: loadbalancer}}`, or `podip` for clients inside.",
            )
    return template


def new_template(request: GatewayRequest, world: World) -> Template:
    written = request.machine.resources
    errors = []
    for provider, region in [(None, None)] if all(choice.provider for choice in written) else _places(world):
        choices = [
            _sized(choice if choice.provider else choice.but(provider=provider, region=choice.region or region), world)
            for choice in written
        ]
        try:
            template = plan_template(NAME, _machine(request, choices, world), None, world)[0]
        except SkyplanError as error:
            errors.append(error)
        else:
            # Its services were placed beside the first offer, so it does not fail over to another provider.
            offers = [offer for offer in template.offers if offer.provider == template.offers[0].provider]
            return _require_usable(request, template.but(offers=offers), world)
    raise RefusedError(errors[0].message, "Say where it goes with `gateway: {resources: {infra: PROVIDER}}`.")


def same_machine(request: GatewayRequest, earlier: Template, world: World) -> Template:
    """The template for a gateway that stays where it is, whatever its services and the prices have done since."""
    choices = [
        old.but(labels=old.labels if not new.labels else new.labels)
        for old, new in zip(earlier.request.resources, request.machine.resources, strict=True)
    ]
    return _require_usable(request, earlier.but(request=_machine(request, choices, world)), world)
