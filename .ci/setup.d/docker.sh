#!/usr/bin/env bash
# Unpacks Debian's Docker and registry for the container testbed. Installing them would start their services.
set -euo pipefail

target=$SKYPLAN_TEST_TOOLS/docker
if [ -d "$target" ] || [ "$(id -u)" != 0 ]; then exit 0; fi
draft=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$draft"' EXIT
cd "$draft"
download() { apt-get -o APT::Sandbox::User=root download -qq docker.io docker-registry; }
download 2>/dev/null || { apt-get update -qq && download; }
for package in *.deb; do dpkg -x "$package" unpacked; done
mv unpacked "$target"
