//! What `get -r` must leave alone, and what it must say, when a folder is not as planned.

mod own_files;

use crate::folder_updates::{get, holding, lacking, out};
use crate::trees::{Node, Tree, is_for};
use crate::*;
use std::fs::{self, Permissions};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;

#[cfg(unix)]
#[test]
fn a_failure_holds_back_modes_links_and_folders_as_it_does_files() {
    let old = Tree::of("tool=1 to_folder=2 to_link=3");
    let mut new = Tree::of("gone=lost empty/ link>tool to_folder/ to_link>tool");
    new.0.insert("tool".into(), Node::Program(b"1".into()));
    let (program, site) = (holding(&old), lacking(&new, "lost"));
    program.fails(4, &get(&site, "--delete --delay-updates"));
    assert_eq!(out(&program), old);

    let report = json(&program.run(&get(&site, "--delete --json")).stdout);
    assert_eq!(report["failed"].as_array().unwrap().len(), 1, "{report}");
    assert_eq!(report["linked"], 1);
    let mut partly = Tree::of("empty/ link>tool to_folder=2 to_link=3");
    partly.0.insert("tool".into(), Node::Program(b"1".into()));
    assert_eq!(out(&program), partly);
}

#[test]
fn a_stray_that_goes_meanwhile_is_no_failure_and_a_file_that_comes_is_not_deleted() {
    let program = holding(&Tree::of("goes=1 stray/old=2"));
    let folder = program.path("out");
    let site = Tree::of("a=3").hosted_with(move |request, response| {
        if is_for(request, "3") {
            fs::remove_file(folder.join("goes")).unwrap();
            fs::write(folder.join("stray/new"), "4").unwrap();
        }
        response
    });
    let report = json(&program.run(&get(&site, "--delete --json")).stdout);
    assert_eq!(report["failed"].as_array().unwrap().len(), 1, "{report}");
    assert_eq!((&report["failed"][0]["path"], &report["deleted"]), (&"stray".into(), &1.into()));
    assert_eq!(out(&program), Tree::of("a=3 stray/new=4"));
}

#[cfg(unix)]
#[test]
fn a_link_that_comes_meanwhile_is_neither_followed_nor_replaced() {
    let program = holding(&Tree::of("mine=1"));
    let link = program.path("out/a");
    let site = Tree::of("a=2 copy=1").hosted_with(move |request, response| {
        if is_for(request, "2") {
            std::os::unix::fs::symlink("mine", &link).unwrap();
        }
        response
    });
    assert!(program.fails(1, &get(&site, "")).contains("symlink"));
    assert_eq!(out(&program), Tree::of("a>mine copy=1 mine=1"));
}

#[cfg(unix)]
#[test]
fn a_right_file_gains_or_loses_its_executable_bit() {
    let tree = |executable: &str| {
        let mut tree = Tree::of("a=1 b=1");
        tree.0.insert(executable.into(), Node::Program(b"1".into()));
        tree
    };
    let program = holding(&tree("a"));
    program.ok(&get(&tree("b").hosted(), ""));
    assert_eq!(out(&program), tree("b"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_size_in_the_directory_does_not_make_a_right_file_a_conflict() {
    use baostream_protocol::{Directory, Member};
    let member =
        Member::new("a", blake3::hash(b"1"), baostream_encoding::ClaimedLen::new(2), false);
    let listing = Directory::archive(vec![member], vec![], vec![]).unwrap().to_bytes();
    let program = holding(&Tree::of("a=1"));
    program.write("listing", &listing);
    let server = program.serve(&["listing"]);
    let client = baostream_client::Client::builder().proxy("").build().unwrap();
    let download =
        client.remote([server.url.parse().unwrap()]).download_folder(blake3::hash(&listing));
    let report = download.keep_existing().run(program.path("out")).await.unwrap();
    assert_eq!(report.into_result().unwrap().unchanged, 1);
}

#[cfg(unix)]
#[test]
fn a_partial_file_takes_no_name_that_is_spoken_for() {
    for ending in ["part", "baostream.part"] {
        let mut new = Tree::of(&format!("a.{ending}=1 b.{ending}/x=2"));
        for (name, len) in ["a", "b", "c"].into_iter().zip(2 * MIB..) {
            new = new.with(name, data(len));
        }
        let mut both = Tree::of(&format!("c.{ending}>mine mine=3"));
        let program = holding(&both);
        program.ok(&get(&new.hosted(), ""));
        both.0.extend(new.0);
        assert_eq!(out(&program), both);
    }
}

#[test]
fn an_empty_folder_is_deleted_unless_a_filter_leaves_it_out() {
    let (program, site) = (holding(&Tree::of("a.json=1 empty/")), Tree::of("a.json=1").hosted());
    program.ok(&get(&site, "--delete --include *.json"));
    assert_eq!(out(&program), Tree::of("a.json=1 empty/"));
    program.ok(&get(&site, "--delete"));
    assert_eq!(out(&program), Tree::of("a.json=1"));
}

#[test]
fn the_search_for_moved_files_ends_unless_there_is_to_be_deleting() {
    let (program, site) = (holding(&Tree::of("home/deep/old=1")), Tree::of("new=1").hosted());
    (0..10_100).for_each(|index| program.write(format!("out/home/{index}"), ""));
    assert_eq!(program.text(&get(&site, "--dry-run")), "fetch  new\n");
    assert!(
        program
            .text(&get(&site, "--dry-run --delete --allow-mass-delete"))
            .ends_with("copy   new\n")
    );
    let says_more = || {
        let message = program.run(&get(&site, "")).stderr;
        String::from_utf8(message).unwrap().contains("files or more")
    };
    assert!(says_more());
    (0..200).for_each(|index| fs::remove_file(program.path(format!("out/home/{index}"))).unwrap());
    assert!(!says_more());
}

#[cfg(unix)]
#[test]
fn a_folder_that_cannot_be_listed_is_a_failure_only_where_that_matters() {
    let site = Tree::of("a=1 empty/ sub/b=2").hosted();
    for (folder, mode, flags, failed) in [
        ("stray", 0o311, "", None),
        ("stray", 0o311, "--delete", Some("stray")),
        ("empty", 0o311, "", None),
        ("empty", 0o311, "--delete", Some("empty")),
        ("sub", 0o311, "", None),
        ("sub", 0o311, "--delete", Some("sub")),
        ("sub", 0o000, "--dry-run", Some("sub/b")),
    ] {
        let program = holding(&Tree::of("a=1 empty/ stray/c=3 sub/b=2"));
        let path = program.path("out").join(folder);
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        let output = users::unprivileged(&program, &get(&site, flags)).output().unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        assert_eq!(output.status.success(), failed.is_none(), "{folder} {flags}: {output:?}");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(failed.is_none_or(|it| message.contains(&format!("{it:?}: "))), "{message}");
        assert_eq!(program.read("out/stray/c"), b"3");
    }
}

#[cfg(unix)]
#[test]
fn a_large_file_arrives_though_its_twin_cannot_be_written() {
    let blob = data(2 * MIB);
    for (twin, written) in [("other", true), ("locked/b", false)] {
        let program = holding(&Tree::of("locked/"));
        fs::set_permissions(program.path("out"), Permissions::from_mode(0o777)).unwrap();
        fs::set_permissions(program.path("out/locked"), Permissions::from_mode(0o555)).unwrap();
        let site = Tree::default().with("locked/a", blob.clone()).with(twin, blob.clone()).hosted();
        let output = users::unprivileged(&program, &get(&site, "--json")).output().unwrap();
        let failed = json(&output.stdout)["failed"].take();
        assert_eq!(failed.as_array().unwrap().len(), if written { 1 } else { 2 }, "{failed}");
        assert!(failed.as_array().unwrap().iter().all(|it| it.to_string().contains("denied")));
        assert_eq!(fs::read(program.path("out").join(twin)).is_ok_and(|it| it == blob), written);
    }
}

#[test]
fn a_run_whose_lock_has_been_taken_over_gives_no_file_its_name() {
    let program = holding(&Tree::of("a=old"));
    let lock = program.path("out/.baostream-lock");
    let aside = program.path("lock");
    let site = Tree::of("a=new").hosted_with(move |request, response| {
        if is_for(request, "new") && !aside.exists() {
            fs::rename(&lock, &aside).unwrap();
        }
        response
    });
    assert!(program.fails(1, &get(&site, "")).contains("taken this folder over"));
    assert_eq!(out(&program), Tree::of("a=old"));
}
