//! Certified keys, several signers, and the order of their feeds.

use super::*;
use baostream_protocol::Signers;
use baostream_protocol::feed::{CertificateError, Follower, History, Mark, Next, Now, Response};
use baostream_protocol::fetch::{Head, Policy};
use ssh_key::certificate::{Builder, CertType};
use ssh_key::{Certificate, SshSig};
use std::time::Duration;

const ROOT: u8 = 1;
const SPARE: u8 = 2;
const CI: u8 = 3;

/// A certificate for the key `CI`, from the time 50 to 500.
fn certificate(root: u8, serial: u64, change: impl FnOnce(&mut Builder)) -> Certificate {
    let mut builder =
        Builder::new([0; 16], key(CI).public_key().key_data().clone(), 50, 500).unwrap();
    builder.serial(serial).unwrap();
    change(&mut builder);
    builder.sign(&key(root)).unwrap()
}

fn for_feeds(builder: &mut Builder) {
    builder.valid_principal(NAMESPACE).unwrap();
}

fn signed(
    by: u8,
    certificate: Option<Certificate>,
    statement: &Statement,
) -> Result<Feed, FeedError> {
    let line = statement.to_line();
    let mut signature = key(by).sign(NAMESPACE, HashAlg::Sha512, &line).unwrap();
    if let Some(certificate) = certificate {
        let bytes = signature.signature().clone();
        signature = SshSig::new(certificate.into(), NAMESPACE, HashAlg::Sha512, bytes).unwrap();
    }
    Feed::parse(&[line, signature.to_pem(LineEnding::LF).unwrap().into()].concat())
}

/// A release whose hash is made of its sequence.
fn release(serial: Option<u64>, sequence: u64, time: u64) -> Statement {
    let content = Content::File(Hash::from([sequence as u8; 32]), ClaimedLen::new(1));
    Statement { serial, time, expires: None, content, ..statement(sequence) }
}

fn certified(serial: u64, sequence: u64, time: u64) -> Feed {
    let certificate = certificate(ROOT, serial, for_feeds);
    signed(CI, Some(certificate), &release(Some(serial), sequence, time)).unwrap()
}

fn by(root: u8, sequence: u64, time: u64) -> Feed {
    signed(root, None, &release(None, sequence, time)).unwrap()
}

#[test]
fn a_certified_key_signs_for_its_root_while_the_certificate_lasts() {
    let feed = certified(1, 1, 100);
    let name = feed.name().clone();
    assert_eq!((feed.signer(), feed.certificate().unwrap().key), (signer(ROOT), signer(CI)));
    assert_eq!(feed.valid_until(), Some(500));
    for now in [0, 499] {
        assert_eq!(feed.check(signer(ROOT), &name, now), Ok(()));
    }
    assert_eq!(feed.check(signer(ROOT), &name, 500), Err(FeedError::CertificateExpired(500)));
    for other in [SPARE, CI] {
        assert_eq!(feed.check(signer(other), &name, 100), Err(FeedError::OtherRoot(signer(ROOT))));
    }
    assert_eq!(certified(1, 1, 50).check_time(100), Ok(()));
    assert_eq!(certified(1, 1, 49).check_time(100), Err(FeedError::CertificateEarly(50)));
}

#[test]
fn a_certificate_for_anything_else_is_refused() {
    let cases: [(fn(&mut Builder), _); 4] = [
        (|it| _ = it.valid_principal("root").unwrap(), CertificateError::Purpose),
        (|it| _ = it.all_principals_valid().unwrap(), CertificateError::Purpose),
        (|it| for_feeds(it.cert_type(CertType::Host).unwrap()), CertificateError::Host),
        (
            |it| for_feeds(it.critical_option("force-command", "x").unwrap()),
            CertificateError::Options,
        ),
    ];
    for (change, error) in cases {
        let feed = signed(CI, Some(certificate(ROOT, 1, change)), &release(Some(1), 1, 100));
        assert_eq!(feed, Err(FeedError::Certificate(error)));
    }
}

#[test]
fn a_certificate_cannot_be_borrowed_changed_swapped_or_dropped() {
    let good = certificate(ROOT, 1, for_feeds);
    let old = release(Some(1), 1, 100);
    assert_eq!(signed(SPARE, Some(good.clone()), &old), Err(FeedError::Signature));

    let mut bytes = good.to_bytes().unwrap();
    let serial = bytes.windows(8).position(|bytes| bytes == 1u64.to_be_bytes()).unwrap();
    bytes[serial + 7] = 9;
    let raised =
        signed(CI, Some(Certificate::from_bytes(&bytes).unwrap()), &release(Some(9), 1, 100));
    assert_eq!(raised, Err(FeedError::Certificate(CertificateError::Signature)));

    // A host can do these, since the signature stays as it is.
    for other in [Some(certificate(ROOT, 2, for_feeds)), None] {
        assert!(matches!(signed(CI, other, &old), Err(FeedError::Malformed(_))));
    }
}

#[test]
fn a_higher_serial_outranks_any_sequence_and_the_root_itself() {
    let thiefs = certified(1, Statement::MAX_SEQUENCE, 100);
    let next = certified(2, 1, 100);
    assert_eq!(next.check_order(thiefs.mark()), Ok(()));
    assert_eq!(
        thiefs.check_order(next.mark()),
        Err(FeedError::Revoked { serial: Some(1), newest: 2 })
    );
    let behind = FeedError::Behind { sequence: 1, newest: 2 };
    assert_eq!(next.check_order(certified(2, 2, 100).mark()), Err(behind));
    assert_eq!(certified(0, 1, 100).check_order(by(ROOT, 9, 100).mark()), Ok(()));
    let revoked = FeedError::Revoked { serial: None, newest: 0 };
    assert_eq!(by(ROOT, 9, 100).check_order(certified(0, 1, 100).mark()), Err(revoked));
}

#[test]
fn a_feed_may_be_dated_a_day_ahead_and_no_more() {
    let feed = by(ROOT, 1, 100_000);
    assert_eq!(feed.check_time(13_600), Ok(()));
    let error = feed.check_time(13_599).unwrap_err().to_string();
    assert!(error.contains("1970-01-02T03:46:40Z") && error.contains("1970-01-01T03:46:39Z"));
    assert!(by(ROOT, 1, u64::MAX).check_time(0).unwrap_err().to_string().contains("9999"));
}

#[test]
fn marks_are_read_back_and_their_texts_sort_as_they_do() {
    let feeds = [by(ROOT, 9, 100), by(ROOT, 10, 90), certified(0, 3, 80), certified(10, 2, 70)];
    let marks = feeds.map(|feed| feed.mark());
    for mark in marks {
        assert_eq!(Mark::read(&mark.to_string(), mark.signer), Some(mark));
        assert_eq!(mark.to_string().len(), marks[0].to_string().len());
    }
    assert!(marks.is_sorted_by(|a, b| b.is_after(a) && b.to_string() > a.to_string()));
    let first_format = format!("{:016} {}\n", 9, marks[0].digest);
    assert_eq!(Mark::read(&first_format, signer(ROOT)), Some(Mark { time: 0, ..marks[0] }));
    assert!(first_format < marks[0].to_string());
}

#[test]
fn signers_are_read_from_a_file_as_people_make_it() {
    let [root, spare] = [ROOT, SPARE].map(|seed| key(seed).public_key().to_openssh().unwrap());
    let both = Signers::from(signer(ROOT)).and(signer(SPARE));
    for text in [
        format!("{root}\n{spare}"),
        format!("\u{feff}# ours\r\n{root} ann@desk\r\n\r\n\u{feff}{}\r\n{root}\r\n", signer(SPARE)),
        format!("release cert-authority {root}\n256 {} spare (ED25519)\n", signer(SPARE)),
        both.to_string(),
    ] {
        assert_eq!(text.parse().as_ref(), Ok(&both), "{text}");
    }
    let cut = format!("{root}\n{}", &spare[..40]).parse::<Signers>();
    assert_eq!(cut, Err(ParseFeedError::Line(2, ParseFeedError::Signer.into())));
    let certificate = certificate(ROOT, 1, for_feeds).to_openssh().unwrap();
    assert_eq!(certificate.parse::<Signers>(), Err(ParseFeedError::Certificate));
    assert_eq!("# none\n".parse::<Signers>(), Err(ParseFeedError::Signer));
}

/// What a reader who holds both roots, and has `seen` these feeds, takes from mirrors with `feeds`.
fn choice(seen: &[&Feed], feeds: &[&Feed]) -> Next {
    let signers = Signers::from(signer(ROOT)).and(signer(SPARE));
    let mirrors = feeds.iter().map(|_| "http://host/feeds/log".parse().unwrap());
    let mut policy = Policy::default();
    policy.retries = 0;
    let mut follower = Follower::new(signers, "log".parse().unwrap(), mirrors, policy);
    seen.iter().for_each(|feed| follower.refuse_before(feed.mark()));
    let now = Now { elapsed: Duration::ZERO, date: 200 };
    for (mirror, feed) in feeds.iter().enumerate() {
        let response =
            Response { head: Head::new(200, None, |_| None), body: feed.as_bytes().into() };
        follower.hear(now, mirror, Ok(response));
    }
    std::iter::repeat_with(|| follower.latest(now))
        .find(|next| !matches!(next, Next::Fault(..)))
        .unwrap()
}

#[test]
fn of_two_signers_the_later_date_wins_and_a_revoked_feed_has_no_say() {
    let revoked = certified(1, 900, 190);
    let last_of_root = certified(2, 800, 100);
    let spares = by(SPARE, 1, 150);
    for mirrors in [[&revoked, &last_of_root, &spares], [&spares, &revoked, &last_of_root]] {
        assert_eq!(choice(&[], &mirrors), Next::Feed(spares.clone()));
    }
    assert_eq!(choice(&[&last_of_root], &[&spares]), Next::Feed(spares.clone()));
    let superseded = Fault::Feed(FeedError::Superseded(signer(SPARE)));
    assert_eq!(choice(&[&spares], &[&last_of_root]), Next::Failed(vec![(0, superseded)]));
}

#[test]
fn a_history_has_each_release_once_and_no_passing_state() {
    let mut history = History::default();
    let renewed = signed(ROOT, None, &Statement { sequence: 2, ..release(None, 1, 110) }).unwrap();
    let feeds = [
        by(ROOT, 1, 100),
        renewed,
        feed(&statement(3)),
        certified(1, 1, 120),
        certified(1, 4, 130),
    ];
    assert_eq!(feeds.each_ref().map(|feed| history.add(feed)), [true, false, false, true, true]);
    let with_crlf = String::from_utf8(history.to_bytes()).unwrap().replace('\n', "\r\n");
    let history = History::parse(with_crlf.as_bytes()).unwrap();
    let kept = [&feeds[0], &feeds[3], &feeds[4]];
    assert!(history.feeds().map(|feed| feed.unwrap().mark()).eq(kept.map(Feed::mark)));
    assert!(history.statements().map(Result::unwrap).eq(kept.map(|feed| feed.statement().clone())));
    assert!(History::parse(b"<html>").is_err());
}
