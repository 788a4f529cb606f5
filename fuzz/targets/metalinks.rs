//! Metalinks, whole and as the inside of one file's element.

#![no_main]

use baostream_protocol::List;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let hash = format!("<hash type='sha-256'>{}</hash>", "0".repeat(64));
    let start = format!("<metalink xmlns='urn:ietf:params:xml:ns:metalink'><file name='a'>{hash}");
    for text in [[b"<", input].concat(), [start.as_bytes(), input, b"</file></metalink>"].concat()]
    {
        for file in List::new("a.meta4", &text).and_then(|list| list.files()).unwrap_or_default() {
            assert!(file.path().split('/').all(|segment| !matches!(segment, "" | "." | "..")));
            assert!(file.hash().is_some() || file.checksum().is_some());
            assert!(file.urls().iter().all(|url| !url.is_bucket()));
        }
    }
});
