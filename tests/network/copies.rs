//! `store pull`, a store as `get`'s cache, and a site in a bucket.

use crate::feeds::{Job, with_keys, words};
use crate::team::Team;
use crate::*;
use baostream_harness::{Host, Relay, hash, s3::S3};
use std::time::Duration;

fn counting(server: &Running) -> Relay {
    Relay::new(server.origin(), Duration::ZERO, u64::MAX)
}

/// A folder `tree` with small, empty, equal and large files.
fn write_tree(program: &Program) {
    (0..200).for_each(|index| program.write(format!("tree/small/{index}"), data(index * 200)));
    program.write("tree/twin", data(200));
    program.write("tree/video.mp4", data(9 * MIB));
}

#[track_caller]
fn assert_is_tree(program: &Program, folder: &str) {
    assert_eq!(
        program.ok(&["hash", "-r", folder])[..64],
        program.ok(&["hash", "-r", "tree"])[..64]
    );
}

fn pulls_a_whole_server(copy: &Team) {
    let mut source = Team::on_disk();
    source.program = with_keys(source.program);
    let (program, server) = (&source.program, source.serve(&[]));
    let origin = server.origin();
    write_tree(program);
    program.write("notes.txt", "one");
    program.ok(&words(&format!(
        "push tree {origin} --pack --feed stable --identity key --token-file ann"
    )));
    source.store(&["add", "notes.txt", "--name", "notes"]);

    let relay = counting(&server);
    let pull = |flags: &[&str]| {
        copy.store(&[&["pull", &relay.origin(), "--all"], flags].concat()).remove(0)
    };
    let counts = |done: serde_json::Value| {
        ["fetched", "packs", "names"].map(|key| done[key].as_u64().unwrap())
    };
    assert_eq!(counts(pull(&[])), [203, 1, 2]);
    copy.store(&["gc"]);
    let carried = relay.carried();
    assert_eq!(counts(pull(&[])), [0, 0, 2]);
    assert!(relay.carried() - carried < 100_000);

    let mirror = copy.serve(&[]);
    let get = format!("get {}/feeds/stable --signer key.pub -o back --json", mirror.origin());
    assert!(json(&program.ok(&words(&get)))["mirrors"][0]["unpacked"].as_u64() > Some(0));
    assert_is_tree(program, "back");
    let notes = fetch(&format!("{}/blobs/{}", mirror.origin(), hash(b"one")));
    assert!(header(&notes, "content-type").starts_with("text/plain"), "it has kept its label");

    program.write("notes.txt", "two");
    source.store(&["add", "notes.txt", "--name", "notes"]);
    let named = || copy.command(&["store", "cat", "notes"]).output().unwrap().stdout;
    assert!(pull(&[])["left"][0].is_null() && named() == b"two");

    // A member that was also pushed by itself must outlast its directory in the copy too.
    source.push("bob", "tree/twin", &origin);
    pull(&[]);
    let kept = |len| {
        let hash = hash(&data(len)).to_string();
        copy.store(&["ls", "--all"]).into_iter().find(|it| it["hash"] == hash).unwrap()["kept"]
            .take()
    };
    assert_eq!([kept(200), kept(400)], ["added", "member"]);
}

#[test]
fn all_of_a_server_is_pulled_and_then_only_what_is_new() {
    pulls_a_whole_server(&Team::on_disk());
}

#[test]
fn a_pull_repairs_the_copy() {
    let (team, blobs) = (Team::on_disk(), [data(MIB), data(9 * MIB)]);
    let (program, server) = (&team.program, team.serve(&[]));
    program.write("tree/member", &blobs[0]);
    program.write("file", &blobs[1]);
    let [tree, file] = ["tree", "file"].map(|path| team.push("ann", path, &server.origin()));
    program.ok(&["store", "pull", &server.origin(), "--all", "--store", "copy"]);
    for blob in &blobs {
        program.write(format!("copy/blobs/{}", hash(blob)), flipped(blob, 50_000));
    }
    let report = program.command(&["store", "verify", "--store", "copy"]).output().unwrap();
    assert!(String::from_utf8(report.stdout).unwrap().contains("  tree/member: damaged"));
    for url in [tree, file] {
        program.fails(3, &["store", "verify", "--store", "copy"]);
        program.ok(&["store", "pull", &url, "--store", "copy"]);
    }
    program.ok(&["store", "verify", "--store", "copy"]);
}

#[test]
#[ignore = "needs minio"]
fn all_of_a_server_is_pulled_into_a_bucket() {
    pulls_a_whole_server(&Team::in_bucket(&S3::start()));
}

#[test]
fn a_pull_takes_a_directory_from_a_static_host_and_never_a_wrong_byte() {
    let program = baostream!();
    write_tree(&program);
    let top = program.text(&["publish", "tree", "--out", "site"])[..64].to_owned();
    let video = format!("/blobs/{}", hash(&data(9 * MIB)));
    let bad = Host::site(program.path("site"), move |request, bytes| {
        if request.path() == video {
            bytes[MIB] ^= 1;
        }
    });
    let pull = |hosts: &str| format!("store pull {hosts} --hash {top} --store s");
    assert!(program.fails(3, &words(&pull(&bad.origin()))).contains("wrong data"));
    program.fails(4, &["store", "cat", &top, "--store", "s"]);
    let good = Host::site(program.path("site"), |_, _| {});
    assert_eq!(
        program.text(&words(&pull(&format!("{} {}", bad.origin(), good.origin())))).trim(),
        top
    );
    program.ok(&words("store gc --store s"));
    program.ok(&["store", "export", &top, "back", "--store", "s"]);
    assert_is_tree(&program, "back");
    program.ok(&words(&pull(DOWN)));

    program.fails(2, &["store", "pull", &good.url(), "--store", "never"]);
    program.fails(2, &["store", "pull", &good.url(), "--all", "--store", "never"]);
    assert!(!program.path("never").exists());
}

#[test]
fn a_pull_that_is_killed_goes_on_from_there() {
    let (program, server, blob) = served(24 * MIB, &[]);
    let relay = counting(&server);
    let pull =
        format!("store pull {} --store s", server.url.replace(&server.origin(), &relay.origin()));
    let killed = Job::start(&program, &format!("{pull} --limit-rate 8M"));
    let sizes = || {
        files_under(&program.path("s")).into_iter().filter_map(|it| Some(it.metadata().ok()?.len()))
    };
    eventually("half is there", || sizes().any(|size| size > 12 * MIB as u64));
    drop(killed);
    let carried = relay.carried();
    program.ok(&words(&pull));
    assert!(relay.carried() - carried < 16 * MIB as u64, "{}", relay.carried() - carried);
    assert!(program.ok(&["store", "cat", &hash(&blob).to_hex(), "--store", "s"]) == blob);
}

#[test]
fn what_get_has_left_in_a_store_needs_no_network() {
    let program = baostream!();
    write_tree(&program);
    program.write("text", "a line that packs well\n".repeat(100_000));
    program.write("piped", data(3 * MIB));
    let hashes = program.text(&words("publish tree text piped --out site --pack"));
    let hashes = Vec::from_iter(hashes.lines().map(|line| &line[..64]));
    let host = Host::site(program.path("site"), |_, _| {});
    for (origin, copy) in [(&*host.origin(), "first"), (DOWN, "second")] {
        let get = |hash, rest: &str| {
            program.ok(&words(&format!(
                "get {origin} --hash {hash} --store cache --retries 0 -o {rest}"
            )))
        };
        get(hashes[0], &format!("{copy} -r"));
        assert_is_tree(&program, copy);
        get(hashes[1], &format!("{copy}.txt"));
        assert!(program.read(format!("{copy}.txt")) == program.read("text"));
        assert!(get(hashes[2], "-") == data(3 * MIB));
    }

    // Rot is fetched again, and the environment's store is left alone.
    program.write(format!("cache/blobs/{}", hashes[2]), flipped(&data(3 * MIB), MIB));
    let get = ["get", &host.origin(), "--hash", hashes[2], "-o", "-"];
    assert!(program.ok(&[&get[..], &["--store", "cache"]].concat()) == data(3 * MIB));
    assert!(
        program.command(&get).env("BAOSTREAM_STORE", "never").output().unwrap().status.success()
    );
    assert!(!program.path("never").exists());
}

#[test]
#[ignore = "needs minio"]
fn a_site_in_a_bucket_is_a_mirror_with_the_right_headers() {
    let (program, s3) = (with_keys(baostream!()), S3::start());
    write_tree(&program);
    let out = s3.make_bucket("site");
    s3.make_public("site");
    let run = |line: &str| program.command(&words(line)).envs(s3.env()).output().unwrap();
    let published = run(&format!("publish tree --out {out} --pack --feed stable --identity key"));
    assert!(published.status.success(), "{}", String::from_utf8_lossy(&published.stderr));
    let (top, site) =
        (String::from_utf8_lossy(&published.stdout[..64]), out.replace("s3:/", &s3.origin));
    program.ok(&words(&format!("get {site}/feeds/stable --signer key.pub -o back")));
    assert_is_tree(&program, "back");
    let video = format!("blobs/{}", hash(&data(9 * MIB)));
    let head = |path: &str| request("HEAD", &format!("{site}/{path}")).send().unwrap();
    for (path, media_type, caching) in [
        (&*video, "video/mp4", "immutable"),
        (&format!("{video}.obao"), "application/octet-stream", "immutable"),
        (&format!("blobs/{top}.pack"), "application/octet-stream", "no-cache"),
        ("feeds/stable", "text/plain", "no-cache"),
    ] {
        let response = head(path);
        assert!(header(&response, "content-type").starts_with(media_type), "{path}");
        assert!(header(&response, "cache-control").contains(caching), "{path}");
    }

    let relay = Relay::new(&s3.origin, Duration::ZERO, u64::MAX);
    let again = program
        .command(&["publish", "tree/video.mp4", "--out", &out])
        .envs(S3::env_at(&relay.origin()))
        .output();
    assert!(again.unwrap().status.success());
    assert!((9..10).contains(&(relay.carried() >> 20)), "it is read back, and not sent");
    let store = s3.make_bucket("store");
    assert!(run(&format!("store add key.pub --store {store}")).status.success());
    let message = String::from_utf8(run(&format!("publish tree --out {store}")).stderr).unwrap();
    assert!(message.contains("there is a store at this place"), "{message}");
}
