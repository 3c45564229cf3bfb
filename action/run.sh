#!/usr/bin/env bash
# The action's commands. action.yml passes its inputs as INPUT_*.
set -euo pipefail

spec=()
[ -z "$INPUT_FILE" ] || spec+=("--file=$INPUT_FILE")
[ -z "$INPUT_PROJECT" ] || spec+=("--project=$INPUT_PROJECT")
[ -z "$INPUT_VAR_FILE" ] || spec+=("--var-file=$INPUT_VAR_FILE")
while read -r pair; do
    [ -z "$pair" ] || spec+=("--var=$pair")
done <<<"$INPUT_VARIABLES"

plan() {
    local fresh file status=0
    # Written apart first, so that a file which came with the checkout is never taken for this plan.
    fresh=$(mktemp -d "$RUNNER_TEMP/plan.XXXXXX")/plan
    file=${INPUT_PLAN_FILE:-$fresh}
    skyplan plan "${spec[@]}" ${INPUT_BASE:+"--base=$INPUT_BASE"} --out "$fresh" --detailed-exitcode || status=$?
    if [ -f "$fresh" ]; then
        [ "$file" = "$fresh" ] || mv -f -- "$fresh" "$file"
        echo "plan-file=$file" >>"$GITHUB_OUTPUT"
        skyplan show --format json -- "$file" | python3 -I -c '
import json, sys
changes = json.load(sys.stdin)["changes"]
print(f"changes={bool(changes)}".lower())
print("destructive=" + str(any(change["destructive"] for change in changes)).lower())' >>"$GITHUB_OUTPUT"
    fi
    [ "$status" = 2 ] || exit "$status"
}

case $INPUT_COMMAND in
validate) exec skyplan validate "${spec[@]}" ;;
plan) plan ;;
drift) exec skyplan plan "${spec[@]}" --refresh-only --detailed-exitcode ;;
apply)
    [ -z "$INPUT_PLAN_FILE" ] || skyplan show --format markdown -- "$INPUT_PLAN_FILE" >>"$GITHUB_STEP_SUMMARY"
    exec skyplan apply "${spec[@]}" --auto-approve "--lock-timeout=$INPUT_LOCK_TIMEOUT" -- ${INPUT_PLAN_FILE:+"$INPUT_PLAN_FILE"}
    ;;
comment)
    [ -z "$INPUT_PLAN_FILE" ] || exec skyplan comment -- "$INPUT_PLAN_FILE"
    # The step before has already failed, and said why. A spec may be too broken even to name its project.
    GITHUB_ACTIONS='' skyplan comment "${spec[@]}" --failed || true
    ;;
*)
    echo "::error::command must be plan, apply, drift or validate"
    exit 1
    ;;
esac
