# shellcheck shell=sh disable=SC2154 # common.sh and launch.sh come first
# One stage on one node: stage.sh VERB NAME ARGUMENTS...
# Its folder holds digest, token, options, script, env, runner, log, follower, pid (once started) and exit (once ended).
# Every process that is started here is paid for on each node and stage, so the usual path starts few.
verb=$1 name=$2
shift 2
stage=$runtime/stages/$name
read_boot

running() {
    [ ! -s "$stage/exit" ] && [ -s "$stage/pid" ] && read -r pid boot <"$stage/pid" &&
        [ "$boot" = "$this_boot" ] && kill -0 "$pid" 2>/dev/null &&
        { [ ! -d /proc/self ] || grep -qs runner "/proc/$pid/cmdline"; }
}

holds() {
    [ -f "$1" ] && read -r held <"$1" && [ "$held" = "$2" ]
}

pause() {
    sleep "$1" 2>/dev/null || sleep 1
}

# prepare TOKEN DIGEST AGAIN OPTIONS SCRIPT ENV RUNNER: does nothing if this very stage is under way or done.
prepare() {
    ! holds "$stage/token" "$1" || return 0
    if running; then
        if holds "$stage/digest" "$2"; then
            echo "$1" >"$stage/token"
            return
        fi
        kill -KILL "-$pid" 2>/dev/null || kill -KILL "$pid"
        signal_script "$stage/script" KILL
    elif [ -z "$3" ] && holds "$stage/exit" 0 &&
        { holds "$runtime/markers/$name" "$2" || holds "$runtime/markers/$name" "$2 $this_boot"; }; then
        # It ended after the markers were read.
        return 0
    fi
    mark "$name" "" && { [ ! -d "$stage" ] || rm -rf "$stage"; } && private_folder "$stage" &&
        printf '%s\n' "$2" >"$stage/digest" && printf '%s\n' "$4" >"$stage/options" &&
        printf '%s\n' "$5" >"$stage/script" && printf '%s\n' "$6" >"$stage/env" &&
        printf '%s\n' "$7" >"$stage/runner" && : >"$stage/log" && echo "$1" >"$stage/token"
}

# follow OFFSET: copies the log from there until the stage ends, and reports how on standard error.
follow() {
    offset=$1 polls=0 interval=0.4
    # The runner ends a pause with a signal that other programs ignore, since this process may be gone by then.
    trap : URG
    # In a subshell, $$ is the parent.
    { read -r follower _ </proc/self/stat; } 2>/dev/null || follower=$$
    echo "$follower" >"$stage/follower"
    while :; do
        ended=
        [ ! -e "$stage/exit" ] || read -r ended <"$stage/exit"
        [ -e "$stage/log" ] || fail "status lost" 0
        if [ -s "$stage/log" ] && size=$(wc -c <"$stage/log") && [ "$size" -gt "$offset" ]; then
            tail -c "+$((offset + 1))" "$stage/log" | head -c "$((size - offset))" || exit
            offset=$((size)) interval=0.4
        fi
        [ -z "$ended" ] || fail "status $ended" 0
        polls=$((polls + 1))
        # A heartbeat, by which the client tells a quiet stage from a frozen node.
        [ "$interval" != 1 ] || printf '\036skyplan-alive\036' || exit
        if [ $((polls % 3)) = 0 ] && { [ -e "$stage/pid" ] || [ "$polls" -gt 120 ]; } && ! running; then
            [ -s "$stage/exit" ] || fail "status lost" 0
        fi
        sleep "$interval" >/dev/null 2>&1 &
        # Each look starts processes, so a quiet log gets fewer.
        interval=1
        # A status below that of a signal is a sleep that knows no fractions.
        [ -s "$stage/exit" ] || wait "$!" || [ $? -gt 128 ] || sleep 1
    done
}

package_manager_is_busy() {
    for lock in /var/lib/dpkg/lock-frontend /var/lib/dpkg/lock /var/lib/apt/lists/lock; do
        inode=$(stat -c %i "$lock" 2>/dev/null) && grep -qs "WRITE .*:$inode " /proc/locks && return
    done
    return 1
}

uses_package_manager() {
    while IFS= read -r line; do
        case " $line " in *[!A-Za-z0-9_]apt[!A-Za-z0-9_]* | *[!A-Za-z0-9_]dpkg[!A-Za-z0-9_]*) return 0 ;; esac
    done <"$stage/script"
    return 1
}

# A new machine upgrades itself in the background. Ending that would break its packages.
wait_for_package_manager() {
    ! in_container && uses_package_manager && package_manager_is_busy || return 0
    echo "skyplan: waiting up to 10 minutes for another program to release the dpkg lock"
    waited=0
    while package_manager_is_busy; do
        [ "$waited" -lt 600 ] || { echo "skyplan: the dpkg lock is still held" && return 1; }
        sleep 1
        waited=$((waited + 1))
    done
}

end_attempt() {
    signal_script "$stage/script" TERM || return 0
    for _ in 1 2 3 4 5 6; do
        signal_script "$stage/script" 0 || return 0
        pause 0.5
    done
    signal_script "$stage/script" KILL
}

# Sets status to the script's exit code, or to "timeout".
attempt() {
    if [ "$timeout" != 0 ]; then
        (
            trap 'kill "$!"; exit' TERM
            sleep "$timeout" &
            wait "$!" && : >"$stage/timed-out" && end_attempt
        ) >/dev/null 2>&1 &
    fi
    if has setsid; then
        set -- setsid
    elif has perl; then
        set -- perl -MPOSIX -e 'POSIX::setsid(); exec @ARGV' --
    fi
    (run_script "$stage/script" "$stage/env" "$@")
    status=$?
    [ "$timeout" = 0 ] || kill "$!" 2>/dev/null
    [ ! -e "$stage/timed-out" ] || { status=timeout && rm -f "$stage/timed-out"; }
    [ "$status" = 0 ] || end_attempt || true
}

attempts() {
    status=1 failures=0
    wait_for_package_manager || return 0
    while attempt && [ "$status" != 0 ] && [ "$failures" -lt "$retries" ]; do
        failures=$((failures + 1))
        echo "skyplan: attempt $failures of $((retries + 1)) failed ($status)"
        sleep "$((failures > 5 ? 30 : (1 << failures) / 2))"
    done
}

finish() {
    read -r digest <"$stage/digest"
    [ "$1" != 0 ] || mark "$name" "$digest" "${every_boot:+$this_boot}" || set -- 1
    echo "$1" >"$stage/exit"
    { read -r follower <"$stage/follower" && kill -URG "$follower"; } 2>/dev/null
}

# A shared host knows a node's processes by their environment, which a server that the stage left behind may have
# dropped. So the runner stays for as long as they do, and ends them when the node stops.
watch_over_children() {
    [ "$status" = 0 ] && [ -n "${SKYPLAN_NODE_ID:-}" ] && ! in_container && read -r group <"$stage/script.pid" || return 0
    trap 'kill -TERM "-$group"; sleep 1; kill -KILL "-$group"; exit' TERM
    while kill -0 "-$group"; do
        sleep 2 &
        wait "$!"
    done
} >/dev/null 2>&1

# Copies lines with the secrets hidden. The stage's end comes as a line too, since its children may hold the pipe.
masked() {
    LC_ALL=C
    set -f
    IFS='
'
    # shellcheck disable=SC2086 # one a line
    set -- $masks
    while IFS= read -r line || [ -n "$line" ]; do
        ended=
        case $line in *"$end_mark"*) ended=${line##*"$end_mark"} line=${line%"$end_mark"*} ;; esac
        for piece; do
            clean=
            while case $line in *"$piece"*) true ;; *) false ;; esac do
                clean=$clean${line%%"$piece"*}'***' line=${line#*"$piece"}
            done
            line=$clean$line
        done
        [ -n "$ended" ] && [ -z "$line" ] || printf '%s\n' "$line"
        [ -z "$ended" ] || finish "$ended"
    done
}

run_again() {
    rm -f "$stage/pid" "$stage/exit"
    sh "$stage/runner" run "$name" &
    (follow "$(wc -c <"$stage/log")") && holds "$stage/exit" 0
}

case $verb in
ensure)
    # ensure NAME OFFSET DETACH TOKEN ...: starts the stage unless it has been, and follows it. Safe to repeat.
    # DETACH is a script that starts a process, or "client" if the transport must, or "done" if it has.
    offset=$1 detach=$2
    shift 2
    prepare "$@" || exit
    [ -e "$stage/pid" ] || case $detach in
    client) fail "status prepared" 0 ;;
    done) ;;
    *) set -- sh "$stage/runner" run "$name" && eval "$detach" || exit ;;
    esac
    follow "$offset"
    ;;
run)
    # The detached runner. Of two that were started, one runs.
    set -C && { printf '%s %s\n' "$$" "$this_boot" >"$stage/pid"; } 2>/dev/null && set +C || exit 0
    read -r timeout retries every_boot <"$stage/options"
    exec </dev/null >>"$stage/log" 2>&1
    if [ -f "$runtime/markers/@secrets" ] && masks=$(mask_list) && [ -n "$masks" ]; then
        end_mark="::skyplan-$$-$(cat "$stage/token")::"
        { attempts; echo "$end_mark$status"; watch_over_children; } 2>&1 | masked
    else
        attempts
        finish "$status"
        watch_over_children
    fi
    ;;
again)
    # With no client, on a node that has lost all but its home.
    run_again
    ;;
boot)
    # With no client, for a stage that belongs to each boot. An apply may be at it too, or may have changed it.
    [ -f "$runtime/markers/$name" ] && read -r _ marked_boot <"$runtime/markers/$name" || exit
    [ -n "$marked_boot" ] && [ "$marked_boot" != "$this_boot" ] || exit 0
    ! running || exit
    : >"$stage/log"
    run_again
    ;;
on-boot)
    # on-boot HOOK VERB RUNNER STAGE...: the stages may have last run under the runner of an earlier release.
    hook=$runtime/on-boot/$name how=$1 runner=$2
    shift 2
    private_folder "$runtime/on-boot" && for name; do
        stage=$runtime/stages/$name
        [ -d "$stage" ] || continue
        printf '%s\n' "$runner" >"$stage/runner.new" && mv -f "$stage/runner.new" "$stage/runner" || exit
        printf 'sh %s %s %s || exit\n' "$(quoted "$stage/runner")" "$how" "$(quoted "$name")"
    done >"$hook"
    ;;
esac
