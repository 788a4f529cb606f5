//! What an operator does to a store, or to its files, while it is served.
#![cfg(target_os = "linux")]

mod users;

use baostream_harness::{baostream, data, files_under, hash};
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::{thread, time::SystemTime};
use users::{NOBODY, unprivileged};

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
