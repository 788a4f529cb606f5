//! What `get` must not destroy or give away of the user's own, and what it says of the rest.

use crate::folder_updates::{get, holding, out};
use crate::trees::{Node, Tree};
use crate::*;
use std::fs::{self, Permissions};
#[cfg(unix)]
use std::os::unix::fs::{PermissionsExt, symlink};

/// Thirty files whose names start with `name`.
fn many(name: &str) -> Tree {
    Tree::of(&String::from_iter((0..30).map(|n| format!("lib/{name}{n}={name}{n} "))))
}

fn many_links(name: &str) -> Tree {
    Tree::of(&String::from_iter((0..30).map(|n| format!("{name}{n}>target "))))
}

#[cfg(unix)]
fn chmod(program: &Program, path: &str, mode: u32) {
    fs::set_permissions(program.path(path), Permissions::from_mode(mode)).unwrap();
}

#[cfg(unix)]
fn mode(program: &Program, path: &str) -> u32 {
    program.path(path).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_folder_that_no_download_filled_is_emptied_only_with_its_own_flag() {
    let (program, site) = (holding(&many("mine")), Tree::of("a=1").hosted());
    for flags in ["--delete", "--delete --force", "--delete --dry-run"] {
        let message = program.fails(1, &get(&site, flags));
        assert!(message.contains("30 of the 30") && message.contains("--allow-mass-delete"));
        assert_eq!(out(&program), many("mine"));
    }
    let listed = program.run(&get(&site, "--delete --dry-run")).stdout;
    assert!(String::from_utf8(listed).unwrap().contains("delete lib/mine7\n"));

    // A run that deletes nothing does not make the other files its own.
    program.ok(&get(&site, ""));
    program.fails(1, &get(&site, "--delete"));
    program.ok(&get(&site, "--delete --allow-mass-delete"));
    assert_eq!(out(&program), Tree::of("a=1"));
}

#[test]
fn ten_unknown_files_or_half_of_the_folder_need_no_flag() {
    for (kept, unknown, code) in [(0, 10, 0), (0, 11, 1), (11, 11, 0), (11, 12, 1)] {
        let tree = Tree::of(&String::from_iter((0..kept).map(|n| format!("kept{n}/file=1 "))));
        let program = holding(&tree);
        (0..unknown).for_each(|n| program.write(format!("out/mine{n}"), ""));
        program.fails(code, &get(&tree.hosted(), "--delete"));
    }
}

#[test]
fn files_that_a_download_wrote_do_not_count_among_the_unknown() {
    for (written, unknown, code) in [(5, 10, 0), (30, 11, 0), (5, 11, 1)] {
        let program = baostream!();
        let old = Tree::of(&String::from_iter((0..written).map(|n| format!("old{n}=1 "))));
        program.ok(&get(&old.hosted(), ""));
        (0..unknown).for_each(|n| program.write(format!("out/mine{n}"), ""));
        program.fails(code, &get(&Tree::of("a=2").hosted(), "--delete"));
    }
}

#[test]
fn a_release_may_rename_all_that_was_written_or_verified_even_in_a_moved_folder() {
    let releases: &[fn(&str) -> Tree] = if cfg!(unix) { &[many, many_links] } else { &[many] };
    for release in releases {
        for before in [Tree::default(), release("one")] {
            let program = holding(&before);
            program.ok(&get(&release("one").hosted(), ""));
            fs::rename(program.path("out"), program.path("moved")).unwrap();
            for name in ["two", "three"] {
                program.ok(&["get", "-r", &release(name).hosted().url, "-o", "moved", "--delete"]);
                assert_eq!(Tree::read(&program.path("moved")), release(name));
            }
        }
    }
}

#[cfg(unix)]
#[test]
fn a_folder_that_was_made_again_or_rewritten_is_the_users() {
    let site = Tree::of("a=1").hosted();
    for release in [many("one"), many_links("one")] {
        let program = baostream!();
        program.ok(&get(&release.hosted(), ""));
        fs::remove_dir_all(program.path("out")).unwrap();
        release.write(&program.path("out"));
        program.fails(1, &get(&site, "--delete"));
    }
    let program = baostream!();
    program.ok(&get(&many("one").hosted(), ""));
    many("one").0.keys().for_each(|path| program.write(format!("out/{path}"), "my edit"));
    program.fails(1, &get(&site, "--delete"));
}

#[cfg(target_os = "linux")]
#[test]
fn updates_need_no_state_folder() {
    let program = holding(&many("one"));
    program.write("state", "no folder can be made here");
    for name in ["one", "two", "six"] {
        let mut release = many(name);
        release.0.insert("link".into(), Node::Link("lib".into()));
        program.ok(&get(&release.hosted(), "--delete"));
        assert_eq!(out(&program), release);
    }
}

#[cfg(unix)]
#[test]
fn the_lists_of_links_do_not_grow_for_ever() {
    let program = baostream!();
    let lists = || files_under(&program.path("state"));
    let mut sizes = Vec::new();
    for name in ["one", "two", "six"] {
        program.ok(&get(&many_links(name).hosted(), "--delete"));
        sizes.push(lists()[0].metadata().unwrap().len());
    }
    assert_eq!(sizes, [sizes[0]; 3]);
    let site = Tree::of("link>target").hosted();
    for _ in 0..40 {
        fs::remove_dir_all(program.path("out")).unwrap();
        program.ok(&get(&site, ""));
    }
    assert!(lists().len() <= 33);
}

#[cfg(unix)]
#[test]
fn what_the_command_depends_on_is_neither_deleted_nor_replaced() {
    let mine = Tree::of("keys/real=secret netrc=#none old/x=2 token>keys/real");
    let program = holding(&mine);
    program.write("out/keys/stray", "");
    let flags = "--delete --token-file out/token --netrc-file out/netrc --base out/old";
    program.ok(&get(&Tree::of("a=1").hosted(), flags));
    let both = mine.with("a", b"1".into());
    assert_eq!(out(&program), both);

    for path in ["keys/real", "netrc", "old/x"] {
        let site = Tree::of(&format!("b=3 {path}=other")).hosted();
        let message = program.fails(1, &get(&site, flags));
        assert!(message.contains(path) && message.contains("--exclude"), "{message}");
        assert_eq!(out(&program), both);
    }
}

#[test]
fn an_exclude_that_was_typed_as_a_path_spares_what_it_names() {
    let (program, site) = (holding(&Tree::of("saves/game=1 stray=2")), Tree::of("a=3").hosted());
    for path in ["out/saves", "./out/saves/", program.path("out/saves").to_str().unwrap()] {
        program.ok(&get(&site, &format!("--delete --exclude {path}")));
        assert_eq!(out(&program), Tree::of("a=3 saves/game=1"), "{path}");
    }
}

#[cfg(windows)]
#[test]
fn an_exclude_that_was_typed_with_backslashes_spares_what_it_names() {
    let program = holding(&Tree::of("saves/a/game=1 stray=2"));
    let site = Tree::of("a=3").hosted();
    for path in [r"out\saves", r".\out\saves\", r"saves\a", r"out\saves\a\*"] {
        program.ok(&get(&site, &format!("--delete --exclude {path}")));
        assert_eq!(out(&program), Tree::of("a=3 saves/a/game=1"), "{path}");
    }
}

#[test]
fn the_cache_the_state_and_the_list_survive_in_the_folder() {
    let (program, site) = (baostream!(), Tree::of("a=1").hosted());
    program.write("state/baostream/seen/feed", "sequence");
    program.ok(&["get", "-r", &site.url, "-o", ".", "--delete", "--store", "cache"]);
    assert!(!files_under(&program.path("cache")).is_empty());
    assert_eq!(program.read("state/baostream/seen/feed"), b"sequence");
    program.fails(1, &["get", "-r", &site.url, "-o", "cache", "--delete", "--store", "cache"]);

    program.write("out/list", format!("{}/blobs/{}\n", site.host.origin(), blake3::hash(b"1")));
    program.ok(&["get", "-i", "out/list", "-o", "out", "--delete"]);
    assert!(program.path("out/list").exists());
}

#[cfg(unix)]
#[test]
fn a_file_is_not_written_over_the_commands_own_token() {
    let (program, server, _) = served(100, &[]);
    program.write("token", "secret");
    symlink("token", program.path("link")).unwrap();
    for output in ["token", "link"] {
        program.fails(1, &["get", &server.url, "--token-file", "token", "-o", output, "--force"]);
        assert_eq!(program.read("token"), b"secret");
    }
}

#[test]
fn a_users_own_part_file_is_only_read() {
    let blob = data(3 * MIB);
    let site = Tree::default().with("big", blob.clone()).hosted();
    let url = format!("{}/blobs/{}", site.host.origin(), blake3::hash(&blob));
    let bare = baostream_harness::Host::with_files(&blob, None);
    let bare_url = bare.url();
    let checksum = format!("blake2b:{}", blake2b_simd::blake2b(&blob).to_hex());
    for (mine, reused) in [(&b"my notes"[..], 0), (&blob[..2 * MIB], 2 * MIB)] {
        for args in [
            get(&site, ""),
            vec!["get", &url, "-o", "out/big"],
            vec!["get", &bare_url, "-o", "out/big", "--checksum", &checksum],
        ] {
            let program = holding(&Tree::default().with("big.part", mine.into()));
            let report = json(&program.ok(&[&args[..], &["--json"]].concat()));
            let both = Tree::default().with("big", blob.clone()).with("big.part", mine.into());
            assert_eq!(out(&program), both, "{args:?}");
            assert_eq!(report["reused"], reused, "{args:?}");
        }
    }
}

#[test]
fn a_dry_run_foresees_the_deletion_of_a_name_like_a_temporary_files() {
    let (program, site) = (holding(&Tree::of(".baostream-backup=1 a=2")), Tree::of("a=2").hosted());
    assert_eq!(program.text(&get(&site, "--delete --dry-run")), "delete .baostream-backup\n");
    program.ok(&get(&site, ""));
    assert_eq!(program.read("out/.baostream-backup"), b"1");
}

#[cfg(unix)]
#[test]
fn what_is_copied_from_a_private_file_is_private() {
    let program = holding(&Tree::of("old=secret shared=ours"));
    chmod(&program, "out/old", 0o600);
    chmod(&program, "out/shared", 0o640);
    let site = Tree::of("new=secret renamed=ours").hosted();
    program.ok(&get(&site, "--delete"));
    assert_eq!(mode(&program, "out/new"), 0o600);
    assert_eq!(mode(&program, "out/renamed") & !0o640, 0);

    program.ok(&["get", "-r", &Tree::of("new=changed").hosted().url, "-o", "b", "--base", "out"]);
    assert_eq!(mode(&program, "b/new"), 0o600);
    let url = format!("{}/blobs/{}", site.host.origin(), blake3::hash(b"secret"));
    program.ok(&["get", &url, "-o", "file", "--base", "out/new"]);
    assert_eq!(mode(&program, "file"), 0o600);
}

#[cfg(unix)]
#[test]
fn a_file_that_is_made_private_during_its_download_stays_so() {
    let program = holding(&Tree::of("a=old"));
    chmod(&program, "out/a", 0o644);
    let path = program.path("out/a");
    let site = Tree::of("a=new").hosted_with(move |_, response| {
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        response
    });
    let url = format!("{}/blobs/{}", site.host.origin(), blake3::hash(b"new"));
    program.ok(&["get", &url, "-o", "out/a"]);
    assert_eq!(mode(&program, "out/a"), 0o600);
}

#[test]
fn a_folders_url_gives_the_folder_without_a_flag() {
    let tree = Tree::of("a=1 docs/b=2");
    let (program, site) = (baostream!(), tree.hosted());
    let name = site.hash.to_string();
    for _ in 0..2 {
        assert_eq!(program.text(&["get", &site.url]), format!("{name}  {name}\n"));
        assert_eq!(Tree::read(&program.path(&name)), tree);
        program.ok(&["get", &site.url, "-o", "out"]);
        assert_eq!(out(&program), tree);
    }
    program.ok(&["get", &format!("{}/dirs/{name}/docs/", site.host.origin())]);
    assert_eq!(program.read("docs/b"), b"2");
    // Windows has no extended attributes, so each download leaves a list there.
    let records = if cfg!(windows) { files_under(&program.path("state")).len() } else { 0 };
    assert_eq!(files_under(&program.path("")).len() - records, 5);
    assert_eq!(program.ok(&["get", &site.url, "-o", "-"]), tree.listing());
}

#[test]
fn files_that_are_left_are_counted_and_only_a_true_hash_is_printed() {
    let (program, site) = (holding(&Tree::of("old=1 sub/old=2")), Tree::of("a=3 b=4").hosted());
    let output = program.run(&get(&site, ""));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains("left 2 files") && message.contains("--delete"), "{message}");
    assert!(output.status.success() && output.stdout.is_empty());
    let report = json(&program.ok(&get(&site, "--json")));
    assert_eq!((&report["left"], &report["exact"]), (&2.into(), &false.into()));

    assert_eq!(program.text(&get(&site, "--delete --exclude /old")), "");
    assert_eq!(program.text(&get(&site, "--delete")), program.text(&["hash", "-r", "out"]));
    assert_eq!(program.text(&["get", "-r", &site.url, "-o", "some", "--include", "a"]), "");
}

#[test]
fn an_endless_list_and_a_very_deep_path_are_refused() {
    let program = baostream!();
    assert!(program.fails(2, &["get", "-i", "/dev/zero", DOWN]).contains("limit of 64 KiB"));
    program.write("list", format!("{}  {}a\n", blake3::hash(b""), "a/".repeat(3000)));
    let message = program.fails(1, &["get", "-i", "list", DOWN, "-o", "out"]);
    assert!(message.contains("limit of 4,096 bytes") && message.len() < 200, "{message}");
    assert!(!program.path("out").exists());
}

#[test]
fn keys_and_repositories_are_deleted_only_with_the_flag_however_few_they_are() {
    for mine in [".ssh/id_ed25519=key", ".git/HEAD=ref"] {
        let (program, site) = (holding(&Tree::of(mine)), Tree::of("a=1").hosted());
        assert!(program.fails(1, &get(&site, "--delete")).contains("--allow-mass-delete"));
        assert_eq!(out(&program), Tree::of(mine));
        program.ok(&get(&site, "--delete --allow-mass-delete"));
        assert_eq!(out(&program), Tree::of("a=1"));
    }
}

#[test]
fn nothing_inside_a_folder_of_keys_or_a_store_is_deleted_without_the_flag() {
    let (program, site) = (baostream!(), Tree::of("a=1").hosted());
    program.write(".ssh/id_ed25519", data(MIB));
    program.write(".git/refs/heads/main", "commit");
    program.ok(&["store", "add", ".ssh/id_ed25519", "--store", "s"]);
    for folder in [".ssh", ".git/refs", "s/blobs"] {
        let before = Tree::read(&program.path(folder));
        let message = program.fails(1, &["get", "-r", &site.url, "-o", folder, "--delete"]);
        assert!(message.contains("--allow-mass-delete"), "{message}");
        assert_eq!(Tree::read(&program.path(folder)), before);
    }
}

#[test]
fn a_url_that_turns_out_to_be_a_folder_replaces_nothing_where_a_file_was_to_go() {
    let (mine, site) = (Tree::of("notes=mine"), Tree::of("notes=theirs").hosted());
    let url = format!("{}/project", site.url);
    for flags in [&["-o", "out/"][..], &["-d", "out"], &["-r", "-d", "out"]] {
        let program = holding(&mine);
        program.ok(&[&["get", &url], flags].concat());
        assert_eq!(out(&program), Tree::of("notes=mine project/notes=theirs"), "{flags:?}");
    }
    let program = holding(&mine);
    assert!(program.fails(1, &["get", &url, "-o", "out"]).contains("--force"));
    assert_eq!(out(&program), mine);
    program.ok(&["get", &url, "-o", "out", "--force"]);
    assert_eq!(out(&program), Tree::of("notes=theirs"));
}

#[cfg(unix)]
#[test]
fn a_new_mode_does_not_reach_a_hard_link_outside_the_folder() {
    let program = holding(&Tree::of("tool=1"));
    fs::hard_link(program.path("out/tool"), program.path("snapshot")).unwrap();
    let new = Tree([("tool".into(), Node::Program(b"1".into()))].into());
    let site = new.hosted();
    program.ok(&get(&site, ""));
    assert_eq!(out(&program), new);
    assert_eq!((mode(&program, "snapshot") & 0o111, site.requests_for("1")), (0, 0));
}

#[test]
fn a_run_that_is_whole_clears_the_partial_files_of_earlier_ones_but_no_others() {
    let held = format!("sub/.baostream.{}.baostream.part", baostream_harness::hash(b"2"));
    let old = format!("a=1 a.baostream.part=x {held}=x other.baostream.part=x");
    let program = holding(&Tree::of(&old));
    let report = json(&program.ok(&get(&Tree::of("a=1 sub/b=2").hosted(), "--json")));
    assert_eq!(report["left"], 1);
    assert_eq!(out(&program), Tree::of("a=1 sub/b=2 other.baostream.part=x"));
}
