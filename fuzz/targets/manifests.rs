//! Directories, from bytes and from paths.

#![no_main]

use baostream_encoding::ClaimedLen;
use baostream_protocol::{Directory, Member, Symlink};
use std::path::{Component, Path};

fn check(directory: &Directory) {
    for member in directory.members() {
        assert_eq!(directory.get(&member.path), Some(member));
    }
    for entry in directory.entries() {
        assert_eq!(directory.entry(entry.path()), Some(entry));
        let path = Path::new(entry.path());
        assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
        let above = directory.entries().filter(|other| path.starts_with(other.path()));
        assert_eq!(above.count(), 1);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for header in [b"", Directory::HEADER, b"{\"baostream-dir\":2}\n"] {
        let bytes = [header, input].concat();
        if let Ok(directory) = Directory::parse(&bytes) {
            assert_eq!(directory.to_bytes(), bytes);
            check(&directory);
        }
    }
    let member = |path| Member::new(path, blake3::hash(b""), ClaimedLen::new(0), false);
    let text = String::from_utf8_lossy(input);
    let (mut members, mut links, mut folders) = (Vec::new(), Vec::new(), Vec::new());
    for item in text.split(',').take(50) {
        match item.split_once('>') {
            Some((path, "/")) => folders.push(path.into()),
            Some((path, target)) => links.push(Symlink::new(path, target)),
            None => members.push(member(item)),
        }
    }
    if let Ok(directory) = Directory::archive(members, links, folders) {
        assert_eq!(Directory::parse(&directory.to_bytes()).as_ref(), Ok(&directory));
        check(&directory);
    }
});
