//! `get -r` from a static host whose directory has a pack.

use crate::packs::text;
use crate::*;
use baostream_harness::{Host, Response};
use std::collections::BTreeMap;

type Tree = BTreeMap<String, Vec<u8>>;

fn old_tree() -> Tree {
    let small = (0..1500).map(|n| (format!("lib/{}/{n}.txt", n % 7), text(500 + n)));
    small.chain([("bin/large".into(), text(3 * MIB))]).collect()
}

/// With edits to small and large files, and one of each renamed as well.
fn new_tree() -> Tree {
    let mut tree = old_tree();
    for n in (0..1500).step_by(50) {
        tree.get_mut(&format!("lib/{}/{n}.txt", n % 7)).unwrap().splice(9..9, *b"edited");
    }
    for (from, to) in [("bin/large", "sbin/renamed"), ("lib/1/1.txt", "moved.txt")] {
        let bytes = tree.remove(from).unwrap();
        tree.insert(to.into(), [b"inserted", &bytes[..]].concat());
    }
    tree
}

fn write(program: &Program, folder: &str, tree: &Tree) {
    tree.iter().for_each(|(path, bytes)| program.write(format!("{folder}/{path}"), bytes));
}

struct Site {
    program: Program,
    host: Host,
    hash: String,
}

impl Site {
    fn new(tree: &Tree, flags: &[&str]) -> Self {
        let program = baostream!();
        if flags.contains(&"old") {
            write(&program, "old", &old_tree());
        }
        write(&program, "new", tree);
        let publish = [&["publish", "new", "--out", "site", "--level", "3"], flags].concat();
        let (hash, site) = (program.text(&publish)[..64].to_owned(), program.path("site"));
        let host = Host::start(move |request| {
            let file = std::fs::read(site.join(&request.path()[1..]));
            file.map_or(Response::new(404, ""), |file| Response::file(request, &file))
        });
        Self { program, host, hash }
    }

    /// Brings `out` to `tree`, and gives the bytes received and the warnings.
    #[track_caller]
    fn get(&self, subtree: &str, tree: &Tree, flags: &[&str]) -> (usize, String) {
        let url = format!("{}/dirs/{}/{subtree}", self.host.origin(), self.hash);
        let output = self
            .program
            .run(&[&["get", "-r", &url, "-o", "out", "--delete", "--json"], flags].concat());
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{warnings}");
        assert!(
            tree.iter().all(|(path, bytes)| self.program.read(format!("out/{path}")) == *bytes)
        );
        assert_eq!(files_under(&self.program.path("out")).len(), tree.len());
        std::fs::remove_dir_all(self.program.path("out")).unwrap();
        (json(&output.stdout)["mirrors"][0]["received"].as_u64().unwrap() as usize, warnings)
    }
}

#[test]
fn a_first_download_comes_compressed_in_few_requests() {
    let mut tree = old_tree();
    // A part of this one does not shrink, and has no frame.
    tree.insert("bin/mixed".into(), [data(8 * MIB), text(2 * MIB)].concat());
    let site = Site::new(&tree, &["--pack"]);
    let (received, warnings) = site.get("", &tree, &[]);
    assert!(received < 11 * MIB + MIB / 2 && !warnings.contains("bad"), "{received} {warnings}");
    assert!(site.host.requests().len() < 30, "{}", site.host.requests().len());

    // A damaged large file is repaired, a partial one resumed, and a subtree takes its share.
    write(&site.program, "out", &tree);
    site.program.write("out/bin/large", flipped(&tree["bin/large"], 99));
    assert!(site.get("", &tree, &[]).0 < 300_000);
    write(&site.program, "out", &tree);
    std::fs::remove_file(site.program.path("out/bin/large")).unwrap();
    site.program.write("out/bin/large.part", &tree["bin/large"][..3 * MIB - 50_000]);
    assert!(site.get("", &tree, &[]).0 < 300_000);
    let inner =
        tree.iter().filter_map(|(path, it)| Some((path.strip_prefix("lib/")?.into(), it.clone())));
    assert!(site.get("lib/", &inner.collect(), &[]).0 < MIB + MIB / 2);
}

#[test]
fn an_update_moves_little_even_if_an_old_member_was_changed_or_removed() {
    let tree = new_tree();
    let site = Site::new(&tree, &["--from", "old"]);
    let (from_base, warnings) = site.get("", &tree, &["--base", "old"]);
    assert!(from_base < 80_000 && !warnings.contains("bad"), "{from_base} {warnings}");
    write(&site.program, "out", &old_tree());
    assert_eq!(site.get("", &tree, &["--delay-updates"]).0, from_base);

    // It costs that member, and the groups of the listing around its line.
    for content in [Some("changed"), None] {
        write(&site.program, "out", &old_tree());
        std::fs::remove_file(site.program.path("out/lib/1/50.txt")).unwrap();
        content.inspect(|content| site.program.write("out/lib/1/50.txt", content));
        let (received, warnings) = site.get("", &tree, &[]);
        assert!(
            received < from_base + 70_000 && !warnings.contains("bad"),
            "{received} {warnings}"
        );
    }
}

#[test]
fn a_bad_pack_of_a_directory_is_named_and_the_files_arrive() {
    let tree = old_tree();
    let site = Site::new(&tree, &["--pack"]);
    let path = format!("site/blobs/{}.pack", site.hash);
    let sound = site.program.read(&path);
    let mut rotten = sound.clone();
    rotten.iter_mut().skip(20_000).step_by(100_000).for_each(|byte| *byte ^= 1);
    for pack in [&rotten[..], &sound[..sound.len() / 2]] {
        site.program.write(&path, pack);
        assert_eq!(site.get("", &tree, &[]).1.matches("is bad").count(), 1);
    }
}
