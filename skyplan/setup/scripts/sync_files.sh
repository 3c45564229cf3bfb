# shellcheck shell=sh
# What file sync does to files. The client appends the calls, with few enough paths in each for one command line.
# Every path starts with "." or "/". Under sudo, `owner` is the account.
newline='
'
carriage_return=$(printf '\r')
if command -v sha256sum >/dev/null 2>&1; then hasher=sha256sum; else hasher='shasum -a 256'; fi

# For a failure that another writer may have caused.
look_again() {
    exit 75
}

# survey PATH...: a line for each path with what is there, and then a line for each file with its hash.
survey() {
    any_files=
    for path; do
        shift
        if [ -h "$path" ]; then
            printf 'link ' && readlink "$path" | $hasher
        elif [ ! -e "$path" ]; then
            echo absent
        elif [ -d "$path" ]; then
            if [ ! -x "$path" ]; then echo closed; elif [ -w "$path" ]; then echo folder; else echo read-only; fi
        elif [ -f "$path" ] && [ -r "$path" ]; then
            if [ -x "$path" ]; then kind=program; else kind='file'; fi
            case $path in
            # Each hash program has its own way to print such a name.
            *\\* | *"$newline"* | *"$carriage_return"*) printf '%s ' "$kind" && $hasher <"$path" ;;
            *) echo "$kind" && any_files=yes && set -- "$@" "$path" ;;
            esac
        else
            echo other
        fi || look_again
    done
    [ -z "$any_files" ] || $hasher "$@" || look_again
}

# expect ANSWER PATH...: the node must be as the survey found it, however long the upload took.
expect() {
    answer=$1
    shift
    [ "$(survey "$@")" = "$answer" ] || { echo "the files on the node keep changing" >&2 && look_again; }
}

# stage FOLDER...: new files wait in these, beside their places, so that each arrives whole by a rename.
stage() {
    discard "$@" && mkdir "$@"
}

# unpack ROOT WITNESS [ARCHIVE]
unpack() {
    if [ -n "${3:-}" ]; then (cd "$1" && tar -xpof -) <"$3"; else (cd "$1" && tar -xpof -); fi || exit
    [ -f "$2" ] || { echo "the files were cut short" >&2 && exit 1; }
}

hand_over() {
    [ -z "${owner:-}" ] || chown -hR "$owner" "$@" || exit
}

discard() {
    rm -rf "$@"
}

remove() {
    rm -f "$@" || look_again
}

are_folders() {
    for path; do
        [ -d "$path" ] && [ ! -h "$path" ] || return
    done
}

# sweep NUMBER ANSWER PATH...: deletes the files and prints NUMBER, if ANSWER is the hash of the list of their hashes.
sweep() {
    number=$1 answer=$2
    shift 2
    for path; do
        [ -f "$path" ] && [ ! -h "$path" ] || return
    done
    case $($hasher "$@" | cut -c 1-32 | $hasher) in
    "$answer "*) rm -f "$@" && echo "$number" ;;
    esac
}

remove_empty() {
    rmdir "$@" 2>/dev/null || true
}

# keep FOLDER PATH...: moves those that exist into the folder, and prints them.
keep() {
    folder=$1
    shift
    for path; do
        shift
        [ ! -e "$path" ] && [ ! -h "$path" ] || set -- "$@" "$path"
    done
    [ $# -gt 0 ] || return 0
    # The account must be able to enter what root makes. Its own ~/.skyplan/kept keeps others out.
    (if [ -n "${owner:-}" ]; then umask 022; else umask 077; fi && mkdir -p "$folder") || exit
    mv "$@" "$folder/" || look_again
    printf '%s\0' "$@"
}

# place FOLDER PATH...
place() {
    folder=$1
    shift
    mv -f "$@" "${folder%/}/" || look_again
}
