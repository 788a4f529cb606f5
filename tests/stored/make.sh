#!/usr/bin/env bash
# Usage: make.sh PROGRAM FOLDER
# Has a release's PROGRAM write one of everything that users keep, and saves that as the new FOLDER.
# tests/network/stored/ checks that today's program opens each such folder whole, so a folder that
# has been committed is never changed. This needs curl, minio, python3 and ssh-keygen.
# shellcheck disable=SC2094
set -euo pipefail

program=$(realpath "$1")
mkdir "$2"
saved=$(realpath "$2")
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -r "$scratch"' EXIT
cd "$scratch"

unset "${!BAOSTREAM_@}" "${!AWS_@}" SSH_AUTH_SOCK
export XDG_DATA_HOME=$scratch/data XDG_STATE_HOME=$scratch/state NO_PROXY=127.0.0.1 no_proxy=127.0.0.1
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export AWS_ENDPOINT_URL=http://127.0.0.1:$port AWS_REGION=us-east-1
export AWS_ACCESS_KEY_ID=baostream-test AWS_SECRET_ACCESS_KEY=not-a-real-secret

baostream() { "$program" "$@"; }
first_word() { cut -d' ' -f1; }
text() { seq -f "$1 %g" "$2"; }

# Waits until a command succeeds, for as long as the last job lives.
await() {
  until "$@" >/dev/null 2>&1; do
    kill -0 $!
    sleep 0.05
  done
}

# Starts a server, which is at $server until `stop`.
serve() {
  rm -f ready
  "$program" serve --listen 127.0.0.1:0 --no-access-log "$@" >ready &
  server_id=$!
  await test -s ready
  server=$(first_word <ready | cut -d/ -f1-3)
}

stop() {
  kill "$server_id"
  wait "$server_id"
}

# Kills a publisher once the command given shows its checkpoint of the log, which leaves its run.
kill_when_signed() {
  signed() { "$@" | grep "$(baostream hash --no-names log)"; }
  await signed "$@"
  kill -KILL $!
  wait $! || true
}

# tests/network/stored/mod.rs has the same originals.
originals() {
  mkdir -p v1/bin build dropped
  text readme 3 >v1/readme
  text tool 50 >v1/bin/tool
  chmod +x v1/bin/tool
  text large 7000 >v1/large
  cp -r v1 v2
  { echo new && cat v1/large; } >v2/large
  ln -s bin/tool v2/latest
  mkdir v2/cache
  text report 20 >build/report
  text dropped 5 >dropped/file
  for name in admins shared; do text $name 10 >$name; done
  text log 5000 >log
  text upload 3000 >upload
  text image 40000 >image
  printf '%s\n' "ann write ann-secret" "bob write bob-secret" "root admin root-secret" >tokens
  for name in ann bob root site; do echo $name-secret >$name; done
  ssh-keygen -q -t ed25519 -N '' -C '' -f key
}

# What a store can have before it has a named uploader.
fill() {
  baostream store add admins --store "$1"
  baostream store add v2 --archive --name www --from v1 --store "$1"
  baostream store rm "$(baostream store add dropped --store "$1" | first_word)" --store "$1"
}

# A publisher refuses to sign a feed whose name it remembers from another place.
forget_feeds() { rm -rf "$scratch/state"; }

fill_as_a_team() {
  forget_feeds
  serve --store "$1" --tokens tokens --upload-expiry 100y
  baostream push shared "$server" --token-file ann
  baostream push shared "$server" --token-file bob
  baostream push build "$server" --token-file bob --feed nightly --identity key
  "$program" push log "$server" --token-file ann --feed log --identity key --follow &
  kill_when_signed curl -fsS "$server/feeds/log"

  tus() { curl -fsS --oauth2-bearer ann-secret -H 'Tus-Resumable: 1.0.0' "$@"; }
  metadata="hash $(baostream hash --no-names upload | tr -d '\n' | base64 -w0),name $(printf upload | base64)"
  tus -X POST "$server/uploads" -H "Upload-Length: $(wc -c <upload)" -H "Upload-Metadata: $metadata" \
    -w '%header{location}\n' >"$2"
  head -c 20000 upload | tus -X PATCH "$server$(cat "$2")" -H 'Upload-Offset: 0' \
    -H 'Content-Type: application/offset+octet-stream' --data-binary @-
  stop
}

s3() {
  curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
    -H "x-amz-content-sha256: $(sha256sum </dev/null | first_word)" "$AWS_ENDPOINT_URL/$1" "${@:2}"
}

save_bucket() {
  for key in $(s3 bucket | grep -oP '(?<=<Key>)[^<]+'); do
    s3 "bucket/$key" --create-dirs -o "$saved/$1/$key"
  done
}

stores() {
  fill "$saved/disk"
  fill_as_a_team "$saved/disk" "$saved/disk.upload"
  # Empty room, which a store makes again.
  rm "$saved/disk/baostream.reserve"

  HOME=$scratch MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY \
    MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
    minio server --quiet --address "127.0.0.1:$port" minio &
  await s3 bucket -X PUT
  fill s3://bucket
  save_bucket bucket-without-holds
  fill_as_a_team s3://bucket "$saved/bucket.upload"
  save_bucket bucket
}

sites() {
  forget_feeds
  baostream publish v1 --out "$saved/site" --feed stable --identity key
  cp "$saved/site/feeds/stable" "$saved/earlier.feed"
  baostream publish v2 --archive --from v1 --out "$saved/site" --feed stable --identity key --expires 100y
  "$program" publish log --out "$saved/site" --feed log --identity key --follow &
  kill_when_signed cat "$saved/site/feeds/log"

  cp v2/large "$saved/site/large"
  baostream publish "$saved/site/large" --from v1/large
}

# Starts a static host of all that is saved, which is at $host.
host() {
  python3 -u -m http.server --bind 127.0.0.1 --directory "$saved" 0 >host 2>/dev/null &
  await grep -q http: host
  host=$(grep -oP 'http:[^)]+(?=/)' host)
}

remembered_sequences() {
  XDG_STATE_HOME=$saved/reader baostream get -r "$host/site/feeds/stable" --signer key.pub -o app

  # Only a sequence that is ahead of every clock shows whether a publisher remembers it.
  baostream publish admins --out ahead --feed ahead --identity key
  head -n 1 ahead/feeds/ahead | sed -E 's/"sequence":[0-9]+/"sequence":4000000000000000/' >statement
  ssh-keygen -q -Y sign -f key -n baostream-feed statement
  cat statement statement.sig >ahead/feeds/ahead
  XDG_STATE_HOME=$saved/publisher baostream publish admins --out ahead --feed ahead --identity key
}

# A feed with two releases, each signed by another key that the root has certified.
certified_keys() {
  for serial in 1 2; do
    ssh-keygen -q -t ed25519 -N '' -C '' -f signing$serial
    ssh-keygen -q -s key -I signing$serial -n baostream-feed -z $serial signing$serial.pub
  done
  cp signing* "$saved"
  baostream publish admins --out "$saved/certified" --feed daily --identity signing1
  baostream publish shared --out "$saved/certified" --feed daily --identity signing2
  XDG_STATE_HOME=$saved/certified-reader baostream get "$host/certified/feeds/daily" --signer key.pub -o daily
}

# Its one place is the folder beside it, so that no test contacts a port of this run.
pin() {
  mkdir "$saved/pinned"
  cp -r v1 "$saved/pinned"
  baostream publish "$saved/pinned/v1"
}

cache() {
  baostream get "$host/pinned/v1/large" --checksum "$(sha256sum <v1/large | first_word)" --store "$saved/cache" -o large
  baostream get -r "$host/site/feeds/stable" --signer key.pub --store "$saved/cache" -o cached
  rm "$saved/cache/baostream.reserve"
}

unfinished_download() {
  hash=$(baostream store add image --store rotten | first_word)
  printf X | dd of="rotten/blobs/$hash" bs=1 seek=300000 conv=notrunc status=none
  serve --store rotten
  baostream get "$server/blobs/$hash" -o copy || [ $? = 3 ]
  stop
  cp copy.baostream.part "$saved/image.baostream.part"
}

signed_links() {
  sign() { baostream sign "http://127.0.0.1:1/$1" --token-file site --expires 100y "${@:2}" | cut -d/ -f4-; }
  sign "blobs/$(baostream hash --no-names admins)/admins" >"$saved/blob.link"
  sign "dirs/$(baostream hash -r --archive --no-names v2)/readme" -r >"$saved/directory.link"
}

originals
cp key key.pub "$saved"
stores
sites
host
remembered_sequences
certified_keys
pin
cache
unfinished_download
signed_links
# These name folders of this run, and mean nothing on another machine.
rm -r "$saved/reader/baostream/folders" "$saved"/publisher/baostream/signed/*.note
find "$saved" -type d -empty -delete
