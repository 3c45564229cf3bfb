"""All the dashboard's routes, and the sampler that runs while they are served."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI
from starlette.concurrency import run_in_threadpool

from . import assets
from .pages import actions, jobs, offers, overview, resources, review, runs
from .sampler import Sampler


@asynccontextmanager
async def _sampling(app: FastAPI) -> AsyncIterator[None]:
    sampler = app.state.sampler = Sampler(app.state.server)
    sampler.start()
    try:
        yield
    finally:
        await run_in_threadpool(sampler.stop)


router = APIRouter(include_in_schema=False, lifespan=_sampling)
for _module in (assets, overview, resources, jobs, actions, review, runs, offers):
    router.include_router(_module.router)

ROUTERS = [router]
