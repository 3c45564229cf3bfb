# shellcheck shell=sh disable=SC2154,SC2016 # peers.sh puts the node's variables first
# What sshd runs for the cluster's own key. A command that begins with "skyplan-host" stays out of the container.
wanted=${SSH_ORIGINAL_COMMAND:-}
set -- sh -c 'runtime=$1 wanted=$2
    cd || exit
    for part in "$runtime"/profile.d/*.sh; do [ ! -f "$part" ] || . "$part"; done
    shell=$(command -v bash || command -v sh)
    [ -z "$wanted" ] || exec "$shell" -c "$wanted"
    exec "$shell"' sh "$runtime" "${wanted#skyplan-host }"
if [ -f "$runtime/container/control" ] && [ "$wanted" = "${wanted#skyplan-host }" ]; then
    [ ! -t 0 ] || exec sh "$runtime/container/control" terminal "$@"
    exec sh "$runtime/container/control" enter "$@"
fi
exec "$@"
