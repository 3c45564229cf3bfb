# shellcheck shell=sh disable=SC2015,SC2154 # the files that come first set variables too
# Keeps nodes as folders of a host: host.sh ROOT VERB ARGUMENTS...
# ROOT/ID holds claim (tags), machine, slots, power, boot, notes/ and hooks/, and home/ is the node's `~`.
# authorized_keys.sh and claims.sh come first.
set -u
# Other accounts that share ROOT must be able to read the claims.
umask 022
root=$1 verb=$2
shift 2
case $root in /*) ;; *) root=$HOME/$root ;; esac
# A home may be shared by many hosts, so each claim names its own.
{ read -r machine </proc/sys/kernel/hostname; } 2>/dev/null || machine=$(uname -n)

fail() {
    printf '%s\n' "$1" >&2
    exit "${2:-1}"
}

put() {
    printf '%s\n' "$2" >"$1.$$" && mv -f "$1.$$" "$1"
}

field() {
    value=
    ! is_plain_file "$1" || IFS= read -r value <"$1"
}

# survey GPU_SOURCE
survey() {
    printf 'root %s\nhome %s\nmachine %s\n' "$root" "$HOME" "$machine"
    printf 'cpus %s\n' "$(getconf _NPROCESSORS_ONLN 2>/dev/null || nproc)"
    if [ -r /proc/meminfo ]; then
        read -r _ kilobytes _ </proc/meminfo
        field /proc/sys/kernel/random/boot_id
    else
        kilobytes=$(($(sysctl -n hw.memsize) / 1024))
        value=$(sysctl -n kern.bootsessionuuid 2>/dev/null)
    fi
    printf 'memory %s\nboot %s\naddress %s\n' "$kilobytes" "$value" "${SSH_CONNECTION:-}"
    if [ "$1" = detect ] && command -v nvidia-smi >/dev/null 2>&1; then
        # A card that has fallen off the bus can hang it.
        # shellcheck disable=SC2046 # no word, or two
        $(command -v timeout >/dev/null 2>&1 && echo timeout 30) \
            nvidia-smi --query-gpu=name,memory.total --format=csv,noheader,nounits 2>/dev/null | sed -n '/,/s/^/gpu /p'
    fi
    [ ! -e "$root" ] || [ -r "$root" ] || fail "cannot read $root"
    for folder in "$root"/* "$root"/.ended-*; do
        [ -e "$folder/claim" ] && is_plain_name "${folder##*/}" || continue
        printf 'node %s\n' "${folder##*/}"
        for name in claim machine slots power boot; do
            field "$folder/$name"
            printf '.%s %s\n' "$name" "$value"
        done
        for note in "$folder"/notes/*; do
            field "$note"
            [ -z "$value" ] || ! is_plain_name "${note##*/}" || printf '.note %s %s\n' "${note##*/}" "$value"
        done
        if ! is_mine "$folder"; then
            echo ".foreign yes"
        elif is_here "$folder" && field "$folder/slots" && [ -n "$value" ]; then
            keep_notice "${folder##*/}" "$value"
        fi
    done
    held_elsewhere
    true
}

# Printed line by line, the survey would travel as that many packets.
send_survey() {
    report=$(survey "$1") && printf '%s\n' "$report"
}

# In a ROOT that accounts share, a name with a line break could forge lines of the survey.
is_plain_name() {
    case $1 in *[!A-Za-z0-9._-]*) return 1 ;; esac
}

is_here() {
    field "$1/machine"
    [ "$value" = "$machine" ]
}

lock() {
    lock_file=$root/.lock-$machine tries=0
    until { [ -d "$root" ] || { mkdir -p "$root" && echo >"$root/.made"; }; } && ln -s "$$" "$lock_file" 2>/dev/null; do
        tries=$((tries + 1))
        [ -w "$root" ] || [ "$tries" -lt 5 ] || fail "cannot write in $root"
        [ "$tries" -lt 600 ] || fail "$lock_file is held by another process"
        holder=$(readlink "$lock_file") || continue
        if ! kill -0 "$holder" 2>/dev/null && [ ! -d "/proc/$holder" ]; then
            [ "$(readlink "$lock_file")" != "$holder" ] || rm -f "$lock_file"
        fi
        sleep 0.05 2>/dev/null || sleep 1
    done
    trap 'rm -f "$lock_file"' EXIT
}

# choose_slots WANTED GPUS: sets slots, or fails if there are not enough.
choose_slots() {
    taken=' ' held=$(held_elsewhere)
    [ -z "$held" ] || taken=" $(printf '%s\n' "$held" | cut -d '|' -f 2 | tr '\n' ' ')"
    for folder in "$root"/*; do
        is_here "$folder" || continue
        field "$folder/slots"
        [ -z "$value" ] || taken="$taken$value "
    done
    slots=
    case $1:$taken in
    none:*) ;;
    'host: ') slots=host ;;
    host:* | *' host '*) return 1 ;;
    *)
        found=0
        for gpu in $2; do
            [ "$found" -lt "$1" ] || break
            case $taken in *" $gpu "*) ;; *) slots=${slots:+$slots }$gpu found=$((found + 1)) ;; esac
        done
        [ "$found" = "$1" ]
        ;;
    esac
}

# reserve ID WANTED GPUS: no lock spans accounts, so each posts its notice first and then looks again.
# Of two that want the same slots, at least one sees the other, and steps back.
reserve() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        choose_slots "$2" "$3" || return 3
        [ -n "$slots" ] || return 0
        chosen=$slots
        if ! post_notice "$1" "$slots" "$draft/claim"; then
            echo "cannot tell other accounts of the claim. Make $notices writable, or set SKYPLAN_CLAIMS_DIR there." >&2
            return 1
        fi
        choose_slots "$2" "$chosen" && return 0
        withdraw_notice "$1"
        sleep "0.$(od -A n -N 2 -t u2 /dev/urandom | tr -d ' ')" 2>/dev/null || sleep 1
    done
    return 3
}

# claim ID CLAIM WANTED GPUS: WANTED is "host", "none" or how many of the GPUS, which are listed by index.
# Status 3 means that they are taken.
claim() {
    lock
    [ ! -e "$root/$1/claim" ] || return 0
    # With the lock held, any draft is from a run that was killed.
    for draft in "$root"/.new-*; do
        ! is_here "$draft" || ! is_mine "$draft" || rm -rf "$draft"
    done
    # The claim appears whole or not at all.
    draft=$root/.new-$1 status=1
    [ ! -e "$draft" ] || rm -rf "$draft"
    if mkdir "$draft" "$draft/notes" && printf '%s\n' "$machine" >"$draft/machine" && printf '%s\n' "$2" >"$draft/claim"; then
        reserve "$1" "$3" "$4" && mkdir -m 700 "$draft/home" "$draft/hooks" &&
            echo "$slots" >"$draft/slots" && echo running >"$draft/power" && echo 0 >"$draft/boot" &&
            [ ! -e "$root/$1" ] && mv "$draft" "$root/$1" && return 0
        status=$?
    fi
    withdraw_notice "$1"
    rm -rf "$draft"
    [ "$status" != 3 ] || fail taken 3
    fail "cannot write the claim in $root"
}

# macOS hides the environment of Apple's own programs, such as sh, bash and sleep. One of those is the node's if it
# works in the node's folder, has no terminal, and has outlived its parent.
ours_on_macos() {
    {
        ps -A -E -ww -o pid= -o command= | sed 's/^/full /'
        lsof -w -a -d cwd -u "$(id -u)" -F pn 2>/dev/null
        ps -A -o pid= -o ppid= -o tty= | sed 's/^/place /'
    } | NODE_FOLDER=$(cd "$root/$1" 2>/dev/null && pwd -P) awk -v id="$1" '
        $1 == "full" && index($0, "SKYPLAN_NODE_ID=" id ";") { print "ours", $2 }
        $1 == "full" && / (HOME|PATH)=/ { shown[$2] = 1 }
        /^p[0-9]+$/ { pid = substr($0, 2) }
        /^n\// && ENVIRON["NODE_FOLDER"] != "" && index($0, "n" ENVIRON["NODE_FOLDER"] "/") == 1 { inside[pid] = 1 }
        $1 == "place" && $3 == 1 && $4 ~ /^[?]/ && $2 in inside && !($2 in shown) { print "ours", $2 }'
}

# The node's processes: those that carry its id in their environment, their descendants, and their process groups.
processes() {
    if [ -r /proc/self/environ ]; then
        # busybox's grep stops at a NUL. head names each file before its content.
        head -c 2000000 /proc/[0-9]*/environ /dev/null 2>/dev/null | LC_ALL=C tr '\000' '\n' |
            LC_ALL=C awk -F / -v mark="SKYPLAN_NODE_ID=$1;" '/^==> \/proc\/[0-9]+\/environ <==$/ { pid = $3 }
                $0 == mark { print "ours", pid }'
        cat /proc/[0-9]*/stat 2>/dev/null | sed -n 's/^\([0-9]*\) (.*) \([^Z]\) \([0-9]*\) \([0-9]*\) .*/\1 \3 \4/p'
    else
        ours_on_macos "$1"
        ps -A -o pid= -o ppid= -o pgid=
    fi | awk -v self="$$" '
        $1 == "ours" { ours[$2] = 1; next }
        { parent[$1] = $2; group[$1] = $3 }
        END {
            do {
                grew = 0
                for (pid in parent)
                    if (!(pid in ours) && (parent[pid] in ours || group[pid] in ours)) grew = ours[pid] = 1
            } while (grew)
            for (pid in ours) if (pid in parent && group[pid] != group[self]) print pid
        }'
}

end_processes() {
    round=0
    while pids=$(processes "$1") && [ -n "$pids" ]; do
        # shellcheck disable=SC2086 # a list of numbers
        case $round in
        0) kill -TERM $pids 2>/dev/null ;;
        ?|[1-4]?) ;;
        100) fail "processes of $1 do not end: $pids" ;;
        *) kill -KILL $pids 2>/dev/null ;;
        esac
        round=$((round + 1))
        sleep 0.1 2>/dev/null || sleep 1
    done
}

# Deleting through a mount would delete a bucket or a host's disk.
unmount_all() {
    real=$(cd "$1" && pwd -P) || fail "cannot enter $1"
    mounts_under "$real" | while IFS= read -r point; do
        point=$(printf %b. "$point") && point=${point%.}
        fusermount3 -uz "$point" || fusermount -uz "$point" || umount -l "$point" || umount "$point"
    done 2>/dev/null
    left=$(mounts_under "$real")
    [ -z "$left" ] || fail "$(printf %b "$left") is still mounted, so nothing was deleted. Unmount it."
}

# The deepest first, each in the form that printf's %b reads.
mounts_under() {
    if [ -r /proc/self/mounts ]; then
        cut -d ' ' -f 2 /proc/self/mounts | sed 's/\\/\\0/g'
    else
        mount | sed 's/^.* on \(.*\) (.*$/\1/; s/\\/\\\\/g'
    fi | sort -r | while IFS= read -r point; do
        path=$point
        case $point in *\\*) path=$(printf %b "$point") ;; esac
        case $path in "$1"/*) printf '%s\n' "$point" ;; esac
    done
}

# run_hooks ID VERB: for what ending the node's processes would not end well, such as a container or a cached mount.
run_hooks() {
    for hook in "$root/$1"/hooks/*; do
        [ ! -f "$hook" ] || SKYPLAN_HOST_HOME=$HOME sh "$hook" "$2" </dev/null >&2 || exit
    done
}

# A ROOT that somebody else made, perhaps for several accounts, stays.
tidy_root() {
    [ "$(ls -A "$root")" != .made ] || { rm -f "$root/.made" && rmdir "$root"; } || touch "$root/.made"
    true
} 2>/dev/null

stop() {
    put "$root/$1/power" stopping && run_hooks "$1" stop && end_processes "$1" && put "$root/$1/power" stopped
}

# remove ID [keep]: with "keep", its claim and notes stay as .ended-ID, which holds nothing of the host.
remove() {
    # A full disk must not keep a node from being removed.
    put "$root/$1/power" terminating
    run_hooks "$1" remove
    end_processes "$1"
    unmount_all "$root/$1"
    find "$root/$1/home" -xdev -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null
    rm -rf "${root:?}/$1/home" && set_authorized_keys "$1:" "" || exit
    if [ -n "${2:-}" ]; then
        rm -rf "$root/.ended-$1"
        mkdir "$root/.ended-$1" && cp -R "$root/$1/notes" "$root/$1/machine" "$root/$1/claim" "$root/.ended-$1" ||
            rm -rf "$root/.ended-$1"
    fi
    rm -rf "${root:?}/$1" || exit
    withdraw_notice "$1"
    tidy_root
}

# make_key ID NAME HOST_KEY: the head gets a key for the host that shows HOST_KEY, and prints its public half.
make_key() {
    command -v ssh >/dev/null 2>&1 || fail "it has no ssh program"
    key=$root/$1/peers/$2
    (umask 077 && mkdir -p "${key%/*}") && put "$key.host" "worker $3" || exit
    [ -f "$key.pub" ] || { rm -f "$key" && ssh-keygen -q -t ed25519 -N '' -C '' -f "$key" </dev/null; } || exit
    cut -d ' ' -f 1,2 "$key.pub"
}

# order ID WORKER VERB SSH...: the head has a worker's host run `obey`.
order() {
    removed=$root/$1/peers/$2.removed ordered=$3
    shift 3
    [ ! -e "$removed" ] || return 0
    "$@" "$ordered" </dev/null >/dev/null || exit
    [ "$ordered" != remove ] || : >"$removed"
}

forget() {
    rm -rf "${root:?}/.ended-$1" || exit
    tidy_root
}

case $verb in
survey)
    # survey GPU_SOURCE HOST_KEY
    choose_scope "$2"
    send_survey "$1"
    exit
    ;;
forget)
    forget "$1"
    exit
    ;;
claim)
    # Its last two arguments are those of the survey that follows, once the lock is free.
    choose_scope "$6"
    (claim "$@") && send_survey "$5"
    exit
    ;;
esac
case $1 in '' | */* | .*) fail "\"$1\" is not a node's id" ;; esac
[ -e "$root/$1/claim" ] || exit 0
# Its hooks would run as this account.
is_mine "$root/$1" || [ ! -e "$root/$1" ] ||
    fail "$root/$1 belongs to the account $(owner_of "$root/$1"). Log in as that account."
case $verb in
stop | remove)
    # The head may be removing the same node, and whoever comes second then fails on what is already gone.
    ("$verb" "$@") 2>/dev/null || [ ! -e "$root/$1/claim" ] || "$verb" "$@"
    ;;
make_key | order) "$verb" "$@" ;;
trust)
    # trust ID PURPOSE LINE SCRIPT: admits a key of the head's, and prints where the head logs in.
    put "$root/$1/host.sh" "$4" && set_authorized_keys "$1:$2" "$3" && echo "$(id -un) ${SSH_CONNECTION##* }"
    ;;
obey)
    case ${SSH_ORIGINAL_COMMAND:-} in
    stop | remove) "$SSH_ORIGINAL_COMMAND" "$1" ;;
    true) ;;
    *) fail "this key can only stop or remove the node $1" ;;
    esac
    ;;
start)
    field "$root/$1/power"
    [ "$value" != running ] || exit 0
    field "$root/$1/boot"
    put "$root/$1/boot" "$((value + 1))" && put "$root/$1/power" running
    ;;
retag) put "$root/$1/claim" "$2" ;;
note)
    notes=$root/$1/notes
    shift
    while [ $# -gt 1 ]; do
        if [ -n "$2" ]; then put "$notes/$1" "$2"; else rm -f "$notes/$1"; fi || exit
        shift 2
    done
    ;;
*) fail "unknown verb $verb" ;;
esac
