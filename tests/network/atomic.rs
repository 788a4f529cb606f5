//! `get -r --atomic`.

use crate::contents::contents;
use crate::feeds::{Job, words};
use crate::folder_updates::{get, holding, lacking, out};
use crate::trees::{Node, Tree, is_for};
use crate::*;
use baostream_harness::Host;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

/// Two releases, which differ in every way that a folder can, and the line that gets each.
struct Releases {
    program: Program,
    host: Host,
    hashes: [String; 2],
}

impl Releases {
    fn new() -> Self {
        let program = baostream!();
        for (index, top) in ["v1", "v2"].into_iter().enumerate() {
            program.write(format!("{top}/large"), flipped(&data(2 * MIB), index));
            program.write(format!("{top}/lib/same"), "same");
            program.write(format!("{top}/tool"), "tool");
            program.write(format!("{top}/only-{top}/file"), top);
            (0..30).for_each(|it| program.write(format!("{top}/many/{it}"), format!("{top} {it}")));
            symlink(format!("only-{top}"), program.path(format!("{top}/link"))).unwrap();
        }
        program.write("v1/changes-kind", "a file");
        program.write("v2/changes-kind/file", "in a folder");
        fs::create_dir(program.path("v2/empty")).unwrap();
        fs::set_permissions(program.path("v2/tool"), Permissions::from_mode(0o755)).unwrap();
        let hashes =
            ["v1", "v2"].map(|top| program.text(&["publish", top, "--out", "site"])[..64].into());
        let host = Host::site(program.path("site"), |_, _| {});
        Self { program, host, hashes }
    }

    fn get(&self, index: usize, rest: &str) -> String {
        format!("get -r {}/ --hash {} {rest}", self.host.origin(), self.hashes[index])
    }

    fn ok(&self, index: usize, rest: &str) -> String {
        self.program.text(&words(&self.get(index, rest)))
    }

    fn is(&self, folder: &str, release: &str) -> bool {
        contents(&self.program.path(folder)) == contents(&self.program.path(release))
    }

    fn has_workshop(&self) -> bool {
        let mut names = self.program.path("").read_dir().unwrap();
        names.any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with(".baostream"))
    }
}

#[test]
fn it_leaves_just_what_a_plain_run_leaves_and_shares_what_is_unchanged() {
    let releases = Releases::new();
    let program = &releases.program;
    for flags in ["--delete", "--delete --exclude *.log", "--exclude changes-kind"] {
        let mut printed = Vec::new();
        for (top, mode) in [("plain", ""), ("swapped", " --atomic")] {
            fs::remove_dir_all(program.path(top)).ok();
            releases.ok(0, &format!("-o {top}{mode}"));
            program.write(format!("{top}/lib/private/app.log"), "mine");
            for (path, mode) in [("lib/private", 0o2750), ("", 0o711), ("large", 0o600)] {
                let path = program.path(format!("{top}/{path}"));
                fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
            }
            let metadata = |path: &str| program.path(format!("{top}/{path}")).metadata();
            let before = metadata("lib/same").unwrap().ino();
            let mut report =
                json(releases.ok(1, &format!("-o {top} --json {flags}{mode}")).as_bytes());
            let same = metadata("lib/same").unwrap();
            assert_eq!((same.ino(), same.nlink()), (before, 1));
            let modes =
                ["lib/private", "", "large"].map(|path| metadata(path).ok().map(|it| it.mode()));
            let counts =
                ["size", "deleted", "linked", "left", "exact"].map(|name| report[name].take());
            printed.push((counts, modes));
        }
        assert!(releases.is("swapped", "plain") && !releases.has_workshop(), "{flags}");
        assert_eq!(printed[0], printed[1], "{flags}");
    }
}

#[test]
fn in_a_hundred_kills_the_folder_is_always_wholly_one_release() {
    let releases = Releases::new();
    let started = std::time::Instant::now();
    releases.ok(0, "-o app --atomic");
    releases.ok(1, "-o app --atomic --delete");
    let mut longest_wait = started.elapsed();
    let mut random = fastrand::Rng::with_seed(1);
    let mut present = 1;
    let mut kills = 0;
    while kills < 100 {
        let line = releases.get(1 - present, "-o app --atomic --delete");
        let mut child = releases
            .program
            .command(&words(&line))
            .stderr(std::process::Stdio::null())
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(longest_wait.mul_f64(random.f64()));
        child.kill().unwrap();
        let was_killed = child.wait().unwrap().code().is_none();
        kills += usize::from(was_killed);
        // This keeps the kills spread over the whole run, however quick the machine is.
        longest_wait = longest_wait.mul_f64(if was_killed { 1.05 } else { 0.8 });
        present =
            ["v1", "v2"].iter().position(|it| releases.is("app", it)).expect("it is a mixture");
    }
    releases.ok(1 - present, "-o app --atomic --delete");
    assert!(releases.is("app", ["v2", "v1"][present]) && !releases.has_workshop());
}

#[test]
fn a_failed_run_changes_nothing_and_the_next_takes_up_its_files() {
    let releases = Releases::new();
    let program = &releases.program;
    releases.ok(0, "-o app");
    let blob = program.path(format!("site/blobs/{}", baostream_harness::hash(b"in a folder")));
    fs::rename(&blob, program.path("aside")).unwrap();
    let message = program.fails(4, &words(&releases.get(1, "-o app --atomic --delete")));
    assert!(message.contains("the folder is as it was") && releases.is("app", "v1"), "{message}");
    fs::rename(program.path("aside"), &blob).unwrap();
    let report = json(releases.ok(1, "-o app --atomic --delete --json").as_bytes());
    assert_eq!([&report["files"]["fetched"], &report["files"]["copied"]], [1, 33]);
    assert!(releases.is("app", "v2") && !releases.has_workshop());
}

#[test]
fn runs_at_once_take_turns() {
    let releases = Releases::new();
    releases.ok(0, "-o app");
    let line = |index: usize| releases.get(index % 2, "-o app --atomic --delete");
    let mut jobs = Vec::from_iter((0..4).map(|index| Job::start(&releases.program, &line(index))));
    jobs.iter_mut().for_each(|job| _ = job.ends(0));
    assert!((releases.is("app", "v1") || releases.is("app", "v2")) && !releases.has_workshop());
}

#[test]
fn what_cannot_be_swapped_is_refused_before_any_file_is_fetched() {
    let releases = Releases::new();
    let program = &releases.program;
    releases.ok(0, "-o app");
    let sent = releases.host.sent();
    let mut inside = program.command(&words(&releases.get(1, "-o . --atomic --delete")));
    let output = inside.current_dir(program.path("app")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("from outside it"));
    assert!(program.fails(1, &words(&releases.get(1, "-o app --atomic"))).contains("in the way"));
    assert!(releases.is("app", "v1") && !releases.has_workshop());
    let with_cache = releases.get(1, "-o app --atomic --delete --store app/cache");
    assert!(program.fails(1, &words(&with_cache)).contains("used by this command"));
    assert!(releases.host.sent() - sent < 50_000);
}

#[test]
fn a_new_mode_or_an_empty_folder_is_swapped_in_though_no_file_is_new() {
    let program = holding(&Tree::of("same=123 tool=12345"));
    let mut tree = Tree::of("same=123");
    tree.0.insert("tool".into(), Node::Program(b"12345".into()));
    let report = json(&program.ok(&get(&tree.hosted(), "--atomic --json")));
    assert_eq!(out(&program), tree);
    assert_eq!([&report["files"]["unchanged"], &report["files"]["copied"]], [1, 1]);
    assert_eq!([&report["size"], &report["reused"]], [8, 8]);

    tree.0.insert("empty".into(), Node::EmptyFolder);
    program.ok(&get(&tree.hosted(), "--atomic"));
    assert_eq!(out(&program), tree);

    fs::remove_dir_all(program.path("out")).unwrap();
    program.ok(&get(&Tree::default().hosted(), "--atomic"));
    assert_eq!(out(&program), Tree::default());
}

#[test]
fn a_file_that_a_failed_run_left_is_not_taken_up_with_the_wrong_mode() {
    let program = holding(&Tree::of("other=0"));
    program.fails(4, &get(&lacking(&Tree::of("tool=1 gone=lost"), "lost"), "--atomic"));
    let mut tree = Tree::of("other=0");
    tree.0.insert("tool".into(), Node::Program(b"1".into()));
    program.ok(&get(&tree.hosted(), "--atomic"));
    assert_eq!(out(&program), tree);
}

#[test]
fn a_right_file_that_is_changed_meanwhile_stops_the_swap() {
    let program = holding(&Tree::of("same=1"));
    let path = program.path("out/same");
    let site = Tree::of("new=2 same=1").hosted_with(move |request, response| {
        if is_for(request, "2") {
            fs::write(&path, "edited").unwrap();
        }
        response
    });
    assert!(program.fails(1, &get(&site, "--atomic")).contains("changed while"));
    assert_eq!(out(&program), Tree::of("same=edited"));
}

#[test]
fn the_links_of_a_swapped_release_are_known_to_the_next() {
    let program = baostream!();
    for name in ["one", "two"] {
        let tree = Tree::of(&String::from_iter((0..30).map(|n| format!("{name}{n}>target "))));
        program.ok(&get(&tree.hosted(), "--atomic --delete"));
        assert_eq!(out(&program), tree);
    }
}

#[test]
fn a_read_only_folder_is_carried_over_as_it_is() {
    let program = baostream!();
    let run = |tree: &str| {
        let site = Tree::of(tree).hosted();
        let output = users::unprivileged(&program, &get(&site, "--atomic")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    let folder = program.path("out/locked");
    run("locked/file=1 version=2");
    fs::set_permissions(&folder, Permissions::from_mode(0o550)).unwrap();
    run("locked/file=1 version=3");
    assert_eq!(folder.metadata().unwrap().mode() & 0o777, 0o550);
    assert_eq!(out(&program), Tree::of("locked/file=1 version=3"));
    fs::set_permissions(&folder, Permissions::from_mode(0o750)).unwrap();
}

#[test]
#[ignore = "needs setfacl, and to be root"]
fn a_folder_keeps_its_owner_and_its_own_acl_and_takes_none_from_above() {
    let program = holding(&Tree::of("plain/file=1 shared/file=2"));
    let run = |script: &str| {
        let output = program.other("sh", &["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run("chown 1234:5678 out/shared; setfacl -m u:4321:rx out/shared; setfacl -dm u:999:rwx out");
    let before = run("getfacl out out/plain out/shared");
    program.ok(&get(&Tree::of("new=3 plain/file=1 shared/file=2").hosted(), "--atomic"));
    assert_eq!(run("getfacl out out/plain out/shared"), before);
}
