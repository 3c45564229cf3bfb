#!/usr/bin/env bash
# Builds VMware's vCenter simulator from Debian's govmomi. The vSphere tests skip without it.
set -euo pipefail

target=$SKYPLAN_TEST_TOOLS/vcsim
if [ -x "$target" ] || ! command -v go >/dev/null || [ ! -d /usr/share/gocode/src/github.com/vmware/govmomi ]; then exit 0; fi
GO111MODULE=off GOPATH=/usr/share/gocode CGO_ENABLED=0 go build -o "$target" "$(dirname "$0")/../../tests/testbeds/vcsim.go"
