#!/usr/bin/env bash
# Installs the broker from git and from its package archive, and runs the real clients against each.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# A debug build in the tests' target directory finds the dependencies already compiled.
install_into() {
  # Or cargo takes the checkout's build of the broker for this one, and compiles nothing.
  cargo clean --package stompede
  cargo install --locked --debug --target-dir "$target" --root "$work/$1" "${@:2}"
}

install_into git --git "file://$PWD" stompede

cargo package --locked --allow-dirty --no-verify --package stompede
version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "stompede").version')
tar --extract --file "$target/package/stompede-$version.crate" --directory "$work"
install_into archive --path "$work/stompede-$version"
rm -r "$work/stompede-$version"

# The harness starts the broker in an empty directory.
for source in git archive; do
  STOMPEDE_BINARY=$work/$source/bin/stompede cargo test --workspace --test clients -- --ignored
done
