#!/bin/sh
# Type-checks crew for Apple Silicon, on Linux. It links nothing, so it needs no SDK.
# It takes its compiler from conda-forge, where the macOS standard library comes in a matching version.
set -eu
cd "$(dirname "$0")/.."

rust=1.96.0
target=aarch64-apple-darwin
toolchain=${XDG_CACHE_HOME:-$HOME/.cache}/groundcrew-test-tools/rust-$rust-macos

# The stamp is written last, so an interrupted install starts over.
if [ ! -e "$toolchain/.installed" ]; then
    rm -rf "$toolchain"
    micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge "rust=$rust" "rust-std-$target=$rust"
    touch "$toolchain/.installed"
fi

# Naming the libraries that these crates link skips their build scripts, which would compile C.
ring=$(sed -n '/^name = "ring"$/{n;s/^version = "\(.*\)"$/\1/p;}' Cargo.lock | tr . _)
set --
for library in git2 onig z "ring_core_${ring}_"; do
    set -- "$@" --config "target.$target.$library.rustc-link-lib=[]"
done

PATH=$toolchain/bin:$PATH RUSTFLAGS='-D warnings' \
    cargo check --locked --target "$target" --target-dir target/macos --package groundcrew "$@"
