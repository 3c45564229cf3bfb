# shellcheck shell=sh
# Runs the supervisor. On `local` the environment is the user's, so all but these variables are left behind: it may hold
# credentials and secrets. The SKYPLAN ones are how a node's processes are found when it is stopped.
# Caddy's heap is so small that, by default, it would be collected many times a second.
# The proxy makes Caddy speak SOCKS to every upstream but an IP address. For a Unix socket, that socket is the proxy.
cd "$HOME/.skyplan/gateway" || exit
exec env -i "PATH=$PATH" "HOME=$HOME" "XDG_CONFIG_HOME=$PWD" "XDG_DATA_HOME=$PWD" GOGC=200 \
    HTTP_PROXY=socks5://127.0.0.1:1 NO_PROXY=0.0.0.0/0,::/0 \
    "SKYPLAN_NODE_ID=${SKYPLAN_NODE_ID:-}" "SKYPLAN_BOOT_FILE=${SKYPLAN_BOOT_FILE:-}" \
    "$(cat python)" -I -S program.zip supervise >>supervisor.log 2>&1
