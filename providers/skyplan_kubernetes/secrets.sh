# shellcheck shell=sh
# secrets.sh FOLDER "NAMES" [NAME VALUE]...: waits a moment for the kubelet to show just these.
folder=$1 names=" $2 "
shift 2

current() {
    for file in "$folder"/*; do
        case $names in *" ${file##*/} "*) ;; *) [ ! -e "$file" ] || return 1 ;; esac
    done
    while [ $# -gt 1 ]; do
        [ "$(cat "$folder/$1" 2>/dev/null && echo .)" = "$2." ] || return 1
        shift 2
    done
}

tries=0
until current "$@"; do
    [ $((tries += 1)) -lt 20 ] || exit 3
    sleep 0.1 2>/dev/null || sleep 1
done
