"""What a service asks of the gateway: a route, a rotation of replicas, and its load."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from skyplan.concurrency.threads import parallel_map
from skyplan.engine.events import EventKind
from skyplan.engine.run import Run
from skyplan.kinds.cluster.planning.sole_machine import machine_of
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.gateway import GatewayRecord, Published
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.service_records import ServiceRecord

from .client import Client, NotInstalledError, NotPublishedError, id_of
from .definitions import definition_of, node_settings, secret_of
from .install import install
from .on_node.slots import MOST_SHARES, host_and_port
from .on_node.table import Route
from .room import seats_for
from .routes import connect, head_of, open_route
from .urls import GATEWAY, gateway_of

_TUNNEL_SECONDS = 15


class Upstream(NamedTuple):
    cluster: ClusterRecord
    port: int
    """On its head node."""
    weight: float = 1
    """It counts only with `instance_aware_least_load`."""

    @property
    def id(self) -> str:
        head = self.cluster.node(0)
        return id_of(self.cluster.uid, self.port, head and (head.id, head.ip, head.internal_ip))


class Load(NamedTuple):
    requests: int
    """How many have begun with the token. It falls back to 0 when Caddy reloads or restarts."""
    in_flight: int
    """Held ones are included."""
    serving: dict[str, int]
    """By replica, with websockets. One that is draining and has 0 is safe to remove."""
    unreachable: Mapping[str, str] = MappingProxyType({})
    """Why the gateway cannot connect to each of these replicas of the rotation."""


def _is_weighted(service: ServiceRecord) -> bool:
    return service.request.settings.load_balancing_policy == "instance_aware_least_load"


def shares_of(weights: Sequence[float]) -> list[int]:
    if len(set(weights)) <= 1:
        return [1] * len(weights)
    return [max(1, round(MOST_SHARES * weight / max(weights))) for weight in weights]


class Front:
    """One connection to the gateway, which threads may share. It raises SkyplanError if the gateway is out of reach."""

    def __init__(self, run: Run, boot_wait: float = 0) -> None:
        self._run = run
        self.client = Client(lambda: connect(run, self._machine()), run.sleep, boot_wait)
        self._node: object = None

    def _gateway(self) -> GatewayRecord:
        if (gateway := gateway_of(self._run.store.read())) is None or gateway.doomed:
            raise SkyplanError("the project has no gateway", "Run `skyplan apply`.")
        return gateway

    def _machine(self) -> ClusterRecord:
        if (machine := machine_of(GATEWAY, self._run.store.read())) is None:
            raise SkyplanError("the gateway has no machine", "Run `skyplan apply`.")
        return machine

    def _follow_machine(self) -> None:
        """A link to a node that was a folder of its host does not break when another takes its place."""
        head = head_of(self._machine())
        if self._node not in (None, node := (head.id, head.ip)):
            self.client.close()
        self._node = node

    def _note_urls(self, places: Mapping[str, Any], address: str | None = None) -> None:
        mapped = head_of(self._machine()).ports
        urls = {}
        for service in self._run.store.read().of(ServiceRecord).values():
            if place := places.get(id_of(service.name)):
                secure, host, port = place
                scheme, usual = ("https", ":443") if secure else ("http", ":80")
                where = host_and_port(host, mapped.get(str(port), port))
                urls[service.name] = f"{scheme}://{where.removesuffix(usual)}"

        def note(record: GatewayRecord) -> GatewayRecord:
            # Another service may have been published since these places were read.
            known = record.published
            return record.but(published=Published(address=address or known.address, urls=known.urls | urls))

        self._run.store.modify(GatewayRecord, self._gateway().uid, note)

    def set_up(self) -> None:
        """Install Caddy, start it, and give it the gateway's settings. The services that it has are kept."""
        keys, machine = self._gateway().request.settings, self._machine()
        head = head_of(machine)
        if not (address := head.ip or head.internal_ip):
            raise SkyplanError("the gateway's machine has no address yet", "Apply again.")
        opens_ports = "resources.ports" in self._run.providers.traits(machine.placement.provider).honours
        settings = node_settings(keys, self._run.local_inputs, address, "", opens_ports=opens_ports)
        settings["caddy"] = install(self.client.link, low_ports=settings["ports"][0] < 1024)
        places = self.client.call("set_up", settings=settings)
        self.client.call("ping")
        self._note_urls(places, address)

    def publish(self, service: ServiceRecord) -> None:
        inputs = self._run.local_inputs
        arguments = {
            "service_id": id_of(service.name),
            "definition": definition_of(service, inputs),
            "secret": secret_of(service, inputs),
            "seats": seats_for(self._run, service),
            "slots_per_seat": MOST_SHARES if _is_weighted(service) else 1,
        }
        try:
            places = self.client.call("publish", **arguments)
        except NotInstalledError:
            self.set_up()
            places = self.client.call("publish", **arguments)
        self._note_urls(places)

    def sync(self, service: ServiceRecord, rotation: Sequence[Upstream], draining: Sequence[Upstream]) -> Load:
        """Exactly `rotation` get new requests, `draining` keep those that they have, and all others are cut off."""
        self._follow_machine()
        weights = [upstream.weight if _is_weighted(service) else 1 for upstream in rotation]
        shares = {upstream.id: 0 for upstream in draining}
        shares |= {upstream.id: share for upstream, share in zip(rotation, shares_of(weights), strict=True)}

        def tell(routes: Mapping[str, Route]) -> Any:
            return self.client.call("sync", service_id=id_of(service.name), shares=shares, routes=routes)

        try:
            reply = tell({})
        except (NotInstalledError, NotPublishedError):
            # The caller's record may be older than a removal.
            self._run.store.refresh()
            stored = self._run.store.get(ServiceRecord, service.uid)
            if stored is None or stored.doomed:
                return Load(0, 0, {upstream.cluster.name: 0 for upstream in (*rotation, *draining)})
            self.publish(stored)
            reply = tell({})
        new = [upstream for upstream in rotation if upstream.id not in reply["serving"]]
        routes, troubles = self._open(id_of(service.name), new)
        deadline = time.monotonic() + _TUNNEL_SECONDS
        while routes:
            reply = tell(routes)
            if not routes.keys() & reply["troubles"].keys() or time.monotonic() > deadline:
                break
            self._run.sleep(0.25)
        troubles |= reply["troubles"]
        serving = {upstream.cluster.name: 0 for upstream in (*rotation, *draining)}
        for upstream in (*rotation, *draining):
            serving[upstream.cluster.name] += reply["serving"].get(upstream.id, 0)
        unreachable = {
            upstream.cluster.name: f"the gateway cannot reach it: {troubles[upstream.id]}"
            for upstream in rotation
            if upstream.id in troubles
        }
        return Load(reply["requests"], reply["in_flight"], serving, unreachable)

    def _open(self, service_id: str, new: Sequence[Upstream]) -> tuple[dict[str, Route], dict[str, str]]:
        def open_one(upstream: Upstream) -> Route:
            replica, port = upstream.cluster, upstream.port
            return open_route(self._run, self.client, self._machine(), replica, port, service_id, upstream.id)

        routes, troubles = {}, {}
        for upstream, outcome in zip(new, parallel_map(open_one, new), strict=True):
            if isinstance(outcome, SkyplanError):
                troubles[upstream.id] = outcome.message
            else:
                routes[upstream.id] = outcome
        return routes, troubles

    def close(self) -> None:
        self.client.close()


def publish(run: Run, service: ServiceRecord) -> None:
    """Give a service whose record is written its route, token and certificate. It keeps those that it has."""
    with closing(Front(run)) as front:
        front.publish(service)


def withdraw(run: Run, service: ServiceRecord) -> None:
    """A gateway that is gone or silent does not keep a service from being removed."""
    state = run.store.read()
    if (gateway := gateway_of(state)) is None:
        return
    try:
        with closing(Front(run)) as front, suppress(NotInstalledError):
            front.client.call("withdraw", service_id=id_of(service.name))
    except SkyplanError as error:
        run.checkpoint()
        run.say(EventKind.PROGRESS, service.name, f"its route is left on the gateway: {error.message}")

    def forget(record: GatewayRecord) -> GatewayRecord:
        urls = {name: url for name, url in record.published.urls.items() if name != service.name}
        return record.but(published=record.published.but(urls=urls))

    run.store.modify(GatewayRecord, gateway.uid, forget)
