//! What users write: lists of files, token files, checksums and patterns.

#![no_main]

#[path = "../../server/src/access/tokens.rs"]
#[expect(dead_code)]
mod tokens;

use baostream_client::{Checksum, List, Pattern};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Windows' line ends change nothing.
    let windows = input.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
    let files = |text| List::new("sums", text).and_then(|list| list.files());
    let found = files(input);
    let is_plain = !input.contains(&b'\r') && !input.contains(&0) && input.first() < Some(&0xfe);
    assert!(
        found.as_ref().ok() == files(&windows).as_ref().ok() || !is_plain || input.contains(&b'<')
    );
    for file in found.unwrap_or_default() {
        assert!(file.path().split('/').all(|segment| !matches!(segment, "" | "." | "..")));
        assert!(file.urls().iter().all(|url| !url.is_bucket()));
    }
    if let Ok(file) =
        List::new("sums", input).and_then(|it| it.find(&"http://h/d/a".parse().unwrap()))
    {
        assert_eq!(file.path(), "a");
    }

    let Ok(text) = std::str::from_utf8(input) else { return };
    if let Ok(tokens) = text.parse::<tokens::Tokens>() {
        assert!(tokens.grants().all.iter().all(|grant| text.contains(grant.token.expose())));
    }
    drop((text.parse::<Checksum>(), text.parse::<Pattern>()));
});
