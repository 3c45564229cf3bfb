"""Request counts and imports are exact, so they are tests. Times are in benchmarks/."""

import subprocess
import sys

from tests.support.cloud import MACHINE

HEAVY = {
    "azure",
    "boto3",
    "botocore",
    "deepdiff",
    "fabric",
    "google",
    "httpx",
    "ibm_vpc",
    "kubernetes",
    "nebius",
    "oci",
}
HEAVY |= {"obstore", "paramiko", "pyVmomi"}


def imported_by(workspace, *args):
    program = f"import sys; from skyplan.cli.main import run; run({list(args)}); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=workspace.folder, capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_a_hundred_nodes_in_ten_clusters(workspace, cloud):
    workspace.spec(**{f"c{index}": {"num_nodes": 10, "resources": MACHINE} for index in range(10)})
    for command, most in ((["apply", "-y"], 100), (["plan", "--detailed-exitcode"], 3), (["destroy", "-y"], 100)):
        cloud.calls.clear()
        workspace.run(*command)
        assert 0 < len(cloud.calls) <= most, [call.action for call in cloud.calls]


def test_a_command_imports_only_the_provider_that_it_uses(workspace):
    workspace.spec(box={"resources": {"infra": "local"}})
    workspace.apply()
    for command, providers in (
        (["--help"], set()),
        (["plan"], {"skyplan_local"}),
        (["apply", "-y"], {"skyplan_local"}),
    ):
        modules = imported_by(workspace, *command)
        assert not modules & {"skyplan.engine.schedule", "skyplan.setup.runner"}
        imported = {name.partition(".")[0] for name in modules}
        assert not imported & HEAVY
        assert {name for name in imported if name.startswith("skyplan_")} - {
            "skyplan_schemas",
            "skyplan_state",
        } == providers


def test_help_imports_no_models(workspace):
    assert not imported_by(workspace, "--help") & {"pydantic", "pydantic_core", "rich", "yaml"}


def test_planning_and_applying_clusters_imports_no_other_kind_of_task(workspace):
    workspace.spec(box={"resources": {"infra": "local"}})
    workspace.apply()
    unused = {f"skyplan.kinds.{kind}" for kind in ("controller", "gateway", "job", "pool", "service")}
    unused |= {f"skyplan_schemas.{module}" for module in ("gateway", "jobs", "pools", "service", "top_level")}
    assert not imported_by(workspace, "plan") & unused
    assert not imported_by(workspace, "apply", "-y") & unused
