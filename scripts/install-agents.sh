#!/bin/sh
# Installs what the scenarios drive: pinned Claude Code, Codex and pi, a Node that runs them, zellij,
# uv, Gitea and PostgreSQL. Needs micromamba. Does nothing when all is in place.
set -eu

node=24
zellij=0.43.1
uv=0.12.21
gitea=1.25.5
postgresql=18.6
claude=2.1.358
codex=0.177.3
pi=1.10.0

tools=${XDG_CACHE_HOME:-$HOME/.cache}/groundcrew-test-tools

# A directory counts only once its stamp is written, so an interrupted install starts over.
current() {
    [ "$(cat "$tools/$1/.versions" 2>/dev/null)" = "$2" ]
}

from_conda() {
    current "$1" "$2" && return
    command -v micromamba >/dev/null || {
        echo "micromamba is needed to install $2; install it and run $0 again" >&2
        exit 1
    }
    rm -rf "${tools:?}/$1"
    micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "$2"
    echo "$2" >"$tools/$1/.versions"
}

mkdir -p "$tools"
from_conda node "nodejs=$node"
from_conda zellij "zellij=$zellij"
from_conda uv "uv=$uv"
from_conda gitea "gitea=$gitea"
from_conda postgresql "postgresql=$postgresql"

set -- "@anthropic-ai/claude-code@$claude" "@openai/codex@$codex" "@earendil-works/pi-coding-agent@$pi"
if ! current agents "$*"; then
    rm -rf "${tools:?}/agents"
    PATH=$tools/node/bin:$PATH npm install --global --prefix "$tools/agents" --no-audit --no-fund --loglevel error "$@"
    echo "$*" >"$tools/agents/.versions"
fi
