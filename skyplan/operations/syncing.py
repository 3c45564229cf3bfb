"""`skyplan sync`: sends a running cluster the files that have changed, and runs nothing."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from skyplan.concurrency.threads import in_background, parallel_map_or_raise
from skyplan.engine.run import Run
from skyplan.kinds.cluster.applying.listings import update_listings
from skyplan.setup.files.archives import SharedArchives
from skyplan.setup.files.content import file_content
from skyplan.setup.files.step import send_files
from skyplan.setup.steps.step import FILES, Needs, Step, applied_files
from skyplan.setup.steps.workspace import files_step
from skyplan_schemas.addresses import cluster_address
from skyplan_schemas.claims import Claim
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import FileChanges
from skyplan_schemas.records import ClusterRecord
from skyplan_state.store import Store

from .access import current_record
from .jobs import ClusterJobs, jobs_in
from .project import Project, applied_cluster
from .session import Session, session_on


def files_are_stale(session: Session, record: ClusterRecord) -> bool:
    """Whether the folder here differs from what was last sent. From a checkout that lacks it, nothing can be said."""
    try:
        return not record.parent and session.local_inputs.scanner.tree(record.request).digest != applied_files(record)
    except SkyplanError:
        return False


def _note(store: Store, record: ClusterRecord, step: Step, marker: str) -> ClusterRecord:
    nodes = [node.but(markers=node.markers | {FILES: marker}) for node in record.live_nodes]
    noted = record.with_nodes(*nodes).but(step_inputs=record.step_inputs | {FILES: dict(step.inputs)})
    store.save(noted)
    return noted


def _files_step(session: Session, stored: ClusterRecord) -> tuple[Needs, Step]:
    needs = Needs(stored.request, stored.placement, session.providers.traits(stored.placement.provider))
    needs = replace(needs, content=file_content(session.local_inputs.scanner, stored.request, stored))
    if needs.content.files is None:
        raise SkyplanError(f'"{stored.name}" has no local files', "Give it a `workdir` or `file_mounts`, and apply.")
    return needs, files_step(needs)


def _sync(
    jobs: ClusterJobs, store: Store, needs: Needs, step: Step, show: Callable[[str], object]
) -> FileChanges | None:
    session, record = jobs.session, jobs.record
    stored, inputs = applied_cluster(session.stored, record.name), session.local_inputs
    if not record.live_nodes or any(FILES not in node.markers for node in record.live_nodes):
        raise SkyplanError(f'"{record.name}" has not been set up', "Run `skyplan apply` first.")
    if all(node.markers[FILES] == step.digest for node in record.live_nodes):
        return None
    links = [jobs.link(node.rank) for node in record.live_nodes]
    parallel_map_or_raise(lambda link: link.transport, links)
    # Should this be cut short, the next sync or apply must not trust the old markers.
    begun = _note(store, stored, step, "")
    tree = inputs.scanner.tree(record.request)
    comparing = in_background(partial(inputs.listings.compare, tree, applied_files(stored)))
    with closing(SharedArchives()) as archives:
        send = partial(send_files, step=step, needs=needs, scanner=inputs.scanner, archives=archives)
        parallel_map_or_raise(lambda link: send(link, likely_first=False, show=show), links)
    changes = comparing.result()
    done = _note(store, begun, step, step.digest or "")
    run = Run(session.project.name, store, session.providers, inputs, lambda event: None, threading.Event())
    update_listings(run, stored, done)
    return changes


@contextmanager
def synced(
    project: Project, name: str, show: Callable[[str], object], lock_timeout: float = 0
) -> Iterator[tuple[ClusterJobs, FileChanges | None]]:
    """Sends the paths that were last applied, and yields what changed, or `None` if the nodes were up to date.

    By then the cluster is free for other writers, and the connections to it are still open for a job.
    """
    with ExitStack() as kept_open:
        with project.home.writer("sync", may_only_read=True) as store:
            store.claim(Claim(acts_on=frozenset([cluster_address(name)])), lock_timeout)
            # The writer's own session ends with its claim, and would take the connections with it.
            with session_on(project, store):
                session = kept_open.enter_context(closing(Session(project, store.read())))
                stored = applied_cluster(session.stored, name)
                if stored.parent:
                    message = f'"{name}" belongs to {stored.parent}, and has the files that were applied'
                    raise SkyplanError(message, "Apply that.")
                record = in_background(partial(current_record, session, name))
                needs, step = _files_step(session, stored)
                jobs = kept_open.enter_context(jobs_in(session, record.result()))
                changes = _sync(jobs, store, needs, step, show)
        yield jobs, changes


def wait_for_an_edit(project: Project, name: str, pause: float = 0.5) -> None:
    """Returns once the files differ from those last sent, and have stayed the same for one pause."""
    record = applied_cluster(project.home.read(), name)
    sent = seen = applied_files(record)
    while True:
        time.sleep(pause)
        try:
            digest = project.local_inputs().scanner.tree(record.request).digest
        except SkyplanError:
            # An editor may be in the middle of replacing a file.
            continue
        if digest == seen != sent:
            return
        seen = digest
