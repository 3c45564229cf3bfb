# shellcheck shell=sh disable=SC1090,SC1091,SC3044 # what is not POSIX runs only in bash
# Reads the start-up files, and writes down what they did: startup.sh all|bashrc FILE
# FILE gets shell that sets the variables, the umask and the limits. FILE.bash gets the functions and aliases.
# Where there is bash, this shell is interactive, so that it gets past the guard at the top of most ~/.bashrc files.
skyplan_which=$1 skyplan_file=$2 skyplan_folder=$SKYPLAN_ENVIRONMENT skyplan_home=$HOME
skyplan_gpus=${CUDA_VISIBLE_DEVICES:-}
set --
unset HISTFILE

# Appends to skyplan_path each folder of the list $1 that it lacks.
skyplan_add_folders() {
    skyplan_rest=$1:
    while [ -n "$skyplan_rest" ]; do
        skyplan_one=${skyplan_rest%%:*} skyplan_rest=${skyplan_rest#*:}
        case :$skyplan_path: in
        *":$skyplan_one:"*) ;;
        *) [ -z "$skyplan_one" ] || skyplan_path=${skyplan_path:+$skyplan_path:}$skyplan_one ;;
        esac
    done
}

# skyplan_merge_path OLD NEW: the system's files set PATH anew, which would lose an image's or a scheduler's folders.
# What they put before the system's folders goes first, and the rest last.
skyplan_merge_path() {
    skyplan_front=:$2:
    for skyplan_one in /usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin; do
        skyplan_front=${skyplan_front%%":$skyplan_one:"*}:
    done
    skyplan_path=
    skyplan_add_folders "$skyplan_front:$1:$2"
    PATH=$skyplan_path
}

skyplan_read_system_files() {
    [ -z "${SKYPLAN_LOGIN_PATH:-}" ] || skyplan_merge_path "$PATH" "$SKYPLAN_LOGIN_PATH"
    skyplan_before=$PATH
    [ ! -r /etc/profile ] || . /etc/profile
    skyplan_merge_path "$skyplan_before" "$PATH"
    HOME=$skyplan_home
    # An image may set itself up in its user's home, which the node's home has replaced.
    if [ -n "${SKYPLAN_CONTAINER:-}" ] && [ -n "${BASH:-}" ]; then
        skyplan_one=$(awk -F : -v id="$(id -u)" '$3 == id { print $6; exit }' /etc/passwd)
        [ "$skyplan_one" = "$HOME" ] || [ ! -r "$skyplan_one/.bashrc" ] || . "$skyplan_one/.bashrc"
    fi
}

skyplan_read_tools() {
    # shellcheck disable=SC2034 # the parts read it
    runtime=${skyplan_folder%/*}
    PATH=$PATH:$HOME/.local/bin
    for skyplan_one in "${skyplan_folder%/*}"/profile.d/*.sh; do
        [ ! -f "$skyplan_one" ] || . "$skyplan_one"
    done
    unset runtime
}

# Sets skyplan_files to the user's files. A profile usually reads .bashrc itself.
skyplan_choose_files() {
    skyplan_files=.profile
    [ -n "${BASH:-}" ] || return 0
    skyplan_files=.bashrc
    [ "$skyplan_which" = all ] || return 0
    for skyplan_one in .bash_profile .bash_login .profile; do
        [ -r "$HOME/$skyplan_one" ] || continue
        skyplan_files=$skyplan_one
        grep -q '^[^#]*\.bashrc' "$HOME/$skyplan_one" || skyplan_files="$skyplan_one .bashrc"
        return
    done
}

# Prints four lists, each after a "=", so that one subshell gets them all: the variables that the files have added,
# the exported ones, the functions and the aliases.
skyplan_list_names() {
    # shellcheck disable=SC2086 # a list of names
    set -- $skyplan_known 'skyplan_*' 'BASH*' 'COMP*' 'HIST*' 'PS?' 'PROMPT_*' FUNCNAME PIPESTATUS TMOUT _
    shopt -s extglob
    IFS='|'
    echo '=' && compgen -v -X "@($*)"
    echo '=' && compgen -e
    echo '=' && compgen -A function -X '@(skyplan_*|exec|command_not_found_handle|*=*)'
    echo '=' && compgen -a
}

# skyplan_print_definitions ADDED EXPORTED FUNCTIONS ALIASES
skyplan_print_definitions() {
    for skyplan_one in $1; do
        case " $2 " in *[[:space:]]"$skyplan_one"[[:space:]]*) continue ;; esac
        # The cluster's variables are set by the time that this is read, and they win.
        # shellcheck disable=SC2016 # for the shell that reads it
        [ "$skyplan_which" != all ] || printf '[[ ${%s+set} ]] || ' "$skyplan_one"
        # shellcheck disable=SC3050,SC3053
        printf '%s=%q\n' "$skyplan_one" "${!skyplan_one}"
    done
    for skyplan_one in $3; do
        declare -f "$skyplan_one"
    done
    for skyplan_one in $4; do
        # One that only adds options, such as `cp -i`, is meant for a person.
        # shellcheck disable=SC3028,SC3054
        case "${BASH_ALIASES[$skyplan_one]} " in "$skyplan_one "*) ;; *) alias -- "$skyplan_one" ;; esac
    done
}

skyplan_write_down() {
    trap - EXIT
    set +eu +C
    unset IFS HISTFILE PS1 SKYPLAN_LOGIN_PATH
    HOME=$skyplan_home skyplan_path=
    skyplan_add_folders "$PATH"
    PATH=$skyplan_path
    # On a host that nodes share, the others' GPUs are not this one's to take.
    [ -z "$skyplan_gpus" ] || [ "$skyplan_which" != all ] || export CUDA_VISIBLE_DEVICES="$skyplan_gpus"
    set -f
    skyplan_rest=$(umask && [ -n "${BASH:-}" ] && skyplan_list_names)
    IFS='='
    # shellcheck disable=SC2086 # split at each "="
    set -- $skyplan_rest
    unset IFS
    skyplan_mask=$1
    shift
    umask 077
    [ -z "${BASH:-}" ] || skyplan_print_definitions "$@" >"$skyplan_file.bash"
    {
        for skyplan_one in $skyplan_exported; do
            eval "[ -n \"\${$skyplan_one+set}\" ]" || echo "unset $skyplan_one"
        done
        echo "umask $skyplan_mask"
        # shellcheck disable=SC2016 # for the shell that reads FILE, which is the best one to write it
        command exec /bin/sh -c 'unset PWD OLDPWD SHLVL _; export -p
            for limit in c l n s v; do printf "ulimit -S -%s " "$limit"; ulimit -S "-$limit"; done'
    } >"$skyplan_file"
}

skyplan_exported=
if [ -n "${BASH:-}" ]; then
    skyplan_exported=$(compgen -e) skyplan_known=$(compgen -v)
    # A file that ends by starting zsh or tmux would keep what setup has appended from being read.
    eval 'exec() { :; }'
fi
trap skyplan_write_down EXIT
if [ "$skyplan_which" = all ]; then
    skyplan_read_system_files
    skyplan_read_tools
fi
# It gives `conda activate`, which the user's files may call.
[ -z "${BASH:-}" ] || [ ! -r "${BASH_ENV:-}" ] || . "$BASH_ENV"
skyplan_choose_files
for skyplan_own_file in $skyplan_files; do
    [ ! -r "$HOME/$skyplan_own_file" ] || . "$HOME/$skyplan_own_file"
done
