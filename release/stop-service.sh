#!/bin/sh
# The Debian package's prerm. An upgrade leaves the service running, and a removal leaves its store.
set -e
if [ "$1" = remove ] && [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
  systemctl disable --now baostream.service
fi
