# shellcheck shell=sh disable=SC2154 # common.sh comes first
# Brings the working folder to a commit, and leaves the files that git does not track: git.sh URL REF
url=$1 ref=${2:-HEAD}
has git || fail "git is not installed" 127
mkdir -p "$HOME/sky_workdir" && cd "$HOME/sky_workdir" || exit
export GIT_TERMINAL_PROMPT=0 SKYPLAN_SECRETS="$runtime/secrets"
if [ -f "$SKYPLAN_SECRETS/GIT_SSH_KEY" ]; then
    # ssh refuses a key with no last newline, which a shell's $(...) strips.
    key=$runtime/git-key.$$
    trap 'rm -f "$key"' EXIT
    (umask 077 && { cat "$SKYPLAN_SECRETS/GIT_SSH_KEY" && echo; } >"$key") || exit
fi
: "${GIT_SSH_COMMAND:=ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new${key:+ -i $(quoted "$key")}}"
export GIT_SSH_COMMAND

fetching() {
    # shellcheck disable=SC2016 # for the helper's shell
    [ ! -f "$SKYPLAN_SECRETS/GIT_TOKEN" ] || set -- -c credential.helper= -c \
        'credential.helper=!f() { echo username=x-access-token; printf password=; cat "$SKYPLAN_SECRETS/GIT_TOKEN"; echo; }; f' "$@"
    git "$@"
}

[ -e .git ] || git init -q . || exit
git config remote.origin.url "$url" && git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*' || exit
if fetching fetch -q --force origin -- "$ref" 2>/dev/null; then
    commit=FETCH_HEAD
else
    # A short hash, or a server that hands out only branches and tags.
    fetching fetch -q --force --tags origin || exit
    case $ref in *[!0-9a-f]*) false ;; *) commit=$(git rev-parse -q --verify "$ref^{commit}") ;; esac ||
        fail "the repository has no branch, tag or commit \"$ref\""
fi
git checkout -q --force --detach "$commit" || exit
[ ! -f .gitmodules ] || { git submodule -q sync --recursive && fetching submodule -q update --init --recursive --force; } || exit
[ ! -f "$runtime/container/control" ] || [ -n "${SKYPLAN_CONTAINER:-}" ] || sh "$runtime/container/control" lend || exit
git rev-parse --short HEAD
