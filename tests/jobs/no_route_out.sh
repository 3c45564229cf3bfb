#!/bin/sh
# Runs a command with only the addresses 10.9.0.1 to 10.9.0.3, and ends all that it started: no_route_out.sh DIR CMD...
set -eu
if [ "$1" != inside ]; then
    exec unshare --net --mount --pid --fork --kill-child --mount-proc sh "$0" inside "$@"
fi
folder=$2
shift 2
ip link set lo up
echo "127.0.0.1 localhost" >"$folder/hosts"
for last in 1 2 3; do
    ip address add "10.9.0.$last/32" dev lo
    echo "10.9.0.$last host$last" >>"$folder/hosts"
done
echo "10.9.0.1 $(uname -n)" >>"$folder/hosts"
echo "nameserver 127.0.0.1" >"$folder/resolv.conf"
mount --bind "$folder/hosts" /etc/hosts
mount --bind "$folder/resolv.conf" /etc/resolv.conf
"$@" &
wait $!
