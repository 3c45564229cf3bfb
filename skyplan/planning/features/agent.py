"""The agent, Ray and autostop."""

from collections.abc import Iterator

from ..steps import Needs, Step


def steps(needs: Needs) -> list[Step]:
    return []


def obstacles(needs: Needs) -> Iterator[str]:
    request, resources = needs.request, needs.resources
    keys = {key: getattr(request, key) for key in ("run", "restart_on", "readiness_probe", "ray", "max_lifetime")}
    keys |= {"logs": request.logs_store, "resources.autostop": resources.autostop}
    keys |= {"resources.job_recovery": resources.job_recovery}
    yield from (f'"{key}" is not built yet' for key, value in keys.items() if value)
