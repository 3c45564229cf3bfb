from pydantic import Field

from skyplan.provider import CloudConfig
from skyplan_schemas.base import OneOrMore


class AwsConfig(CloudConfig):
    profile: str | None = None
    """The profile in `~/.aws/config`. The default follows the standard `AWS_*` variables."""
    subnet_ids: OneOrMore[str] = Field(default_factory=list)
    """The subnets to use. The default is those of the default VPC."""
