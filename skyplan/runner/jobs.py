"""`exec`, and the following of `apply --follow`, on the server."""

from skyplan.cli import jobs
from skyplan.cli.following import follow_applied
from skyplan_schemas.world import Options

from .context import Context


def execute(
    context: Context,
    *,
    target: str,
    words: list[str],
    gpus: str | None = None,
    num_nodes: int = 1,
    workdir: str | None = None,
    name: str | None = None,
    priority: int = 0,
    sync: bool = False,
    detach: bool = False,
) -> None:
    """`workdir` is a path in the bundle."""
    folder = None if workdir is None else context.path(workdir)
    jobs.execute(context.flags, target, words, gpus, max(1, num_nodes), folder, name, priority, sync, detach)


def follow(
    context: Context, *, submitted: list[str], target: list[str] | None = None, exclude: list[str] | None = None
) -> None:
    follow_applied(context.project, submitted, Options(targets=target or (), excludes=exclude or ()))
