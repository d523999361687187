#!/bin/sh
# Installs crew and sets it up. `crew upgrade` runs a built-in copy of this script.
set -eu

usage() {
  cat <<'USAGE'
Usage: install.sh [options]

  --from SOURCE      a checkout, a git URL, or a release archive (a path or URL ending in
                     .tar.gz, with its .sha256 beside it). Default: where this script is
  --ref NAME         the tag or branch to build from a git URL
  --prefix DIR       install into DIR/bin and DIR/share. Default: ~/.local
  --profile NAME     the cargo profile to build with. Default: release
  --expect VERSION   install only this version; 5 stands for any 5.x.y
  --yes              ask nothing, and accept every default
  --start            go on to `crew start --watch`
  --no-setup         install crew alone: no system packages, no `crew init`
USAGE
}

say() { printf '%s\n' "$*" >&2; }
fail() { say "install.sh: $*"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }

from=$(dirname -- "$0") ref='' prefix=$HOME/.local profile=release expect='' yes='' start='' setup=1
while [ $# -gt 0 ]; do
  case $1 in
    --from | --ref | --prefix | --profile | --expect)
      [ -n "${2-}" ] || fail "$1 needs a value; see --help"
      case $1 in
        --from) from=$2 ;;
        --ref) ref=$2 ;;
        --prefix) prefix=$2 ;;
        --profile) profile=$2 ;;
        --expect) expect=$2 ;;
      esac
      shift
      ;;
    --yes | -y) yes=1 ;;
    --start) start=1 ;;
    --no-setup) setup='' ;;
    --help | -h) usage; exit ;;
    *) fail "unknown option $1; see --help" ;;
  esac
  shift
done

offer_missing_programs() {
  missing=''
  has git || missing="$missing git"
  has tmux || has zellij || has cmux || missing="$missing tmux"
  [ "$(uname -s)" != Linux ] || has bwrap || missing="$missing bubblewrap"
  [ -n "$missing" ] || return 0

  if has apt-get; then command="apt-get update -q && apt-get install -qy$missing"
  elif has dnf; then command="dnf install -y$missing"
  elif has pacman; then command="pacman -S --needed --noconfirm$missing"
  elif has apk; then command="apk add$missing"
  elif has brew; then command="brew install$missing"
  else say "crew needs:$missing. Install that with your package manager."; return 0
  fi
  if [ -z "$yes" ]; then
    answer=no
    if [ -t 0 ]; then
      printf 'crew needs:%s. Run "%s"? [Y/n] ' "$missing" "$command" >&2
      read -r answer || answer=no
    fi
    case $answer in '' | [Yy]*) ;; *) say "Not installed. Later, run: $command"; return 0 ;; esac
  fi
  if [ "$(id -u)" = 0 ] || [ "${command%% *}" = brew ]; then sh -c "$command"
  else sudo ${yes:+-n} sh -c "$command"
  fi || say "That did not work. As root, run: $command"
}

# Sets $binary.
build() {
  has cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  has cargo || fail "building needs Rust; install it with rustup, or install a release archive with --from"
  has cc || fail "building needs a C compiler; install build-essential, gcc or Xcode's command line tools"
  say "Building crew; the first time takes a few minutes."
  (cd -- "$1" && cargo build --locked --package groundcrew --profile "$profile" \
    --message-format json-render-diagnostics) >"$scratch/build.json" || fail "the build failed; cargo says why above"
  binary=$(sed -n 's|.*"executable":"\([^"]*/crew\)".*|\1|p' "$scratch/build.json")
}

fetch() {
  case $1 in
    http://* | https://*)
      has curl || fail "downloading needs curl; install it, or download the archive and its .sha256 yourself"
      curl --fail --silent --show-error --location --output "$2" -- "$1" ;;
    *) cp -- "${1#file://}" "$2" ;;
  esac
}

# Sets $binary.
unpack() {
  fetch "$1" "$scratch/archive" || fail "cannot get the archive $1"
  fetch "$1.sha256" "$scratch/checksum" || fail "an archive is installed only with its checksum; put that at $1.sha256"
  actual=$(if has sha256sum; then sha256sum; else shasum -a 256; fi <"$scratch/archive")
  [ "${actual%% *}" = "$(head -c 64 "$scratch/checksum")" ] ||
    fail "the archive does not match its checksum, so nothing was installed; get a fresh copy of $1"
  mkdir "$scratch/release"
  tar -xzf "$scratch/archive" -C "$scratch/release" --strip-components 1
  binary=$scratch/release/bin/crew
}

absolute() { (CDPATH='' cd -- "$1" && pwd); }

[ -z "$setup" ] || offer_missing_programs
mkdir -p -- "$prefix/bin" "$prefix/share/groundcrew" || fail "cannot write to $prefix; choose another place with --prefix"
prefix=$(absolute "$prefix")
scratch=$(mktemp -d)
staged=$prefix/bin/.crew.$$
trap 'rm -rf "$scratch" "$staged"' EXIT
trap 'exit 130' INT TERM HUP

if [ "${from%.tar.gz}" != "$from" ]; then
  kind=archive
  [ ! -f "$from" ] || from=$(absolute "$(dirname -- "$from")")/$(basename -- "$from")
  unpack "$from"
elif [ -f "$from/bin/crew" ]; then
  kind=directory from=$(absolute "$from")
  binary=$from/bin/crew
elif [ -f "$from/Cargo.toml" ] && [ -z "$ref" ]; then
  kind=directory from=$(absolute "$from")
  build "$from"
else
  kind=git
  [ ! -d "$from" ] || from=file://$(absolute "$from")
  has git || fail "installing from $from needs git"
  git -c advice.detachedHead=false clone --quiet --depth 1 ${ref:+--branch "$ref"} -- "$from" "$scratch/checkout" ||
    fail "--from takes a checkout, a git URL or a release archive, and git cannot clone $from"
  build "$scratch/checkout"
fi

# Staged beside its place, so that the rename is atomic and a running crew keeps its own file.
cp -- "$binary" "$staged"
chmod 755 "$staged"
version=$("$staged" --version) || fail "this crew does not run on this machine; build it from a checkout"
version=${version##* }
case $version. in
  "${expect:-$version}".*) ;;
  *) fail "found version $version where $expect was expected, so nothing was installed; to take it, run: crew upgrade $version" ;;
esac
"$staged" manual --install "$prefix/share"
printf '%s %s\n' "$kind" "$from" >"$prefix/share/groundcrew/origin"
mv -f -- "$staged" "$prefix/bin/crew"
rm -rf "$scratch"
say "Installed crew $version at $prefix/bin/crew"

[ -n "$setup" ] || exit 0
if [ "$(command -v crew)" != "$prefix/bin/crew" ]; then
  say "To type plain \`crew\`, add this to your shell's profile: export PATH=\"$prefix/bin:\$PATH\""
fi
"$prefix/bin/crew" init ${yes:+--yes}
[ -z "$start" ] || exec "$prefix/bin/crew" start --watch
