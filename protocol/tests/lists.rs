//! Lists of files and Metalinks.

use baostream_encoding::Hash;
use baostream_protocol::{Check, List, ListError, ListProblem, ListedFile, Mirror, Outline};

const BLAKE3: &str = "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85";
const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const SHA512: &str = "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f";
const BLAKE2B: &str = "ba80a53f981c4d0d6a2797b69f12f6e94c212f14685ac4b74b12bb6fdbffa2d17d87c5392aab792dc252d5de4533cc9518d38aa8dbf1925ab92386edd4009923";
const MD5: &str = "900150983cd24fb0d6963f7d28e17f72";
const ZEROS: &str = "0000000000000000000000000000000000000000000000000000000000000000";

fn files(name: &str, text: &str) -> Result<Vec<ListedFile>, ListError> {
    List::new(name, text.as_bytes())?.files()
}

fn find(text: &str, url: &str) -> Result<ListedFile, ListError> {
    List::new("sums", text.as_bytes())?.find(&url.parse().unwrap())
}

/// Whether `file` is that of the bytes `abc`, which all the digests above are of.
fn is_abc(file: &ListedFile) -> bool {
    let mut check = Check::new(file.checksum());
    check.update(b"abc");
    let (hash, is_met) = check.finish();
    is_met && file.hash().is_none_or(|expected| expected == hash)
}

fn clearsigned(text: &str) -> String {
    format!(
        "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{text}\n-----BEGIN PGP SIGNATURE-----\n\nAAAA\n-----END PGP SIGNATURE-----\n"
    )
}

fn metalink(files: &str) -> String {
    format!(
        "<?xml version=\"1.0\"?>\n<metalink xmlns=\"urn:ietf:params:xml:ns:metalink\">{files}</metalink>"
    )
}

#[test]
fn a_list_is_read_as_people_save_it() {
    let file = |path| ListedFile::new(path, Hash::from_hex(BLAKE3).unwrap());
    let urls = [format!("http://a/x%20y#blake3={BLAKE3}"), "http://b/z".into()];
    let right = vec![file("x y").mirrors(urls.map(|url| url.parse().unwrap())), file("d/e f")];
    for text in [
        "http://a/x%20y#blake3=H http://b/z\nH  d/e f\n",
        "\u{feff}http://a/x%20y#blake3=H\thttp://b/z \r\n\r\n# see http://c\r\nH *./d/e f \t",
        "  http://a/x%20y#blake3=H  http://b/z # two\rBLAKE3 (d/e f) = H\rH  d/e f\r",
    ] {
        let text = text.replace('H', BLAKE3);
        assert_eq!(files("B3SUMS", &text).as_ref(), Ok(&right), "{text:?}");
        let wide = format!("\u{feff}{text}");
        let wide = Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(List::new("B3SUMS", &wide).unwrap().files().as_ref(), Ok(&right));
    }
}

#[test]
fn every_kind_of_digest_is_read_with_a_tag_or_without() {
    for line in [
        format!("{BLAKE3}  a"),
        format!("{SHA256}  a"),
        format!("{} *a", SHA512.to_uppercase()),
        format!("{BLAKE2B}  a"),
        format!("SHA256 (a) = {SHA256}"),
        format!("SHA2-512(a)= {SHA512}"),
        format!("BLAKE2b (a) = {BLAKE2B}"),
        format!("sha256:{SHA256}  a"),
        format!("http://h/a#sha256={SHA256}"),
        format!("http://h/a {SHA256}"),
        format!("{BLAKE3}  http://h/a#sha512={SHA512}").replacen(
            BLAKE3,
            &format!("blake3:{BLAKE3}"),
            1,
        ),
        format!("MD5 (a) = {MD5}\nSHA256 (a) = {SHA256}\nSHA512 (a) = {SHA512}"),
    ] {
        for name in ["list", "SHA256SUMS"] {
            let found = files(name, &line).unwrap();
            assert!(found.len() == 1 && found[0].path() == "a" && is_abc(&found[0]), "{line}");
        }
    }
    assert!(!is_abc(&files("list", &format!("SHA256 (a) = {BLAKE3}")).unwrap()[0]));
    let short = "bddd813c634239723171ef3fee98579b94964e3bb1cb3e427262c8c068d52319  a";
    assert!(is_abc(&files("dl/B2SUMS", short).unwrap()[0]));
}

#[test]
fn a_bad_line_is_named() {
    for (line, why) in [
        ("http://a/x", "no hash"),
        ("http://a/x y#blake3=@", "word 2"),
        ("s3://bucket/x#blake3=@", "http://"),
        ("http://a/dirs/@/x", "--include"),
        ("@  ../x", "inside a folder"),
        ("@  /etc/x", "inside a folder"),
        ("@", "no name"),
        ("@0  b", "65 hex digits"),
        (&format!("{ZEROS}  a"), "line 1 has \"a\""),
        (&format!("{MD5}  b"), "forged"),
        ("SHA512 (b) = @", "\"SHA512\""),
        ("h\0t\0t\0p\0", "UTF-16"),
        ("Checksums for 1.0", "neither"),
    ] {
        let text = format!("@  a\r\n{line}\n").replace('@', BLAKE3);
        let error = files("list", &text).unwrap_err();
        assert!(error.line == Some(2) && error.to_string().contains(why), "{error}");
    }
    assert_eq!(files("list", "# nothing\n").unwrap_err().problem, ListProblem::Empty);
    assert_eq!(files("list", "\n<!DOCTYPE html><p>").unwrap_err().problem, ListProblem::Page);
}

#[test]
fn a_file_is_found_by_its_name_and_then_by_its_folders() {
    let text = format!(
        "Release 1\n{MD5}  old\n{ZEROS}  arm/os.iso\n{SHA256}  ./x86/os.iso\n{SHA256}  /tmp/a b\n"
    );
    for url in ["http://h/1/x86/os.iso?sig=1", "http://h/a%20b"] {
        assert!(is_abc(&find(&text, url).unwrap()), "{url}");
    }
    assert!(matches!(
        find(&text, "http://h/os.iso").unwrap_err().problem,
        ListProblem::Conflict { line: Some(3), .. }
    ));
    assert!(matches!(find(&text, "http://h/old").unwrap_err().problem, ListProblem::Forgeable(_)));
    assert!(matches!(find(&text, "http://h/new").unwrap_err().problem, ListProblem::NotListed(_)));
    for lone in [format!("{SHA256}\n"), format!("{SHA256}  -\n")] {
        assert!(is_abc(&find(&lone, "http://h/any").unwrap()));
    }
}

#[test]
fn a_signature_in_place_of_its_list_is_named() {
    let signatures: [&[u8]; 3] = [
        b"-----BEGIN PGP SIGNATURE-----\n\niQIzBAABCgAdFiEE\n-----END PGP SIGNATURE-----\n",
        b"-----BEGIN SSH SIGNATURE-----\nU1NIU0lHAAAAAQ\n-----END SSH SIGNATURE-----\n",
        b"\x89\x02\x33\x04\x00\x01\x0a\x00",
    ];
    for bytes in signatures {
        let error = List::new("SHA256SUMS.gpg", bytes).unwrap_err();
        assert_eq!(error.problem, ListProblem::Signature);
    }
}

#[test]
fn only_the_signed_text_of_a_clearsigned_list_counts() {
    let signed = clearsigned(&format!("- {SHA256}  a"));
    for text in [format!("{ZEROS}  b\n{signed}{ZEROS}  a\n"), signed.replace('\n', "\r\n")] {
        let found = files("list", &text).unwrap();
        assert!(found.len() == 1 && is_abc(&found[0]));
        assert!(find(&text, "http://h/b").is_err());
    }
    for text in [
        clearsigned(&format!("{ZEROS}  b")) + &signed,
        format!(" {}", clearsigned(&format!("{ZEROS}  b"))),
        signed.replace("Hash: SHA256", &format!("{ZEROS}  b")),
        signed[..signed.find("-----BEGIN PGP SIGNATURE").unwrap()].to_owned(),
    ] {
        assert_eq!(files("list", &text).unwrap_err().problem, ListProblem::Clearsigned, "{text}");
    }
}

#[test]
fn a_metalink_gives_the_checksum_the_pieces_and_the_mirrors_by_priority() {
    let piece = "a9993e364706816aba3e25717850c26c9cd0d89d";
    let text = metalink(&format!(
        r#"<generator>x</generator><file name="d/a &amp; b"><url>http://c/a</url>
        <size> 3 </size><hash type="md5">{MD5}</hash><url priority="2">http://b/a?x=1&amp;y=2</url>
        <hash type="sha-256">
          {SHA256}
        </hash><pieces length="262144" type="sha-1"><hash>{piece}</hash></pieces>
        <url priority="1">ftp://f/a</url><url priority="1">s3://bucket/a</url>
        <!-- near --><url location="de" priority="1"><![CDATA[https://a/a]]></url></file>"#
    ));
    let found = files("a.meta4", &text).unwrap();
    assert!(found.len() == 1 && found[0].path() == "d/a & b" && is_abc(&found[0]));
    let urls: [Mirror; 3] =
        ["https://a/a", "http://b/a?x=1&y=2", "http://c/a"].map(|it| it.parse().unwrap());
    assert_eq!(found[0].urls(), urls);
    let outline = found[0].outline().unwrap();
    assert_eq!((outline.size(), outline.piece_len()), (3, Some(262_144)));
    let unfitting = files("a.meta4", &text.replace("> 3 <", ">300000<")).unwrap();
    assert_eq!(unfitting[0].outline(), Some(&Outline::new(300_000)));
}

#[test]
fn a_bad_metalink_is_refused_with_the_cause() {
    let file = |name: &str| {
        metalink(&format!("<file name='{name}'><hash type='sha-256'>{SHA256}</hash></file>"))
    };
    for (text, why) in [
        (file("../a"), "inside a folder"),
        (file("/a"), "inside a folder"),
        (file("a").replace("sha-256", "md5"), "forged"),
        (file("a").replace("</file>", ""), "well-formed"),
        (metalink("<files><file name='a'/></files>"), "version 3"),
        (format!("<!DOCTYPE m [<!ENTITY e SYSTEM 'secret'>]>{}", file("&e;")), "well-formed"),
        (metalink(&"<a>".repeat(200_000)), "well-formed"),
    ] {
        let error = files("a.meta4", &text).unwrap_err().to_string();
        assert!(error.contains(why), "{why}: {error}");
    }
}
