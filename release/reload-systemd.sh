#!/bin/sh
# The Debian package's postinst and postrm: systemd learns that the unit has come, changed or gone.
set -e
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi
