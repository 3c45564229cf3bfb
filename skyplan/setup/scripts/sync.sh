# shellcheck shell=sh disable=SC2154 # common.sh comes first
# The node's side of file sync: sync.sh VERB ARGUMENTS...
# The journal has a line of JSON for each change that was begun, and after it "done" if it was finished.
# A PROGRAM is sync_files.sh followed by calls to its functions.
verb=$1 journal=$runtime/files.jsonl
shift

# run SUDO PROGRAM
run() {
    [ -n "$1" ] || { (eval "$2"); return; }
    sudo -n true </dev/null || exit 77
    # It is too long for a command line, and standard input is taken by the archive.
    private_folder "$runtime" && private_folder "$HOME/.skyplan/kept" && (umask 077 && printf '%s\n' \
        "cd $(quoted "$PWD") || exit; owner=$(id -u):$(id -g)" "$2" >"$runtime/sync.$$") || exit
    sudo -n sh "$runtime/sync.$$"
    status=$?
    rm -f "$runtime/sync.$$"
    return "$status"
}

case $verb in
journal) [ ! -f "$journal" ] || cat "$journal" ;;
rewrite) printf '%s\ndone\n' "$1" >"$journal.new" && mv -f "$journal.new" "$journal" ;;
survey)
    # survey FIRST SUDO PROGRAM: with FIRST, the client has assumed that there is no journal.
    [ -z "$1" ] || [ ! -s "$journal" ] || exit 75
    printf '%s\n' "$HOME" "$(pwd -P)" "$runtime" && run "$2" "$3"
    ;;
sweep) mark @files "" && run "" "$1" ;;
change)
    # change LINE DIGEST SUDO PROGRAM
    include=$(grep -s -F "$runtime/peers/config" .ssh/config)
    mark @files "" && printf '\n%s\n' "$1" >>"$journal" && run "$3" "$4" || exit
    # A mounted ~/.ssh/config must not take away the line by which the nodes log in to each other.
    if [ -n "$include" ] && ! grep -q -s -F "$include" .ssh/config; then
        (umask 077 && mkdir -p .ssh && { printf '%s\n' "$include" && { [ ! -f .ssh/config ] || cat .ssh/config; }; } \
            >".ssh/config.$$" && mv -f ".ssh/config.$$" .ssh/config) || exit
    fi
    echo "done" >>"$journal" && mark @files "$2"
    ;;
share) cat >"$1.new" && mv -f "$1.new" "$1" ;;
unshare) rm -f "$@" ;;
esac
