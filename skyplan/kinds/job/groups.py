"""Job groups: where their jobs may go together, and the names by which they find each other."""

from collections.abc import Iterator, Mapping, Sequence

from skyplan_schemas.machines import Offer, Traits
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.templates import Template
from skyplan_schemas.world import RefusedError, World


def same_place(one: Offer, other: Offer) -> bool:
    return one.site == other.site and (one.zone == other.zone or None in (one.zone, other.zone))


def offers_in_common(template: Template, members: Sequence[Template], group: str) -> list[Offer]:
    """The job's candidates in those places where every job of the group has one."""
    offers = [
        offer
        for offer in template.offers
        if all(any(same_place(offer, other) for other in member.offers) for member in members)
    ]
    if not offers:
        raise RefusedError(
            f'no one zone or Kubernetes cluster can hold every job of the group "{group}"',
            "Give them the same `infra`, where all of their machine types are on offer.",
        )
    return offers


def beside(offers: Sequence[Offer], placement: Offer) -> list[Offer]:
    return [offer.but(zone=placement.zone or offer.zone) for offer in offers if same_place(offer, placement)]


def owns_hosts_file(traits: Traits, provider_type: str) -> bool:
    """A host that others use too is not skyplan's to configure."""
    return traits.own_machines or provider_type == "kubernetes"


def uses_names(template: Template, group: str) -> bool:
    request = template.request
    texts = [request.run or "", *request.envs.values()]
    endings = [f".{group}", ".$SKYPILOT_JOBGROUP_NAME", ".${SKYPILOT_JOBGROUP_NAME}"]
    return any(ending in text for text in texts for ending in endings)


def require_names(template: Template, group: str, world: World) -> None:
    if not uses_names(template, group):
        return
    for provider in {offer.provider for offer in template.offers}:
        entry = world.desired.providers.get(provider)
        if not owns_hosts_file(world.traits(provider), entry.type if entry else provider):
            raise RefusedError(
                f"it uses names like JOB-0.{group}, and skyplan does not change how the hosts of {provider} find names",
                "Read the address from $SKYPLAN_GROUP_HOSTS, which has a line `ADDRESS NAME` for each node.",
            )


def _lines(group: str, clusters: Mapping[str, ClusterRecord]) -> Iterator[str]:
    for name, cluster in sorted(clusters.items()):
        for node in cluster.live_nodes:
            if address := node.internal_ip or node.ip:
                yield f"{address} {name}-{node.rank}.{group}"


def hosts_text(group: str, clusters: Mapping[str, ClusterRecord]) -> str:
    """In the format of /etc/hosts. `clusters` are by the names of their jobs."""
    return "\n".join(_lines(group, clusters))
