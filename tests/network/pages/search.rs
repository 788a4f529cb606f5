//! What a search finds.

use super::*;

#[test]
fn a_search_finds_folders_globs_links_and_shortened_hashes() {
    let program = baostream!();
    for path in ["docs/Notes.TXT", "docs/api/a.txt.gz", "docs/api/b c.txt", "docs.md", "what?"] {
        program.write(format!("site/{path}"), path);
    }
    std::fs::create_dir(program.path("site/docs/void")).unwrap();
    std::os::unix::fs::symlink("docs.md", program.path("site/readme")).unwrap();
    let server = program.serve(&["site"]);
    let top = format!("{}/", server.origin());
    let site = link_before(&top, "<bdi>site");
    let search = |url: &str, words: &str| -> String {
        reqwest::Url::parse_with_params(url, [("q", words)]).unwrap().into()
    };
    let digits = hash(b"docs.md").to_string();
    let texts = ["docs/api/b c.txt", "docs/Notes.TXT"];
    let api = ["docs/api", "docs/api/a.txt.gz", "docs/api/b c.txt"];
    for (words, found) in [
        ("api".to_owned(), &api[..]),
        ("docs/api/".into(), &api),
        ("void".into(), &["docs/void"]),
        ("*.txt".into(), &texts),
        ("docs/*.txt".into(), &texts[1..]),
        ("api *.txt".into(), &texts[..1]),
        ("a?i".into(), &["docs/api"]),
        ("what?".into(), &["what?"]),
        ("[*".into(), &[]),
        ("docs.md".into(), &["docs.md", "readme"]),
        (format!("{}…", &digits[..12]), &["docs.md"]),
        (format!("{}...{}", &digits[..4], &digits[60..]), &["docs.md"]),
        (format!("{}...{}", &digits[..4], &digits[..4]), &[]),
        (digits[..7].to_uppercase(), &["docs.md"]),
        (baostream_protocol::cid(hash(b"docs.md")), &["docs.md"]),
        (format!("https://other.example/blobs/{digits}/x?signature=0"), &["docs.md"]),
        (format!("baostream get '{site}docs/api/b%20c.txt'"), &texts[..1]),
        (format!("{site}docs/api/"), &["docs/api"]),
        (format!("{top}web/?url=..%2Fblobs%2F{digits}"), &["docs.md"]),
    ] {
        assert_eq!(names(&search(&site, &words)), found, "{words}");
        let from_top = Vec::from_iter(found.iter().map(|name| format!("site/{name}")));
        assert_eq!(names(&search(&top, &words)), from_top, "{words}");
    }
    assert_eq!(names(&search(&top, &format!("{}  ./site", server.url))), ["site"]);

    let found = search(&top, "api");
    assert_eq!(link_before(&found, "<bdi>site/docs/api<"), format!("{site}docs/api/"));
    assert!(rows(&found)[0].contains("33 bytes"), "a folder has the size of its files");
    assert_eq!(visit(&search(&top, &"a ".repeat(33))).status(), 400);
}
