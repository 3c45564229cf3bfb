# shellcheck shell=bash
# An OIDC provider, for the tests of logins. They skip without it. Release 9 needs Node 22.
folder=$SKYPLAN_TEST_TOOLS/oidc
if [ ! -d "$folder/node_modules/oidc-provider" ] && command -v npm >/dev/null; then
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" oidc-provider@8.8.1
fi
