#!/bin/sh
# Runs crew's main job in a throwaway HOME: two todo.txt lines become two branches.
# The agent is a plain shell script, not an AI, so this needs no login and no network.
#
# Usage: docs/demo.sh            with the crew on PATH
#        CREW=target/debug/crew docs/demo.sh
set -eu

for program in "${CREW:-crew}" git tmux; do
  if ! command -v "$program" >/dev/null; then
    echo "demo: cannot find $program; install it first (CREW=path names a crew that is not on PATH)" >&2
    exit 1
  fi
done
crew=$(command -v "${CREW:-crew}")
case $crew in /*) ;; *) crew=$PWD/$crew ;; esac

demo=$(mktemp -d "${TMPDIR:-/tmp}/crew-demo.XXXXXX")
watcher=
clean_up() {
  if [ -n "$watcher" ]; then
    kill "$watcher" 2>/dev/null || true
    wait "$watcher" || true
  fi
  tmux -L demo kill-server 2>/dev/null || true
  # A session host may still be writing as it leaves.
  cd / && { rm -rf "$demo" 2>/dev/null || { sleep 2 && rm -rf "$demo"; }; }
}

unset XDG_CONFIG_HOME XDG_STATE_HOME XDG_CACHE_HOME XDG_DATA_HOME TMUX
unset GROUNDCREW_CONFIG GROUNDCREW_WORKSPACE GROUNDCREW_TASK_ID
export HOME="$demo/home" PATH="$demo/bin:$PATH" TMUX_TMPDIR="$demo" GROUNDCREW_TMUX_SOCKET=demo
trap clean_up EXIT
trap 'exit 1' HUP INT TERM

config=$HOME/.config/groundcrew
mkdir -p "$config" "$HOME/dev" "$demo/bin"
cd "$HOME"
heading() { printf '\n== %s\n' "$*"; }

git config --global user.name Demo
git config --global user.email demo@example.invalid
git init --quiet --initial-branch main "$demo/origin"
git -C "$demo/origin" commit --quiet --allow-empty --message "Begin"
git clone --quiet "$demo/origin" dev/web

cat >"$demo/bin/demo-agent" <<'AGENT'
#!/bin/sh
set -eu
crew progress "Reading the code"
cd web
printf '%s\n' "$1" >>CHANGES.txt
git add CHANGES.txt
git commit --quiet --message "$1"
crew artifact add "$(git branch --show-current)" --kind branch --repo web
crew done --message "Committed one change"
AGENT
chmod +x "$demo/bin/demo-agent"

cat >"$config/crew.config.jsonc" <<'CONFIG'
{
  "workspace": { "baseDirectory": "~/dev" },
  "agents": { "default": "demo", "profiles": { "demo": { "command": "demo-agent {{prompt}}" } } },
  "prompts": { "initial": "{{title}}" },
  "orchestrator": { "maximumInProgress": 1 },
  "presenter": "tmux",
  "notifications": { "enabled": false },
}
CONFIG

cat >"$config/todo.txt" <<'TODO'
(A) Fix the login redirect repo:web id:login
(B) Add a health check repo:web id:health
TODO

echo "The agent in this demo is a plain shell script, not an AI. Everything is removed at the end."
heading "todo.txt"
cat "$config/todo.txt"

heading "crew start --watch (one slot, so the second task starts when the first is done)"
"$crew" start --watch &
watcher=$!
seconds=0
until [ "$(grep -c status:in-review "$config/todo.txt")" = 2 ]; do
  seconds=$((seconds + 1))
  if [ "$seconds" -gt 45 ] || ! kill -0 "$watcher" 2>/dev/null; then
    echo "demo: the tasks did not finish; crew's own account follows" >&2
    "$crew" status >&2
    exit 1
  fi
  sleep 1
done

heading "crew status"
"$crew" status
heading "crew status login"
"$crew" status login
heading "todo.txt, as crew left it"
cat "$config/todo.txt"
heading "The branches to review"
git -C dev/web for-each-ref --format='%(refname:short)  %(subject)' refs/heads/crew
