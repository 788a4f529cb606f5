//! Runs the blocks of shell commands in the README and the manual.

use super::{block, shell};
use crate::*;
use baostream_harness::{Host, s3::S3};

/// A page, the words with which a block of it starts, and what to run before and after that.
type Example = (&'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
pub const EXAMPLES: &[Example] = &[
    ("README.md", "baostream serve", "files movie.mp4", "cmp movie.mp4 copy.mp4"),
    ("README.md", "baostream publish movie", "files movie.mp4; baostream publish movie.mp4; rm *.obao", "cmp movie.mp4 played"),
    ("README.md", "baostream get", "files os.iso; HEX=$(sha256sum os.iso | cut -c-64); cd bin", "cmp os.iso ../os.iso"),
    ("README.md", "baostream pin", "files model.safetensors", "cmp model.safetensors copy.safetensors"),
    ("pins.md", "printf", "files model/config.json model/model.safetensors; cd bin", "diff -r model ../model"),
    ("pins.md", "baostream pin s3", "files a; baostream publish a --out s3://manual/sales; exec >out", "grep -q obao out"),
    ("pins.md", "baostream publish", "files videos/a.mp4", "cmp videos/a.mp4 played"),
    ("README.md", "baostream mount", "files model/a; baostream publish model", "diff -r model mounted"),
    ("mount.md", "baostream mount https://a.example/ data", "files app/a; site; baostream publish app --out site", "diff -r app data"),
    ("mount.md", "baostream mount https://a.example/ env", "files app/a; site; baostream publish app --out site; RUN='cmp app/a env/a'", "grep -q '\"a\"' start.trace; test -s site/blobs/$HASH.pack"),
    ("README.md", "baostream store", "files movie.mp4; baostream publish movie.mp4", "cmp movie.mp4 again.mp4"),
    ("README.md", "baostream publish app", "files app-1/a app-2/a; site", "diff -r app app-2"),
    ("downloading.md", "baostream get http://host", "files os.iso; baostream serve os.iso; baostream publish os.iso; cd bin", "cmp os.iso ../os.iso"),
    ("downloading.md", "baostream get URL", "files os.iso os-1.iso; baostream serve os.iso", "cmp os.iso os-2.iso"),
    ("downloading.md", "baostream publish", "files os.iso", "test -s os.iso.obao"),
    ("downloading.md", "baostream get s3", "files model/a; baostream publish model --out s3://manual/site", "diff -r model copy"),
    ("checksums.md", "baostream get", r#"files os.iso; sha256sum os.iso | tee SHA256SUMS >bin/SHA256SUMS; HEX=$(cut -c-64 SHA256SUMS); cd bin; echo "<metalink xmlns='urn:ietf:params:xml:ns:metalink'><file name='meta.iso'><hash type='sha-256'>$HEX</hash><url>$STATIC/os.iso</url></file></metalink>" >os.meta4"#, "for copy in os.iso all/os.iso meta.iso; do cmp $copy ../os.iso; done"),
    ("checksums.md", "gpgv", "files os.iso; export GNUPGHOME=$PWD/gnupg; mkdir -m 700 gnupg; gpg -q --batch --passphrase '' --quick-generate-key publisher ed25519; gpg --export >bin/publisher.gpg; sha256sum --tag os.iso | gpg --clearsign >bin/CHECKSUM; gpgconf --kill gpg-agent; cd bin", "cmp os.iso ../os.iso"),
    ("downloading.md", "baostream audit", "files os.iso; baostream publish os.iso; exec >out", "grep -q '^ok' out"),
    ("feeds.md", "baostream publish build.log", "files build.log; site; echo secret >token; baostream serve --store s --write-token-file token; exec >out", "tail -c 1000 out | cmp - <(make | tail -c 1000)"),
    ("feeds.md", "baostream play", "files hls/index.m3u8; site; cp release.key.pub tv.key.pub; baostream publish hls --out site --feed live --identity release.key", "cmp hls/index.m3u8 played"),
    ("folders.md", "baostream serve", "files model/a; ln -s a model/link", "test -L model/link"),
    ("folders.md", "baostream ls", "files model/docs/a model/b; baostream serve model", "diff -r docs model/docs"),
    ("folders.md", "baostream get -i", r#"files data/a; baostream publish data/a; echo $STATIC/data/a $HASH >urls.txt; echo "$HASH  a" >B3SUMS"#, "cmp downloads/a data/a"),
    ("http.md", "curl", "files blob; baostream serve blob; exec >out", "cmp out <(head -c 2000 blob | tail -c 1000)"),
    ("http.md", "printf", "printf hello >blob; baostream serve blob", "grep -q hello record"),
    ("security.md", "head", "", "baostream serve --store s --read-token-file read.token"),
    ("store.md", "mkdir site", "", "diff -r site copy"),
    ("store.md", "baostream store pull", "files movie.mp4; echo secret >read.token; baostream serve movie.mp4", "baostream store cat $HASH --store backup | cmp - movie.mp4"),
    ("store.md", "mkdir -m 700 backup", "files blob; baostream store add blob --store STORE --name b; mkdir -p STORE/feeds", "baostream store cat b --store backup | cmp - blob"),
    ("store.md", "export AWS", "files video.mp4; baostream publish video.mp4", "baostream store cat $HASH --store s3://manual/PREFIX | cmp - video.mp4"),
    ("team.md", "umask 077", "files build/a; export SSL_CERT_FILE=chain.pem CURL_CA_BUNDLE=chain.pem", r#"test -z "$(baostream store ls --all --store srv/blobs)""#),
    ("team.md", "baostream push build/", "files build/a; echo secret >ci.token; baostream serve --store s --write-token-file ci.token", "diff -r build latest"),
    ("team.md", "baostream sign", "files hls/index.m3u8; echo secret >read.token; baostream serve hls --read-token-file read.token; exec >links", "curl -fsS $(tail -1 links) | cmp - hls/index.m3u8"),
    ("tree.md", "HASH=", "seq 200000 >movie.mp4", "cmp movie.mp4 copy.mp4; cmp tail.bin <(tail -c 1000 movie.mp4); test -s part.bin"),
    ("tree.md", "baostream publish", "files movie.mp4 photos/a", "test -s movie.mp4.obao -a -d site/blobs"),
    ("tree.md", "baostream hash -r", "files photos/a; baostream hash -r photos >before; files photos/.DS_Store; exec >after", "cmp before after"),
    ("tree.md", "baostream update", "files disk.img; baostream publish disk.img; printf x | dd of=disk.img seek=5000 bs=1 conv=notrunc; exec >out", "baostream publish disk.img; grep -q $HASH out"),
    ("tree.md", "baostream hash --algo", "files disk.img", "test -s SUMS"),
    ("updates.md", "baostream publish", "files app-1.tar app-2.tar v1/a v2/a; cp -r v1 app; site", "diff -r app v2"),
    ("video.md", "baostream play", "files movie.mp4; baostream serve movie.mp4; baostream publish movie.mp4", "cmp movie.mp4 played"),
    ("video.md", "mkdir hls", "ffmpeg -v error -f lavfi -i testsrc2=size=160x90:duration=3 -c:v libx264 movie.mp4", "cmp hls/index.m3u8 played"),
    ("video.md", "baostream serve --store", "files blob; baostream serve blob; blob=$HASH", "curl -fsS $SERVER/blobs/$blob | cmp - blob"),
];

/// What stands in an example, and what is run in its place.
const PLACEHOLDERS: &[(&str, &str)] = &[
    ("https://a.example", "$STATIC"),
    ("https://b.example", "$STATIC"),
    ("https://cdn.example", "$STATIC"),
    ("https://example.org", "$STATIC"),
    ("https://tv.example", "$STATIC"),
    ("https://s3.example.net", "$AWS_ENDPOINT_URL"),
    ("AWS_ACCESS_KEY_ID=...", "AWS_ACCESS_KEY_ID"),
    ("AWS_SECRET_ACCESS_KEY=...", "AWS_SECRET_ACCESS_KEY"),
    ("s3://BUCKET/PREFIX/ ", "s3://manual/site/ "),
    ("s3://BUCKET", "s3://manual"),
    ("https://dl.example", "$SERVER"),
    ("https://files.example", "$SERVER"),
    ("https://media.example", "$SERVER"),
    ("https://origin.example", "$SERVER"),
    ("http://host:8080", "$SERVER"),
    ("http://127.0.0.1:8080", "$SERVER"),
    ("0.0.0.0:443", "127.0.0.1:0"),
    (" /srv/", " srv/"),
    (" /var/", " var/"),
    (" /backup", " backup"),
    (" URL", " $URL"),
    (" HASH", " $HASH"),
    ("/HASH", "/$HASH"),
    (":HEX", ":$HEX"),
];

#[test]
#[ignore = "needs bash, b3sum, bao, curl, ffmpeg, FUSE, gpg, minio, sqlite3 and ssh-keygen"]
fn the_examples_do_what_they_say() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let s3 = S3::start();
    s3.make_bucket("manual");
    let mut failures = Vec::new();
    for (page, start, before, after) in EXAMPLES {
        let program = baostream!();
        program.write("chain.pem", identity.cert.pem());
        program.write("key.pem", identity.signing_key.serialize_pem());
        let host = Host::site(program.path(""), |_, _| {});
        let mut code = block(page, start);
        for (placeholder, value) in PLACEHOLDERS {
            code = code.replace(placeholder, value);
        }
        let names_a_host = code.contains("http://") || code.contains("https://");
        assert!(!names_a_host, "{page}: add this URL to the placeholders: {code}");

        let script = [include_str!("prelude.sh"), before, "set -x", &code, after].join("\n");
        let mut shell = shell(&program, &script);
        let output = shell.env("STATIC", host.origin()).envs(s3.env()).output().unwrap();
        if !output.status.success() {
            failures.push(format!("{page}: {}", String::from_utf8_lossy(&output.stderr)));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
