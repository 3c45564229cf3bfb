# shellcheck shell=sh disable=SC2154 # common.sh comes first
# Puts buckets.sh and its hooks on a node, or takes them off: bucket_tools.sh MARKER DIGEST [RCLONE SCRIPT]
base=$runtime/buckets
if [ $# -lt 3 ]; then
    rm -f "$runtime/hooks/flush" "$runtime/hooks/store-logs" "$base/rclone" "$base/buckets.sh"
    [ -z "${SKYPLAN_BOOT_FILE:-}" ] || rm -f "${SKYPLAN_BOOT_FILE%/*}/hooks/buckets"
    rmdir "$base" 2>/dev/null
else
    private_folder "$base" && private_folder "$runtime/hooks" && ln -sf "$3" "$base/rclone" || exit
    # A daemon may be reading the old one.
    printf '%s\n' "$4" >"$base/new.$$" && mv -f "$base/new.$$" "$base/buckets.sh" || exit
    quoted=\'$(printf %s "$runtime" | sed "s/'/'\\\\''/g")\'
    call="exec sh $quoted/buckets/buckets.sh $quoted"
    for verb in flush store-logs; do
        printf '#!/bin/sh\n%s %s "$@"\n' "$call" "$verb" >"$runtime/hooks/$verb" && chmod +x "$runtime/hooks/$verb" || exit
    done
    [ -z "${SKYPLAN_BOOT_FILE:-}" ] ||
        printf '%s\n' "[ ! -f $quoted/buckets/buckets.sh ] || $call leave" >"${SKYPLAN_BOOT_FILE%/*}/hooks/buckets" || exit
fi
mark "$1" "$2"
