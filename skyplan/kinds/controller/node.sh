# shellcheck shell=sh disable=SC2154 # common.sh comes first
# skyplan on the controller's machine. Each verb is safe to repeat.
folder=$runtime/controller
verb=$1
shift

run_controller() {
    mkdir -p "$folder/project" && cd "$folder/project" || return
    SKYPLAN_SSH_KEY=${SKYPLAN_SSH_KEY:-$folder/key} PYTHONPATH=$folder/code-$(cat "$folder/installed") \
        "$(cat "$folder/python")" -P -m skyplan.controller
}

case $verb in
installed)
    [ ! -f "$folder/key" ] || cat "$folder/installed" 2>/dev/null || true
    ;;
key)
    # The private key comes on standard input.
    private_folder "$runtime" && private_folder "$folder" &&
        (umask 077 && cat >"$folder/key.new") && mv -f "$folder/key.new" "$folder/key"
    ;;
has-packages)
    # has-packages PYTHON PIN...: an image may come with them.
    python=$1
    shift
    "$python" -I -c 'import sys; from importlib.metadata import version
sys.exit(any(version(name) != wanted for name, wanted in (pin.split("==") for pin in sys.argv[1:])))' "$@" 2>/dev/null
    ;;
packages)
    # packages NAME PYTHON UV PIN...: prints the Python that has them.
    packages=$folder/packages-$1 python=$2 uv=$3
    shift 3
    if [ ! -f "$packages/complete" ]; then
        export UV_NATIVE_TLS="${UV_NATIVE_TLS:-true}"
        private_folder "$folder" && rm -rf "$packages" &&
            "$uv" venv -q --no-project --python "$python" "$packages" >&2 &&
            "$uv" pip install -q --no-cache --python "$packages/bin/python" "$@" >&2 && : >"$packages/complete" || exit
    fi
    printf '%s\n' "$packages/bin/python"
    ;;
code)
    # code VERSION PYTHON: the archive comes on standard input. A controller that is running keeps its own folder.
    code=$folder/code-$1
    rm -rf "$code.new" && mkdir -p "$code.new" && (cd "$code.new" && tar -xf -) || exit
    [ -d "$code" ] || mv "$code.new" "$code" || exit
    rm -rf "$code.new"
    printf '%s\n' "$2" >"$folder/python" && printf '%s\n' "$1" >"$folder/installed"
    ;;
on-boot)
    # on-boot TEXT: TEXT is this script, which each boot then runs in the node's environment.
    private_folder "$runtime/on-boot" && printf '%s\n' "$1" >"$folder/node.new" && mv -f "$folder/node.new" "$folder/node.sh" &&
        printf 'sh %s words sh %s resume\n' "$(quoted "$runtime/environment/enter")" "$(quoted "$folder/node.sh")" \
            >"$runtime/on-boot/70-controller"
    ;;
resume)
    # With its output in the log, it does not give up if the state cannot be reached yet.
    [ ! -f "$folder/project/handover.json" ] || run_controller <"$folder/project/handover.json" >>"$folder/log" 2>&1
    ;;
start)
    # The handover comes on standard input. The answer is complete once the controller is at work.
    answer=$(run_controller 2>>"$folder/log")
    if [ -n "$answer" ]; then printf '%s' "$answer"; else tail -n 5 "$folder/log"; fi
    ;;
esac
