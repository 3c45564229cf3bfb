# shellcheck shell=sh
# Inside a container, ends the processes that have a variable: end.sh NAME=VALUE GRACE_SECONDS
round=0
while pids=$(grep -l -s -F -- "$1" /proc/[0-9]*/environ | cut -d / -f 3) && [ -n "$pids" ]; do
    # shellcheck disable=SC2086 # a list of numbers
    if [ "$round" = 0 ]; then kill -TERM $pids; elif [ "$round" -ge "$2" ]; then kill -KILL $pids; fi
    round=$((round + 1))
    [ "$round" -le $(($2 * 2)) ] || exit 1
    sleep 1
done
