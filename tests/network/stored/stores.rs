//! Stored stores, on disk and in a bucket, and signed links to their blobs.

use super::*;
use crate::team::{TOKENS, as_user, status};
use baostream_harness::s3::S3;
use serde_json::Value;
use std::process::Command;

/// What `store ls --all` shows of the store before it had a named uploader.
const ADDED: [&str; 6] = [
    r#"27 member "v2/readme" [] []"#,
    r#"391 member "v2/bin/tool" [] []"#,
    r#"460 added "v2" ["www"] []"#,
    r#"50 unkept "dropped/file" [] []"#,
    r#"75897 member "v2/large" [] []"#,
    r#"91 added "admins" [] []"#,
];
/// What the uploaders added to that.
const PUSHED: [&str; 3] = [
    r#"144 added "build" ["feeds/nightly"] ["bob"]"#,
    r#"191 member null [] []"#,
    r#"91 added "shared" [] ["ann","bob"]"#,
];

/// A copy of a release's folder, and one of the stores in it.
struct Stored {
    program: Program,
    environment: Vec<(&'static str, String)>,
}

impl Stored {
    fn on_disk(release: &str) -> Self {
        Self { program: copy_of(release), environment: vec![("BAOSTREAM_STORE", "disk".into())] }
    }

    fn in_bucket(release: &str, folder: &str, s3: &S3) -> Self {
        let program = copy_of(release);
        let bucket = format!("{folder}-{release}");
        let mut environment = s3.env();
        environment.push(("BAOSTREAM_STORE", s3.make_bucket(&bucket)));
        for (key, item) in contents(&program.path(folder)) {
            if let Item::File(bytes) = item {
                s3.request("PUT", &format!("{bucket}/{key}"), &bytes);
            }
        }
        Self { program, environment }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.program.command(&words(line));
        command.envs(self.environment.clone());
        command
    }

    #[track_caller]
    fn ok(&self, line: &str) -> Vec<u8> {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn serve(&self, tokens: &str) -> Running {
        self.program.write("tokens", tokens);
        Running::start(&mut self.command("serve --listen 127.0.0.1:0 --tokens tokens"))
    }

    fn entries(&self) -> Vec<Value> {
        let listed = String::from_utf8(self.ok("store ls --all --json")).unwrap();
        listed.lines().map(|line| json(line.as_bytes())).collect()
    }

    /// Checks each blob's size, keeper, label, names and uploaders.
    #[track_caller]
    fn lists(&self, expected: &[&str]) {
        let mut found = Vec::new();
        for entry in self.entries() {
            let kept = entry["kept"].as_str().unwrap();
            let about = ["label", "names", "uploaders"].map(|key| entry[key].to_string());
            found.push(format!("{} {kept} {}", entry["size"], about.join(" ")));
        }
        let mut expected = expected.to_vec();
        expected.sort();
        found.sort();
        assert_eq!(found, expected);
    }

    /// Checks that `gc` deletes the one blob that nothing keeps, and that the rest is sound.
    fn collects_only_garbage(&self) {
        let dropped = hash(&text("dropped", 5)).to_string();
        let mut kept = self.entries();
        kept.retain(|entry| entry["hash"] != dropped);
        assert_eq!(json(&self.ok("store gc --json"))["blobs"], serde_json::json!([dropped]));
        assert_eq!(self.entries(), kept);
        self.ok("store verify");
    }

    fn has_what_was_added(&self) {
        let admins = text("admins", 10);
        assert!(self.ok(&format!("store cat {}", hash(&admins))) == admins);
        self.ok("store export www app");
        assert_eq!(contents(&self.program.path("app")), v2());

        let server = self.serve(TOKENS);
        let www = json(&self.ok("store name www --json"))["hash"].as_str().unwrap().to_owned();
        for (path, item) in v1() {
            if let Item::File(bytes) | Item::Executable(bytes) = item {
                self.program.write(format!("v1/{path}"), bytes);
            }
        }
        gets_from_pack(&self.program, &format!("-r {}blobs/{www}", server.url), "-o new --base v1");
        assert_eq!(contents(&self.program.path("fresh")), v2());
        assert_eq!(contents(&self.program.path("new")), v2());
    }

    fn has_its_feeds(&self, server: &Running) {
        let get = |rest| self.ok(&format!("get {}feeds/{rest} --signer key.pub -o -", server.url));
        assert!(get("nightly/report") == text("report", 20));
        assert!(get("log") == text("log", 5000));
    }

    fn keeps_a_blob_until_each_uploader_releases_it(&self, server: &Running) {
        let shared = text("shared", 10);
        let url = format!("{}blobs/{}", server.url, hash(&shared));
        for user in ["ann", "bob"] {
            assert!(fetch(&url).bytes().unwrap() == shared);
            assert_eq!(status(as_user(user, "DELETE", &url)), 204);
        }
        assert_eq!(fetch(&url).status(), 404);
    }

    /// The file `note` has the upload's path.
    fn resumes_its_upload(&self, server: &Running, note: &str) {
        let url = server.origin() + &line_of(&self.program, note);
        let tus = |user, method| as_user(user, method, &url).header("tus-resumable", "1.0.0");
        assert_eq!(status(tus("bob", "HEAD")), 403);
        assert_eq!(header(&tus("ann", "HEAD").send().unwrap(), "upload-offset"), "20000");

        let upload = text("upload", 3000);
        let rest = tus("ann", "PATCH").header("content-type", "application/offset+octet-stream");
        let rest = rest.header("upload-offset", 20_000).body(upload[20_000..].to_vec());
        assert_eq!(status(rest), 204);
        assert!(self.ok(&format!("store cat {}", hash(&upload))) == upload);
        let entry = json(&self.ok(&format!("store ls {} --json", hash(&upload))));
        assert!(entry["label"] == "upload" && entry["uploaders"][0] == "ann", "{entry}");
    }

    fn is_a_teams_whole_store(&self, upload_note: &str) {
        self.lists(&[&ADDED[..], &PUSHED].concat());
        self.collects_only_garbage();
        self.has_what_was_added();
        let server = self.serve(TOKENS);
        self.has_its_feeds(&server);
        self.keeps_a_blob_until_each_uploader_releases_it(&server);
        self.resumes_its_upload(&server, upload_note);
    }
}

#[test]
fn a_disk_store_opens_whole() {
    for release in RELEASES {
        Stored::on_disk(release).is_a_teams_whole_store("disk.upload");
    }
}

#[test]
#[ignore = "needs minio and curl"]
fn a_bucket_of_either_format_opens_whole() {
    let s3 = S3::start();
    for release in RELEASES {
        Stored::in_bucket(release, "bucket", &s3).is_a_teams_whole_store("bucket.upload");

        let stored = Stored::in_bucket(release, "bucket-without-holds", &s3);
        stored.lists(&ADDED);
        stored.collects_only_garbage();
        stored.has_what_was_added();
    }
}

#[test]
fn signed_links_open_what_they_were_made_for() {
    for stored in RELEASES.map(Stored::on_disk) {
        let server = stored.serve("site read site-secret");
        let admins = text("admins", 10);
        let link = server.url.clone() + &line_of(&stored.program, "blob.link");
        assert!(stored.ok(&format!("get {link} -o -")) == admins);
        assert_eq!(fetch(link.split('?').next().unwrap()).status(), 401);

        let link = server.url.clone() + &line_of(&stored.program, "directory.link");
        assert!(fetch(&link).bytes().unwrap() == text("readme", 3));
        stored.ok(&format!("get -r {} -o app", link.strip_suffix("readme").unwrap()));
        assert_eq!(contents(&stored.program.path("app")), v2());
        let (signed, _) = link.split_once("/dirs/").unwrap();
        assert_eq!(fetch(&format!("{signed}/blobs/{}", hash(&admins))).status(), 403);
    }
}

#[test]
fn the_first_releases_disk_store_opens_whole() {
    let stored = Stored::on_disk(FIRST_RELEASE);
    assert_eq!(stored.ok("store gc"), b"deleted 0 blobs, 0 B\n");
    assert_eq!(stored.ok("store verify"), b"verified 7 blobs, 91.3 KiB\n");
    let mut found = Vec::new();
    for entry in stored.entries() {
        found.push(format!("{} {} {}", entry["held"], entry["size"], entry["kept"]));
    }
    found.sort();
    assert_eq!(
        found.join(", ").replace('"', ""),
        "0 0 added, 20000 20000 added, 280 280 named, 3232 36000 added, 6 6 cached, 6 6 member, \
         70000 70000 member"
    );
    stored.ok("store export site out");
    assert_eq!(stored.program.read("out/hello.txt"), b"hello\n");
    assert!(stored.program.read("out/media/large.bin") == b"0123456789".repeat(7000));
    assert_eq!(stored.ok("store gc --quota 0"), b"deleted 1 blob, 6 B\n");
}

#[test]
fn what_a_store_of_format_1_added_is_as_old_as_the_upgrade_and_outlasts_its_name() {
    let stored = Stored::on_disk("14245a1");
    assert_eq!(stored.ok("store rm --older-than 1h"), b"deleted 0 blobs, 0 B\n");
    let holds = |entry: &Value| entry["holds"].as_array().unwrap().len();
    assert_eq!(stored.entries().iter().map(holds).sum::<usize>(), 5);
    assert_eq!(json(&stored.ok("store rm www --json"))["kept"], "added");
}

/// Kills `line` at one system call after another, each time in a new copy of a release's store that
/// `prepare` has seen, and has `check` look at what is left.
fn kill_at_each_step(line: &str, prepare: impl Fn(&Stored), check: impl Fn(&Stored)) {
    let mut kills = 0;
    for (call, step) in [("pwrite64", 9), ("fsync", 1), ("fdatasync", 1), ("unlink", 1)] {
        for number in (1..).step_by(step) {
            let stored = Stored::on_disk(RELEASES[0]);
            prepare(&stored);
            let inject = format!("inject={call}:signal=KILL:when={number}");
            let strace = ["-f", "-o", "trace", "-e", &inject, env!("CARGO_BIN_EXE_baostream")];
            let mut command = stored.program.other("strace", &strace);
            let output = command.args(words(line)).envs(stored.environment.clone()).output();
            if output.unwrap().status.success() {
                break;
            }
            check(&stored);
            kills += 1;
        }
    }
    assert!(kills > 5, "{kills}");
}

#[test]
#[ignore = "needs strace"]
fn an_upgrade_survives_a_kill_at_any_step() {
    let check = |stored: &Stored| {
        stored.lists(&[&ADDED[..], &PUSHED].concat());
        assert_eq!(stored.entries().iter().filter(|entry| entry["pack"].is_u64()).count(), 1);
        stored.collects_only_garbage();
    };
    kill_at_each_step("store ls", |_| {}, check);
}

#[test]
#[ignore = "needs strace and sqlite3"]
fn removing_by_age_survives_a_kill_at_any_step() {
    let prepare = |stored: &Stored| {
        stored.program.write("old/large", data(100_000));
        stored.ok("store add old");
        let age = ["disk/baostream.db", "UPDATE holds SET since = 0"];
        assert!(stored.program.other("sqlite3", &age).status().unwrap().success());
        stored.program.write("young", data(100_001));
        stored.ok("store add young");
    };
    let check = |stored: &Stored| {
        stored.ok("store verify");
        stored.ok("store rm --older-than 1h");
        stored.ok("store gc");
        stored.ok("store verify www feeds/nightly");
        assert!(stored.ok(&format!("store cat {}", hash(&data(100_001)))) == data(100_001));
        assert!(!stored.program.path(format!("disk/blobs/{}", hash(&data(100_000)))).exists());
    };
    kill_at_each_step("store rm --older-than 1h", prepare, check);
}
