"""The cluster that is made for one attempt of one job."""

import threading
from collections.abc import Mapping

from skyplan.engine.run import HaltedError, Run
from skyplan.kinds.cluster import children
from skyplan.kinds.cluster.capacity import taking_jobs
from skyplan.kinds.cluster.runner import Runner
from skyplan.setup.steps.agent import stop_keeps_disks
from skyplan.transport.base import shell_file
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import ManagedJob
from skyplan_schemas.machines import Offer, Site
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.server_urls import is_loopback
from skyplan_schemas.world import Options

from .groups import beside, hosts_text, owns_hosts_file, uses_names
from .machines import machines_of

# Two jobs of a group must not rewrite one node's hosts file at the same moment.
_naming = threading.Lock()


def own_cluster(state: Recorded, job: ManagedJob) -> ClusterRecord | None:
    return next(iter(children.children_of(state, job.address)), None)


def group_clusters(state: Recorded, group: str) -> dict[str, ClusterRecord]:
    """Those that are set up, by the names of their jobs."""
    attempts = {
        job.name: job.progress.open_attempt for job in state.of(ManagedJob).values() if job.settings.group == group
    }
    uids = {name: attempt.cluster_uid for name, attempt in attempts.items() if attempt and not attempt.outcome}
    return {name: state.clusters[uid] for name, uid in uids.items() if uid and uid in state.clusters}


def _offers(state: Recorded, job: ManagedJob) -> list[Offer]:
    """The approved candidates, of which a group's later jobs keep those beside its first."""
    offers = job.template.offers
    if job.settings.group and (others := group_clusters(state, job.settings.group)):
        placement = next(iter(others.values())).placement
        if not (offers := beside(offers, placement)):
            raise SkyplanError(f"none of its candidates is in {placement.infra}, where the rest of its group is")
    return offers


def _tried_last(job: ManagedJob) -> list[Site]:
    """It depends on where the attempt before this one lost its machines, or found too few for its group."""
    assert job.progress.attempt
    sites = list(dict.fromkeys(offer.site for offer in job.template.offers))
    names = [str(site) for site in sites]
    if job.progress.attempt.site not in names:
        return []
    index = names.index(job.progress.attempt.site)
    recovery = job.template.request.resources[0].job_recovery
    if job.settings.group:
        # Going round gives each place its turn.
        return sites[: index + 1]
    stays = recovery and recovery.strategy == "failover"
    return [site for site in sites if site != sites[index]] if stays else [sites[index]]


def make(run: Run, job: ManagedJob) -> ClusterRecord:
    approved = job.template.but(offers=_offers(run.store.read(), job))
    template = machines_of(approved, job.settings, run.providers.traits, _tried_last(job))
    template = template.but(request=taking_jobs(template.request))
    return children.converge(run, job.address, job.name, template, envs={"SKYPILOT_TASK_ID": job.task_id})


def _switch(run: Run, job: ManagedJob, cluster: ClusterRecord, options: Options) -> ClusterRecord:
    template = job.template.but(request=cluster.request, offers=[cluster.placement])
    return children.converge(run, job.address, cluster.name, template, options=options)


def wake(run: Run, job: ManagedJob, cluster: ClusterRecord) -> ClusterRecord:
    return _switch(run, job, cluster, Options(wake=[cluster.name]))


def park(run: Run, job: ManagedJob, cluster: ClusterRecord) -> bool:
    """Stop it, if that keeps what is on it."""
    if not stop_keeps_disks(cluster.placement, run.providers.traits(cluster.placement.provider)):
        return False
    _switch(run, job, cluster, Options(park=[cluster.name]))
    return True


def _write_names(run: Run, runner: Runner, cluster: ClusterRecord, text: str) -> None:
    provider = cluster.placement.provider
    if not owns_hosts_file(run.providers.traits(provider), run.providers.entry(provider).type):
        return
    for node in cluster.live_nodes:
        if not is_loopback(node.internal_ip or node.ip or ""):
            # Where the node has a container, this leads into it.
            link = runner.link(cluster, node.rank)
            link.run(shell_file(__file__, "names.sh"), [text]).check("put the group's names into /etc/hosts")


def introduce(run: Run, runner: Runner, job: ManagedJob) -> Mapping[str, str]:
    """Tell every node of its group where the others are, since a job that was recovered has new addresses."""
    if (group := job.settings.group) is None:
        return {}
    with _naming:
        clusters = group_clusters(run.store.read(), group)
        text = hosts_text(group, clusters)
        for name, cluster in clusters.items():
            try:
                _write_names(run, runner, cluster, text)
            except HaltedError:
                raise
            except SkyplanError:
                if name == job.name and uses_names(job.template, group):
                    raise
    return {"SKYPLAN_GROUP_HOSTS": text}
