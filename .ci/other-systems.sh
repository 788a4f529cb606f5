#!/usr/bin/env bash
# Runs clippy on the code for macOS and Windows.
set -euo pipefail
cd "$(dirname "$0")/.."

options=()
for target in aarch64-apple-darwin x86_64-pc-windows-gnu; do
  rustup -q target add "$target"
  options+=(--target "$target")
  # Nothing is linked, so the libraries' C code goes to a compiler that does nothing.
  export "CC_${target//-/_}=true" "AR_${target//-/_}=true"
done
cargo clippy -q --locked "${options[@]}" "$@" -- -D warnings
