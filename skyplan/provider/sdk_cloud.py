"""What the providers share that drive a vendor's SDK and give machines their key through cloud-init."""

import json
from collections.abc import Iterable

from skyplan_schemas.machines import Listing, Node
from skyplan_schemas.names import is_spelling_of

from .base import Query
from .errors import CredentialsError, InvalidError, ProviderError, TransientError


def cloud_config(user: str, public_key: str | None, **more: object) -> str:
    """User data that makes the account, so that no key need be registered with the vendor."""
    account = {"name": user, "sudo": "ALL=(ALL) NOPASSWD:ALL", "shell": "/bin/bash"}
    users = [{**account, "ssh_authorized_keys": [public_key] if public_key else []}]
    return "#cloud-config\n" + json.dumps({"users": users, **more})


def listing_for(query: Query, everything: Iterable[Node]) -> Listing:
    """Pick from all the machines of a site. A name may hold the project in a shortened spelling."""
    known, nodes = {node.id for node in query.known}, []
    for node in everything:
        if query.project and is_spelling_of(node.ownership.project, query.project):
            nodes.append(node.but(ownership=node.ownership.but(project=query.project)))
        elif node.id in known or (query.project is None and node.ownership.project):
            nodes.append(node)
    return Listing(nodes=nodes)


def error_for(status: int, message: str, login_hint: str) -> ProviderError:
    """What an HTTP status means, where the vendor's own code says no more."""
    if status in (401, 403):
        return CredentialsError(message, login_hint)
    if status in (408, 409, 429) or status >= 500:
        return TransientError(message, refused=status in (409, 429))
    return InvalidError(message)
