"""The composite action's own steps, run as a runner would run them, and the example repository's pipelines."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.support.repository import commit

LOCAL = {"resources": {"infra": "local"}}
github = pytest.mark.parametrize("forge", ["github"], indirect=True)


@pytest.fixture
def action(root, workspace, forge, tmp_path):
    definition = yaml.safe_load((root / "action.yml").read_text())

    def run(**given):
        values = {f"inputs.{name}": about["default"] for name, about in definition["inputs"].items()}
        values |= {f"inputs.{name.replace('_', '-')}": value for name, value in given.items()}
        values |= {"inputs.install": "false", "inputs.github-token": "app-token", "github.event.pull_request": "5"}
        outputs, summary, status, log = tmp_path / "outputs", tmp_path / "summary", 0, ""
        outputs.write_text("")
        summary.write_text("")
        environment = {name: value for name, value in os.environ.items() if name != "GITHUB_TOKEN"} | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(root),
            "GITHUB_WORKSPACE": str(workspace.folder),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_STEP_SUMMARY": str(summary),
            "RUNNER_TEMP": str(tmp_path),
        }

        def holds(term):
            name, _, wanted = term.partition(" == ")
            return term == "!cancelled()" or (values[name] == wanted.strip("'") if wanted else values[name])

        def fill(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: values.get(match[1], ""), text)

        for step in definition["runs"]["steps"]:
            terms = step.get("if", "!cancelled()").strip("${} ").split(" && ")
            assert "${{" not in step["run"], "an input would be read as shell"
            if all(map(holds, terms)):
                done = subprocess.run(
                    ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                    cwd=workspace.folder,
                    env=environment | {name: fill(value) for name, value in step["env"].items()},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
                status, log = status or done.returncode, log + done.stdout
                values |= dict(f"steps.run.outputs.{line}".split("=", 1) for line in outputs.read_text().splitlines())
        found = {name: fill(about["value"]) for name, about in definition["outputs"].items()}
        return SimpleNamespace(status=status, log=log, summary=summary.read_text(), outputs=found)

    return run


@github
def test_plans_comments_applies_the_saved_plan_and_finds_drift(action, workspace, forge, tmp_path):
    top = {"variables": {"word": None}, "providers": {"local": {"root": str(tmp_path / "nodes")}}}
    workspace.spec(top, box={"envs": {"WORD": "${{ vars.word }}"}, **LOCAL})
    inputs = {"variables": "word=a b $(touch ran) *\n", "plan_file": "my plan"}
    ran = action(**inputs)
    assert (ran.status, ran.outputs) == (0, {"changes": "true", "destructive": "false", "plan-file": "my plan"}), (
        ran.log
    )
    assert "1 to create" in ran.summary and "1 to create" in forge.comments[0]["body"]
    ran = action(command="apply", **inputs)
    assert ran.status == 0 and "1 to create" in ran.summary, ran.log
    assert "a b $(touch ran) *" in workspace.run("state", "show", "box", "--var", "word=x").out
    assert action(command="drift", **inputs).status == 0
    for node in (tmp_path / "nodes").glob("[!.]*"):
        shutil.rmtree(node)
    ran = action(command="drift", **inputs)
    assert ran.status == 2 and "Changed outside skyplan" in ran.summary
    assert len(forge.comments) == 1


@github
def test_plans_against_the_base_and_annotates_a_broken_spec(action, workspace, forge):
    workspace.write({"project": "demo", "clusters": {"box": LOCAL}}, "a,b/skyplan.yaml")
    commit(workspace.folder)
    workspace.write({"project": "demo", "clusters": {}}, "a,b/skyplan.yaml")
    ran = action(base="HEAD", file="a,b")
    assert (ran.status, ran.outputs["destructive"]) == (0, "true"), ran.log
    workspace.write({"project": "demo", "clusters": {"box": {"num_node": 2}}}, "a,b/skyplan.yaml")
    ran = action(base="HEAD", file="a,b")
    assert ran.status == 1
    assert '::error file=a%2Cb/skyplan.yaml,line=4,col=5::unknown key "num_node"%0ADid you mean' in ran.log
    assert "num_node" in ran.summary
    assert ["The plan failed" in comment["body"] for comment in forge.comments] == [True]


def test_actionlint_passes_the_workflows_and_their_use_of_the_action(root, tmp_path):
    tools = Path(os.environ.get("SKYPLAN_TEST_TOOLS", ""), "actionlint/bin")
    program = shutil.which("actionlint", path=f"{tools}:{os.environ['PATH']}") or pytest.skip("no actionlint")
    repository = shutil.copytree(root / "examples/infra-repo", tmp_path / "repository")
    (repository / "local").mkdir()
    shutil.copy(root / "action.yml", repository / "local")
    for workflow in repository.glob(".github/workflows/*.yml"):
        text, uses = re.subn(r"your-org/skyplan@\S+", "./local", workflow.read_text())
        assert uses == 1
        workflow.write_text(text)
    commit(repository)
    done = subprocess.run([program], cwd=repository, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
@pytest.mark.parametrize(("ref", "shas"), [("head", "ab"), ("merge", "AB")])
def test_gitlab_applies_the_plan_of_the_merge_requests_last_commit(root, forge, workspace, ref, shas):
    pipeline = yaml.safe_load((root / "examples/infra-repo/.gitlab-ci.yml").read_text())
    shutil.copytree(root / "examples/infra-repo/ci", workspace.folder / "ci")
    workspace.write("{}", "stages/dev.yaml")
    workspace.write("", "key")
    artifact = {}
    answers = {
        "repository/commits/merged/merge_requests": [
            {"state": "merged", "source_project_id": 42, "iid": 5, "sha": "b"}
        ],
        "merge_requests/5/pipelines": [
            {"id": number, "sha": sha, "ref": f"refs/merge-requests/5/{ref}", "status": "success"}
            for number, sha in enumerate(shas, 1)
        ],
        "repository/commits/A": {"parent_ids": ["main", "a"]},
        "repository/commits/B": {"parent_ids": ["main", "b"]},
        "pipelines/2/jobs": [{"id": 8, "name": "plan: [prod]"}, {"id": 9, "name": "plan: [dev]"}],
    }
    forge.app.get("/api/v4/projects/42/<path:rest>")(lambda rest: answers.get(rest) or artifact[rest])

    def job(name):
        environment = {"STAGE": "dev", "CI_PROJECT_ID": "42", "CI_COMMIT_SHA": "merged", "CI_PIPELINE_SOURCE": "push"}
        environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "SKYPLAN_SSH_KEY": "key"}
        script = "\n".join(pipeline[name]["script"])
        subprocess.run(["bash", "-ec", script], cwd=workspace.folder, env=os.environ | environment, check=True)

    workspace.spec(reviewed=LOCAL)
    job("plan")
    assert "reviewed" in forge.comments[0]["body"]
    artifact["jobs/9/artifacts/reviewed.plan"] = (workspace.folder / "reviewed.plan").read_text()
    workspace.spec(unreviewed=LOCAL)
    job(".apply")
    assert workspace.run("state", "list").out == "reviewed\n"


def test_the_pre_commit_hook_validates_both_stages(root, workspace):
    (hook,) = yaml.safe_load((root / ".pre-commit-hooks.yaml").read_text())
    shutil.copytree(root / "examples/infra-repo", workspace.folder, dirs_exist_ok=True)
    uses = yaml.safe_load((workspace.folder / ".pre-commit-config.yaml").read_text())["repos"][0]["hooks"]
    said = [workspace.run(*hook["entry"].split()[1:], *use["args"]).out for use in uses if use["id"] == hook["id"]]
    assert "vision-dev" in said[0] and "vision-prod" in said[1]
