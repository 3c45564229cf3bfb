# shellcheck shell=sh disable=SC2154 # common.sh comes first
# Runs one of the agent's programs on this node: enter.sh PROGRAM ARGUMENTS...
[ -x "$runtime/agent/run" ] || fail "the agent is not installed" 90
exec "$runtime/agent/run" "$@"
