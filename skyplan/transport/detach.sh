# shellcheck shell=sh
# Starts its arguments in a process group of their own, with no tie to the connection.
cd || exit
if command -v setsid >/dev/null 2>&1; then
    # With "&" the program would ignore SIGINT, which takes more processes to undo. Older setsids lack -f.
    setsid -f "$@" </dev/null >/dev/null 2>&1 || { setsid "$@" </dev/null >/dev/null 2>&1 & }
elif command -v perl >/dev/null 2>&1; then
    # macOS has no setsid program.
    perl -MPOSIX -e 'POSIX::setsid(); exec @ARGV' -- "$@" </dev/null >/dev/null 2>&1 &
else
    set -m 2>/dev/null
    nohup "$@" </dev/null >/dev/null 2>&1 &
fi
