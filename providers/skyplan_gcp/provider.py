from collections.abc import Sequence

from skyplan.provider import (
    Allocation,
    Batch,
    CloudConfig,
    Cluster,
    Identity,
    Listing,
    Login,
    Node,
    Provider,
    ProviderError,
    Query,
    Traits,
    Transport,
)

_NOT_BUILT = "the gcp provider is not built yet"


class GcpProvider(Provider[CloudConfig]):
    config_model = CloudConfig
    traits = Traits(catalog="gcp")

    def identity(self) -> Identity:
        raise ProviderError(_NOT_BUILT)

    def list_nodes(self, query: Query) -> Listing:
        raise ProviderError(_NOT_BUILT)

    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        raise ProviderError(_NOT_BUILT)

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        raise ProviderError(_NOT_BUILT)

    def connect(self, cluster: Cluster, node: Node, login: Login) -> Transport:
        raise ProviderError(_NOT_BUILT)
