# shellcheck shell=sh disable=SC2154 # common.sh comes first, and enter.sh sets folder
# What a new login gets from the system, for a process that descends from an old login or from the init system.

# The agent and the stages may have been started in the background, where a shell ignores SIGINT and cannot undo that.
ignores_signals() {
    [ -r "/proc/$$/stat" ] && read -r skyplan_line <"/proc/$$/stat" || return 0
    # shellcheck disable=SC2086 # the numbers that follow the program's name
    set -- ${skyplan_line#*) }
    [ "${31:-}" != 0 ]
}

# exec_with_default_signals COMMAND...: returns if the node has no program that can do it.
exec_with_default_signals() {
    ! env --default-signal true 2>/dev/null || exec env --default-signal "$@"
    # shellcheck disable=SC2016 # for perl
    ! has perl || PERL_BADLANG=0 exec perl -e '$SIG{$_} = "DEFAULT" for qw(HUP INT QUIT PIPE TERM TSTP TTIN TTOU XFSZ);
        delete $ENV{PERL_BADLANG}; exec @ARGV' -- "$@"
    ! has python3 || exec python3 -I -S -c 'import os, signal, sys
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])' "$@"
}

# Whether the account has joined a group since this process's login, and sudo can give it that group.
lacks_a_group() {
    if [ ! -f "$folder/own-machine" ]; then
        [ -n "${SSH_CONNECTION:-}" ] && [ -z "${SLURM_JOB_ID:-}" ] || return 1
        # On somebody else's host, sudo reports an account that is not meant to try it.
        case " $(id -Gn 2>/dev/null) " in *" sudo "* | *" wheel "* | *" admin "*) ;; *) return 1 ;; esac
    fi
    account=$(id -un) held=" $(id -G) "
    for group in $(id -G "$account"); do
        case $held in *" $group "*) ;; *) sudo -n -E -u "$account" true 2>/dev/null; return ;; esac
    done
    return 1
}

# Prints shell that gives a process this one's umask and variables, and sets limits to options for prlimit.
describe_login() {
    unset PWD OLDPWD SHLVL TERM SKYPLAN_RUNTIME_DIR
    echo "umask $(umask)"
    export -p
    echo "limits='$(prlimit --raw --noheadings -o RESOURCE,SOFT,HARD | awk '{ printf " --%s=%s:%s", tolower($1), $2, $3 }')'"
}

login_is_known() {
    [ -f "$folder/login" ] && read -r _ described_in <"$folder/login" && [ "$described_in" = "$this_boot" ] &&
        [ -z "$(find /etc/environment /etc/default/locale /etc/locale.conf /etc/security /etc/pam.d /etc/login.defs \
            -cnewer "$folder/login" 2>/dev/null)" ]
}

# systemd takes a process through sshd's own PAM rules. What it finds holds until a reboot, or until they change.
learn_login() {
    read_boot
    ! login_is_known || return 0
    {
        echo "# $this_boot" &&
            as_root timeout 120 systemd-run -q --pipe --wait --collect -p "User=$(id -un)" -p PAMName=sshd \
                "--setenv=SKYPLAN_RUNTIME_DIR=${SKYPLAN_RUNTIME_DIR:-}" /bin/sh "$folder/enter" describe
    } </dev/null >"$folder/login.$$" 2>/dev/null && mv -f "$folder/login.$$" "$folder/login" && return
    rm -f "$folder/login.$$"
    return 1
}

# Only skyplan's own variables stay, and those of a person's connection.
take_login() {
    names=$(awk 'BEGIN { for (name in ENVIRON) if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/) print name }')
    for name in $names; do
        case $name in SKYPLAN_* | SSH_* | LC_* | TERM | COLORTERM | DISPLAY | XAUTHORITY | PWD) ;; *) unset "$name" ;; esac
    done
    # shellcheck source=/dev/null
    . "$folder/login"
    # Raising a hard limit takes root.
    # shellcheck disable=SC2086 # a list of options
    [ -z "$limits" ] || prlimit --pid "$$" $limits 2>/dev/null || as_root prlimit --pid "$$" $limits 2>/dev/null
}

# read_assignments FILE: as pam_env reads it, with nothing expanded.
read_assignments() {
    [ -r "$1" ] || return 0
    while read -r line || [ -n "$line" ]; do
        line=${line#export }
        name=${line%%=*} value=${line#*=}
        case $value in \"*\" | \'*\') value=${value#?} && value=${value%?} ;; esac
        case $name in
        "$line" | '' | [0-9]* | *[!A-Za-z0-9_]* | HOME | SKYPLAN_*) ;;
        PATH) export SKYPLAN_LOGIN_PATH="$value" ;;
        CUDA_VISIBLE_DEVICES) export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-$value}" ;;
        *) export "$name=$value" ;;
        esac
    done <"$1"
}

renew_login() {
    if [ -f "$folder/own-machine" ] && [ -z "${SKYPLAN_CONTAINER:-}" ] && learn_login; then
        take_login
    else
        [ -n "${LANG:-}" ] || read_assignments /etc/default/locale
        read_assignments /etc/environment
    fi
    # These tell of whichever login, unit or sudo started this process, and so would differ from one start to the next.
    unset INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID MEMORY_PRESSURE_WATCH MEMORY_PRESSURE_WRITE MOTD_SHOWN \
        XDG_SESSION_ID XDG_SESSION_TYPE XDG_SESSION_CLASS SUDO_COMMAND SUDO_USER SUDO_UID SUDO_GID SUDO_HOME
    [ "${TERM:-}" != unknown ] || unset TERM
    [ -n "${SKYPLAN_RUNTIME_DIR:-}" ] || unset SKYPLAN_RUNTIME_DIR
    # shellcheck disable=SC3045 # every shell has these
    ulimit -n "$(ulimit -H -n)" 2>/dev/null
}
