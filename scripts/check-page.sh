#!/bin/sh
# Lints the review page's scripts and styles, and checks the scripts' types. Only this check needs
# Node, which scripts/test.sh installs.
set -eu
cd "$(dirname "$0")/../src/web"

set -- eslint@10.17.0 @eslint/js@10.0.1 @eslint/css@2.0.1 globals@17.15.1 typescript@7.1.2
tools=${XDG_CACHE_HOME:-$HOME/.cache}/groundcrew-test-tools
linters=$tools/page-linters
export PATH="$linters/node_modules/.bin:$tools/node/bin:$PATH" NODE_PATH="$linters/node_modules"

# The stamp is written last, so an interrupted install starts over.
if [ "$(cat "$linters/.versions" 2>/dev/null)" != "$*" ]; then
    rm -rf "$linters"
    npm install --prefix "$linters" --ignore-scripts --no-audit --no-fund --loglevel error "$@"
    echo "$*" >"$linters/.versions"
fi

eslint --max-warnings 0 .
tsc --project .
