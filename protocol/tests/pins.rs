//! The pin format.

use baostream_encoding::{ClaimedLen, GroupSize, Hash};
use baostream_protocol::pin::{Kind, PinHead, Place};
use baostream_protocol::{Pin, PinError};

const MIB: u64 = 1 << 20;

fn head() -> PinHead {
    PinHead::new(Kind::File, Hash::from([7; 32]), ClaimedLen::new(10), "a.bin".into())
}

#[test]
fn each_file_gets_the_smallest_group_that_keeps_its_outboard_within_a_mebibyte() {
    let layout = |size| Pin::layout(ClaimedLen::new(size), None);
    for (size, group) in [(0, "16k"), (256 * MIB, "16k"), (256 * MIB + 1, "32k"), (1 << 30, "64k")]
    {
        assert_eq!(layout(size).group(), group.parse().unwrap(), "{size}");
        assert!(layout(size).size() <= MIB);
    }
    assert_eq!(layout(100 << 30).group(), GroupSize::MAX);
    assert!(layout(100 << 30).size() + PinHead::MAX_LEN < 7 * MIB);
}

#[test]
fn any_change_to_a_head_is_noticed() {
    let bytes = head().to_bytes().unwrap();
    assert_eq!(PinHead::parse(&bytes).unwrap().record().end, bytes.len() as u64);
    for offset in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[offset] ^= 1;
        assert!(PinHead::parse(&changed).is_err() && PinHead::parse(&bytes[..offset]).is_err());
    }
    let converted = String::from_utf8(bytes).unwrap().replace('\n', "\r\n");
    assert!(PinHead::parse(converted.as_bytes()).unwrap_err().to_string().contains("line ends"));
}

#[test]
fn a_pin_over_the_limit_is_refused_by_its_head() {
    let mut head = head();
    head.outboards_len = u64::MAX;
    assert_eq!(head.to_bytes(), Err(PinError::TooLarge));
}

#[test]
fn a_place_that_leads_to_a_local_file_or_has_a_secret_is_not_taken_as_it_is() {
    let mut head = head();
    let beside = ["..", "../etc", "a/b", ""].map(|name| Place::Beside(name.into()));
    let urls = ["file:///etc/passwd", "https://ann:secret@a.example/b?key=secret"];
    head.places =
        beside.into_iter().chain(urls.map(|it| Place::Url(it.parse().unwrap()))).collect();
    let places = PinHead::parse(&head.to_bytes().unwrap()).unwrap().places;
    assert_eq!(places, [Place::Url("https://a.example/b".parse().unwrap())]);
}

#[test]
fn the_example_in_the_manual_is_a_pin() {
    let manual = include_str!("../../docs/formats.md");
    let example = &manual[manual.find("baostream-pin\\0").unwrap()..];
    let bytes = example[..example.find("```").unwrap()].replace("\\0", "\0").into_bytes();
    let head = PinHead::parse(&bytes).unwrap();
    assert_eq!(head.hash, blake3::hash(b"hello"));
    assert_eq!(head.check_size(bytes.len() as u64), Ok(()));
    assert!(bytes.starts_with(&head.to_bytes().unwrap()));
}
