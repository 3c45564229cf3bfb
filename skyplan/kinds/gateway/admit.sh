# shellcheck shell=sh
# On a replica's host, after authorized_keys.sh: admit.sh NODE HOST:PORT KEY. It prints the account and the port of sshd.
# The key can forward to that port, and do nothing else. A pool's node takes the lines with its label along when it goes.
# sshd has no way to forbid listening for one key, so the key is held to a port that is of no use.
limits="restrict,port-forwarding,permitopen=\"$2\",permitlisten=\"127.0.0.1:1\",command=\"false\""
set_authorized_keys "$1:gateway" "$limits $3" && echo "$(id -un) ${SSH_CONNECTION##* }"
