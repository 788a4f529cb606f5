#!/usr/bin/env bash
# Installs each file that make.sh has made in an empty folder, and has it read a file from a server.
# Then it runs the tests with musl, as the static program has it.
# With --git it also installs the last commit from a git URL, which builds everything again.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
dist=$checkout/target/dist
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_STATE_HOME=$scratch/state XDG_DATA_HOME=$scratch/data

(cd "$dist" && sha256sum --check --quiet SHA256SUMS)
install "$dist"/baostream-*-linux static
seq 1000000 >original
./static serve original --listen 127.0.0.1:0 --no-access-log >address &
until url=$(grep -o 'http://[^ ]*' address); do
  jobs -r | grep -q .
  sleep 0.1
done

check_program() {
  "$1" get "$url" -o copy --quiet >/dev/null
  cmp original copy
  rm copy
}

check_static() {
  if ldd static 2>/dev/null | grep '=>'; then
    echo "the program needs those libraries" >&2
    return 1
  fi
  check_program ./static
}

check_deb() {
  mkdir -p root/var/lib/dpkg
  dpkg --root "$PWD/root" --force-not-root --force-script-chrootless --log dpkg.log --install "$dist"/*.deb
  check_program root/usr/bin/baostream
  gzip -t root/usr/share/man/man1/baostream-get.1.gz
  bash -n root/usr/share/bash-completion/completions/baostream
  grep -q '^ExecStart=/usr/bin/baostream' root/lib/systemd/system/baostream.service
}

check_wheel() {
  python3 -m venv venv
  venv/bin/pip install -q --disable-pip-version-check "$dist"/*.whl
  venv/bin/python -c 'import baostream, sys; sys.stdout.buffer.write(baostream.open(sys.argv[1]).read())' "$url" |
    cmp - original
}

check_npm_package() {
  npm install --silent --ignore-scripts --prefix . "$dist"/*.tgz
  node --input-type=module - "$url" <<'END'
import { writeFile } from "node:fs/promises";
import { open } from "baostream";
await writeFile("from-node", (await open(process.argv[2])).stream());
END
  cmp original from-node
}

# The standard library does some things differently there.
check_tests() (
  cd "$checkout"
  cargo test -q --locked --target "$(uname -m)-unknown-linux-musl" --features jemalloc
)

check_git() {
  cargo install -q --locked --root from-git --git "file://$checkout" baostream
  check_program from-git/bin/baostream
}

check_static
check_deb
check_wheel
check_npm_package
check_tests
if [ "${1:-}" = --git ]; then
  check_git
fi
echo "Every file of the release works."
