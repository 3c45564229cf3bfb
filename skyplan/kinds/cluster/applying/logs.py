"""Copies the logs of a cluster's `run` and `exec` jobs to the state's files, for a head that has no `logs.store`."""

from collections.abc import Collection

from skyplan.engine.run import Run
from skyplan.jobs.agent_client import Agent, AgentError, AgentJob
from skyplan.results.saving import save_cluster_log
from skyplan.setup.link import Link
from skyplan_schemas.records import ClusterRecord


def tell_copied(head: Link, tokens: Collection[str] = ()) -> None:
    """It also shows the head that a controller is at work, and so is worth waiting for."""
    try:
        Agent(head).peek("logs_copied", tokens=list(tokens))
    except AgentError as error:
        if error.code != "older":
            raise


def copy_logs(run: Run, record: ClusterRecord, head: Link, copied: set[str]) -> list[int]:
    """Adds their tokens to `copied`, and leaves out those that are in it. Returns the jobs that have not ended."""
    jobs = [AgentJob(**row) for row in Agent(head).peek("jobs")["jobs"]]
    # The attempts of the spec's jobs are saved with their artifacts.
    new = [job for job in jobs if not job.active and job.name != "job" and job.token not in copied]
    for job in new:
        save_cluster_log(run, record, head, job)
    tell_copied(head, [job.token for job in new])
    copied.update(job.token for job in new)
    return [job.id for job in jobs if job.active]
