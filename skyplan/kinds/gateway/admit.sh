# shellcheck shell=sh
# On a replica's host, after authorized_keys.sh: admit.sh NODE KEY HOST:PORT... It prints the account and sshd's port.
# The key can forward to those, and do nothing else. A pool's node takes the lines with its label along when it goes.
# sshd has no way to forbid listening for one key, so the key is held to a port that is of no use.
node=$1 key=$2
shift 2
limits="restrict,port-forwarding,$(printf 'permitopen="%s",' "$@")permitlisten=\"127.0.0.1:1\",command=\"false\""
set_authorized_keys "$node:gateway" "$limits $key" && echo "$(id -un) ${SSH_CONNECTION##* }"
