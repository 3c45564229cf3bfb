"""Short jobs wait on the workers themselves, and are taken back when they should not start there."""

import pytest

import skyplan
from skyplan.kinds.pool.room import Room
from skyplan_schemas.jobs import Attempt, Phase, Progress, Standing
from tests.kinds.pool.test_sizing import job, project
from tests.support.controllers import kill_controllers
from tests.support.jobs import await_lines, lines_of, until_exists
from tests.support.pipelines import jobs_of, outcomes, write_jobs
from tests.support.workspace import eventually


def trial(number, priority=0, **keys):
    made = job(number, **keys)
    return made.but(settings=made.settings.but(matrix="trial", priority=priority))


def took(seconds):
    attempt = Attempt(token="t", cluster="p-1", phase=Phase.CLOSED, started_at=100, ended_at=100 + seconds)
    return trial(0).but(progress=Progress(status=Standing.SUCCEEDED, attempt=attempt))


def queued(number, on):
    made = trial(number, on=on)
    return made.but(progress=Progress(status=Standing.PENDING, attempt=made.progress.attempt.but(ahead=True)))


FULL = [trial(number, on=f"p-{1 + number % 2}") for number in range(1, 9)]


def placed(state, jobs):
    room = Room(state)
    return [answer.cluster for answer in map(room.place, jobs) if isinstance(answer, Attempt)]


@pytest.mark.parametrize(("seconds", "most", "each"), [(1, 2, 36), (20, 2, 2), (60, 2, 0), (1, 3, 0)])
def test_only_short_jobs_are_queued_and_only_on_a_pool_that_cannot_grow(seconds, most, each):
    state = project(2, [took(seconds), *FULL], min_workers=2, max_workers=most)
    assert placed(state, map(trial, range(10, 200))) == ["p-1", "p-2"] * each


def test_jobs_of_a_lower_priority_or_another_size_are_not_queued_behind_them():
    state = project(2, [took(1), *FULL, queued(9, "p-1")], workers=2)
    assert placed(state, [trial(10), trial(11, gpus="A100:2"), trial(12)]) == ["p-2"]
    assert placed(state, [trial(10, priority=-1)]) == []


def test_none_is_queued_where_it_could_start_in_the_room_of_a_job_that_is_on_its_way():
    state = project(2, [took(1), *FULL[1:]], workers=2)
    assert placed(state, [job(9), trial(10), trial(11)]) == ["p-2", "p-1", "p-1"]


def test_they_are_taken_back_for_a_higher_priority_a_drain_or_room_elsewhere():
    def recalled(running, waiting=(), **keys):
        room = Room(project(2, [took(1), *running, queued(9, "p-1"), queued(10, "p-1")], workers=2, **keys))
        assert all(isinstance(room.place(each), str) for each in waiting)
        return {each.name for each in room.to_recall()}

    assert recalled(FULL) == set()
    assert recalled(FULL, [trial(11, priority=1)]) == recalled(FULL, generation=2) == {"j9", "j10"}
    assert recalled(FULL[1:]) == {"j10"}


def test_a_sweep_of_short_jobs_keeps_to_its_slots_and_priorities_through_a_kill(workspace, tmp_path):
    ran, go, numbers = tmp_path / "ran", tmp_path / "go", list(range(14))
    script = f"""
        mkdir {tmp_path}/slot || exit 7
        echo $N | tee out | tee -a {ran}
        if [ $N = 1 ]; then {until_exists(go)}; fi
        rmdir {tmp_path}/slot
        [ $N != 5 ] || {{ seq 30000; exit 5; }}
    """
    on_pool = {"runs_on": "warm", "run": script, "artifacts": "out"}
    jobs = {"trial": on_pool | {"matrix": {"n": numbers}, "envs": {"N": "${{ matrix.n }}"}}}
    write_jobs(workspace, jobs, pools={"warm": {}})
    workspace.run("apply", "-y")

    def on_the_worker():
        return [name for name, found in jobs_of(workspace).items() if "is queued on" in found["reason"]]

    await_lines(ran, 2)
    eventually(on_the_worker)
    write_jobs(workspace, jobs | {"urgent": on_pool | {"envs": {"N": "urgent"}, "priority": 1}}, pools={"warm": {}})
    workspace.run("apply", "-y")
    eventually(lambda: not on_the_worker())
    go.touch()
    await_lines(ran, 5)
    kill_controllers()
    workspace.run("apply", "-y")
    assert {name for name, status in outcomes(workspace).items() if status != "succeeded"} == {"trial-5"}
    assert lines_of(ran)[:3] == ["0", "1", "urgent"] and sorted(map(int, lines_of(ran)[3:])) == numbers[2:]
    assert {found["recoveries"] for found in jobs_of(workspace).values()} == {0}
    assert workspace.run("logs", "trial-5").out.endswith("\n30000\n")
    workspace.run("fetch", "trial-9", "results")
    assert (workspace.folder / "results/trial-9/out").read_text() == workspace.run("logs", "trial-9").out == "9\n"


def test_apply_and_destroy_write_the_state_as_often_for_many_jobs_as_for_few(workspace, monkeypatch):
    def writes(*command):
        before = skyplan.load(workspace.folder).home.read().version
        workspace.run(*command, "-y")
        return skyplan.load(workspace.folder).home.read().version - before

    monkeypatch.setenv("SKYPLAN_NO_CONTROLLER", "1")
    counts = []
    for count in (1, 2, 60):
        write_jobs(workspace, {"trial": {"matrix": {"n": list(range(count))}, "run": "echo ${{ matrix.n }}"}})
        counts.append((writes("apply"), writes("apply", "--rerun", "trial"), writes("destroy")))
    assert counts[1] == counts[2]
