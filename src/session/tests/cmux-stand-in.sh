#!/bin/sh
# A stand-in for the cmux CLI, which runs only on macOS. It follows cmux's documented commands and
# quirks, and keeps each workspace as a session of a private tmux server at CMUX_SOCKET_PATH.
# Statuses are appended to CMUX_SOCKET_PATH.status; CMUX_SOCKET_PATH.denied makes it refuse.
set -eu

backend() {
    tmux -u -f /dev/null -S "$CMUX_SOCKET_PATH" "$@"
}

fail() {
    echo "Error: $1" >&2
    exit 1
}

[ ! -e "$CMUX_SOCKET_PATH.denied" ] || fail "Access denied"

json='' ids='' force='' words='' window='' id='' description='' typed='' status=''
while [ $# -gt 0 ]; do
    case $1 in
    --json) json=yes ;;
    --force) force=yes ;;
    --id-format) ids=$2 && shift ;;
    --window) window=$2 && shift ;;
    --workspace) id=$2 && shift ;;
    --description) description=$2 && shift ;;
    --command) typed=$2 && shift ;;
    --name | --cwd | --focus) shift ;;
    -*) fail "unknown flag $1" ;;
    close) words="$words close" && id=$2 && shift ;;
    set-status) words="$words $1" && status=$3 && shift 2 ;;
    *) words="$words $1" ;;
    esac
    shift
done

case ${words# } in
list-windows)
    [ "$json$ids" = yesboth ] || fail "ids are only given with --json --id-format both"
    echo '[{"id":"FIRST-WINDOW"},{"id":"SECOND-WINDOW"}]'
    ;;
"workspace list")
    [ "$json$ids" = yesboth ] || fail "ids are only given with --json --id-format both"
    # A listing covers one window, and new workspaces go to the second.
    printf '{"workspaces":[{"id":"OWN","description":null,"selected":true}'
    [ "$window" != SECOND-WINDOW ] || backend list-sessions -F \
        ',{"id":"#{session_name}","description":"#{@description}","selected":#{?session_attached,true,false}#}' \
        2>/dev/null || true
    echo ']}'
    ;;
"workspace create")
    # The command is typed into a shell, which would outlive it.
    id=WORKSPACE-$$
    backend start-server \; set-option -s exit-empty off \; new-session -d -s "$id" -x 160 /bin/sh \; \
        set-option -t "=$id:" @description "$description" \; send-keys -t "=$id:" "$typed" Enter
    ;;
"workspace close")
    [ -n "$force" ] || fail confirmation_required
    backend kill-session -t "=$id"
    ;;
select-workspace) exec tmux -S "$CMUX_SOCKET_PATH" attach-session -t "=$id" ;;
set-status) printf '%s\n' "$status" >>"$CMUX_SOCKET_PATH.status" ;;
read-screen) backend capture-pane -p -t "=$id:" ;;
*) fail "unknown command$words" ;;
esac
