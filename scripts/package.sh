#!/bin/sh
# Builds the release archive for this machine's platform, and prints its path.
set -eu

usage() {
  echo "Usage: scripts/package.sh [--output DIRECTORY] [--profile NAME | --binary FILE]" >&2
  exit 1
}

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
output=${CARGO_TARGET_DIR:-$root/target}/dist profile=release binary=''
while [ $# -gt 0 ]; do
  [ $# -ge 2 ] || usage
  case $1 in
    --output) output=$2 ;;
    --profile) profile=$2 ;;
    --binary) binary=$2 ;;
    *) usage ;;
  esac
  shift 2
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
from=$root
if [ -n "$binary" ]; then
  from=$scratch/given
  mkdir -p "$from/bin"
  cp -- "$binary" "$from/bin/crew"
fi

# The archive is an installation, less the note of where it came from.
sh "$root/install.sh" --from "$from" --prefix "$scratch/staged" --profile "$profile" --no-setup
rm "$scratch/staged/share/groundcrew/origin"
cp "$root/install.sh" "$scratch/staged/"

version=$("$scratch/staged/bin/crew" --version)
name=groundcrew-${version##* }-$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')
mv "$scratch/staged" "$scratch/$name"
mkdir -p -- "$output"
cd -- "$output"
tar -czf "$name.tar.gz" -C "$scratch" "$name"
if command -v sha256sum >/dev/null; then sha256sum "$name.tar.gz"; else shasum -a 256 "$name.tar.gz"; fi >"$name.tar.gz.sha256"
printf '%s\n' "$PWD/$name.tar.gz"
