#!/usr/bin/env bash
# Checks the files in deploy/ that no test runs. It needs target/debug/baostream.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

cp -r deploy "$scratch/"
touch "$scratch/deploy/write.token"
S3_SECRET=unused docker-compose -f "$scratch/deploy/compose.yaml" config -q

unit=$scratch/deploy/baostream.service
sed -i "s|/usr/local/bin|$PWD/target/debug|" "$unit"
# It reads the drop-ins too. It only warns of a setting that it does not know, so any
# output is a failure.
if ! report=$(systemd-analyze verify "$unit" 2>&1) || [ -n "$report" ]; then
  echo "$report"
  exit 1
fi
