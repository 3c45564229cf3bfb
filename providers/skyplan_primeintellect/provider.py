"""Prime Intellect resells the machines of many clouds as "pods"."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from skyplan.provider import Batch, CloudConfig, Cluster, ClusterRequest, Node, Offer, Power, ResourceRequest, Traits
from skyplan.provider.cluster_keys import Key, RegistersKeys
from skyplan.provider.name_tags import owning_name, read_name
from skyplan.provider.rest import KeyFile, first_setting
from skyplan.provider.stock import StockProvider, machine

from .offers import cards, read_offer

_SETTINGS = "~/.prime/config.json"
_STATES = dict.fromkeys(("PROVISIONING", "PENDING"), Power.PENDING) | {"ACTIVE": Power.RUNNING}
_STATES |= {"STOPPED": Power.STOPPED, "DELETING": Power.TERMINATING, "TERMINATED": Power.TERMINATED}
_CONTAINER_CLOUDS = ("runpod", "akash")


def _words(value: str | list[str | None] | None) -> str:
    return " ".join(filter(None, value)) if isinstance(value, list) else value or ""


def _node(pod: dict[str, Any]) -> tuple[str, Node]:
    # A pod does not say where it is, so its name ends in its country.
    name, _, country = pod["name"].rpartition("-")
    ownership, rank = read_name(name)
    login = _words(pod.get("sshConnection"))
    target, port = re.search(r"([\w.-]+)@([\w.-]+)", login), re.search(r"(?:\s-p\s*|@[\w.-]+:)(\d+)", login)
    address, state, installation = target and target[2], pod.get("status"), pod.get("installationStatus")
    if state == "ACTIVE":
        state = {"PENDING": "PENDING", "ACTIVE": "PENDING", "ERROR": "ERROR"}.get(installation or "", state)
    size = pod.get("resources") or {}
    return country.upper() if ownership.project else "", machine(
        _STATES,
        state,
        failed="ERROR",
        why=pod.get("installationFailure"),
        id=pod["id"],
        ownership=ownership,
        rank=rank,
        ip=address,
        internal_ip=address,
        shape=cards(pod["gpuName"], pod["gpuCount"], cpus=size.get("vcpus"), memory=size.get("memory")),
        use_spot=bool(pod.get("isSpot")),
        data={"ssh_user": target and target[1], "ssh_port": port and int(port[1])},
    )


class PrimeIntellectProvider(RegistersKeys, StockProvider[CloudConfig]):
    vendor = "Prime Intellect"
    base_url = "https://api.primeintellect.ai"
    key_sources = ("PRIME_API_KEY", KeyFile(_SETTINGS, "api_key"))
    traits = Traits(
        honours=frozenset(
            f"resources.{key}" for key in ("region", "zone", "instance_type", "use_spot", "image_id", "disk_size")
        ),
        wait_timeout=2400,
        catalog="primeintellect",
        login_hint="Run `prime login`, or set PRIME_API_KEY.",
        tested_against="a third party's extract of the vendor's spec",
    )

    def _all(self, path: str) -> list[dict[str, Any]]:
        def following(page: Any) -> dict[str, int] | None:
            end = page["offset"] + len(page["data"])
            return {"offset": end} if end < page["total_count"] else None

        return [item for page in self.api.pages(path, following, {"offset": 0, "limit": 100}) for item in page["data"]]

    def stock(self, wanted: ResourceRequest) -> Iterable[Offer]:
        items: list[dict[str, Any]] = []
        numbers = count(2)

        def following(page: Any) -> dict[str, int] | None:
            return {"page": next(numbers)} if page["items"] and len(items) < page["totalCount"] else None

        for page in self.api.pages("/api/v1/availability/gpus", following, {"page": 1, "page_size": 100}):
            items += page["items"]
        return filter(None, (read_offer(self.context.name, item, wanted) for item in items))

    def obstacles(self, request: ClusterRequest, offer: Offer) -> Iterable[str]:
        yield from super().obstacles(request, offer)
        contained = (offer.instance_type or "").partition("__")[0] in _CONTAINER_CLOUDS
        if contained and (request.num_nodes > 1 or request.resources[offer.choice].container):
            yield f"{offer.instance_type} is a container, so it can neither join other nodes nor run Docker"

    def machines(self) -> Iterable[tuple[str, Node]]:
        return map(_node, self._all("/api/v1/pods/"))

    def launch(self, cluster: Cluster, batch: Batch, rank: int, order: dict[str, Any]) -> str:
        country = re.sub("[^a-z0-9]", "", batch.offer.region.lower())
        pod = {"name": f"{owning_name(cluster, batch, rank, 80)}-{country}", "sshKeyId": self.key_of(cluster).id}
        body = {"pod": order["pod"] | pod, "provider": {"type": order["upstream"]}}
        # `prime` writes a JSON null for a personal account.
        if (team := first_setting(["PRIME_TEAM_ID", KeyFile(_SETTINGS, "team_id")])) not in (None, "null"):
            body["team"] = {"teamId": team}
        return str(self.api.call("POST", "/api/v1/pods/", body)["id"])

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.status != Power.TERMINATING:
                self.api.call("DELETE", f"/api/v1/pods/{node.id}", harmless=[404])

    def keys(self) -> Iterable[Key]:
        return [Key(key["id"], key["name"], key["publicKey"]) for key in self._all("/api/v1/ssh_keys/")]

    def add_key(self, name: str, public: str) -> None:
        self.api.call("POST", "/api/v1/ssh_keys/", {"name": name, "publicKey": public})

    def delete_key(self, key: Key) -> None:
        self.api.call("DELETE", f"/api/v1/ssh_keys/{key.id}", harmless=[404])
