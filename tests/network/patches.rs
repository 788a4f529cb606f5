//! Uploads of only what is new.

use crate::feeds::{with_keys, words};
use crate::team::{Team, as_user, status};
use crate::*;
use baostream_harness::{Relay, hash, s3::S3};
use baostream_protocol::patch::{self, Frame, Step};
use std::time::Duration;

/// A server, and a link to it that counts.
struct Link<'a> {
    team: &'a Team,
    server: Running,
    relay: Relay,
}

impl<'a> Link<'a> {
    fn to(team: &'a Team) -> Self {
        let server = team.serve(&[]);
        Self { team, relay: Relay::new(server.origin(), Duration::ZERO, u64::MAX), server }
    }

    /// Pushes as ann, checks what the server then has, and returns the bytes on the wire.
    fn push(&self, path: &str, flags: &str) -> usize {
        let program = &self.team.program;
        let before = self.relay.carried();
        let origin = self.relay.origin();
        program.ok(&words(format!("push {path} {origin} --token-file ann {flags}").trim()));
        let carried = self.relay.carried() - before;
        self.team.store(&["verify", &hash_of(program, path)]);
        carried as usize
    }
}

fn hash_of(program: &Program, path: &str) -> String {
    let flag = if program.path(path).is_dir() { "-r" } else { "--" };
    program.text(&["hash", flag, path])[..64].to_owned()
}

fn sends_only_what_differs_from_the_name(team: &Team) {
    let link = Link::to(team);
    let program = &team.program;
    for len in [3 * MIB, 12 * MIB] {
        let mut blob = data(len);
        program.write("file", &blob);
        assert!(link.push("file", "--name n") > len);
        blob[MIB..MIB + 50_000].fill(1);
        program.write("file", &blob);
        assert!(link.push("file", "--name n") < 200_000);
        blob.extend(data(50_000));
        program.write("file", &blob);
        assert!(link.push("file", "--name n") < 200_000);
    }

    let mut large = data(9 * MIB + 1);
    program.write("tree/small", "one");
    program.write("tree/deep/large", &large);
    assert!(link.push("tree", "--name n") > 9 * MIB, "a folder may take a file's name");
    large[5] ^= 1;
    program.write("tree/deep/large", &large);
    program.write("tree/small", "two");
    assert!(link.push("tree", "--name n") < 200_000);
}

fn sends_an_update_once_and_keeps_its_pack(team: &Team) {
    let link = Link::to(team);
    let program = &team.program;
    let sizes = [(0, 9 * MIB), (1, 2 * MIB), (2, 90_000), (3, 70_000), (4, 500)];
    for (name, len) in sizes {
        program.write(format!("old/{name}"), data(len));
        program.write(format!("new/{name}"), [b"all moves on", &data(len)[..]].concat());
    }
    program.write("new/added", "text that packs well\n".repeat(50_000));
    link.push("old", "");
    assert!(link.push("new", "--from old") < 100_000);
    assert_eq!(team.store(&["ls"]).len(), 2, "the pack's own blob is gone");

    let new = format!("{}/blobs/{}", link.relay.origin(), hash_of(program, "new"));
    let before = link.relay.carried();
    program.ok(&["get", "-r", &new, "-o", "old"]);
    assert!(link.relay.carried() - before < 500_000);
    assert_eq!(hash_of(program, "old"), hash_of(program, "new"));
}

#[test]
fn a_push_sends_only_what_differs_from_its_name() {
    sends_only_what_differs_from_the_name(&Team::on_disk());
}

#[test]
fn a_push_from_an_old_version_sends_the_update_once() {
    sends_an_update_once_and_keeps_its_pack(&Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn a_bucket_takes_only_what_is_new() {
    let s3 = S3::start();
    let team = Team::in_bucket(&s3);
    sends_an_update_once_and_keeps_its_pack(&team);
    sends_only_what_differs_from_the_name(&team);
}

#[test]
fn a_release_sends_only_what_differs_from_its_feed() {
    let mut team = Team::on_disk();
    team.program = with_keys(team.program);
    let link = Link::to(&team);
    team.program.write("file", data(2 * MIB));
    link.push("file", "--feed stable --identity key");
    team.program.write("file", flipped(&data(2 * MIB), MIB));
    assert!(link.push("file", "--feed stable --identity key") < 100_000);
}

#[test]
fn all_is_sent_if_the_server_has_lost_the_old_version() {
    let team = Team::on_disk();
    let link = Link::to(&team);
    let program = &team.program;
    program.write("file", "file");
    link.push("file", &format!("--from {}", hash(b"gone")));
    for len in [500_000, 2 * MIB, 9 * MIB] {
        let old = data(len);
        program.write("old/file", &old);
        program.write("new/file", flipped(&old, 1));
        assert!(link.push("new", "--from old") > len, "it has never had it");

        link.push("old", "--name n");
        program.write(format!("s/blobs/{}", hash(&old)), flipped(&old, len / 2));
        for (offset, flags) in [(2, "--from old"), (3, "--name n")] {
            program.write("new/file", flipped(&old, offset));
            assert!(link.push("new", flags) > len / 3, "its copy has rotted");
        }
    }
}

#[test]
fn a_patch_that_is_cut_goes_on_from_there() {
    let team = Team::on_disk();
    let mut link = Link::to(&team);
    let mut blob = data(24 * MIB);
    team.program.write("old", &blob);
    link.push("old", "--name n");
    link.relay = Relay::new(link.server.origin(), Duration::ZERO, u64::MAX).cutting_after(4 << 20);
    for (seed, flags) in [(1, "--name n"), (2, "--from old --level 1")] {
        blob[7 * MIB..16 * MIB + seed].copy_from_slice(&data(9 * MIB + seed));
        team.program.write("new", &blob);
        let carried = link.push("new", flags);
        assert!((9 * MIB..16 * MIB).contains(&carried), "{flags}: {carried}");
    }
}

#[test]
fn a_bad_patch_stores_nothing() {
    let team = Team::on_disk();
    let server = team.serve(&[]);
    let url = |blob: &[u8]| format!("{}blobs/{}", server.url, hash(blob));
    let bomb = zstd::bulk::compress(&vec![0; 64 * MIB], 1).unwrap();
    for blob in [&b"hello"[..], &bomb] {
        assert_eq!(status(as_user("ann", "PUT", &url(blob)).body(blob.to_vec())), 201);
    }
    team.program.write("secret/file", "secret");
    let secret = team.push("bob", "secret", &server.origin());
    assert_eq!(status(as_user("bob", "DELETE", &secret)), 204);
    let before = team.store(&["ls", "--all"]);

    let send = |blob: &[u8], len: u64, steps: &[Step]| {
        let body = Vec::from_iter(steps.iter().flat_map(Step::to_bytes));
        let request = as_user("ann", "PUT", &url(blob)).header(patch::HEADER, len);
        status(request.header(patch::MEMORY_HEADER, MIB).body(body))
    };
    let copy = |blob: &[u8], range| Step::Copy((hash(blob), range));
    let inflate = |len| {
        Step::Inflate(Frame {
            compressed: (hash(&bomb), 0..bomb.len() as u64),
            len,
            prefix: vec![],
        })
    };
    assert_eq!(send(b"help", 4, &[copy(b"hello", 0..4)]), 422, "wrong bytes");
    assert_eq!(send(b"secret", 6, &[copy(b"secret", 0..6)]), 422, "a blob that waits for gc");
    assert_eq!(send(b"hell", 4, &[copy(b"hello", 2..6)]), 422, "past the end");
    assert_eq!(send(b"hell", 4, &vec![copy(b"hello", 0..4); 9]), 422, "too much");
    assert_eq!(send(b"hell", 5, &[copy(b"hello", 0..4)]), 422, "too little");
    assert_eq!(send(b"hell", 4, &[Step::Bytes(4)]), 422, "cut short");
    assert_eq!(send(&[0; 9], 9, &[Step::Take(0..9)]), 422, "no frame");
    assert_eq!(send(&[0; 9], 9, &[inflate(9), Step::Take(0..9)]), 422, "a frame without end");
    assert_eq!(send(&[0; 9], 9, &[inflate(64 << 20), Step::Take(0..9)]), 422, "over the limit");
    assert_eq!(send(b"hell", u64::MAX, &[copy(b"hello", 0..4)]), 413);
    assert_eq!(team.store(&["ls", "--all"]), before);
    assert_eq!(send(b"hell", 4, &[copy(b"hello", 0..4)]), 201);
}
