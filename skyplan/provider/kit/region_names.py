"""Regions that become part of an API's address."""

import re

from skyplan_schemas.provider_errors import InvalidError


def region_in_host(region: str) -> str:
    """The region, if it is one word of a host's name. Anything else could send credentials to another host."""
    if not re.fullmatch(r"[A-Za-z0-9-]*", region):
        raise InvalidError(f'"{region}" is not the name of a region', 'A region has only letters, digits and "-".')
    return region
