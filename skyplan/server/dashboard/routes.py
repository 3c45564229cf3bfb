"""All the dashboard's routes."""

from . import assets

ROUTERS = [module.router for module in (assets,)]
