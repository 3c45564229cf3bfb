#!/usr/bin/env bash
# Builds the root file system of the image that the Kubernetes and container tests run.
set -euo pipefail

image=$SKYPLAN_TEST_TOOLS/node-rootfs.tar
# The testbeds need root, so without it their tests skip.
if [ -s "$image" ] || [ "$(id -u)" != 0 ]; then exit 0; fi
draft=$SKYPLAN_TEST_TOOLS/node-rootfs.$$.tar
bash "$(dirname "$0")/../../tests/testbeds/rootfs.sh" "$draft" >"$SKYPLAN_TEST_TOOLS/node-rootfs.log" 2>&1 || {
    tail -n 20 "$SKYPLAN_TEST_TOOLS/node-rootfs.log" >&2
    exit 1
}
mv "$draft" "$image"
