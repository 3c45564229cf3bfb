# shellcheck shell=sh disable=SC2154 # common.sh comes first
# Puts the environment's files on a node: install.sh FOR_SSHD VARIABLES VERSION [NAME TEXT]...
# VARIABLES are those of a session, or empty to leave them as they are.
for_sshd=$1 variables=$2 version=$3 folder=$runtime/environment
shift 3

# put [NAME TEXT]...: each file appears whole, in this order. Several logins may be at it at once, and may share $$.
put() (
    umask 077
    drafts=$(mktemp -d "$folder/new.XXXXXX") && cd "$drafts" || exit
    trap 'cd / && rm -rf "$drafts"' EXIT
    names=
    while [ $# -gt 1 ]; do
        printf '%s\n' "$2" >"$1" || exit
        names="$names $1"
        shift 2
    done
    # shellcheck disable=SC2086 # a list of plain names
    mv -f $names ..
)

# Without this, logind empties the account's /dev/shm and /run/user soon after its last logout.
linger() {
    [ -e "/var/lib/systemd/linger/$(id -un)" ] || as_root loginctl enable-linger "$(id -un)"
}

# hook_into FILE: as its first line, so that it comes before any guard or banner.
hook_into() {
    line="[ -z \"\${BASH:-}\" ] || [ ! -f $(quoted "$folder/sshd_hook.bash") ] || . $(quoted "$folder/sshd_hook.bash") # skyplan"
    ! grep -qsxF "$line" "$1" || return 0
    [ -e "$1" ] || : >"$1" || return
    target=$(readlink -f "$1") && cp -p "$target" "$target.skyplan$$" &&
        { printf '%s\n' "$line" && cat "$target"; } >"$target.skyplan$$" && mv -f "$target.skyplan$$" "$target" && return
    rm -f "$target.skyplan$$"
    return 1
}

installed=
[ ! -f "$folder/version" ] || read -r installed <"$folder/version"
if [ "$installed" != "$version" ]; then
    leave_runtime_hook
    private_folder "$folder" || exit
    if is_own_machine; then
        set -- "$@" own-machine ""
        linger >/dev/null 2>&1
    fi
    put "$@" version "$version" || exit
fi
if [ -n "$variables" ]; then
    [ "$(cat "$folder/variables" 2>/dev/null)" = "$variables" ] || put variables "$variables" || exit
    lend_environment || exit
fi
if [ -n "$for_sshd" ]; then
    # A command reads .bashrc, and a login shell the first of these that exists.
    for profile in .bash_profile .bash_login .profile; do
        [ ! -e "$profile" ] || break
    done
    hook_into .bashrc && hook_into "$profile"
fi
