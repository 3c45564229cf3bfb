# shellcheck shell=sh
if [ ! -w "${HOME:-/nowhere}" ] || [ "$HOME" = / ]; then export HOME=/skyplan/run; fi
exec "$@"
