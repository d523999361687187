#!/bin/sh
# Installs the independent client that the workflow scenarios drive the MCP server with: the
# official TypeScript SDK, pinned. Run install-agents.sh first, for its Node.
set -eu

package=@modelcontextprotocol/sdk@1.32.3
tools=${XDG_CACHE_HOME:-$HOME/.cache}/groundcrew-test-tools
client=$tools/mcp-client

# The stamp is written last, so an interrupted install starts over.
if [ "$(cat "$client/.versions" 2>/dev/null)" != "$package" ]; then
    rm -rf "$client"
    PATH=$tools/node/bin:$PATH npm install --prefix "$client" --ignore-scripts --no-audit --no-fund --loglevel error "$package"
    echo "$package" >"$client/.versions"
fi
