//! Stored sites, remembered sequences and unfinished downloads.

use super::*;
use baostream_harness::Host;
use std::fs;

fn host(program: &Program) -> Host {
    Host::site(program.path("site"), |_, _| {})
}

#[test]
fn a_site_gives_both_formats_of_directory_and_an_update_from_its_pack() {
    for program in RELEASES.map(copy_of) {
        let host = host(&program);
        let (origin, old) = (host.origin(), feed(&program, "earlier.feed").hash());
        program.ok(&words(&format!("get -r {origin}/ --hash {old} -o app")));
        assert_eq!(contents(&program.path("app")), v1());

        let latest = format!("-r {origin}/feeds/stable --signer key.pub");
        gets_from_pack(&program, &latest, "-o app --delete");
        assert_eq!(contents(&program.path("app")), v2());
        assert_eq!(contents(&program.path("fresh")), v2());
    }
}

#[test]
fn a_published_file_gives_ranges_and_an_update_from_its_pack() {
    for program in RELEASES.map(copy_of) {
        let host = host(&program);
        let file = format!("{}/large --hash {}", host.origin(), hash(&new_large()));
        let outboard = format!("{} site/large --outboard site/large.obao", hash(&new_large()));
        assert!(program.ok(&words(&format!("decode {outboard}"))) == new_large());
        let range = program.ok(&words(&format!("get {file} --no-pack --range 70000- -o -")));
        assert!(range == new_large()[70_000..]);

        program.write("old", old_large());
        gets_from_pack(&program, &file, "--base old -o new");
        assert!(program.read("fresh") == new_large() && program.read("new") == new_large());
    }
}

#[test]
fn a_sites_growing_file_is_read_from_its_run() {
    for program in RELEASES.map(copy_of) {
        let host = host(&program);
        assert!(feed(&program, "site/feeds/log").is_growing());
        let get = format!("get {}/feeds/log --signer key.pub -o -", host.origin());
        assert!(program.ok(&words(&get)) == text("log", 5000));
    }
}

#[test]
fn a_site_takes_the_next_release() {
    for program in RELEASES.map(copy_of) {
        let host = host(&program);
        program.write("v3/readme", "the third");
        program.ok(&words("publish v3 --out site --feed stable --identity key"));
        program.ok(&words(&format!("get -r {}/feeds/stable --signer key.pub", host.origin())));
        assert_eq!(contents(&program.path("stable")), contents(&program.path("v3")));
    }
}

#[test]
fn a_reader_refuses_a_feed_that_is_older_than_the_one_it_remembers() {
    for program in RELEASES.map(copy_of) {
        let host = host(&program);
        let get = format!("get -r {}/feeds/stable --signer key.pub -o app", host.origin());
        fs::rename(program.path("reader"), program.path("state")).unwrap();
        let latest = program.read("site/feeds/stable");

        program.write("site/feeds/stable", program.read("earlier.feed"));
        let message = program.fails(3, &words(&format!("{get} --retries 0")));
        assert!(message.contains("older") && !program.path("app").exists(), "{message}");

        program.write("site/feeds/stable", latest);
        program.ok(&words(&get));
        assert_eq!(contents(&program.path("app")), v2());
    }
}

#[test]
fn a_publisher_goes_on_from_the_sequence_that_it_remembers() {
    for program in RELEASES.map(copy_of) {
        fs::rename(program.path("publisher"), program.path("state")).unwrap();
        program.write("admins", text("admins", 10));
        program.ok(&words("publish admins --out ahead --feed ahead --identity key"));
        assert_eq!(feed(&program, "ahead/feeds/ahead").sequence(), 4_000_000_000_000_002);
    }
}

#[test]
fn a_part_file_saves_its_download() {
    for program in RELEASES.map(copy_of) {
        let image = text("image", 40_000);
        let mut names = ["image.baostream.part", "image.part"].into_iter();
        let part = names.find(|name| program.path(name).exists()).unwrap();
        let saved = program.read(part).len();
        assert!(saved > 200_000);
        let host = Host::honest(&image);
        let get = format!("get {} --hash {} -o image --json", host.url(), hash(&image));
        assert_eq!(json(&program.ok(&words(&get)))["reused"], saved);
        assert!(program.read("image") == image && host.sent() < image.len() as u64);
    }
}
