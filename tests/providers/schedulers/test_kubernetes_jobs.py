"""The jobs of a spec on the real Kubernetes."""

import pytest

from tests.support.pipelines import outcomes, write_jobs
from tests.support.workspace import eventually

pytestmark = pytest.mark.xdist_group("kubernetes")

FETCH = """
python3 - <<'END'
import os, time, urllib.request
for _ in range(200):
    try:
        print(urllib.request.urlopen("http://server-0.rl:8000/prepare/word").read().decode())
        break
    except OSError:
        time.sleep(0.3)
END
"""


def test_a_pipeline_feeds_a_group_whose_jobs_find_each_other_by_name(workspace, kubernetes):
    before = kubernetes.leftovers()
    serve = "cd $SKYPLAN_INPUTS && python3 -m http.server 8000"
    jobs = {
        "prepare": {"run": "echo pomegranate > word", "artifacts": "word"},
        "server": {"group": "rl", "primary": False, "needs": "prepare", "run": serve},
        "client": {"group": "rl", "run": FETCH},
    }
    defaults = {"resources": {"infra": "here", **kubernetes.resources}}
    write_jobs(workspace, jobs, providers={"here": kubernetes.provider}, defaults=defaults)
    workspace.apply()
    assert outcomes(workspace, 240) == dict.fromkeys(jobs, "succeeded")
    assert "pomegranate" in workspace.run("logs", "client").out
    assert kubernetes.leftovers() == before


def test_a_pool_of_pods_runs_a_sweep_and_shrinks_to_nothing(workspace, kubernetes):
    before = kubernetes.leftovers()
    size = {"min_workers": 0, "max_workers": 1, "downscale_delay_seconds": 0}
    pool = {"pool": size, "resources": {"infra": "here", **kubernetes.resources}, "setup": "echo warm > word"}
    trial = {"runs_on": "pods", "matrix": {"n": [1, 2, 3]}, "run": "echo $(cat word) ${{ matrix.n }}"}
    write_jobs(workspace, {"trial": trial}, providers={"here": kubernetes.provider}, pools={"pods": pool}, defaults={})
    workspace.run("apply", "-y")
    assert set(outcomes(workspace, 240).values()) == {"succeeded"}
    assert workspace.run("logs", "trial-3").out == "warm 3\n"
    eventually(lambda: kubernetes.leftovers() == before)
