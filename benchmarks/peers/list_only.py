"""The floor for a plan: list the machines, and do nothing with them."""

import boto3

pages = boto3.client("ec2").get_paginator("describe_instances").paginate()
print(sum(len(reservation["Instances"]) for page in pages for reservation in page["Reservations"]))
