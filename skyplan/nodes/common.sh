# shellcheck shell=sh
# Comes before every script that skyplan runs on a node.
runtime=${SKYPLAN_RUNTIME_DIR:-$HOME}/.skyplan
[ -z "${SKYPLAN_RUNTIME_DIR:-}" ] || runtime=$runtime/${SKYPLAN_NODE_ID:-$(uname -n)}
runtime=${runtime%;}
cd || exit

fail() {
    printf '%s\n' "$1" >&2
    exit "${2:-1}"
}

private_folder() {
    (umask 077 && mkdir -p "$1")
}

# Changes each time that the node starts.
boot_id() {
    cat /proc/sys/kernel/random/boot_id "${SKYPLAN_BOOT_FILE:-/dev/null}" 2>/dev/null | tr -d '\n'
}

# mark NAME DIGEST [BOOT]: an empty digest removes the marker.
mark() {
    if [ -z "$2" ]; then
        rm -f "$runtime/markers/$1"
    else
        private_folder "$runtime/markers" && printf '%s %s\n' "$2" "${3:-}" >"$runtime/marker.$$" &&
            mv -f "$runtime/marker.$$" "$runtime/markers/$1"
    fi
}
