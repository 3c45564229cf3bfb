"""Prints the plan of $STAGE that was made for the last commit of the merge request just merged."""

import os
import sys

import httpx

project = os.environ["CI_PROJECT_ID"]
api = httpx.Client(
    base_url=f"{os.environ['CI_API_V4_URL']}/projects/{project}",
    headers={"Authorization": f"Bearer {os.environ['GITLAB_TOKEN']}"},
    follow_redirects=True,
)


def first(path, wanted, otherwise):
    items = api.get(path, params={"per_page": 100}).raise_for_status().json()
    return next(filter(wanted, items), None) or sys.exit(f"{otherwise}. Run a pipeline by hand to plan afresh.")


def ran_on(pipeline, sha):
    """A merged results pipeline runs on a commit that GitLab made by merging `sha` into the target branch."""
    if pipeline["sha"] == sha:
        return True
    if not pipeline["ref"].endswith(("/merge", "/train")):
        return False
    return sha in api.get(f"/repository/commits/{pipeline['sha']}").raise_for_status().json()["parent_ids"]


request = first(
    f"/repository/commits/{os.environ['CI_COMMIT_SHA']}/merge_requests",
    lambda item: item["state"] == "merged" and str(item["source_project_id"]) == project,
    "This commit did not come from a merge request on a branch of this project",
)
pipeline = first(
    f"/merge_requests/{request['iid']}/pipelines",
    lambda item: item["status"] == "success" and ran_on(item, request["sha"]),
    f"No plan of {request['sha']} succeeded",
)
job = first(
    f"/pipelines/{pipeline['id']}/jobs",
    lambda item: item["name"] == f"plan: [{os.environ['STAGE']}]",
    "The pipeline has no plan of this stage",
)
sys.stdout.buffer.write(api.get(f"/jobs/{job['id']}/artifacts/reviewed.plan").raise_for_status().content)
