# shellcheck shell=sh
# Runs $DRIVER with the Python that belongs to the user's `ray`, since Ray wants one version throughout.
program=$(command -v ray) || exit
python=$(dirname "$(readlink -f "$program")")/python
[ -x "$python" ] || python=python3
exec "$python" -c 'import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name="__main__")' "$DRIVER" "$@"
