#!/usr/bin/env bash
# Builds the tests for Windows and runs them under Wine. Its arguments choose among the tests.
# It installs what it needs (on Debian). `.ci/run` leaves it out, since it builds everything again.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(gcc-mingw-w64-x86-64-win32 nasm wine wine64)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}" >/dev/null
fi
rustup -q target add x86_64-pc-windows-gnu

export WINEPREFIX=$PWD/target/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=/usr/lib/wine/wine64
if [ ! -d "$WINEPREFIX" ]; then
  mkdir -p target
  /usr/lib/wine/wine64 wineboot --init
fi

# Rust takes random bytes from a library that Wine 8 lacks.
random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
[ -f "$random" ] || x86_64-w64-mingw32-gcc -shared -x c - -o "$random" -ladvapi32 <<'END'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T len) { return RtlGenRandom(bytes, len); }
END

skipped=(
  # Wine 8 refuses the settings with which Windows is asked to check a certificate.
  transport::a_certificate_for_another_name_gets_no_advice_to_trust_it
  transport::a_servers_own_certificate_is_accepted_as_that_very_one
  transport::tls_needs_a_trusted_certificate_and_speaks_http_2
  # The test itself renames a file over an open one, which Wine 8 does not allow.
  feeds::growing::a_source_that_shrinks_or_is_replaced_stops_the_publisher
  # Wine 8 deletes an open file only when it is closed, and shows no sign of that until then.
  behaviour::holds::damage_is_named_and_adding_again_repairs_it
  disk::any_unchanged_twin_serves_a_blob_in_place
  # Wine's sockets have Linux's long queue of unsent bytes, without the option that shortens it.
  connections::a_steady_reader_at_16_kb_a_second_is_not_stalled
)
cargo test --target x86_64-pc-windows-gnu --tests --no-fail-fast -- "${skipped[@]/#/--skip=}" "$@"
