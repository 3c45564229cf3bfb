"""Makes one replica's cluster, or gives it a new revision, and starts its server."""

import random
import threading
from collections.abc import Mapping
from contextlib import closing

from skyplan.engine.run import HaltedError, Run
from skyplan.jobs.submissions import address_of
from skyplan.kinds.cluster.children import MissingSecretError, converge, inputs_of
from skyplan.kinds.gateway.room import SPARE_PORTS, expected_ports
from skyplan.setup.secrets import Masker
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.machines import Offer
from skyplan_schemas.provider_errors import CredentialsError, TransientError
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.request import ClusterRequest, fill_references
from skyplan_schemas.service_records import PORT_VARIABLE, Fault, Replica, ServiceRecord
from skyplan_schemas.templates import Template
from skyplan_schemas.world import Options
from skyplan_state.database import StateError

from .head import Head
from .health import loss_of
from .rollout import Death

_NOT_THE_REPLICAS_FAULT = (HaltedError, StateError, MissingSecretError, CredentialsError)
_choosing_a_port = threading.Lock()


def _host_of(cluster: ClusterRecord | None) -> str | None:
    head = cluster.node(0) if cluster else None
    return address_of(head) if head else None


def _ports_taken(state: Recorded, cluster: ClusterRecord) -> set[int]:
    """Those of the other replicas on its host, which may not have begun to listen."""
    clusters, host = state.by_name(), _host_of(cluster)
    return {
        replica.port
        for service in state.of(ServiceRecord).values()
        for replica in service.progress.replicas
        if replica.port and (name := service.replica_name(replica.number)) != cluster.name
        if _host_of(clusters.get(name)) == host
    }


def _with_addresses(request: ClusterRequest, addresses: Mapping[str, str | None]) -> ClusterRequest:
    """Every replica of a revision gets the addresses that it was applied with."""

    def filled(envs: Mapping[str, str]) -> dict[str, str]:
        return {name: fill_references(value, addresses) for name, value in envs.items()}

    stages = [stage.but(run=fill_references(stage.run, addresses), envs=filled(stage.envs)) for stage in request.setup]
    return request.but(envs=filled(request.envs), setup=stages, run=fill_references(request.run or "", addresses))


class Launch:
    """Whoever runs it holds the claim on the replica. It is safe to cut short and repeat."""

    def __init__(self, run: Run, service: ServiceRecord, replica: Replica) -> None:
        self._run, self._service, self._replica = run, service, replica
        self._name = service.replica_name(replica.number)
        self._revision = service.revisions[replica.revision]
        template = self._revision.template_for(on_demand=replica.on_demand)
        self._template = self._placed(template.but(request=_with_addresses(template.request, self._revision.addresses)))

    def _cluster(self) -> ClusterRecord | None:
        return self._run.store.read().by_name().get(self._name)

    def _placed(self, template: Template) -> Template:
        if self._service.request.settings.policy.spot_placer is None or self._cluster():
            return template
        avoided = self._service.progress.preempted_in
        safer = [offer for offer in template.offers if not (offer.use_spot and offer.infra in avoided)]
        return template.but(offers=safer or template.offers)

    def _shares_its_host(self, offer: Offer) -> bool:
        """A pod has a network of its own."""
        providers = self._run.providers
        return (
            not providers.traits(offer.provider).own_machines and providers.entry(offer.provider).type != "kubernetes"
        )

    def _converge(self, run_script: str | None, options: Options | None = None) -> ClusterRecord:
        template = self._template.but(request=self._template.request.but(run=run_script))
        envs = {
            PORT_VARIABLE: str(self._revision.port),
            "SKYPLAN_SERVICE": self._service.name,
            "SKYPILOT_SERVE_REPLICA_ID": str(self._replica.number),
        }
        return converge(self._run, self._service.address, self._name, template, envs=envs, options=options)

    def _record_port(self, port: int) -> None:
        def change(service: ServiceRecord) -> ServiceRecord:
            number, progress = self._replica.number, service.progress
            replicas = [each.but(port=port) if each.number == number else each for each in progress.replicas]
            return service.but(progress=progress.but(replicas=replicas))

        self._run.store.modify(ServiceRecord, self._service.uid, change)

    def _ports_to_try(self, state: Recorded) -> list[int]:
        """The gateway has room for one replica at each port that it expects, whatever its host."""
        if not self._revision.can_take_any_port:
            return [self._revision.port]
        service = state.of(ServiceRecord).get(self._service.uid, self._service)
        held = {replica.port for replica in service.progress.replicas}
        return [port for port in expected_ports(service) if port not in held] + random.sample(SPARE_PORTS, 200)

    def _free_port(self, cluster: ClusterRecord) -> int:
        """On a port that is in use, another program would answer the probe and get the requests."""
        revision = self._revision
        with closing(Head(self._run, cluster)) as head, _choosing_a_port:
            state = self._run.store.read()
            taken = _ports_taken(state, cluster)
            if (port := head.free_port([each for each in self._ports_to_try(state) if each not in taken])) is None:
                raise SkyplanError(
                    f"port {revision.port} is in use on its host, {_host_of(cluster)}. Have `run` listen on"
                    f" ${PORT_VARIABLE}, so that each replica gets a free port"
                )
            self._record_port(port)
        return port

    def _choose_port(self) -> int:
        """On a shared host, the machines are made and set up first, so that the host can be asked."""
        revision, port, cluster = self._revision, self._replica.port, self._cluster()
        offers = [cluster.placement] if cluster and cluster.established else self._template.offers
        if any(map(self._shares_its_host, offers)):
            if port and (revision.can_take_any_port or port == revision.port):
                return port
            if self._shares_its_host((cluster := self._converge(None)).placement):
                return self._free_port(cluster)
        self._record_port(revision.port)
        return revision.port

    def _start(self) -> None:
        port, script = self._choose_port(), self._template.request.run
        if port != self._revision.port:
            # Among `envs`, another port would make the stages run again.
            script = f"export {PORT_VARIABLE}={port}\n{script}"
        # New files or secrets alone would leave the old server running.
        cluster = self._cluster()
        self._converge(script, Options(rerun=[f"{self._name}:run"]) if cluster and cluster.job else None)

    def carry_out(self, *, last_try: bool) -> Death | None:
        """Returns why the replica has failed. It raises where another try may help, or the fault is ours."""
        try:
            self._start()
        except _NOT_THE_REPLICAS_FAULT:
            raise
        except SkyplanError as error:
            self._run.checkpoint()
            cluster = self._cluster()
            if cluster and cluster.established and (loss := loss_of(self._run, cluster)):
                return loss
            if isinstance(error, TransientError) and not last_try:
                raise
            secrets = inputs_of(self._run, self._service.address, self._template).secrets("", self._template.request)
            reason, _, log = Masker(secrets.values())(error.message).partition("\n")
            log = "\n".join(line.removeprefix("  | ") for line in log.splitlines())
            return Death(Fault.BROKEN if cluster and cluster.established else Fault.NO_MACHINES, reason, log)
        return None
