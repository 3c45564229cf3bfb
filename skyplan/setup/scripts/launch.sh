# shellcheck shell=sh disable=SC2154 # common.sh comes first
# How a user's script, a stage or a job, is started and ended. These are called on the host.

in_container() {
    [ -f "$runtime/container/control" ] && [ -z "${SKYPLAN_CONTAINER:-}" ]
}

# know_peers ADDRESSES: the other nodes may have been replaced since this one was set up.
know_peers() {
    [ -f "$runtime/peers/options" ] && [ -n "$1" ] || return 0
    { printf 'Host %s\n' "$(printf %s "$1" | tr '\n' ' ')" && cat "$runtime/peers/options"; } >"$runtime/peers/config.$$" &&
        chmod 644 "$runtime/peers/config.$$" && mv -f "$runtime/peers/config.$$" "$runtime/peers/config"
}

# run_script SCRIPT ENV_FILE [WORD...]: replaces this process. Unless it leads its own group, the words must make it so.
run_script() {
    skyplan_script=$1 skyplan_envs=$2
    shift 2
    if [ -d "$runtime/peers" ] && [ -z "${SKYPLAN_CONTAINER:-}" ]; then
        # shellcheck source=/dev/null
        know_peers "$(. "$skyplan_envs" && printf %s "${SKYPILOT_NODE_IPS:-}")"
    fi
    if in_container; then
        lend_environment "$skyplan_script" "$skyplan_envs" || exit
        set -- "$@" sh "$runtime/container/control" enter
    fi
    exec "$@" sh "$runtime/environment/enter" script "$skyplan_script" "$skyplan_envs"
}

# signal_script SCRIPT SIGNAL: reaches all that the script started. It fails when nothing is left.
signal_script() {
    [ -s "$1.pid" ] && read -r leader <"$1.pid" || return
    if in_container; then
        # shellcheck disable=SC2016 # for the container's shell
        sh "$runtime/container/control" enter sh -c 'kill "-$1" "-$2" || kill "-$1" "$2"' sh "$2" "$leader"
    else
        kill "-$2" "-$leader" || kill "-$2" "$leader"
    fi </dev/null >/dev/null 2>&1
}

# Each way in which a shell may print a secret: whole, split at its spaces or quotes, and as `set -x` and `export` escape it.
spellings() (
    SKYPLAN_VALUE=$(cat "$1")
    export SKYPLAN_VALUE
    printf '%s\n' "$SKYPLAN_VALUE"
    case $SKYPLAN_VALUE in *[!A-Za-z0-9_./+-]*) ;; *) exit 0 ;; esac
    printf '%s\n' "$SKYPLAN_VALUE" | tr ' ' '\n' | tr '\t' '\n'
    printf '%s\n' "$SKYPLAN_VALUE" | tr "'" '\n' | tr '\r' '\n' | tr '\134' '\n'
    # The password of a URL, unless it is only the user's name again.
    printf '%s\n' "$SKYPLAN_VALUE" | LC_ALL=C sed -n '/:\/\/\([^/:]*\):\1@/d; s|.*://[^/:]*:\([^/]\{6,\}\)@.*|\1|p'
    has bash || exit 0
    for locale in C C.UTF-8; do
        # shellcheck disable=SC2016 # for bash
        LC_ALL=$locale BASH_ENV='' bash -c 'printf "%q\n" "$SKYPLAN_VALUE"; declare -p SKYPLAN_VALUE
            set -f; PS4=
            for word in "$SKYPLAN_VALUE" $SKYPLAN_VALUE; do { set -x; : "$word"; { set +x; } 2>/dev/null; } 2>&1; done' 2>/dev/null
    done | LC_ALL=C sed "s/^declare -x SKYPLAN_VALUE=//; s/^: //; s/^\$\{0,1\}['\"]//; s/['\"]\$//"
)

# What to hide in output, one a line, the longest first. Hiding "1" or "no" would hide little and garble much.
mask_list() (
    export LC_ALL=C
    for secret in "$runtime"/secrets/*; do
        [ ! -f "$secret" ] || spellings "$secret"
    done | while read -r piece; do
        [ "${#piece}" -lt 4 ] || printf '%s %s\n' "${#piece}" "$piece"
    done | sort -u | sort -rn | cut -d ' ' -f 2-
)
