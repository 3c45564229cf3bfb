"""What a pool decides, given its workers and its jobs."""

from hypothesis import given, settings
from hypothesis import strategies as st

from skyplan.kinds.pool.room import Room
from skyplan.kinds.pool.sizing import Clocks, decide
from skyplan_schemas.jobs import Attempt, JobSettings, ManagedJob, Phase, Progress, Standing
from skyplan_schemas.machines import Offer, Power
from skyplan_schemas.pools import PoolProgress, PoolRecord, PoolSize, Worker, WorkerState, pool_address
from skyplan_schemas.records import ClusterRecord, NodeRecord, Recorded
from skyplan_schemas.request import ClusterRequest, ResourceRequest
from skyplan_schemas.templates import Template

POOL = pool_address("p")
A100 = Offer(provider="lab", accelerators="A100:4", cpus=2)
H100 = Offer(provider="lab", accelerators="H100:4", cpus=2)


def job(number, gpus="A100:1", on=None, ended=False, nodes=1):
    progress = Progress(status=Standing.PENDING)
    if on:
        attempt = Attempt(token=f"t{number}", cluster=on, cluster_uid=on, phase=Phase.SUBMITTED)
        attempt = attempt.but(phase=Phase.ENDED, outcome=Standing.SUCCEEDED) if ended else attempt
        progress = Progress(status=Standing.RUNNING, attempt=attempt)
    request = ClusterRequest(resources=[ResourceRequest(accelerators=gpus)], num_nodes=nodes)
    keys = {"uid": f"j{number}", "name": f"j{number}", "task_id": "", "number": number, "progress": progress}
    return ManagedJob(template=Template(request=request), settings=JobSettings(runs_on=POOL), **keys)


def cluster(name, power=Power.RUNNING, nodes=1, **keys):
    made = [NodeRecord(id=f"{name}.{rank}", rank=rank, status=power) for rank in range(nodes)]
    request = ClusterRequest(num_nodes=nodes)
    return ClusterRecord(uid=name, name=name, parent=POOL, request=request, placement=A100, nodes=made, **keys).but(
        established=True
    )


def project(ready=0, jobs=(), offers=(A100,), generation=1, nodes=1, **size):
    names = [f"p-{number + 1}" for number in range(ready)]
    workers = {name: Worker(state=WorkerState.READY, generation=1) for name in names}
    pool = PoolRecord(
        uid="p",
        name="p",
        size=PoolSize(**size),
        generation=generation,
        template=Template(request=ClusterRequest(num_nodes=nodes), offers=list(offers)),
        progress=PoolProgress(workers=workers, last_number=ready),
    )
    return Recorded("demo").with_records(pool, *(cluster(name, nodes=nodes) for name in names), *jobs)


def progress_of(state, idle=0, short=0):
    pool = state.of(PoolRecord)["p"]
    return decide(pool, state, Clocks(dict.fromkeys(pool.progress.workers, idle), short)).progress


def states(state, **clocks):
    return {name: worker.state for name, worker in progress_of(state, **clocks).workers.items()}


def after(state, **clocks):
    return state.with_records(state.of(PoolRecord)["p"].but(progress=progress_of(state, **clocks)))


def test_it_grows_from_the_backlog_in_one_step_and_only_once():
    state = project(jobs=map(job, range(9)), min_workers=0, max_workers=8, upscale_delay_seconds=300)
    assert progress_of(state).reason == "9 jobs found no room, so it grew from 0 to 3"
    assert states(after(state), short=1000) == dict.fromkeys(["p-1", "p-2", "p-3"], "starting")


def test_a_pool_with_workers_heeds_the_threshold_and_the_delay():
    size = {"min_workers": 1, "max_workers": 3, "queue_length_threshold": 2, "upscale_delay_seconds": 30}
    assert len(states(project(1, map(job, range(5)), **size), short=60)) == 1
    assert len(states(project(1, map(job, range(6)), **size), short=10)) == 1
    assert len(states(project(1, map(job, range(6)), **size), short=60)) == 2


def test_idle_workers_go_after_the_delay_down_to_the_minimum():
    state = project(3, [job(1, on="p-3", ended=True)], min_workers=2, max_workers=3, downscale_delay_seconds=30)
    assert set(states(state, idle=29).values()) == {"ready"}
    assert states(state, idle=30) == {"p-1": "ready", "p-2": "leaving", "p-3": "ready"}


def test_a_lower_maximum_ends_idle_workers_and_drains_busy_ones():
    state = project(3, [job(1, on="p-2"), job(2, on="p-3", ended=True), job(3)], workers=1)
    assert states(state) == {"p-1": "leaving", "p-2": "ready", "p-3": "draining"}
    assert not Room(after(state)).accepts(job(3), cluster("p-3"))


def test_a_new_setup_waits_for_a_worker_to_be_idle():
    state = project(2, [job(1, on="p-2"), job(2)], generation=2, workers=2)
    assert states(state) == {"p-1": "starting", "p-2": "ready"}
    assert "no worker that is ready" in Room(state).place(job(2))


def test_a_lost_worker_is_replaced_only_once_it_is_gone_and_under_a_new_name():
    state = project(1, workers=1).with_records(cluster("p-1").but(nodes=[]))
    assert states(state) == {"p-1": "leaving"}
    pool = state.of(PoolRecord)["p"]
    assert states(Recorded("demo").with_records(pool.but(progress=PoolProgress(last_number=1)))) == {"p-2": "starting"}


def test_a_parked_worker_is_woken_only_for_a_job():
    parked = cluster("p-1", Power.STOPPED, parked="autostop")
    assert states(project(1, workers=1).with_records(parked)) == {"p-1": "ready"}
    assert states(project(1, [job(1)], workers=1).with_records(parked)) == {"p-1": "starting"}


def test_a_job_gets_a_worker_of_the_candidate_that_can_hold_it():
    jobs, offers = [job(1, "H100:1")], (A100, H100)
    assert progress_of(project(1, jobs, offers, min_workers=1, max_workers=2)).workers["p-2"].offers == [1]
    assert states(project(1, jobs, offers, workers=1)) == {"p-1": "leaving"}


def test_small_jobs_wait_behind_a_large_one_and_jobs_without_gpus_do_not():
    room = Room(project(1, [job(1, on="p-1")], workers=1))
    assert room.place(job(2, "A100:4")) == room.place(job(3)) == '"p" has too few free GPUs'
    assert [isinstance(room.place(job(number, None)), str) for number in (4, 5, 6)] == [False, False, True]


def test_a_job_of_several_nodes_needs_its_gpus_on_each():
    room = Room(project(1, [job(1, "A100:3", on="p-1")], nodes=2, workers=1))
    assert room.place(job(2, nodes=2)).cluster == "p-1"
    assert isinstance(room.place(job(3, nodes=2)), str)


@settings(max_examples=60)
@given(st.integers(0, 4), st.integers(1, 4), st.lists(st.integers(1, 4), max_size=12), st.sets(st.integers(1, 4)))
def test_it_never_grows_past_the_maximum_or_touches_a_busy_worker(ready, most, backlog, busy):
    jobs = [job(number, f"A100:{gpus}") for number, gpus in enumerate(backlog)]
    busy = {f"p-{number}" for number in busy if number <= ready}
    jobs += [job(100 + number, on=name) for number, name in enumerate(sorted(busy))]
    found = states(after(project(ready, jobs, generation=2, min_workers=0, max_workers=most)), idle=10_000)
    assert len(found) <= max(most, ready)
    assert {found[name] for name in busy} <= {"ready", "draining"}


def test_the_minimum_is_kept_up_where_the_others_stop_by_default():
    def guarded(state):
        return state.with_records(state.of(PoolRecord)["p"].but(autostop_minutes=25))

    workers = progress_of(guarded(project(jobs=map(job, range(9)), min_workers=1, max_workers=3))).workers
    assert [worker.stays_up for worker in workers.values()] == [True, False, False]
    parked = cluster("p-1", Power.STOPPED, parked="autostop")
    (worker,) = progress_of(guarded(project(1, min_workers=1, max_workers=3)).with_records(parked)).workers.values()
    assert (worker.state, worker.stays_up) == ("starting", True)
