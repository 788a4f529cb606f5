//! Directories, from bytes and from paths.

#![no_main]

use baostream_encoding::ClaimedLen;
use baostream_protocol::{Directory, Member};
use std::path::{Component, Path};

fn check(directory: &Directory) {
    for member in directory.members() {
        assert_eq!(directory.get(&member.path), Some(member));
        let path = Path::new(&member.path);
        assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
        let above = directory.members().iter().filter(|other| path.starts_with(&other.path));
        assert_eq!(above.count(), 1);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for bytes in [input, &[Directory::HEADER, input].concat()] {
        if let Ok(directory) = Directory::parse(bytes) {
            assert_eq!(directory.to_bytes(), bytes);
            check(&directory);
        }
    }
    let member = |path| Member::new(path, blake3::hash(b""), ClaimedLen::new(0), false);
    let text = String::from_utf8_lossy(input);
    if let Ok(directory) = Directory::new(text.split(',').take(50).map(member).collect()) {
        assert_eq!(Directory::parse(&directory.to_bytes()).as_ref(), Ok(&directory));
        check(&directory);
    }
});
