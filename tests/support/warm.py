"""What the server that forks skyplan processes does once, so that each of them need not."""

import gc
import importlib
import pkgutil

from pydantic import BaseModel

import skyplan.cli.tree  # noqa: F401
from skyplan.provider.registry import provider_class
from skyplan_aws.session import _new_session
from skyplan_schemas.caller import Caller

from . import quick_botocore  # noqa: F401


def _build_models(base):
    for model in base.__subclasses__():
        if model.__module__.startswith("skyplan"):
            model.model_rebuild(raise_errors=False)
            # The first such check asks every subclass, and later ones remember the answer.
            isinstance(None, model)
        _build_models(model)


for name in ("engine", "kinds", "operations", "render", "setup", "spec", "transport"):
    package = importlib.import_module(f"skyplan.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
for kind in ("aws", "azure", "gcp", "kubernetes", "local", "slurm", "ssh"):
    provider_class(kind)
_build_models(BaseModel)
# With keys given, making a client looks for no credentials and dials nothing.
for service in ("sts", "ec2"):
    client = _new_session(Caller.of_process()).client(
        service, "us-east-1", aws_access_key_id="x", aws_secret_access_key="x"
    )
client.get_paginator("describe_instances")
gc.freeze()
