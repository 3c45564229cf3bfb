# shellcheck shell=sh disable=SC2154 # common.sh comes first
# Puts the agent on a node: install.sh VERSION PYTHON, with its files as a tar on standard input.
# It says "new" if the node has never had an agent. Earlier versions stay, since the jobs that they started still use them.
folder=$runtime/agent
[ -d "$folder" ] || echo new
private_folder "$folder" || exit
if [ -d "$folder/$1" ]; then
    cat >/dev/null
else
    mkdir "$folder/new.$$" && (cd "$folder/new.$$" && tar -xof -) && [ -f "$folder/new.$$/complete" ] &&
        { [ -d "$folder/$1" ] || mv "$folder/new.$$" "$folder/$1"; } || exit
fi

start='import sys; sys.path.insert(0, sys.argv.pop(1)); from agent.main import main; main()'
printf '#!/bin/sh\nexec %s -I -S -c %s %s "$@"\n' "$(quoted "$2")" "$(quoted "$start")" "$(quoted "$folder/$1")" >"$folder/run.$$" &&
    chmod 700 "$folder/run.$$" && mv -f "$folder/run.$$" "$folder/run" || exit
mkdir -p "$runtime/on-boot" &&
    printf 'nohup %s boot </dev/null >/dev/null 2>&1 &\n' "$(quoted "$folder/run")" >"$runtime/on-boot/50-agent"
