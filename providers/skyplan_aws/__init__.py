"""EC2 instances, through boto3."""

from .provider import AwsProvider

__all__ = ["AwsProvider"]
