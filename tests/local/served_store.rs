//! What an operator does to a store, or to its files, while it is served.

use crate::users::{NOBODY, unprivileged};
use baostream_harness::{baostream, data, files_under, hash};
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::{thread, time::SystemTime};

#[test]
fn a_file_that_was_touched_is_hashed_once_for_all_who_wait() {
    const LEN: usize = 64 << 20;
    let program = baostream!();
    let file = File::create(program.path("file")).unwrap();
    file.set_len(LEN as u64).unwrap();
    let server = program.serve(&["file", "--store", "store"]);
    let bytes_read = || -> usize {
        let counts = fs::read_to_string(format!("/proc/{}/io", server.child.id())).unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let before = bytes_read();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    thread::scope(|scope| {
        for _ in 0..30 {
            scope.spawn(|| {
                let response = client.get(&server.url).header("range", "bytes=0-9").send();
                assert_eq!(response.unwrap().bytes().unwrap()[..], [0; 10]);
            });
        }
    });
    assert_eq!((bytes_read() - before) / LEN, 1);
}

#[test]
fn a_process_that_reads_its_stores_files_loses_no_write() {
    let program = baostream!();
    let store = baostream_store::blocking::Store::open(program.path("s")).unwrap();
    store.put("before").unwrap();
    for path in files_under(&program.path("s")) {
        fs::read(path).unwrap();
    }
    program.ok(&["store", "ls", "--store", "s"]);
    let after = store.put("after").unwrap();
    // Another process sees only what would outlive this one's death.
    assert_eq!(program.ok(&["store", "cat", &after.to_hex(), "--store", "s"]), b"after");
    drop(store);
    assert!(!program.path("s/baostream.db-wal").exists());
}

#[test]
fn every_new_store_is_private() {
    let program = baostream!();
    program.write("file", data(100_000));
    let origin = program.serve(&["file"]);
    let edge = program.serve(&["--store", "edge", "--upstream", &origin.origin()]);
    program.ok(&["get", &origin.url.replace(&origin.origin(), &edge.origin()), "-o", "-"]);
    program.ok(&["get", &origin.url, "-o", "copy", "--store", "cache"]);
    program.ok(&["store", "add", "file", "--pack"]);
    fs::create_dir(program.path("empty")).unwrap();
    let _server = program.serve(&["file", "--store", "empty"]);
    for store in ["edge", "cache", "data/baostream/store", "empty"].map(|name| program.path(name)) {
        for path in files_under(&store).into_iter().chain([store.join("blobs"), store]) {
            assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
        }
    }
}

#[test]
fn gc_and_verify_name_a_catalogue_that_is_behind_and_recover_mends_it() {
    let program = baostream!();
    let run = |code, line: &str| program.fails(code, &Vec::from_iter(line.split(' ')));
    program.write("old", "old");
    program.write("new", data(100_000));
    run(0, "store add old --store s");
    let backup = program.read("s/baostream.db");
    run(0, "store add new --store s");
    program.write("s/baostream.db", backup);
    for line in ["store gc --store s", "store gc -n --store s", "store verify --store s"] {
        assert!(run(3, line).contains("store recover"));
    }
    assert!(run(0, "store recover --store s").contains("commits lost: 1"));
    run(0, "store gc --store s");
    run(0, &format!("store verify {} --store s", hash(&data(100_000))));

    fs::remove_file(program.path("s/baostream.db")).unwrap();
    assert!(run(1, "store ls --store s").contains("store recover"));
    run(0, "store recover --store s");
    run(0, &format!("store verify {} --store s", hash(&data(100_000))));
}

#[test]
fn rm_fails_if_the_blob_stays() {
    let program = baostream!();
    program.write("folder/file", "secret");
    program.ok(&["store", "add", "folder"]);
    assert!(program.fails(1, &["store", "rm", &hash(b"secret").to_hex()]).contains("stays"));
}

#[test]
#[ignore = "needs to be root"]
fn root_leaves_nothing_in_a_store_that_its_owner_cannot_use() {
    let program = baostream!();
    [100_000, 200_000].iter().for_each(|len| program.write(len.to_string(), data(*len)));
    let as_owner = |line: &str| {
        let output = unprivileged(&program, &Vec::from_iter(line.split(' '))).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    };
    let as_root = |line: &str| {
        let script = format!("umask 077; \"$0\" {line}");
        let mut shell = program.other("sh", &["-c", &script, env!("CARGO_BIN_EXE_baostream")]);
        assert!(shell.output().unwrap().status.success(), "{line}");
    };
    as_owner("store add - --store owners");
    fs::create_dir(program.path("empty")).unwrap();
    chown(program.path("empty"), Some(NOBODY), None).expect("this is run by root");
    // A store that was restored from a backup lacks this folder.
    fs::remove_dir_all(program.path("owners/tmp")).unwrap();
    as_root("store gc --store owners");
    as_owner("store gc --store owners");
    for store in ["owners", "empty"] {
        as_root(&format!("store add 100000 --store {store}"));
        for path in files_under(&program.path(store)) {
            assert_eq!(path.metadata().unwrap().uid(), NOBODY, "{path:?}");
        }
        as_owner(&format!("store cat {} --store {store}", hash(&data(100_000))));
        as_owner(&format!("store add 200000 --store {store}"));
    }

    // This is what an earlier release left.
    fs::remove_file(program.path("owners/tmp/lock")).unwrap();
    program.write("owners/tmp/lock", "");
    program.write("owners/tmp/add-killed/lock", "");
    as_owner("store add 100000 --store owners");
    as_owner("store gc --store owners");
}
