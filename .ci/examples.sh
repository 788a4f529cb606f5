#!/usr/bin/env bash
# Runs the crates' example programs, which `cargo test` builds and does not run.
set -euo pipefail

built=${CARGO_TARGET_DIR:-target}/debug
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

for source in {encoding,store,server}/examples/*.rs; do
  name=$(basename "$source" .rs)
  if [ "$name" = read_range ]; then
    seq 100000 >"$scratch/file"
    hash=$("$built/baostream" publish "$scratch/file" | cut -d' ' -f1)
    "$built/examples/$name" "$hash" "$scratch/file" 500000 100 | cmp - <(head -c 500100 "$scratch/file" | tail -c 100)
  else
    "$built/examples/$name" >/dev/null
  fi
done
