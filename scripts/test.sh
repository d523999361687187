#!/bin/sh
# Runs every test, after installing what they need. Arguments go to the test binaries, so
# `scripts/test.sh dispatch::` runs the tests whose names contain that.
#
# With --quick first, it installs nothing, and runs the tests that start no agent: those of each
# crate, and the repository's rules.
set -eu
cd "$(dirname "$0")/.."

# The tests spend most of their time waiting on other processes.
export RUST_TEST_THREADS="${RUST_TEST_THREADS:-4}"

if [ "${1-}" = --quick ]; then
    shift
    cargo build --locked --workspace
    cargo test --locked --workspace --no-fail-fast --lib \
        --test config --test confinement --test session --test v1 --test workspace \
        -- --skip real_dialogs:: --skip real_headless:: --skip zellij "$@"
    [ $# -gt 0 ] || cargo test --locked --workspace --test scenarios -- rules::
    exit
fi

tools=${XDG_CACHE_HOME:-$HOME/.cache}/groundcrew-test-tools

# Each program, and the Debian package that has it.
missing=
for pair in cc:build-essential git:git tmux:tmux bwrap:bubblewrap jq:jq curl:curl ssh:openssh-client \
    perl:perl ps:procps openssl:openssl faketime:faketime zsh:zsh fish:fish ip:iproute2 \
    shellcheck:shellcheck git-lfs:git-lfs git-crypt:git-crypt python3:python3 mvn:maven \
    javac:default-jdk-headless chromedriver:chromium-driver; do
    command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
# Maven's scenario serves these as its repository.
for pair in junit/junit:junit4 org/apache/maven/plugins/maven-compiler-plugin:libmaven-compiler-plugin-java \
    org/apache/maven/plugins/maven-resources-plugin:libmaven-resources-plugin-java \
    org/apache/maven/plugins/maven-surefire-plugin:libsurefire-java; do
    [ "$(uname)" != Linux ] || [ -d "/usr/share/maven-repo/${pair%:*}" ] || missing="$missing ${pair#*:}"
done
if [ -n "$missing" ]; then
    as_root=
    [ "$(id -u)" = 0 ] || as_root=sudo
    if ! command -v apt-get >/dev/null || ! command -v "${as_root:-env}" >/dev/null; then
        echo "Install these (Debian's names) and run $0 again:$missing" >&2
        exit 1
    fi
    echo "Installing$missing"
    $as_root apt-get update -qq
    # shellcheck disable=SC2086 # One word for each package.
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing >/dev/null
fi
for program in cargo micromamba; do
    command -v "$program" >/dev/null || {
        echo "Install $program and run $0 again: cargo comes with rustup, and micromamba fetches zellij, uv, Gitea, PostgreSQL and Node" >&2
        exit 1
    }
done

# One test needs reftable, which came with git 2.45.
case $(git --version) in
"git version 2."[0-3][0-9].* | "git version 2.4"[0-4].*)
    [ -x "$tools/git/bin/git" ] || micromamba create --quiet --yes --prefix "$tools/git" --channel conda-forge git
    PATH=$tools/git/bin:$PATH
    ;;
esac

scripts/install-agents.sh
scripts/install-mcp-client.sh

# The scenarios start the built binary. Built with the tests, it shares their dependencies' features,
# so no crate is compiled twice.
cargo build --locked --workspace --bins --tests
cargo test --locked --workspace --no-fail-fast -- "$@"
