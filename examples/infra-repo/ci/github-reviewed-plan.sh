#!/usr/bin/env bash
# Downloads the plan of $STAGE that was made for the last commit of the pull request just merged.
set -euo pipefail

give_up() {
    echo "::error::$1. Run the apply workflow by hand to plan afresh."
    exit 1
}

head=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" \
    --jq 'map(select(.merged_at and .head.repo.id == .base.repo.id))[0].head.sha // empty')
[ -n "$head" ] || give_up "This commit did not come from a pull request on a branch of this repository"

run=$(gh api "repos/$GITHUB_REPOSITORY/actions/workflows/plan.yml/runs?event=pull_request&status=success&head_sha=$head" \
    --jq '.workflow_runs | map(select(.head_repository.id == .repository.id))[0].id // empty')
[ -n "$run" ] || give_up "No plan of $head succeeded"

gh run download "$run" --repo "$GITHUB_REPOSITORY" --name "plan-$STAGE" --dir "$RUNNER_TEMP"
echo "plan-file=$RUNNER_TEMP/reviewed.plan" >>"$GITHUB_OUTPUT"
