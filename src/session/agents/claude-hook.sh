#!/bin/sh
# Claude Code calls this from its hooks and its status line; crew reads what it leaves beside it.
# A hook's failure can block the agent, so this always succeeds.
here=$(dirname "$0")

save() {
    printf '%s\n' "$2" >"$here/$1.$$" && mv -f "$here/$1.$$" "$here/$1"
}

case $1 in
usage)
    report=$(cat)
    save cost.json "$report"
    case $report in *'"rate_limits"'*) save usage.json "$report" ;; esac
    # The user's own status line, if any.
    [ -z "$2" ] || printf '%s\n' "$report" | sh -c "$2"
    ;;
idle)
    # An interrupted turn has no hook of its own; any other reason to wait keeps its date.
    [ "$(cat "$here/activity")" != working ] || save activity interrupted
    ;;
*)
    cat >/dev/null
    save activity "$1"
    ;;
esac
exit 0
