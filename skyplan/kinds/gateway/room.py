"""The room that a service needs on the gateway, which is set aside in advance so that its replicas need no reload."""

from skyplan.engine.run import Run
from skyplan_schemas.service_records import ServiceRecord

from .client import id_of
from .reach import DIRECT_TYPES

# Above Ray's ports, and below those that the kernel gives to outgoing connections.
SPARE_PORTS = range(20000, 30000)


def _seat_count(service: ServiceRecord) -> int:
    """Enough for two revisions, each with a stand-in for every spot replica."""
    settings = service.request.settings
    policy = settings.policy
    replicas = (policy.most + policy.num_overprovision) * (4 if policy.dynamic_ondemand_fallback else 2)
    return max(8, replicas + settings.update.max_surge)


def expected_ports(service: ServiceRecord) -> list[int]:
    """The ports that its replicas try first on shared hosts. A larger service has the same ones, and more."""
    hashes = (int(id_of(service.uid, number), 16) for number in range(_seat_count(service)))
    return list(dict.fromkeys(SPARE_PORTS[each % len(SPARE_PORTS)] for each in hashes))


def seats_for(run: Run, service: ServiceRecord) -> list[int | None]:
    """The port that each tunnel will lead to, and None for each replica that will be reached directly."""
    count = _seat_count(service)
    seats: dict[int | None, int] = {}
    for provider in sorted(service.providers):
        for revision in service.revisions.values():
            if run.providers.entry(provider).type in DIRECT_TYPES:
                seats[None] = count
            elif revision.can_take_any_port and not run.providers.traits(provider).own_machines:
                seats = dict.fromkeys(expected_ports(service), 1) | seats
            else:
                seats[revision.port] = count
    return [port for port, times in seats.items() for _ in range(times)]
