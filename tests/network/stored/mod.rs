//! What users stored with earlier releases still opens, whole.
//!
//! Each folder in `tests/stored` was written by the commit that it is named for, and is never
//! changed. A release adds its own with `tests/stored/make.sh`, and its name to the lists below.

mod certified;
mod reading;
mod sites;
mod stores;

use crate::contents::{Contents, Item, contents};
use crate::feeds::words;
use crate::*;
use baostream_harness::hash;
use baostream_protocol::Feed;
use std::path::PathBuf;

/// The folders that `make.sh` wrote.
const RELEASES: [&str; 2] = ["14245a1", "2f98cba"];
/// Those of them that also have a pin, a cache and certified keys.
const RELEASES_WITH_PINS: [&str; 1] = ["2f98cba"];
/// The first release's folder, which has only a store.
const FIRST_RELEASE: &str = "892ebc9";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")
}

/// A scratch folder with a copy of what a release stored.
fn copy_of(release: &str) -> Program {
    let program = baostream!();
    for (path, item) in contents(&fixtures().join(release)) {
        if let Item::File(bytes) | Item::Executable(bytes) = item {
            program.write(path, bytes);
        }
    }
    program
}

/// What `text NAME COUNT` prints in `make.sh`.
fn text(name: &str, count: usize) -> Vec<u8> {
    (1..=count).flat_map(|line| format!("{name} {line}\n").into_bytes()).collect()
}

fn old_large() -> Vec<u8> {
    text("large", 7000)
}

fn new_large() -> Vec<u8> {
    [b"new\n".to_vec(), old_large()].concat()
}

/// A folder of files alone, whose directory has format 1.
fn v1() -> Contents {
    let program = if cfg!(unix) { Item::Executable } else { Item::File };
    Contents::from([
        ("bin".into(), Item::Folder),
        ("bin/tool".into(), program(text("tool", 50))),
        ("large".into(), Item::File(old_large())),
        ("readme".into(), Item::File(text("readme", 3))),
    ])
}

/// Its next version, whose directory has format 2.
fn v2() -> Contents {
    let mut folder = v1();
    folder.insert("cache".into(), Item::Folder);
    folder.insert("large".into(), Item::File(new_large()));
    #[cfg(unix)]
    folder.insert("latest".into(), Item::Link("bin/tool".into()));
    folder
}

fn feed(program: &Program, path: &str) -> Feed {
    Feed::parse(&program.read(path)).unwrap()
}

/// The one line of a file.
fn line_of(program: &Program, name: &str) -> String {
    String::from_utf8(program.read(name)).unwrap().trim().to_owned()
}

/// Gets `source` from its pack twice: to `fresh`, and with the flags `update`, which have the old
/// version at hand. That must take less of the pack.
#[track_caller]
fn gets_from_pack(program: &Program, source: &str, update: &str) {
    let [whole, changes] = ["-o fresh", update].map(|flags| {
        let done = json(&program.ok(&words(&format!("get {source} {flags} --json"))));
        let mirror = &done["mirrors"][0];
        assert!(mirror["unpacked"].as_u64() >= Some(new_large().len() as u64), "{done}");
        mirror["packed"].as_u64().unwrap()
    });
    assert!(changes < whole * 3 / 4, "the update took {changes} bytes, and all of it {whole}");
}

#[test]
fn every_stored_folder_is_tested() {
    let folders = fixtures().read_dir().unwrap().map(Result::unwrap);
    for folder in folders.filter(|entry| entry.path().is_dir()) {
        let name = folder.file_name().into_string().unwrap();
        assert!(name == FIRST_RELEASE || RELEASES.contains(&name.as_str()), "{name}");
    }
}
