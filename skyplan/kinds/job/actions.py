"""What commands do to jobs. Each only writes the state, and the controller does the rest."""

import time
from collections.abc import Callable, Iterable, Sequence

from skyplan.engine.selection import reach
from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import JobSettings, ManagedJob, Progress, Standing
from skyplan_schemas.records import Recorded
from skyplan_schemas.templates import Template
from skyplan_state.edits import Edit, new_id
from skyplan_state.store import Store

from . import progress as steps
from .schedule import followers_of, groups_of

_TRIES = 20


def in_order(jobs: Iterable[ManagedJob]) -> list[ManagedJob]:
    return sorted(jobs, key=lambda job: (job.number, job.name))


def named(state: Recorded, name: str) -> list[ManagedJob]:
    """The job with this name or address, or else those of the matrix or group."""
    name, jobs = name.removeprefix(f"{KindName.JOB}/"), state.of(ManagedJob).values()
    exact = [job for job in jobs if job.name == name]
    return exact or in_order(job for job in jobs if name in (job.settings.matrix, job.settings.group))


def new_task_id(name: str) -> str:
    return f"sky-{name}-{new_id()}"


def _change_all(store: Store, change: Callable[[Recorded], list[ManagedJob]]) -> list[ManagedJob]:
    """One write for all. What the controller changed meanwhile is looked at again."""
    done: dict[str, ManagedJob] = {}
    for _ in range(_TRIES):
        store.refresh()
        state = store.read()
        changed = change(state)
        taken = store.write_if_unchanged(Edit(changed, is_news=True), state) if changed else set()
        done |= {job.uid: job for job in changed if job.uid not in taken}
        if not taken:
            return in_order(done.values())
        time.sleep(0.1)
    name = next(job.name for job in changed if job.uid in taken)
    raise SkyplanError(f'an apply is changing the job "{name}"', "Try again when it has finished.")


def _went_wrong(job: ManagedJob) -> bool:
    return job.progress.status.ended and job.progress.status != Standing.SUCCEEDED


def _to_retry(jobs: dict[str, ManagedJob], names: set[str]) -> set[str]:
    again = {name for name in reach(names, followers_of(jobs.values())) if _went_wrong(jobs[name])}
    for group, members in groups_of(jobs.values()).items():
        if any(job.name in again for job in members):
            if running := [job.name for job in members if not job.progress.status.ended]:
                message = f'the group "{group}" runs again as a whole, and "{running[0]}" has not ended'
                raise SkyplanError(message, f"Wait for it, or run `skyplan jobs cancel {group}`.")
            again |= {job.name for job in members}
    for name in sorted(names & again):
        for needed in jobs[name].settings.needs:
            if needed in jobs and needed not in again and _went_wrong(jobs[needed]):
                message = f'"{name}" needs "{needed}", which ended as {jobs[needed].progress.status}'
                raise SkyplanError(message, f"`skyplan jobs retry {needed}` runs both again.")
    return again


def retry(store: Store, chosen: Sequence[ManagedJob]) -> list[ManagedJob]:
    """Queue again those that did not succeed, with what needs them. Returns all that were queued."""
    store.refresh()
    jobs = {job.name: job for job in store.read().of(ManagedJob).values()}
    names = {job.name for job in chosen if job.name in jobs and _went_wrong(jobs[job.name])}
    was = {jobs[name].uid: jobs[name].progress for name in _to_retry(jobs, names)}

    def change(state: Recorded) -> list[ManagedJob]:
        found = [job for uid, job in state.of(ManagedJob).items() if was.get(uid) == job.progress]
        return [job.but(progress=steps.afresh(job.progress, job.settings)) for job in found]

    return _change_all(store, change)


def cancel(store: Store, chosen: Sequence[ManagedJob]) -> list[ManagedJob]:
    """Returns those that had not ended. One that runs is ended by the controller, which first saves its results."""
    uids = {job.uid for job in chosen}

    def change(state: Recorded) -> list[ManagedJob]:
        found = [job for uid, job in state.of(ManagedJob).items() if uid in uids and not job.progress.status.ended]
        reason, now = "it was cancelled by request", time.time()
        return [job.but(progress=steps.asked_to_end(job.progress, Standing.CANCELLED, reason, now)) for job in found]

    return _change_all(store, change)


def queue(store: Store, name: str, template: Template, settings: JobSettings, parent: Address) -> ManagedJob:
    """Add a job that is in no spec. It goes when its parent does."""
    store.refresh()
    jobs = store.read().of(ManagedJob).values()
    if any(job.name == name for job in jobs):
        raise SkyplanError(f'there is already a job "{name}"', "Choose another name.")
    job = ManagedJob(
        uid=new_id(),
        name=name,
        parent=parent,
        template=template,
        settings=settings,
        task_id=new_task_id(name),
        number=max((job.number for job in jobs), default=0) + 1,
        progress=steps.afresh(Progress(), settings),
    )
    store.write(Edit([job], is_news=True))
    return job
