//! `get -r` into a folder that has something in it, and with something going wrong.

use crate::trees::{Node, Site, Tree, is_for};
use crate::*;
use baostream_client::{Client, Error};
use baostream_harness::Response;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub fn holding(old: &Tree) -> Program {
    let program = baostream!();
    old.write(&program.path("out"));
    program
}

pub fn get<'a>(site: &'a Site, flags: &'a str) -> Vec<&'a str> {
    ["get", "-r", &site.url, "-o", "out"].into_iter().chain(flags.split_whitespace()).collect()
}

pub fn out(program: &Program) -> Tree {
    Tree::read(&program.path("out"))
}

pub fn lacking(tree: &Tree, content: &'static str) -> Site {
    tree.hosted_with(move |request, response| match is_for(request, content) {
        true => Response::new(404, ""),
        false => response,
    })
}

pub fn random_tree(random: &mut fastrand::Rng) -> Tree {
    let mut tree = Tree::default();
    for _ in 0..random.usize(..14) {
        let depth = random.usize(1..4);
        let mut name = || random.choice(["a", "b", "a.part", "a b", "é"]).unwrap();
        let path = Vec::from_iter((0..depth).map(|_| name())).join("/");
        let target = format!("{}{}", "../".repeat(depth - 1), name());
        let mut bytes = data(random.choice([0, 1, 2, 3, 900, 70_000, MIB + 1]).unwrap());
        if bytes.len() > 3 && random.bool() {
            bytes[random.usize(..3)] ^= 1;
        }
        let node = match random.u8(..8) {
            0 => Node::EmptyFolder,
            1 if cfg!(unix) => Node::Link(target),
            2 if cfg!(unix) => Node::Program(bytes),
            _ => Node::File(bytes),
        };
        let clashes = |other: &String| {
            Path::new(other).starts_with(&path) || Path::new(&path).starts_with(other)
        };
        if !tree.0.keys().any(clashes) {
            tree.0.insert(path, node);
        }
    }
    tree
}

#[tokio::test(flavor = "multi_thread")]
async fn any_tree_becomes_any_other_and_nothing_at_hand_is_fetched() {
    let client = Client::builder().proxy("").build().unwrap();
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (old, new) = (random_tree(&mut random), random_tree(&mut random));
        let (folder, site) = (tempfile::tempdir().unwrap(), new.hosted());
        old.write(folder.path());
        let mut download = client.remote([site.url.parse().unwrap()]).download_folder(site.hash);
        download =
            if seed % 2 == 0 { download.delete() } else { download.delete().delay_updates() };

        let foreseen = download.clone().dry_run().run(&folder).await.unwrap();
        assert_eq!(Tree::read(folder.path()), old, "seed {seed}");
        assert_eq!(foreseen.changes.is_empty(), old == new, "seed {seed}");
        let done = download.clone().run(&folder).await.unwrap().into_result().unwrap();
        assert_eq!(Tree::read(folder.path()), new, "seed {seed}, from {old:?}");
        assert_eq!((done.fetched, done.copied), (foreseen.fetched, foreseen.copied), "seed {seed}");
        // A partial file is no source for another name.
        let mut whole = old;
        whole.0.retain(|path, _| !path.ends_with(".part"));
        assert!(whole.contents().all(|bytes| site.requests_for(bytes) == 0), "seed {seed}");
        assert_eq!(download.dry_run().run(&folder).await.unwrap().changes, [], "seed {seed}");
    }
}

#[test]
fn files_that_moved_or_stand_twice_are_not_fetched_and_a_changed_one_is_repaired() {
    let large = data(2 * MIB);
    let old = Tree::of("a=1 b=2 gone/x=3").with("old", data(MIB)).with("large", large.clone());
    let new =
        Tree::of("a=2 b=1 c=4 d/c=4").with("new", data(MIB)).with("large", flipped(&large, 9));
    let (program, site) = (holding(&old), new.hosted());
    let result = json(&program.ok(&get(&site, "--delete --json")));
    assert_eq!(out(&program), new);
    assert_eq!(result["files"], serde_json::json!({ "fetched": 2, "copied": 4, "unchanged": 0 }));
    assert_eq!((&result["fetched"], &result["deleted"]), (&16_385.into(), &3.into()));
    assert_eq!(["1", "2", "4"].map(|text| site.requests_for(text)), [0, 0, 1]);

    // A base is searched in the same way.
    let result = json(&program.ok(&["get", "-r", &site.url, "--base", "out", "--json"]));
    assert_eq!(result["fetched"], 0);
    assert_eq!(Tree::read(&program.path(site.hash.to_string())), new);
}

#[test]
fn filters_choose_what_is_fetched_and_shield_the_rest_from_deletion() {
    let site = Tree::of("a.json=1 d/b.json=2 d/c.bin=3 cache/d.json=4 empty/").hosted();
    let program = holding(&Tree::of("d/c.bin=mine x/y.json=5 z/y.json=6 z/k=7 cache/e.json=8"));
    program.ok(&get(&site, "--exclude cache --include *.json --delete"));
    assert_eq!(out(&program), Tree::of("a.json=1 d/b.json=2 d/c.bin=mine z/k=7 cache/e.json=8"));
}

#[cfg(unix)]
#[test]
fn a_change_of_kind_needs_delete_and_spares_what_is_left_out() {
    let old = Tree::of("file=1 folder/x=2 folder/x.log=3 link>file");
    let new = Tree::of("file/x=4 folder=5 link=6 other=7");
    let (program, site) = (holding(&old), new.hosted());
    let error = program.fails(1, &get(&site, ""));
    for part in
        ["\"file\": a file is", "\"folder\": a folder is", "\"link\": a symlink", "--delete"]
    {
        assert!(error.contains(part), "{error}");
    }
    let old = old.with("other", "7".into());
    assert_eq!(out(&program), old);
    program.fails(1, &get(&site, "--delete --exclude *.log"));
    assert_eq!(out(&program), old);
    program.ok(&get(&site, "--delete"));
    assert_eq!(out(&program), new);
}

#[test]
fn a_missing_member_is_named_the_others_are_finished_and_nothing_is_deleted() {
    let (old, new) = (Tree::of("a=0 stray=1 kind=2"), Tree::of("a=3 b=lost c/d=4 kind/x=5 z=lost"));
    let (program, site) = (holding(&old), lacking(&new, "lost"));
    let error = program.fails(4, &get(&site, "--delete --delay-updates"));
    assert!(error.contains("\"b\": ") && error.contains("\"z\": "), "{error}");
    assert_eq!(out(&program), old);

    let output = program.run(&get(&site, "--delete --json"));
    assert_eq!(output.status.code(), Some(4));
    assert_eq!(json(&output.stdout)["failed"][1]["path"], "z");
    assert_eq!(json(&output.stdout)["held_back"], true);
    assert_eq!(out(&program), Tree::of("a=3 c/d=4 stray=1 kind=2"));

    let client = Client::builder().proxy("").build().unwrap();
    let remote = client.remote([site.url.parse().unwrap()]);
    let result = baostream_client::blocking::Remote::new(remote)
        .unwrap()
        .wait(|remote| remote.download(site.hash).to_folder(program.path("other")));
    assert!(matches!(result, Err(Error::Member { path, .. }) if path == "b"));
}

#[test]
fn a_dry_run_lists_the_changes_and_fetches_no_member() {
    let site = Tree::of("a=1 b=2 c=3 e/ l>a same=4").hosted();
    let program = holding(&Tree::of("a=0 old=3 same=4"));
    let expected = "update a\nfetch  b\ncopy   c\nmkdir  e\nlink   l\ndelete old\n";
    assert_eq!(program.text(&get(&site, "--delete --dry-run")), expected);
    program.ok(&["get", "-r", &site.url, "-o", "absent", "--dry-run"]);
    assert!(!program.path("absent").exists());
    assert_eq!(site.requests_for("1") + site.requests_for("2"), 0);
}

#[cfg(unix)]
#[test]
fn links_that_lead_out_are_refused_and_none_is_ever_followed() {
    let program = holding(&Tree::of("sub/mine>../../outside"));
    Tree::of("secret=s").write(&program.path("outside"));
    for hostile in ["l>/etc", "l>../x", "d/l>../../x", "l>d/../x", "l>sub/mine/x", "l>m/mine m>sub"]
    {
        let error = program.fails(1, &get(&Tree::of(hostile).hosted(), ""));
        assert!(error.contains("l\": the link") && error.contains("--unsafe-links"), "{error}");
        assert!(!out(&program).0.keys().any(|path| path.ends_with('l')), "{hostile}");
    }
    let safe = Tree::of("d/l>../f f=1 loop>loop top>. via>sub/mine");
    program.ok(&get(&safe.hosted(), "--delete"));
    assert_eq!(out(&program), safe);

    // What one run has linked, the next neither writes nor deletes through.
    program.ok(&get(
        &Tree::of("door>../outside f>../outside/secret").hosted(),
        "--unsafe-links --delete",
    ));
    let new = Tree::of("door/secret=mine door/l>secret f=mine");
    program.fails(1, &get(&new.hosted(), "--unsafe-links"));
    program.ok(&get(&new.hosted(), "--delete"));
    assert_eq!(out(&program), new);
    assert_eq!(Tree::read(&program.path("outside")), Tree::of("secret=s"));
}

#[test]
fn after_a_kill_each_file_is_whole_and_a_rerun_finishes() {
    let old = Tree::of("a=old stray=1").with("large", data(9));
    let new = Tree::of("a=new b/c=2").with("large", data(3 * MIB));
    for flags in ["--delete", "--delete --delay-updates"] {
        let stalls = Arc::new(AtomicBool::new(true));
        let (program, is_stalling) = (holding(&old), stalls.clone());
        let site = new.hosted_with(move |_, response| {
            let stalls = response.body.len() > 100_000 && is_stalling.load(SeqCst);
            Response { stall_after: stalls.then_some(100_000), ..response }
        });
        let mut child = program.command(&get(&site, flags)).spawn().unwrap();
        let is_delayed = flags.contains("delay");
        eventually("the large file is under way", || {
            program.path("out/large.baostream.part").metadata().is_ok_and(|it| it.len() > 0)
                && (is_delayed || program.path("out/b/c").exists())
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        let mut left = out(&program);
        left.0.retain(|path, _| !path.starts_with(".baostream") && path != "large.baostream.part");
        let partly = Tree::of("a=new b/c=2 stray=1").with("large", data(9));
        assert_eq!(&left, if is_delayed { &old } else { &partly });

        stalls.store(false, SeqCst);
        assert!(json(&program.ok(&get(&site, &format!("{flags} --json"))))["reused"] != 0);
        assert_eq!(out(&program), new);
    }
}

fn many_files() -> Tree {
    (1..=300).fold(Tree::default(), |tree, len| tree.with(&format!("{}/{len}", len % 7), data(len)))
}

#[test]
fn a_small_file_costs_one_plain_request_and_a_liar_is_named_once() {
    let (program, tree) = (baostream!(), many_files());
    let site = tree.hosted();
    program.ok(&get(&site, ""));
    assert!(tree.contents().all(|bytes| site.requests_for(bytes) == 1));

    let liar = tree.hosted_with(|request, response| match response.body.len() {
        1..=300 if request.range().is_none() && !request.is_outboard() => {
            Response { body: flipped(&response.body, 0), ..response }
        }
        _ => response,
    });
    let output = program.run(&["get", "-r", &liar.url, &site.url, "-o", "second", "-q"]);
    let named =
        format!("baostream: {}/ sent a file that does not match the hash\n", liar.host.origin());
    assert_eq!(String::from_utf8(output.stderr).unwrap(), named);
    assert_eq!(Tree::read(&program.path("second")), tree);
}

#[test]
fn our_server_sends_small_files_in_one_batch() {
    let (program, tree) = (baostream!(), many_files());
    tree.write(&program.path("tree"));
    let server = program.serve(&["tree"]);
    let output = program.run(&["get", "-r", &server.url, "-o", "out", "-v"]);
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(out(&program), tree);
    assert_eq!(log.matches("/batch/get -> 200").count(), 1, "{log}");
    assert!(tree.contents().all(|it| !log.contains(&baostream_harness::hash(it).to_string())));
}

#[test]
fn a_bad_batch_costs_only_plain_requests() {
    use baostream_protocol::batch::header;
    let tree = Tree::of("a=1 b=2 c=3");
    let record = |name: &str, bytes: &[u8]| {
        [&header(baostream_harness::hash(name.as_bytes()), Some(1))[..], bytes].concat()
    };
    let absent = header(baostream_harness::hash(b"2"), None).to_vec();
    for (status, rest, requests) in [
        (200, [absent, record("3", b"3")].concat(), [0, 1, 0]),
        (200, record("2", b"x"), [0, 1, 1]),
        (200, record("2", b""), [0, 1, 1]),
        (200, record("3", b"3"), [0, 1, 1]),
        (404, Vec::new(), [1, 1, 1]),
    ] {
        let (listing, body) = (tree.listing(), [record("1", b"1"), rest].concat());
        let outboard = baostream_encoding::Params::default().outboard(&listing).0;
        let site = tree.hosted_with(move |request, response| match request.path() {
            "/batch/get" => Response::new(status, body.clone()),
            path if path.starts_with("/slices") => Response::slice(request, &listing, &outboard),
            _ => response,
        });
        let program = baostream!();
        program.ok(&get(&site, ""));
        assert_eq!(out(&program), tree);
        assert_eq!(["1", "2", "3"].map(|content| site.requests_for(content)), requests);
    }
}

#[test]
fn an_outage_is_waited_out_and_one_that_lasts_is_not_tried_for_every_member() {
    let (program, tree) = (baostream!(), many_files());
    let down_for = |requests: std::ops::Range<usize>| {
        tree.hosted_with(move |request, response| match requests.contains(&request.number) {
            true => Response::new(503, ""),
            false => response,
        })
    };
    let site = down_for(20..usize::MAX);
    let error = program.fails(4, &get(&site, "--retries 0"));
    assert!(error.contains("503") && error.contains("--json names them all"), "{error}");
    assert!(tree.contents().filter(|bytes| site.requests_for(bytes) == 0).count() > 100);
    program.ok(&get(&down_for(20..100), ""));
    assert_eq!(out(&program), tree);
}

#[cfg(unix)]
#[test]
fn few_descriptors_are_enough() {
    let large = |tree: Tree, n| tree.with(&format!("large{n}"), data(MIB + n));
    let (program, tree) = (baostream!(), (1..=20).fold(many_files(), large));
    let slow =
        |_: &_, response| Response { delay: std::time::Duration::from_millis(40), ..response };
    let (site, other) = (tree.hosted_with(slow), tree.hosted_with(slow));
    let limited = ["-c", "ulimit -n 128 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_baostream")];
    let flags = format!("{} --delay-updates --retries 0", other.url);
    let output = program.other("sh", &limited).args(get(&site, &flags)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(out(&program), tree);
}

#[cfg(unix)]
#[test]
fn a_name_that_cannot_be_written_is_refused_before_anything_is() {
    let (program, site) = (baostream!(), Tree::of("a=1 b\0c=2").hosted());
    assert!(program.fails(1, &get(&site, "")).contains("not safe to write"));
    assert!(!program.path("out").exists());
    program.ok(&get(&site, "--exclude b*"));

    // One that only this file system refuses fails alone.
    let site = Tree::of(&format!("d/a=1 d/{}=3 d/o=4", "n".repeat(300))).hosted();
    program.fails(1, &get(&site, ""));
    assert_eq!(out(&program), Tree::of("a=1 d/a=1 d/o=4"));
}

#[cfg(unix)]
#[test]
fn a_subtree_is_listed_fetched_and_audited() {
    let (program, tree) = (baostream!(), Tree::of("a=lost sub/e/ sub/f\u{1b}=1234567890 sub/l>f"));
    let site = lacking(&tree, "lost");
    let url = format!("{}/dirs/{}/sub/", site.host.origin(), site.hash);
    let listed = program.text(&["ls", &url]);
    let hash = baostream_harness::hash(b"1234567890");
    let expected = format!("folder - e/ {hash} 10 \"f\\u{{1b}}\" link - l -> f");
    assert_eq!(Vec::from_iter(listed.split_whitespace()).join(" "), expected);
    let lines = program.text(&["ls", &site.url, "--json"]);
    assert_eq!(json(lines.lines().last().unwrap().as_bytes())["target"], "f");

    let subtree = Tree::of("e/ f\u{1b}=1234567890 l>f");
    let own_hash = baostream_harness::hash(&subtree.listing());
    assert_eq!(program.text(&["get", "-r", &url]), format!("{own_hash}  sub\n"));
    assert_eq!(Tree::read(&program.path("sub")), subtree);
    program.fails(4, &["get", "-r", &url.replace("/sub/", "/su/")]);

    assert!(program.text(&["audit", "-r", &url]).starts_with("ok: all 1 groups"));
    assert!(program.fails(4, &["audit", "-r", &site.url]).contains("\"a\": "));
}

#[test]
fn an_audit_draws_from_all_files_and_finds_damage() {
    let (program, tree) = (baostream!(), many_files().with("large", data(MIB)));
    let result =
        json(&program.ok(&["audit", "-r", &tree.hosted().url, "--samples", "50", "--json"]));
    assert_eq!([&result["files"], &result["groups"], &result["samples"]], [301, 364, 50]);
    let rotten = flipped(&data(MIB), 500_000);
    let path = format!("/blobs/{}", baostream_harness::hash(&data(MIB)));
    let site = tree.hosted_with(move |request, response| match request.path() == path {
        true => Response::file(request, &rotten),
        false => response,
    });
    assert!(program.fails(3, &["audit", "-r", &site.url]).contains("\"large\": "));
}

/// Serves `source`, fetches it, and compares the two.
fn assert_arrives_identical(program: &Program, source: &str, flags: &[&str]) {
    let server = program.serve(&[source, "--archive", "--no-access-log"]);
    program.ok(&[&["get", "-r", &server.url, "-o", "out"], flags].concat());
    let diff = program.other("diff", &["-r", "--no-dereference", source, "out"]).status();
    assert!(diff.unwrap().success());
    assert!(server.url.contains(&program.text(&["hash", "-r", "--archive", "out"])[..64]));
}

#[test]
#[ignore = "needs the Rust documentation (rustup component add rust-docs) and diff"]
fn the_rust_documentation_arrives_identical() {
    let program = baostream!();
    let sysroot = program.other("rustc", &["--print", "sysroot"]).output().unwrap().stdout;
    let docs = format!("{}/share/doc/rust/html", String::from_utf8(sysroot).unwrap().trim());
    assert_arrives_identical(&program, &docs, &[]);
}

#[cfg(unix)]
#[test]
#[ignore = "needs python3 with venv, and diff"]
fn a_python_environment_arrives_identical_and_runs() {
    let program = baostream!();
    assert!(program.other("python3", &["-m", "venv", "venv"]).status().unwrap().success());
    assert_arrives_identical(&program, "venv", &["--unsafe-links"]);
    assert!(program.path("out/bin/python").is_symlink());
    let pip = program.other(program.path("out/bin/python"), &["-m", "pip", "--version"]).output();
    assert!(String::from_utf8(pip.unwrap().stdout).unwrap().contains("/out/lib"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_that_keeps_existing_files_fails_only_for_those_that_differ() {
    let program = holding(&Tree::of("a=1 b=mine"));
    let site = Tree::of("a=1 b=2 c=3").hosted();
    let remote = Client::builder().proxy("").build().unwrap().remote([site.url.parse().unwrap()]);
    let download = remote.download_folder(site.hash).keep_existing();
    let report = download.run(program.path("out")).await.unwrap();
    assert_eq!((report.unchanged, report.failures.len()), (1, 1));
    assert_eq!(out(&program), Tree::of("a=1 b=mine c=3"));
}

#[test]
fn a_folder_over_the_size_limit_is_refused_before_anything_is_written() {
    let tree = Tree::default().with("a", data(3000)).with("b", data(3001));
    let program = baostream!();
    let site = tree.hosted();
    assert!(program.fails(1, &get(&site, "--max-size 6000")).contains("--max-size"));
    assert!(!program.path("out").exists());
    program.ok(&get(&site, "--max-size 6001"));
}

#[test]
fn a_link_that_leads_out_holds_back_other_files_only_if_updates_are_delayed() {
    let program = baostream!();
    let site = Tree::of("a=1 link>../outside").hosted();
    program.fails(1, &get(&site, "--delay-updates"));
    assert!(!program.path("out").exists());
    program.fails(1, &get(&site, ""));
    assert_eq!(out(&program), Tree::of("a=1"));
}

#[test]
fn a_file_of_middling_size_is_repaired_from_its_old_version() {
    let blob = data(MIB);
    let new = Tree::default().with("file", blob.clone());
    let program = holding(&Tree::default().with("file", flipped(&blob, 500_000)));
    let report = json(&program.ok(&get(&new.hosted(), "--json")));
    assert_eq!(report["reused"], MIB - 16_384);
    assert_eq!(out(&program), new);
}
