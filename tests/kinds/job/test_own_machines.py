"""Where the controller makes jobs' own machines, and when it gives them back."""

import shutil
from pathlib import Path

import pytest

from tests.support.jobs import await_lines, lines_of, power_off, until_exists
from tests.support.pipelines import jobs_of, outcomes, write_jobs
from tests.support.workspace import eventually


@pytest.mark.parametrize(("strategy", "then"), [("eager_next_region", "west"), ("failover", "east")])
def test_the_strategy_says_where_a_job_goes_after_it_loses_its_machine(workspace, tmp_path, isolated, strategy, then):
    homes = tmp_path / "homes"
    providers = {name: {"type": "local", "root": str(isolated / name)} for name in ("east", "west")}
    resources = {"ordered": [{"infra": name} for name in providers], "job_recovery": strategy}
    job = {"resources": resources, "run": f'echo "$HOME" >> {homes}; [ "$(wc -l < {homes})" = 2 ] || sleep 600'}
    write_jobs(workspace, {"train": job}, providers=providers, defaults={})
    workspace.run("apply", "-y")
    await_lines(homes, 1)
    home = Path(lines_of(homes)[0])
    power_off(home)
    shutil.rmtree(home.parent)
    assert outcomes(workspace) == {"train": "succeeded"}
    assert [Path(line).relative_to(isolated).parts[0] for line in lines_of(homes)] == ["east", then]


def test_a_group_that_cannot_have_all_of_its_machines_gives_back_the_others(workspace, tmp_path, isolated, monkeypatch):
    monkeypatch.setenv("SKYPLAN_CAPACITY_PAUSE", "600")
    ran, go = tmp_path / "ran", tmp_path / "go"
    gpu = {"resources": {"accelerators": "A100:1"}}
    jobs = {"holder": gpu | {"run": f"echo holder >> {ran}; {until_exists(go)}"}}
    providers = {"local": {"accelerators": "A100:2"}}
    write_jobs(workspace, jobs, providers=providers)
    workspace.run("apply", "-y")
    await_lines(ran, 1)
    jobs |= {name: gpu | {"group": "pair", "run": f"echo {name} >> {ran}"} for name in ("left", "right")}
    write_jobs(workspace, jobs, providers=providers)
    workspace.run("apply", "-y")
    eventually(lambda: "left: terminating" in workspace.logs())
    eventually(lambda: "left" not in workspace.run("state", "list").out.split())
    assert {jobs_of(workspace)[name]["status"] for name in ("left", "right")} == {"pending"}
    assert lines_of(ran) == ["holder"]
    go.touch()
    assert set(outcomes(workspace).values()) == {"succeeded"}
    assert sorted(lines_of(ran)) == ["holder", "left", "right"]
