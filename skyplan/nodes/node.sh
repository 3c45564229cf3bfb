# shellcheck shell=sh disable=SC2154 # common.sh comes first
# The small things that are asked of a node: node.sh VERB ARGUMENTS...
verb=$1
shift
case $verb in
markers)
    printf '%s\n' "$runtime"
    boot=$(boot_id)
    for marker in "$runtime"/markers/*; do
        [ -f "$marker" ] || continue
        read -r digest marked_boot <"$marker"
        [ "${marked_boot:-$boot}" != "$boot" ] || printf '%s %s\n' "${marker##*/}" "$digest"
    done
    ;;
secrets)
    # secrets DIGEST HASHES "KEPT NAMES" [NAME VALUE]...
    digest=$1 hashes=$2 kept=" $3 "
    shift 3
    umask 077
    mkdir -p "$runtime/secrets" && mark @secrets "" || exit
    while [ $# -gt 1 ]; do
        printf %s "$2" >"$runtime/secret.$$" && mv -f "$runtime/secret.$$" "$runtime/secrets/$1" || exit
        shift 2
    done
    for file in "$runtime"/secrets/*; do
        case $kept in *" ${file##*/} "*) ;; *) rm -f "$file" ;; esac
    done
    printf '%s\n' "$hashes" >"$runtime/secret-hashes.json" && mark @secrets "$digest"
    ;;
secret-hashes) [ ! -f "$runtime/markers/@secrets" ] || cat "$runtime/secret-hashes.json" ;;
manifest) [ ! -f "$runtime/files.json" ] || cat "$runtime/files.json" ;;
save-manifest)
    # save-manifest DIGEST [PATH TO DELETE]...
    private_folder "$runtime" && cat >"$runtime/files.$$" || exit
    [ "$(tail -c 1 "$runtime/files.$$")" = "}" ] || fail "the list of files was cut short"
    mv -f "$runtime/files.$$" "$runtime/files.json" && mark @files "$1" || exit
    shift
    for path; do
        if [ -d "$path" ] && [ ! -h "$path" ]; then rmdir "$path" 2>/dev/null; else rm -f "$path" || exit; fi
        case $path in */*/*) rmdir "${path%/*}" 2>/dev/null ;; esac
    done
    true
    ;;
unpack)
    # unpack ROOT [FOLDER]...: the folders, which the user may not be allowed to make, are made first.
    cd "$1" || exit
    shift
    for folder; do
        mkdir -p "$folder" 2>/dev/null || { sudo -n mkdir -p "$folder" && sudo -n chown "$(id -u):$(id -g)" "$folder"; } || exit
    done
    tar -xof -
    ;;
esac
