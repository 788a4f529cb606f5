# shellcheck shell=bash disable=SC2034,SC2094
# What the manual's examples take for granted. They run after this, in a scratch folder that
# the host $STATIC serves.

set -o pipefail
trap 'jobs -p | xargs -r kill; wait' EXIT
export BAOSTREAM_LISTEN=0

# A server or a mount goes to the background, and a publisher that follows a file is stopped at once.
# A mount that records is stopped after the command $RUN.
# The URL or hash that a command prints is $URL or $HASH from then on.
baostream() {
  case $* in
  serve*)
    : >ready
    started ready "$@" >>ready
    read -r URL _ <ready
    SERVER=$(cut -d/ -f1-3 <<<"$URL")
    HASH=$(cut -d/ -f5 <<<"$URL")
    ;;
  publish\ [!-]*--follow) started feeds/log "$@" && kill -INT $! && wait $! ;;
  publish*) HASH=$(env baostream "$@" | cut -d' ' -f1) ;;
  mount*--record*) started mounted.log "$@" >mounted.log && $RUN && kill $! && wait $! ;;
  mount*) started mounted.log "$@" >mounted.log ;;
  play*--player*) env baostream "$@" ;;
  play*) env baostream "$@" --player mpv ;;
  push*) URL=$(env baostream "$@" | cut -d' ' -f1) ;;
  *) env baostream "$@" ;;
  esac
}

# Starts a command in the background, and waits until it has written to the file $1.
started() {
  env baostream "${@:2}" &
  until [ -s "$1" ]; do kill -0 $! && sleep 0.01 || return; done
}

# A player that keeps what it is given, and a build that prints a log.
mkdir bin
printf '#!/bin/sh\nexec curl -fsS "$@" -o played\n' >bin/mpv
printf '#!/bin/sh\nseq 1000\n' >bin/make
chmod +x bin/*
PATH=$PWD/bin:$PATH

# Writes files, each with a content of its own.
files() {
  for name; do
    mkdir -p "$(dirname "$name")"
    seq -f "$name %g" 20000 >"$name"
  done
}

# Makes a signer's key, and has $STATIC serve what is published to site/.
site() {
  ssh-keygen -q -N '' -t ed25519 -f release.key
  ln -s site/blobs site/feeds .
}
