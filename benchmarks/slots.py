"""One-second jobs on 12 slots: a pool of three workers, beside a job array on the Slurm test bed's three nodes."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from .planning import write_spec
from .timing import SKYPLAN, run

_JOBS = int(os.environ.get("SKYPLAN_BENCHMARK_JOBS", "1000"))
_WORKERS, _SLOTS = 3, 12
_SLURM = Path(__file__).parents[1] / "tests/testbeds/slurm.sh"


def _script(stamps):
    return f'began=$EPOCHREALTIME; sleep 1; echo "$began $EPOCHREALTIME" >> {stamps}'


def _busy_share(stamps):
    """The time within the jobs' scripts, over that of all slots from the first start to the last end."""
    spans = [tuple(map(float, line.split())) for line in stamps.read_text().splitlines()]
    assert len(spans) == _JOBS, f"{len(spans)} jobs ran"
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= _SLOTS
    whole = max(end for _, end in spans) - min(start for start, _ in spans)
    return sum(end - start for start, end in spans) / (whole * _SLOTS)


def _on_pool(folder):
    """The workers are up beforehand, as Slurm's nodes are."""
    each = _SLOTS // _WORKERS
    pool = {"pool": {"workers": _WORKERS}, "resources": {"infra": "local", "accelerators": f"A100:{each}"}}
    top = {"providers": {"local": {"accelerators": f"A100:{_SLOTS}", "root": "nodes"}}, "pools": {"gpus": pool}}
    trial = {"runs_on": "gpus", "resources": {"accelerators": "A100:1"}, "run": _script(folder / "stamps")}
    write_spec(folder, {}, **top)
    run([SKYPLAN, "apply", "-y"], folder)
    try:
        while subprocess.check_output([SKYPLAN, "status", "--format", "json"], cwd=folder).count(b'"ready"') < _WORKERS:
            time.sleep(1)
        write_spec(folder, {}, **top, jobs={"trial": trial | {"matrix": {"n": list(range(_JOBS))}}})
        return run([SKYPLAN, "apply", "-y", "--follow"], folder)
    finally:
        run([SKYPLAN, "destroy", "-y"], folder)


@contextmanager
def _slurm(folder):
    folder.mkdir()
    # Slurm's user must be able to reach it.
    folder.parent.chmod(0o755)
    environment = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    try:
        subprocess.run(["bash", _SLURM, "up", folder], env=environment, check=True)
        yield
    finally:
        subprocess.run(["bash", _SLURM, "down", folder], env=environment, check=True)


def _on_slurm(folder):
    """`sbatch --wait` looks only every 32 seconds in the end, so the queue is watched instead."""
    with _slurm(folder):
        (folder / "trial.sh").write_text(f"#!/bin/bash\n{_script(folder / 'stamps')}\n")
        submit = f"sbatch --array=1-{_JOBS} --output={folder}/%a.out {folder}/trial.sh"
        wait = 'while [ -n "$(squeue --noheader)" ]; do sleep 0.5; done'
        return run(["bash", _SLURM, "exec", folder, "sh", "-c", f"{submit} && {wait}"], folder)


def busy_slots(folder, results):
    for round_number in results.rounds:
        for tool, work in {"skyplan": _on_pool, "Slurm job array": _on_slurm}.items():
            own = folder / f"{work.__name__}-{round_number}"
            results.add(f"{_JOBS:,} one-second jobs on {_SLOTS} slots", tool, work(own))
            print(f"{tool} kept the slots {_busy_share(own / 'stamps'):.1%} busy", flush=True)
