#!/usr/bin/env bash
# actionlint checks the example workflows. Without micromamba, that test is skipped.
set -eu
prefix=$SKYPLAN_TEST_TOOLS/actionlint
if [ ! -x "$prefix/bin/actionlint" ] && command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$prefix" -c conda-forge actionlint
fi
