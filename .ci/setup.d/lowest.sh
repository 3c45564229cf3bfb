#!/usr/bin/env bash
# Installs skyplan with each of its dependencies at its lower bound, for .ci/lowest.
set -euo pipefail
cd "$(dirname "$0")/../.."

prefix=$SKYPLAN_TEST_TOOLS/lowest
rm -rf "$prefix"
uv venv -q --no-project --python "$(command -v python3)" "$prefix"

# The test tools keep their usual versions.
grep -E '^(flask|flask-cors|google-api-python-client|hypothesis|jsonschema|moto|pytest(-[a-z]+)?)==' constraints.txt \
    >"$prefix/tools.txt"
# uv keeps the versions that its output file already has, where they fit. So indirect dependencies do not drift.
direct=$(grep -oE '[a-z0-9-]+(\[[a-z]+\])?>=' pyproject.toml | sed -E 's/(\[.*)?>=/==/; s/^/^/')
grep -v "$direct" constraints.txt >"$prefix/versions.txt"
uv pip compile -q --python "$prefix" --resolution lowest-direct -o "$prefix/versions.txt" \
    "$prefix/tools.txt" - <<<"-e .[aws,azure,gcp,ibm,kubernetes,nebius,oci,server,slurm,vsphere]" >/dev/null
uv pip install -q --python "$prefix" -r "$prefix/versions.txt"
