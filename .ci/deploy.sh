#!/usr/bin/env bash
# Checks the files in deploy/ that no test runs. It needs target/debug/baostream.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

cp -r deploy "$scratch/"
touch "$scratch/deploy/write.token"
S3_SECRET=unused docker-compose -f "$scratch/deploy/compose.yaml" config -q

sed "s|/usr/local/bin|$PWD/target/debug|" deploy/baostream.service >"$scratch/baostream.service"
# It only warns of a setting that it does not know, so any output is a failure.
report=$(systemd-analyze verify "$scratch/baostream.service" 2>&1) && [ -z "$report" ] && exit
echo "$report"
exit 1
