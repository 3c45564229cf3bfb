# shellcheck shell=sh disable=SC2154 # common.sh comes first
# One stage on one node: stage.sh VERB NAME ARGUMENTS...
# Its folder holds digest, script, env, runner, log, pid (once started) and exit (once ended).
verb=$1 name=$2
shift 2
stage=$runtime/stages/$name

running() {
    [ ! -e "$stage/exit" ] && [ -s "$stage/pid" ] && read -r pid boot <"$stage/pid" &&
        [ "$boot" = "$(boot_id)" ] && kill -0 "$pid" 2>/dev/null &&
        ! grep -qs '^State:.Z' "/proc/$pid/status"
}

pause() {
    sleep "$1" 2>/dev/null || sleep 1
}

case $verb in
prepare)
    # prepare NAME DIGEST AGAIN SCRIPT ENV RUNNER: says "attach" if this very stage is already under way.
    if running; then
        [ "$(cat "$stage/digest")" != "$1" ] || { echo attach && exit; }
        kill -KILL -"$pid" 2>/dev/null || kill -KILL "$pid"
    fi
    # It may have ended since the markers were read.
    if [ -z "$2" ] && [ "$(cat "$runtime/markers/$name" 2>/dev/null)" = "$1 " ]; then echo attach && exit; fi
    mark "$name" "" && rm -rf "$stage" && private_folder "$stage" || exit
    printf '%s\n' "$3" >"$stage/script" && printf '%s\n' "$4" >"$stage/env" && printf '%s\n' "$5" >"$stage/runner" &&
        : >"$stage/log" && printf '%s\n' "$1" >"$stage/digest" && echo start
    ;;
attach)
    # attach NAME OFFSET: copies the log from there until the stage ends, and reports its status on standard error.
    offset=$1 polls=0
    while :; do
        ended=
        [ ! -e "$stage/exit" ] || ended=yes
        size=$(wc -c <"$stage/log") || exit
        if [ "$size" -gt "$offset" ]; then
            tail -c "+$((offset + 1))" "$stage/log" | head -c "$((size - offset))" || exit
            offset=$((size))
        fi
        [ -z "$ended" ] || fail "status $(cat "$stage/exit")" 0
        polls=$((polls + 1))
        if [ "$polls" -gt 50 ] && ! running && [ ! -e "$stage/exit" ]; then fail "status lost" 0; fi
        if [ "$polls" -lt 20 ]; then pause 0.01; elif [ "$polls" -lt 60 ]; then pause 0.1; else pause 0.5; fi
    done
    ;;
run)
    # run NAME EVERY_BOOT: the detached runner. Of two that were started, one runs.
    (set -C && printf '%s %s\n' "$$" "$(boot_id)" >"$stage/pid") 2>/dev/null || exit 0
    (
        for secret in "$runtime"/secrets/*; do
            # The "." keeps a value's last newlines.
            [ -f "$secret" ] && value=$(cat "$secret" && echo .) && export "${secret##*/}=${value%.}"
        done
        mkdir -p "$HOME/sky_workdir" && cd "$HOME/sky_workdir" || exit
        if [ "$(head -c 2 "$stage/script")" = '#!' ]; then
            chmod +x "$stage/script" && set -- "$stage/script"
        else
            set -- "$(command -v bash || command -v sh)" "$stage/script"
        fi
        # shellcheck source=/dev/null
        . "$stage/env" && exec "$@"
    ) </dev/null >>"$stage/log" 2>&1
    status=$?
    [ "$status" != 0 ] || mark "$name" "$(cat "$stage/digest")" "${1:+$(boot_id)}" || status=1
    echo "$status" >"$stage/exit.new" && mv -f "$stage/exit.new" "$stage/exit"
    ;;
esac
