//! Feeds: nothing unsigned is accepted, and a signed line is read one way only.

#![no_main]

use baostream_protocol::feed::{Content, History, Mark, Statement};
use baostream_protocol::{Feed, FeedName, Signer, Signers};
use std::sync::LazyLock;

/// A fuzzer forges no signature, so it changes this.
const SIGNED: &[u8] = include_bytes!("feed.txt");
/// The same with a certificate. Its signature is changed as bytes, since few changes to the armour
/// would get past the base64.
const CERTIFIED: &str = include_str!("certified.txt");
static SIGNATURE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let armour = CERTIFIED.lines().skip(1).filter(|line| !line.starts_with("-----"));
    data_encoding::BASE64.decode(String::from_iter(armour).as_bytes()).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The key's holder can sign any line at all.
    let line = SIGNED.split_inclusive(|byte| *byte == b'\n').next().unwrap();
    for line in [input, &spliced(line, input)] {
        let Ok(statement) = Statement::parse(line) else { continue };
        assert_eq!(Statement::parse(&statement.to_line()).as_ref(), Ok(&statement));
        if let Content::Growing(_, checkpoint) = &statement.content {
            let end = checkpoint.tree_size() + checkpoint.trailer().len() as u64;
            assert!(checkpoint.locate(0..u64::MAX).take(100).all(|run| run.end <= end));
        }
    }
    if let Ok(feed) = Feed::parse(&spliced(SIGNED, input)) {
        let signed = Feed::parse(SIGNED).unwrap();
        assert!(feed.mark() == signed.mark() && feed.signer() == signed.signer());
    }
    if let Ok(feed) = Feed::parse(&certified_with(&spliced(&SIGNATURE, input))) {
        let signed = Feed::parse(CERTIFIED.as_bytes()).unwrap();
        assert!(feed.mark() == signed.mark() && feed.certificate() == signed.certificate());
    }
    let both = [SIGNED, CERTIFIED.as_bytes()].concat();
    if let Ok(history) = History::parse(&spliced(&both, input)) {
        assert_eq!(History::parse(&history.to_bytes()).as_ref(), Ok(&history));
        assert_eq!(history.statements().count(), history.feeds().count());
    }
    let Ok(text) = std::str::from_utf8(input) else { return };
    if let Ok(signer) = text.parse::<Signer>() {
        assert_eq!(signer.to_string().parse(), Ok(signer));
    }
    if let Ok(signers) = text.parse::<Signers>() {
        assert_eq!(signers.to_string().parse(), Ok(signers));
    }
    let signer = Feed::parse(SIGNED).unwrap().signer();
    if let Some(mark) = Mark::read(text, signer) {
        assert_eq!(Mark::read(&mark.to_string(), signer), Some(mark));
    }
    if let Some((name, file)) = FeedName::of_file(text) {
        assert!(name.file(file) == text && !text.contains(['/', '\\']));
    }
});

/// The certified feed's line, with `signature` after it.
fn certified_with(signature: &[u8]) -> Vec<u8> {
    let mut text =
        format!("{}\n-----BEGIN SSH SIGNATURE-----\n", CERTIFIED.lines().next().unwrap())
            .into_bytes();
    for line in data_encoding::BASE64.encode(signature).as_bytes().chunks(70) {
        text.extend([line, b"\n"].concat());
    }
    text.extend(b"-----END SSH SIGNATURE-----\n");
    text
}

/// `text` with a part replaced, as the start of `input` says, by the rest of that.
fn spliced(text: &[u8], input: &[u8]) -> Vec<u8> {
    let [a, b, count, rest @ ..] = input else { return text.to_vec() };
    let start = usize::from(u16::from_le_bytes([*a, *b])) % text.len();
    [&text[..start], rest, &text[text.len().min(start + usize::from(*count))..]].concat()
}
