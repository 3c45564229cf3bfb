# shellcheck shell=sh disable=SC2015,SC2154,SC3067 # host.sh sets root and machine; every shell has -O
# Makes claims host-wide. Each claim on a GPU or a host has a notice in a folder that all accounts can write to.
# A notice has five lines: the machine, the slots, the account's home, the node's folder, and who holds it.
# Whatever another account wrote is untrusted. It can only mark slots as taken: it is never run, followed or changed.
notices=${SKYPLAN_CLAIMS_DIR:-/var/tmp}

# choose_scope HOST_KEY: an SSH server with a key of its own, such as a container's, is a host of its own.
choose_scope() {
    scope=host
    [ -z "$1" ] || grep -qsF -e "$1" /etc/ssh/*.pub || scope=$(printf %s "$1" | cksum)
    scope=${scope%% *}
}

is_plain_file() {
    [ -f "$1" ] && [ ! -h "$1" ] && [ -r "$1" ]
}

owner_of() {
    # shellcheck disable=SC2012 # stat is not POSIX
    ls -ld "$1" | awk 'NR == 1 { print $3 }'
}

# A file server may record this account's files under another name, so a new folder shows which.
is_mine() {
    [ ! -h "$1" ] || return 1
    [ ! -O "$1" ] || return 0
    if [ -z "${recorded_as:-}" ] && probe=$(mktemp -d "$root/.probe.XXXXXX" 2>/dev/null); then
        recorded_as=$(owner_of "$probe")
        rmdir "$probe"
    fi
    [ -n "${recorded_as:-}" ] && [ "$(owner_of "$1")" = "$recorded_as" ]
}

# holder_in CLAIM_FILE: prints PROJECT/CLUSTER.
holder_in() {
    head -c 65536 "$1" | sed -n 'h; s/.*"skyplan-cluster": "\([^"]*\)".*/\1/; x; s/.*"skyplan-project": "\([^"]*\)".*/\1/
        G; /"/q; s/\n/\//p; q'
}

# post_notice ID SLOTS CLAIM_FILE: mktemp never opens a file or a link that somebody else has put there.
post_notice() {
    posted=$(mktemp "$notices/skyplan-claim.$scope.$1.XXXXXX") &&
        printf '%s\n' "$machine" "$2" "$HOME" "$root/$1" "$(holder_in "$3")" >"$posted" && chmod 644 "$posted"
}

withdraw_notice() {
    for notice in "$notices"/skyplan-claim.*."$1".*; do
        [ ! -O "$notice" ] || rm -f "$notice"
    done
}

# keep_notice ID SLOTS: a claim may be older than notices, and systems clear files that have not changed for weeks.
keep_notice() {
    for notice in "$notices/skyplan-claim.$scope.$1".*; do
        ! is_plain_file "$notice" || [ ! -O "$notice" ] || { touch -c "$notice" && return; }
    done
    post_notice "$1" "$2" "$root/$1/claim"
} 2>/dev/null

# Whether a node's folder is surely gone. One that this account may not look at is not.
has_ended() {
    case $1 in /*) ;; *) return 0 ;; esac
    # The draft comes first, as it is renamed to the folder.
    [ ! -e "${1%/*}/.new-${1##*/}" ] && [ ! -e "$1" ] || return 1
    above=${1%/*}
    while [ -n "$above" ] && [ ! -e "$above" ]; do above=${above%/*}; done
    [ -x "${above:-/}" ]
}

# report_held FILE ID SLOTS HOLDER: the account is the file's owner, whatever the file says.
report_held() {
    printf 'held %s|%s|%s|%s|%s' "$2" "$3" "$4" "$(owner_of "$1")" "$1" | LC_ALL=C tr -cd ' -~' | cut -c 1-1000 |
        awk -F '|' 'NF == 5 && $2 ~ /^(host|[0-9]+( [0-9]+)*)$/'
}

read_notice() {
    IFS= read -r its_machine && IFS= read -r its_slots && IFS= read -r its_home && IFS= read -r its_folder &&
        IFS= read -r its_holder && [ "$its_machine" = "$machine" ] || return 0
    if has_ended "$its_folder"; then
        [ ! -O "$1" ] || rm -f "$1"
        return 0
    fi
    # Claims in this root are read where they are.
    [ "${its_folder%/*}" != "$root" ] || return 0
    # skyplan may run inside a node, whose home differs. That node's GPUs are then its own to give out.
    [ "$scope" != host ] || [ ! -O "$1" ] || [ "$its_home" = "$HOME" ] || return 0
    report_held "$1" "${its_folder##*/}" "$its_slots" "$its_holder"
}

has_only_local_accounts() {
    while read -r database sources; do
        [ "$database" = passwd: ] || continue
        for source in $sources; do
            case $source in files | systemd) ;; *) return 1 ;; esac
        done
        return 0
    done </etc/nsswitch.conf
    return 1
}

# A directory service may know thousands of accounts, so of those only the ones with a process count.
# Listing the processes is slow on a busy host, so it is done only where there is such a service.
other_homes() {
    if [ -r /etc/nsswitch.conf ] && has_only_local_accounts; then
        cut -d : -f 6 /etc/passwd
    else
        # shellcheck disable=SC2046 # a list of numbers
        { cat /etc/passwd && getent passwd 0 $(ps -A -o uid= | sort -u); } | cut -d : -f 6 | sort -u
    fi
}

# A claim that an earlier skyplan made has no notice until its account next looks at the host.
claims_without_notices() {
    other_homes | while IFS= read -r home; do
        for theirs in "$home"/.skyplan-nodes/* "$home"/.local/share/skyplan/local/*; do
            is_plain_file "$theirs/claim" && is_plain_file "$theirs/machine" && is_plain_file "$theirs/slots" || continue
            [ "${theirs%/*}" != "$root" ] && [ "$(head -c 256 "$theirs/machine")" = "$machine" ] || continue
            [ ! -O "$theirs" ] || { [ "$scope" = host ] && [ "$home" = "$HOME" ]; } || continue
            report_held "$theirs" "${theirs##*/}" "$(head -c 256 "$theirs/slots")" "$(holder_in "$theirs/claim")"
        done
    done
}

# Prints "held ID|SLOTS|HOLDER|ACCOUNT|FILE" for each claim on this host that is outside this root.
held_elsewhere() {
    for notice in "$notices/skyplan-claim.$scope".*; do
        is_plain_file "$notice" || continue
        # shellcheck disable=SC2094 # it is only read
        if [ -O "$notice" ]; then read_notice "$notice" <"$notice"; else head -c 8192 "$notice" | read_notice "$notice"; fi
    done
    claims_without_notices
} 2>/dev/null
