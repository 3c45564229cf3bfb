# shellcheck shell=sh disable=SC2154 # common.sh and new_login.sh come first
# Every way into a node ends here, inside its container if it has one:
#   enter script SCRIPT ENV_FILE   a stage, a job or a hook. It should lead its own process group.
#   enter words [WORD...]          `skyplan ssh`
#   enter ssh [COMMAND]            plain `ssh NAME`
#   enter peer [COMMAND]           a login from another node, which gets no envs or secrets
# In turn it takes what a new login has, what the start-up files add, the secrets, and the cluster's variables.
folder=$runtime/environment
[ "$1" != describe ] || { describe_login; exit; }

# Sets found to where a program is on PATH. Unlike $(command -v), it starts no process.
locate() {
    unsearched=$PATH:
    while [ -n "$unsearched" ]; do
        found=${unsearched%%:*}/$1 unsearched=${unsearched#*:}
        [ ! -f "$found" ] || [ ! -x "$found" ] || return 0
    done
    return 1
}

offer_python() {
    ! has python && locate python3 || return 0
    # shellcheck disable=SC3013 # every shell has this
    [ "$found" -ef "$runtime/user/bin/python" ] ||
        { mkdir -p "$runtime/user/bin" && ln -sf "$found" "$runtime/user/bin/python"; } 2>/dev/null
    PATH=$PATH:$runtime/user/bin
}

# It drops the options that change nothing for root. env takes the NAME=VALUE words before the command.
print_sudo() {
    cat <<'END'
#!/bin/sh
while :; do
    case ${1:-} in
    --) shift && break ;;
    -E | -H | -n | -EH | -HE | --preserve-env | --preserve-env=* | --set-home | --non-interactive) shift ;;
    -*) echo "sudo: this node has no sudo, and skyplan's stand-in does not take $1" >&2 && exit 1 ;;
    *) break ;;
    esac
done
exec env "$@"
END
}

# Tasks say `sudo apt-get`, and the images that run as root have no sudo. The owner of / is root.
offer_sudo() {
    # shellcheck disable=SC3067 # every shell has this
    [ -O / ] && ! has sudo || return 0
    [ -x "$runtime/user/root-bin/sudo" ] || {
        mkdir -p "$runtime/user/root-bin" && print_sudo >"$runtime/user/sudo.$$" &&
            chmod +x "$runtime/user/sudo.$$" && mv -f "$runtime/user/sudo.$$" "$runtime/user/root-bin/sudo"
    } 2>/dev/null
    PATH=$PATH:$runtime/user/root-bin
    export DEBIAN_FRONTEND="${DEBIAN_FRONTEND:-noninteractive}"
}

load_secrets() {
    for skyplan_file in "$runtime"/secrets/*; do
        [ -f "$skyplan_file" ] || continue
        # The "." keeps a value's last newlines.
        skyplan_value=$(cat "$skyplan_file" && echo .) && export "${skyplan_file##*/}=${skyplan_value%.}" || return
    done
}

# Each of these starts this script again, and SKYPLAN_ENTERING says how far it has come.
if [ -z "${SKYPLAN_ENTERING:-}" ] && [ "$1" = script ]; then
    echo "$$" >"$2.pid" || exit
    if [ -z "${SKYPLAN_CONTAINER:-}" ] && lacks_a_group; then
        exec sudo -n -E -u "$account" env SKYPLAN_ENTERING=signals "HOME=$HOME" "PATH=$PATH" \
            ${LD_LIBRARY_PATH:+"LD_LIBRARY_PATH=$LD_LIBRARY_PATH"} sh "$0" "$@"
    fi
fi
if [ "${SKYPLAN_ENTERING:-}" != ready ] && ignores_signals; then
    export SKYPLAN_ENTERING=ready
    exec_with_default_signals sh "$0" "$@"
fi
unset SKYPLAN_ENTERING

renew_login
[ "$1" != script ] || unset SSH_CLIENT SSH_CONNECTION SSH_TTY SSH_AUTH_SOCK SSH_ORIGINAL_COMMAND
# At level 1, a bash that finds itself under sshd would read ~/.bashrc once more.
export SKYPLAN_ENVIRONMENT="$folder" SHLVL=1

# The start-up files run in a shell of their own, where they may print, exit or start another shell.
# A container has process numbers of its own.
skyplan_found=$folder/found${SKYPLAN_CONTAINER:+-inside}.$$ skyplan_bash=''
if locate bash; then
    skyplan_bash=$found
    # shellcheck disable=SC2016 # for that shell
    "$found" --norc +m -i -c '. "$0"' "$folder/startup.sh" all "$skyplan_found"
else
    sh "$folder/startup.sh" all "$skyplan_found"
fi </dev/null >/dev/null 2>&1
unset SKYPLAN_LOGIN_PATH
# shellcheck source=/dev/null
[ ! -f "$skyplan_found" ] || { command . "$skyplan_found"; } 2>/dev/null
runtime=${SKYPLAN_ENVIRONMENT%/*}
offer_python
offer_sudo

# The arguments carry what is needed from here on, because the user's variables may have any name.
skyplan_mode=$1 skyplan_variables=$SKYPLAN_ENVIRONMENT/variables skyplan_in_bash=''
shift
case $skyplan_mode in
script)
    { [ -d "$HOME/sky_workdir" ] || mkdir -p "$HOME/sky_workdir"; } && cd "$HOME/sky_workdir" || exit
    skyplan_variables=$2
    IFS= read -r skyplan_line <"$1"
    case $skyplan_line in
    # SkyPilot runs every script under bash, so its tasks say sh and go on to use `source` and `[[`.
    '#!/bin/sh' | '#!/usr/bin/env sh') set -- "${skyplan_bash:-sh}" "$1" && skyplan_in_bash=$skyplan_bash ;;
    '#!'*bash*) chmod +x "$1" && set -- "$1" && skyplan_in_bash=yes ;;
    '#!'*) chmod +x "$1" && set -- "$1" ;;
    *) set -- "${skyplan_bash:-sh}" "$1" && skyplan_in_bash=$skyplan_bash ;;
    esac
    ;;
*)
    [ "$skyplan_mode" != words ] || cd sky_workdir 2>/dev/null || true
    # One word is a line of shell.
    [ "$#:$skyplan_mode" != 1:words ] || skyplan_mode=ssh
    skyplan_shell=${SHELL:-}
    [ -z "${SKYPLAN_CONTAINER:-}" ] && [ "$skyplan_mode" != peer ] && [ -x "$skyplan_shell" ] ||
        skyplan_shell=${skyplan_bash:-sh}
    # It is no login shell, which would set PATH anew.
    case $#:$skyplan_mode:$skyplan_shell in
    0:*/bash) set -- "$skyplan_shell" --rcfile "$SKYPLAN_ENVIRONMENT/script.bash" ;;
    0:*) set -- "$skyplan_shell" ;;
    *:words:*) ;;
    */bash) set -- "$skyplan_shell" -c "$1" && skyplan_in_bash=yes ;;
    *) set -- "$skyplan_shell" -c "$1" ;;
    esac
    ;;
esac
if [ "$skyplan_mode" != peer ]; then
    # A session must open even so, since somebody has to mend what is wrong.
    load_secrets || [ "$skyplan_mode" != script ] || exit
fi
[ -n "$skyplan_in_bash" ] || rm -f "$skyplan_found" "$skyplan_found.bash"
# shellcheck source=/dev/null
[ "$skyplan_mode" = peer ] || [ ! -f "$skyplan_variables" ] || . "$skyplan_variables" || exit
if [ -n "$skyplan_in_bash" ]; then
    # shellcheck disable=SC2016 # bash expands it
    export SKYPLAN_FOUND="$skyplan_found" SKYPLAN_NEXT_BASH_ENV="${BASH_ENV:-}" BASH_ENV='$SKYPLAN_ENVIRONMENT/script.bash'
fi
exec "$@"
