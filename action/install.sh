#!/usr/bin/env bash
# Installs the skyplan that this action came with, at the versions it was tested with.
set -euo pipefail

# Not in the checkout, where a pull request's own venv.py or pip.py would be imported.
cd "$RUNNER_TEMP"
home=$RUNNER_TEMP/skyplan
[ -x "$home/bin/pip" ] || python3 -I -m venv "$home"
"$home/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" \
    "$GITHUB_ACTION_PATH${INPUT_EXTRAS:+[$INPUT_EXTRAS]}"

# Only skyplan goes on PATH, so the job's later steps keep their own Python.
mkdir -p "$home/path"
ln -sf "$home/bin/skyplan" "$home/path/skyplan"
echo "$home/path" >>"$GITHUB_PATH"
