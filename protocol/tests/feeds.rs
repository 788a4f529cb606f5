//! The feed format and its checks.

#[path = "feeds/certificates.rs"]
mod certificates;
#[path = "simulation/feeds.rs"]
mod feeds;

use baostream_encoding::{ClaimedLen, GrowingTree, Hash, Mode};
use baostream_protocol::feed::{Content, FeedFile, NAMESPACE, Part, RunKey, Stage, Statement};
use baostream_protocol::fetch::Fault;
use baostream_protocol::{Feed, FeedError, FeedName, Mirror, ParseFeedError, Signer};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

fn key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn signer(seed: u8) -> Signer {
    key(seed).public_key().to_openssh().unwrap().parse().unwrap()
}

fn statement(sequence: u64) -> Statement {
    let mut tree = GrowingTree::default();
    tree.append(&[7; 50_000], &mut Vec::new());
    Statement {
        name: "log".parse().unwrap(),
        serial: None,
        is_paged: false,
        sequence,
        time: 100,
        expires: Some(200),
        file: "a \"b\"\n.log".into(),
        content: Content::Growing(RunKey([1; 16]).run(), tree.checkpoint()),
    }
}

fn sign(line: &[u8], namespace: &str) -> Vec<u8> {
    let signature = key(1).sign(namespace, HashAlg::Sha512, line).unwrap();
    [line, signature.to_pem(LineEnding::LF).unwrap().as_bytes()].concat()
}

fn feed(statement: &Statement) -> Feed {
    Feed::parse(&sign(&statement.to_line(), NAMESPACE)).unwrap()
}

#[test]
fn every_kind_of_statement_comes_back_as_it_was_signed() {
    let (hash, size) = (Hash::from([3; 32]), ClaimedLen::new(u64::MAX));
    for (content, kind) in [
        (statement(1).content, [true, false, false]),
        (Content::File(hash, size), [false, false, true]),
        (Content::Directory { hash, size, stage: Stage::Release }, [false, true, false]),
        (Content::Directory { hash, size, stage: Stage::Final }, [false, true, true]),
    ] {
        let statement = Statement { content, ..statement(1) };
        assert_eq!(Statement::parse(&statement.to_line()).as_ref(), Ok(&statement));
        let feed = feed(&statement);
        assert_eq!([feed.is_growing(), feed.is_directory(), feed.is_final()], kind);
        assert_eq!((feed.time(), feed.file_name()), (statement.time, &*statement.file));
        assert_eq!(feed.content().run().is_some(), feed.is_growing());
        let digest = Mode::PLAIN.hasher().update(&statement.to_line()).finalize();
        assert_eq!(feed.etag(), format!("\"{digest}\""));
    }
}

#[test]
fn a_feed_may_have_16_kib_and_no_more() {
    let mut text = feed(&statement(1)).as_bytes().to_vec();
    text.resize(16_384, b'\n');
    assert!(Feed::parse(&text).is_ok());
    for _ in 0..2 {
        text.push(b'\n');
        assert!(matches!(Feed::parse(&text), Err(FeedError::Malformed(_))));
    }
}

#[test]
fn a_forged_feed_is_a_lie_and_an_old_one_is_not() {
    assert!(Fault::Feed(FeedError::Signature).is_lie());
    assert!(!Fault::Feed(FeedError::Expired(1)).is_lie());
}

#[test]
fn the_files_of_a_run_are_known_by_their_names_and_sizes() {
    let (key, Statement { name, content, .. }) = (RunKey([1; 16]), statement(1));
    assert_eq!(RunKey::parse(&key.expose()).map(|key| key.0), Some([1; 16]));
    for (part, end, size) in [(Part::Data, "data", 50_000), (Part::Tree, "tree", 64)] {
        let file = format!("log~{}.{end}", key.run());
        assert_eq!(name.file(FeedFile::Run(key.run(), part)), file);
        assert_eq!(FeedName::of_file(&file), Some((name.clone(), FeedFile::Run(key.run(), part))));
        let page = FeedFile::Page(key.run(), part, 7);
        assert_eq!(FeedName::of_file(&format!("{file}.7")), Some((name.clone(), page)));
        assert_eq!(FeedName::of_file(&format!("{file}.07")), None);
        assert_eq!(content.size_of(part), size);
    }
}

#[test]
fn no_changed_byte_or_cut_gives_another_statement() {
    let good = feed(&statement(1));
    let text = good.as_bytes();
    for index in 0..text.len() {
        let mut changed = text.to_vec();
        changed[index] ^= 1 << (index % 7);
        for text in [&changed[..], &text[..index]] {
            if let Ok(other) = Feed::parse(text) {
                assert_eq!((other.mark(), other.signer()), (good.mark(), good.signer()));
            }
        }
    }
    let for_git = sign(&statement(1).to_line(), "git");
    assert_eq!(Feed::parse(&for_git), Err(FeedError::Signature));
    let with_crlf = String::from_utf8_lossy(text).replace('\n', "\r\n");
    assert_eq!(Feed::parse(with_crlf.as_bytes()).unwrap().mark(), good.mark());
}

#[test]
fn a_signed_line_that_is_no_statement_is_refused_and_unknown_fields_are_not() {
    let line = String::from_utf8(statement(1).to_line()).unwrap();
    let parse =
        |from: &str, to: &str| Feed::parse(&sign(line.replace(from, to).as_bytes(), NAMESPACE));
    assert_eq!(parse("feed\":1", "feed\":2"), Err(FeedError::NewerFormat(2)));
    assert!(parse("\"time\"", "\"note\":\"hello\",\"time\"").is_ok());
    for (from, to) in [
        ("feed\":1", "feed\":0"),
        ("\"log\"", "\"../log\""),
        ("\"sequence\":1", "\"sequence\":9007199254740992"),
        ("\"size\":50000", "\"size\":70000"),
        ("growing", "shrinking"),
        ("\"time\"", "\"size\":1,\"time\""),
        ("\"time\"", &format!("\"note\":\"{}\",\"time\"", "x".repeat(Feed::MAX_LEN))),
    ] {
        assert!(matches!(parse(from, to), Err(FeedError::Malformed(_))), "{from}");
    }
}

#[test]
fn a_feed_must_have_the_signer_the_name_and_time_left() {
    let (feed, name, other) = (feed(&statement(1)), "log".parse().unwrap(), "x".parse().unwrap());
    assert_eq!(feed.check(signer(1), &name, 199), Ok(()));
    assert_eq!(feed.check(signer(1), &name, 200), Err(FeedError::Expired(0)));
    assert_eq!(feed.check(signer(1), &name, 230), Err(FeedError::Expired(30)));
    assert_eq!(feed.check(signer(2), &name, 0), Err(FeedError::OtherSigner(signer(1))));
    assert_eq!(feed.check(signer(1), &other, 0), Err(FeedError::OtherName(name)));
}

#[test]
fn a_feed_must_be_the_newest_seen_or_a_later_one() {
    let newest = feed(&statement(5)).mark();
    assert_eq!(feed(&statement(5)).check_order(newest), Ok(()));
    assert_eq!(feed(&statement(6)).check_order(newest), Ok(()));
    let behind = FeedError::Behind { sequence: 4, newest: 5 };
    assert_eq!(feed(&statement(4)).check_order(newest), Err(behind));
    let twin = feed(&Statement { time: 101, ..statement(5) });
    assert_eq!(twin.check_order(newest), Err(FeedError::SignedTwice(5)));
}

#[test]
fn a_signer_is_read_as_people_save_and_paste_it() {
    let (line, fingerprint) = (key(1).public_key().to_openssh().unwrap(), signer(1).to_string());
    for text in [
        format!("\u{feff}{line} me@example café\r\n\r\n"),
        line.replace(' ', "\t"),
        format!(" {fingerprint}\n"),
        format!("256 {fingerprint} me@example (ED25519)"),
    ] {
        assert_eq!(text.parse(), Ok(signer(1)), "{text}");
    }
    let private = key(1).to_openssh(LineEnding::LF).unwrap();
    assert_eq!(private.parse::<Signer>(), Err(ParseFeedError::PrivateKey));
    assert_eq!(format!("{line} me{line}").parse::<Signer>(), Err(ParseFeedError::Joined));
    assert!(matches!("ssh-rsa AAAA".parse::<Signer>(), Err(ParseFeedError::KeyKind(_))));
    for text in ["", "SHA256:abc", &line[..40], &format!("{line}\n{line}")] {
        assert_eq!(text.parse::<Signer>(), Err(ParseFeedError::Signer));
    }
}

#[test]
fn a_name_is_safe_as_a_file_and_in_a_url() {
    for name in ["", ".a", "-a", "a/b", "a~b", "a b", "é", &"a".repeat(101)] {
        assert!(name.parse::<FeedName>().is_err(), "{name}");
    }
    assert!("v1.2_linux-x86".parse::<FeedName>().is_ok());
}

#[test]
fn a_feeds_url_leads_to_its_blobs() {
    let url = format!("http://h/p/feeds/log?k=1#signer={}", signer(1));
    let (mirror, growing) = (url.parse::<Mirror>().unwrap(), feed(&statement(1)));
    assert_eq!(mirror.signer(), Some(signer(1)));
    assert_eq!(mirror.feed().as_ref(), Some(growing.name()));
    assert_eq!(
        mirror.feed_url(growing.name(), Some(7)).as_str(),
        "http://h/p/feeds/log?k=1&after=7"
    );
    let (run, hash) = (RunKey([1; 16]).run(), growing.hash());
    let data = mirror.for_feed(&growing).data_url(hash);
    assert_eq!(data.as_str(), format!("http://h/p/feeds/log~{run}.data?k=1"));
    assert_eq!(mirror.for_feed(&growing).file_name(), None);

    let content = Content::Directory { hash, size: ClaimedLen::new(1), stage: Stage::Release };
    let directory = feed(&Statement { content, file: "site".into(), ..statement(1) });
    for (url, member) in [
        ("http://h/p/", None),
        ("http://h/p/feeds/log", None),
        ("http://h/p/feeds/log/", None),
        ("http://h/p/feeds/log/a%20b/c", Some("a b/c")),
    ] {
        let mirror = url.parse::<Mirror>().unwrap().for_feed(&directory);
        assert_eq!(mirror.data_url(hash).as_str(), format!("http://h/p/blobs/{hash}"));
        assert_eq!((mirror.member(), mirror.hash()), (member, Some(hash)));
    }
}

#[test]
fn a_signers_bytes_are_its_fingerprint() {
    let fingerprint = key(1).public_key().fingerprint(HashAlg::Sha256);
    assert_eq!(signer(1).as_bytes(), fingerprint.as_bytes());
}
