# shellcheck shell=sh disable=SC2154 # common.sh comes first
# skyplan's own programs and Python: runtime.sh VERB ARGUMENTS...
# It also runs on the client, to fill the cache from which nodes with no route out are supplied.
verb=$1
shift
# An image's settings are meant for the user's Python.
unset PYTHONPATH PYTHONHOME PYTHONSTARTUP VIRTUAL_ENV PIP_USER PIP_TARGET PIP_PREFIX UV_SYSTEM_PYTHON UV_PYTHON
export PIP_CONSTRAINT=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INPUT=1 UV_NO_PROGRESS=1 COPYFILE_DISABLE=1

platform() {
    case $(uname -m) in
    x86_64 | amd64) cpu=x86_64 ;;
    aarch64 | arm64) cpu=aarch64 ;;
    *) cpu=$(uname -m) ;;
    esac
    libc=
    for loader in /lib/ld-musl-*; do [ ! -e "$loader" ] || getconf GNU_LIBC_VERSION >/dev/null 2>&1 || libc=-musl; done
    if [ "$(uname -s)" = Darwin ]; then echo "macos-$cpu"; else echo "linux-$cpu$libc"; fi
}

# find_python MAJOR MINOR
find_python() {
    for candidate in "${SKYPLAN_PYTHON:-python3}" /usr/bin/python3 python python3.13 python3.12 python3.11 python3.10 \
        python3.9 python3.8 /opt/conda/bin/python3 "$runtime"/python/*/bin/python3; do
        "$candidate" -I -c 'import sys; sys.exit(1) if sys.version_info < tuple(map(int, sys.argv[1:])) else print(sys.executable)' \
            "$1" "$2" 2>/dev/null && return
    done
    return 1
}

begin_work() {
    private_folder "$runtime" && mkdir -p "$runtime/work" && work=$(mktemp -d "$runtime/work/XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
}

# GNU tar reads backslashes in the argument of -C, and a home may be called CORP\lee.
pack() {
    (cd "$1" && tar -cf - .) >"$work/archive" && mv -f "$work/archive" "$2"
}

unpack() {
    mkdir -p "$1" && (cd "$1" && tar -xof -)
}

# The agent, the tools and Python's compiled packages are all run from skyplan's folder.
require_programs_to_run() {
    private_folder "$runtime" && probe=$runtime/probe.$$ && : >"$probe" && chmod 700 "$probe" || return 0
    [ -x "$probe" ]
    runs=$?
    rm -f "$probe"
    [ "$runs" = 0 ] || fail "programs cannot run from $runtime, because its file system is mounted noexec.
On a pool or Slurm, set the provider's \`root\` to a folder that allows programs.
Elsewhere, set SKYPLAN_RUNTIME_DIR to such a folder in the account's environment."
}

sha256() {
    { sha256sum || shasum -a 256 || openssl dgst -sha256 -r; } <"$1" 2>/dev/null | cut -c 1-64
}

# keep_program FOLDER NAME SHA256: takes the program out of whatever was downloaded. A checked archive needs no hash.
keep_program() {
    found=$(find "$work" -type f -name "$2" | while IFS= read -r file; do
        [ -n "$3" ] && [ "$(sha256 "$file")" != "$3" ] || { printf '%s\n' "$file" && break; }
    done)
    [ -n "$found" ] || fail "the download holds no $2 with the SHA-256 $3"
    chmod 755 "$found" && mkdir -p "$1" && mv -f "$found" "$1/$2" && printf '%s\n' "$1/$2"
}

download() {
    if command -v curl >/dev/null 2>&1; then
        curl -fsSL --connect-timeout 10 -o "$2" "$1"
    elif command -v wget >/dev/null 2>&1; then
        wget -q -T 10 -O "$2" "$1"
    else
        "$(find_python 3 4)" -I -c 'import sys, urllib.request as u; u.urlretrieve(*sys.argv[1:])' "$1" "$2"
    fi
}

# uv does not read pip's configuration, which is where most sites name their mirror.
follow_pip() {
    [ -z "${UV_DEFAULT_INDEX:-}${UV_INDEX_URL:-}" ] || return 0
    index=${PIP_INDEX_URL:-$("$1" -I -m pip config list 2>/dev/null | sed -n "s/^[a-z]*\.index-url='\(.*\)'\$/\1/p" | tail -n 1)}
    [ -z "$index" ] || export UV_DEFAULT_INDEX="$index"
}

# Whether a virtual environment was installed to the end, and its interpreter is still there.
is_whole() {
    [ -f "$1/complete" ] && "$1/bin/python" -I -c pass 2>/dev/null
}

case $verb in
python)
    # python MAJOR MINOR: the platform, then the interpreter if there is one.
    require_programs_to_run
    platform
    find_python "$1" "$2" || true
    ;;
tool)
    # tool NAME FOLDER EXISTING: the platform, then the program if there is one.
    platform
    if [ -n "$3" ] && command -v "$1"; then exit; fi
    require_programs_to_run
    [ ! -x "$runtime/tools/$2/$(platform)/$1" ] || printf '%s\n' "$runtime/tools/$2/$(platform)/$1"
    ;;
fetch-tool)
    # fetch-tool NAME FOLDER SHA256 KIND SOURCE [OPTION]...: for conda, the first option is micromamba's path.
    name=$1 folder=$runtime/tools/$2 hash=$3 kind=$4 source=$5
    shift 5
    [ ! -x "$folder/$name" ] || { printf '%s\n' "$folder/$name" && exit; }
    begin_work
    case $kind in
    pip)
        python=$(find_python 3 6) || fail "there is no Python to run pip"
        "$python" -I -m pip download -q --retries 1 --timeout 15 --no-deps --only-binary :all: -d "$work" "$@" "$source"
        ;;
    conda)
        micromamba=$1
        shift
        CONDA_PKGS_DIRS=$work/pkgs "$micromamba" create -y -q -r "$work" -p "$work/env" --no-deps --download-only \
            --override-channels -c conda-forge "$@" "$source" || [ -d "$work/pkgs" ]
        ;;
    release)
        archive=$work/download.${source##*.}
        download "$source" "$archive" || exit
        [ "$(sha256 "$archive")" = "$hash" ] || fail "$source does not have the SHA-256 $hash"
        hash=
        case $source in *.tar.gz) gzip -dc "$archive" | unpack "$work/unpacked" ;; esac
        ;;
    *) case $source in *.zip) download "$source" "$work/download.zip" ;; *) download "$source" "$work/$name" ;; esac ;;
    esac >&2 || exit
    for archive in "$work"/*.whl "$work"/*.zip; do
        [ ! -f "$archive" ] || "$(find_python 3 4)" -I -m zipfile -e "$archive" "$work/unpacked" || exit
    done
    keep_program "$folder" "$name" "$hash"
    ;;
receive-tool)
    # receive-tool NAME FOLDER SHA256
    begin_work
    cat >"$work/$1" && keep_program "$runtime/tools/$2" "$1" "$3"
    ;;
fetch-python)
    # fetch-python UV REQUEST [ARCHIVE]: uv knows the hash of each build.
    [ -z "${3:-}" ] || [ ! -f "$runtime/$3" ] || { printf '%s\n' "$runtime/$3" && exit; }
    begin_work
    into=$runtime/python
    [ -z "${3:-}" ] || into=$work/python
    "$1" python install -q --no-cache --no-bin --install-dir "$into" "$2" >&2 || exit
    [ -n "${3:-}" ] || exit 0
    # Links to the folder would point into the client's cache.
    find "$into" -maxdepth 1 -type l -exec rm -f {} +
    pack "$into" "$runtime/$3" && printf '%s\n' "$runtime/$3"
    ;;
receive-python)
    begin_work
    unpack "$work" && mkdir -p "$runtime/python" || exit
    for build in "$work"/*; do rm -rf "$runtime/python/${build##*/}" && mv "$build" "$runtime/python/" || exit; done
    ;;
environment)
    # environment FOLDER: its path, if it can be used.
    ! is_whole "$runtime/envs/$1" || printf '%s\n' "$runtime/envs/$1"
    ;;
install)
    # install FOLDER REQUIREMENTS PYTHON UV [uploaded]: the wheels then come on standard input.
    folder=$runtime/envs/$1 python=$3 uv=$4
    begin_work
    printf '%s\n' "$2" >"$work/requirements.txt" && cd "$work" || exit
    if [ -n "${5:-}" ]; then
        unpack "$work/wheels" || exit
        set -- --offline --no-index --find-links wheels
    else
        follow_pip "$python"
        set --
    fi
    export UV_CACHE_DIR="$work/cache" UV_NATIVE_TLS="${UV_NATIVE_TLS:-true}"
    # An install that an earlier apply left behind may still be at work. So each has a folder of its own, and the
    # first to finish links to it. A virtual environment cannot be renamed.
    own=$folder.${work##*/}
    trap 'rm -rf "$work" "$own"' EXIT
    "$uv" venv -q --no-project --python "$python" "$own" >&2 &&
        "$uv" pip install -q --python "$own/bin/python" --require-hashes --no-deps --only-binary :all: \
            -r requirements.txt "$@" >&2 && : >"$own/complete" || exit
    if ! is_whole "$folder"; then
        broken=$runtime/envs/$(readlink "$folder")
        case $broken in "$folder".??????) rm -rf "$broken" ;; esac
        rm -rf "$folder" && ln -sn "${own##*/}" "$folder" || exit
        trap 'rm -rf "$work"' EXIT
    fi
    printf '%s\n' "$folder"
    ;;
fetch-wheels)
    # fetch-wheels ARCHIVE REQUIREMENTS [OPTION]...
    archive=$runtime/$1
    if [ ! -f "$archive" ]; then
        begin_work
        printf '%s\n' "$2" >"$work/requirements.txt" && shift 2 &&
            "$(find_python 3 8)" -I -m pip download -q --require-hashes --no-deps --only-binary :all: \
                -d "$work/wheels" -r "$work/requirements.txt" "$@" >&2 &&
            pack "$work/wheels" "$archive" || exit
    fi
    printf '%s\n' "$archive"
    ;;
esac
