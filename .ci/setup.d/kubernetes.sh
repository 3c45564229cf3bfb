#!/usr/bin/env bash
# Installs the programs of the Kubernetes testbed from conda-forge.
set -euo pipefail

prefix=$SKYPLAN_TEST_TOOLS/kubernetes
[ ! -x "$prefix/bin/kubelet" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "micromamba is not installed, so the Kubernetes tests will be skipped" >&2
    exit 0
fi
micromamba create -q -y -p "$prefix" --override-channels -c conda-forge \
    kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd coredns >/dev/null
