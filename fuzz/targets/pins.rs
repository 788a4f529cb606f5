//! Pins: as they come, and with the input as a head or a listing whose digest is right.

#![no_main]

use baostream_encoding::Mode;
use baostream_protocol::pin::{Note, PinHead, PinLocation};
use baostream_protocol::{Mirror, Pin};
use std::sync::Arc;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let hash = |bytes: &[u8]| Mode::PLAIN.hasher().update(bytes).finalize();
    let sealed = |line: &[u8]| {
        let start = [b"baostream-pin\x001\n", line, b"\n"].concat();
        [&start[..], hash(&start).to_hex().as_bytes(), b"\n"].concat()
    };
    let listing = [b"{\"baostream-dir\":1}\n", input].concat();
    let start = |kind: &str, content: &[u8]| {
        let fields = format!(r#""hash":"{}","size":{}"#, hash(content), content.len());
        format!(r#"{{"kind":"{kind}",{fields},"name":"a","outboards":0,"record":0,"places":["#)
    };
    let with_listing = sealed(format!(r#"{}"./a"]}}"#, start("directory", &listing)).as_bytes());
    let with_places = sealed(&[start("file", b"a").as_bytes(), b"\"", input, b"\"]}"].concat());
    Note::parse(input);
    for pin in [input.to_vec(), sealed(input), with_places, [with_listing, listing].concat()] {
        check(&pin);
    }
});

fn check(bytes: &[u8]) {
    let Ok(head) = PinHead::parse(bytes) else { return };
    assert!(head.record().end <= Pin::MAX_LEN);
    let Some(listing) = bytes.get(head.listing().start as usize..head.listing().end as usize)
    else {
        return;
    };
    let Ok(pin) = Pin::new(head, listing.to_vec().into()).map(Arc::new) else { return };
    let url: Mirror = "https://ann:secret@a.example/b/c.pin?key=secret".parse().unwrap();
    let members = pin.directory().map_or(&[][..], |directory| directory.members());
    for mirror in pin.mirrors(&PinLocation::of(&url).unwrap(), &[]) {
        assert!(mirror.is_pin() || mirror.is_anonymous());
        for hash in members.iter().map(|member| member.hash).chain([pin.hash()]) {
            let url = mirror.data_url(hash);
            assert!(matches!(url.scheme(), "http" | "https"));
            assert!(mirror.is_pin() || (url.query().is_none() && url.password().is_none()));
        }
    }
}
