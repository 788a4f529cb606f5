#!/usr/bin/env bash
# Makes a release in target/dist: a static Linux program, a Debian package of it, the Python wheel,
# the npm package, and SHA256SUMS. It needs rustup, Node.js, Python, dpkg-deb, make and musl-gcc.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

version=$(cargo pkgid baostream | sed 's/.*[#@]//')
target=$(uname -m)-unknown-linux-musl
out=$PWD/target/dist
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# Panic messages name source files, and would give away the builder's folders.
export RUSTFLAGS="--remap-path-prefix=$PWD=. --remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
export CFLAGS="-ffile-prefix-map=${CARGO_HOME:-$HOME/.cargo}=cargo"
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH

make_program() {
  # jemalloc refuses to run on pages larger than it was built for, and ARM kernels have up to 64 KiB.
  if [ "$(uname -m)" != x86_64 ]; then
    export JEMALLOC_SYS_WITH_LG_PAGE=16
  fi
  cargo build --locked --release --target "$target" --package baostream --features jemalloc \
    --target-dir target/releasing
  program=$out/baostream-$version-$(uname -m)-linux
  install -s "target/releasing/$target/release/baostream" "$program"
}

make_deb() {
  local root=$scratch/deb
  local share=$root/usr/share
  local doc=$share/doc/baostream
  install -D "$program" "$root/usr/bin/baostream"
  mkdir -p "$share"/{man,bash-completion/completions,fish/vendor_completions.d,zsh/vendor-completions} \
    "$doc/examples" "$root/lib/systemd/system" "$root/DEBIAN"
  "$program" man "$share/man/man1"
  gzip -9n "$share"/man/man1/*
  "$program" completions bash >"$share/bash-completion/completions/baostream"
  "$program" completions fish >"$share/fish/vendor_completions.d/baostream.fish"
  "$program" completions zsh >"$share/zsh/vendor-completions/_baostream"
  sed 's|/usr/local/bin/|/usr/bin/|; 1d' deploy/baostream.service >"$root/lib/systemd/system/baostream.service"
  cp deploy/baostream.service.d/* "$doc/examples"
  cp -r README.md CHANGELOG.md docs "$doc"
  {
    cat LICENSE-MIT LICENSE-APACHE
    printf '\nThe program contains musl (MIT), jemalloc (BSD-2-Clause) and these libraries, under their own licences:\n\n'
    cargo tree --locked --package baostream --features jemalloc --target "$target" --edges normal,no-proc-macro \
      --prefix none --no-dedupe --format '{p}: {l}' | grep -v '^baostream' | sort -u
  } >"$doc/copyright"

  # The service is installed but not enabled, since it needs a token first.
  install release/reload-systemd.sh "$root/DEBIAN/postinst"
  install release/reload-systemd.sh "$root/DEBIAN/postrm"
  install release/stop-service.sh "$root/DEBIAN/prerm"
  cat >"$root/DEBIAN/control" <<END
Package: baostream
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-The baostream project}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk --apparent-size "$root" | cut -f1)
Recommends: ca-certificates
Suggests: fuse3
Section: net
Priority: optional
Description: verified downloads and streaming from untrusted hosts
 baostream downloads, streams and mounts files from any web server or bucket,
 and checks the bytes against a hash before it hands them over.
END
  dpkg-deb --root-owner-group -Zxz --build "$root" "$out"
}

# zig links against an old glibc, so that the wheel installs on more than the builder's system.
make_wheel() {
  python3 -m venv "$scratch/venv"
  "$scratch/venv/bin/pip" install -q --disable-pip-version-check -c python/requirements.txt 'maturin[zig]'
  PATH="$scratch/venv/bin:$PATH" maturin build --locked --release --zig --compatibility manylinux_2_28 \
    --manifest-path python/Cargo.toml --target-dir target/releasing --out "$out"
}

# RUSTFLAGS would replace the flags in web/.cargo/config.toml, while this variable adds to them.
make_npm_package() (
  export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS=$RUSTFLAGS
  unset RUSTFLAGS
  cd web
  npm ci --ignore-scripts
  npm pack --pack-destination "$out"
)

rustup target add "$target" wasm32-unknown-unknown
rm -rf "$out"
mkdir -p "$out"
make_program
make_deb
make_wheel
make_npm_package
(cd "$out" && sha256sum baostream* >SHA256SUMS && cat SHA256SUMS)
