//! File systems that lack a call, or refuse it. strace stands in for them.

mod devices;

use crate::mounts::{Device, Mount};
use baostream_harness::{Program, Running, baostream, data, files_under, hash};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Output;

const LEN: usize = 100_000;

/// Runs a command line with a fault, as strace spells it, which must be met.
#[track_caller]
fn with_fault(program: &Program, options: &[&str], fault: &str, line: &str) -> Output {
    let mut strace = program.other("strace", &["-f", "-o", "trace"]);
    strace.args(options).args(["-e", &format!("inject={fault}")]);
    strace.arg(env!("CARGO_BIN_EXE_baostream")).args(line.split(' '));
    let output = strace.output().expect("strace is installed");
    let trace = String::from_utf8_lossy(&program.read("trace")).into_owned();
    assert!(trace.contains("(INJECTED)"), "{line} never met {fault}: {output:?}");
    output
}

/// Command lines that write `out/file`, and the server that some of them need.
fn writers(program: &Program) -> (Running, [String; 4]) {
    program.write("in/file", data(LEN));
    fs::set_permissions(program.path("in/file"), Permissions::from_mode(0o755)).unwrap();
    program.ok(&["store", "add", "in", "--name", "in"]);
    program.ok(&["encode", "in/file", "file.bao"]);
    let (server, hash) = (program.serve(&["in"]), hash(&data(LEN)));
    let lines = [
        format!("get {}/blobs/{hash} -f -o out/file", server.origin()),
        format!("get -r {} -f -o out", server.url),
        format!("decode {hash} file.bao out/file"),
        "store export in out".to_owned(),
    ];
    (server, lines)
}

#[track_caller]
fn replaces_the_file(program: &Program, options: &[&str], fault: &str, line: &str) {
    program.write("out/file", "old");
    let output = with_fault(program, options, fault, line);
    assert!(output.status.success(), "{line} with {fault}: {output:?}");
    assert!(program.read("out/file") == data(LEN), "{line} with {fault}");
    assert_eq!(files_under(&program.path("out")), [program.path("out/file")]);
}

#[test]
#[ignore = "needs strace"]
fn a_download_does_without_locks_and_a_store_says_that_it_cannot() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    for errno in ["ENOSYS", "ENOLCK", "EOPNOTSUPP", "EINVAL", "524"] {
        let fault = format!("flock:error={errno}");
        replaces_the_file(&program, &[], &fault, &lines[0]);
        let output = with_fault(&program, &[], &fault, "store add in");
        assert!(String::from_utf8_lossy(&output.stderr).contains("has no locks"), "{output:?}");
    }
}

#[test]
#[ignore = "needs strace"]
fn modes_that_cannot_be_set_are_no_failure() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    for errno in ["EPERM", "EACCES", "EOPNOTSUPP", "ENOSYS"] {
        for line in &lines {
            replaces_the_file(&program, &[], &format!("fchmod:error={errno}"), line);
        }
    }
}

#[test]
#[ignore = "needs strace, and to be root"]
fn a_replaced_file_keeps_its_owner_where_it_can() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    let path = program.path("out/file");
    for line in &lines {
        program.write("out/file", "old");
        chown(&path, Some(1234), Some(5678)).expect("this is run by root");
        program.ok(&Vec::from_iter(line.split(' ')));
        let found = path.metadata().unwrap();
        assert_eq!((found.len(), found.uid(), found.gid()), (LEN as u64, 1234, 5678), "{line}");
        replaces_the_file(&program, &[], "fchown:error=EPERM", line);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_sync_that_is_unsupported_is_no_failure_and_one_that_fails_is() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    let folder = program.path("out");
    let in_folder = ["-P", folder.to_str().unwrap()];
    for line in &lines {
        for errno in ["EINVAL", "EOPNOTSUPP", "ENOTTY"] {
            replaces_the_file(&program, &[], &format!("fsync:error={errno}"), line);
        }
        for errno in ["ENOENT", "EBADF", "EACCES"] {
            replaces_the_file(&program, &in_folder, &format!("fsync:error={errno}"), line);
        }
        for options in [&[][..], &in_folder] {
            program.write("out/file", "old");
            let output = with_fault(&program, options, "fsync:error=EIO", line);
            assert_eq!(output.status.code(), Some(1), "{line}: {output:?}");
            // Only the folder is synced after the file has its name.
            assert_eq!(program.read("out/file") == b"old", options.is_empty(), "{line}");
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn many_files_are_synced_one_by_one_without_syncfs() {
    let program = baostream!();
    (0..100).for_each(|len| program.write(format!("in/{len}"), data(len)));
    program.ok(&["store", "add", "in", "--name", "in"]);
    let output = with_fault(&program, &[], "syncfs:error=ENOSYS", "store export in out");
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&program.read("trace")).matches(" fsync(").count() > 100);
    let output = with_fault(&program, &[], "syncfs:error=EIO", "store export in other");
    assert_eq!((output.status.code(), files_under(&program.path("other"))), (Some(1), vec![]));
}

#[test]
#[ignore = "needs strace"]
fn a_file_is_replaced_where_a_rename_takes_only_free_names() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    for line in &lines {
        for errno in ["EEXIST", "EPERM"] {
            replaces_the_file(&program, &[], &format!("/^rename:error={errno}:when=1"), line);
        }
    }
    // The third rename is that of the new file, once the old one has been moved aside.
    for (fault, cause) in [("EPERM:when=1..3+2", "not permitted"), ("EBUSY", "mount its folder")] {
        program.write("out/file", "old");
        let output = with_fault(&program, &[], &format!("/^rename:error={fault}"), &lines[2]);
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert_eq!(program.read("out/file"), b"old");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_rerun_clears_what_a_killed_export_or_publish_left() {
    let program = baostream!();
    (0..40).for_each(|len| program.write(format!("in/{}/{len}", len % 4), data(len)));
    program.ok(&["store", "add", "in", "--name", "in"]);
    for (line, folder, whole) in [("store export in a", "a", 40), ("publish in --out b", "b", 82)] {
        let mut strace =
            program.other("strace", &["-f", "-e", "inject=/^rename:signal=KILL:when=9"]);
        strace.arg(env!("CARGO_BIN_EXE_baostream")).args(line.split(' ')).output().unwrap();
        let count = |part: &str| {
            let files = files_under(&program.path(folder));
            files.iter().filter(|path| path.to_string_lossy().contains(part)).count()
        };
        assert!(count("/.baostream-") > 30, "{line}");
        program.ok(&Vec::from_iter(line.split(' ')));
        assert_eq!((count("/.baostream-"), count("")), (0, whole), "{line}");
    }
}

#[test]
#[ignore = "needs ntfs-3g, and to be root"]
fn members_that_would_be_one_file_are_refused_before_anything_is_written() {
    let program = baostream!();
    let _mount = Mount::ignoring_case(&program, "disk");
    for (name, members, collides) in [
        ("files", ["README", "readme"], true),
        ("accents", ["x/\u{c9}", "x/\u{e9}"], true),
        ("through", ["Docs/a", "docs/a"], true),
        ("folder", ["BIN", "bin/tool"], true),
        ("merged", ["Docs/a", "docs/b"], false),
        ("forms", ["e\u{301}", "\u{e9}"], false),
    ] {
        members.iter().for_each(|member| program.write(format!("{name}/{member}"), member));
        program.ok(&["store", "add", name, "--name", name]);
        let (plain, target) = (format!("plain/{name}"), format!("disk/{name}"));
        program.ok(&["store", "export", name, &plain]);
        assert_eq!(files_under(&program.path(plain)).len(), 2);
        if collides {
            let message = program.fails(1, &["store", "export", name, &target]);
            assert!(message.contains(members[0]) && message.contains("one file"), "{message}");
            let server = program.serve(&[name]);
            let message = program.fails(1, &["get", "-r", &server.url, "-o", &target]);
            assert!(message.contains(members[0]) && message.contains("one file"), "{message}");
            assert_eq!(fs::read_dir(program.path("disk")).unwrap().count(), 0);
        } else {
            program.ok(&["store", "export", name, &target]);
            assert_eq!(
                members.map(|it| program.read(format!("{target}/{it}"))),
                members.map(Vec::from)
            );
        }
    }
}

#[test]
#[ignore = "needs ntfs-3g, and to be root"]
fn a_member_that_is_listed_in_another_case_is_not_deleted_as_a_stray() {
    let program = baostream!();
    let _mount = Mount::ignoring_case(&program, "disk");
    let files = ["README", "Docs/A"];
    files.iter().for_each(|name| program.write(format!("tree/{name}"), name));
    for name in ["readme", "docs/a", "docs/stray"] {
        program.write(format!("disk/out/{name}"), "README");
    }
    program.ok(&["get", "-r", &program.serve(&["tree"]).url, "-o", "disk/out", "--delete"]);
    assert_eq!(files.map(|name| program.read(format!("disk/out/{name}"))), files.map(Vec::from));
    assert!(!program.path("disk/out/docs/stray").exists());
}

fn acl_of(program: &Program, path: &str) -> String {
    let output = program.other("getfacl", &["-cn", path]).output().expect("acl is installed");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs acl and strace"]
fn a_replaced_file_is_at_no_moment_more_readable() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    program.write("out/file", "old");
    let setfacl =
        |args: &[&str]| assert!(program.other("setfacl", args).status().unwrap().success());
    setfacl(&["-d", "-m", "u:4321:rw", "out"]);
    for acl in ["u::rwx,u:1234:rx,g::-,o::-", "u::rwx,g::rx,o::-"] {
        for line in &lines {
            program.write("out/file", "old");
            setfacl(&["--set", acl, "out/file"]);
            let before = acl_of(&program, "out/file");
            let mut strace = program.other("strace", &["-f", "-o", "trace", "-e", "trace=/^open"]);
            strace.arg(env!("CARGO_BIN_EXE_baostream")).args(line.split(' '));
            assert!(strace.output().unwrap().status.success(), "{line}");
            assert!(program.read("out/file") == data(LEN));
            assert_eq!(acl_of(&program, "out/file"), before, "{line}");

            // The marker, whose name ends with its tag, stays empty.
            let trace = String::from_utf8(program.read("trace")).unwrap();
            let is_staged = |call: &&str| {
                let name = call.split('"').nth(1).unwrap_or_default().rsplit('/').next().unwrap();
                call.contains("O_CREAT")
                    && (name.ends_with(".part") || name.matches('-').count() == 2)
            };
            let staged = Vec::from_iter(trace.lines().filter(is_staged));
            assert!(
                !staged.is_empty()
                    && staged.iter().all(|it| it.contains(", 0600") || it.contains("mode=0600")),
                "{staged:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs strace and setfacl, and to be root"]
fn a_group_that_cannot_be_carried_over_passes_its_rights_to_no_other() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    let path = program.path("out/file");
    for line in &lines {
        // What is left is what both the group and the others could do.
        for (before, acl, after) in [
            (0o640, None, 0o600),
            (0o604, None, 0o600),
            (0o664, None, 0o644),
            (0o644, Some("u:1234:-"), 0o600),
        ] {
            program.write("out/file", "old");
            chown(&path, None, Some(5678)).expect("this is run by root");
            fs::set_permissions(&path, Permissions::from_mode(before)).unwrap();
            if let Some(entry) = acl {
                let set = program.other("setfacl", &["-m", entry, "out/file"]).status();
                assert!(set.unwrap().success());
            }
            replaces_the_file(&program, &[], "fchown:error=EPERM", line);
            let mode = path.metadata().unwrap().mode();
            assert_eq!(mode & 0o666, after, "{line}: {before:o}");
            if after == 0o600 {
                assert_eq!(mode & 0o077, 0, "{line}: {before:o}");
            }
        }
    }
}

#[test]
#[ignore = "needs to be root"]
fn a_mount_in_the_folder_is_not_emptied() {
    let program = baostream!();
    program.write("in/shared/new", "new");
    program.write("out/stray", "stray");
    program.write("elsewhere/mine", "mine");
    let _disk = Mount::small(&program, "out/disk", 1 << 20);
    let _bound = Mount::bound(&program, "out/shared", "elsewhere");
    program.write("out/disk/mine", "mine");
    program.ok(&["get", "-r", &program.serve(&["in"]).url, "-o", "out", "--delete"]);
    let mut files = files_under(&program.path("out"));
    files.sort();
    assert_eq!(
        files,
        ["out/disk/mine", "out/shared/mine", "out/shared/new"].map(|it| program.path(it))
    );
}

#[test]
#[ignore = "needs to be root"]
fn a_folder_that_cannot_be_swapped_is_left_as_it_is() {
    let program = baostream!();
    program.write("in/file", "new");
    let server = program.serve(&["in"]);
    let _top = Mount::small(&program, "top", 1 << 20);
    program.write("above/file", "old");
    let _inner = Mount::small(&program, "above/disk", 1 << 20);
    for (folder, cause) in [("top", "is mounted there"), ("above", "is a mount")] {
        let message = program.fails(1, &["get", "-r", &server.url, "-o", folder, "--atomic"]);
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(program.read("above/file"), b"old");
}

#[test]
#[ignore = "needs strace"]
fn a_file_system_that_cannot_swap_folders_is_named_before_any_file_is_fetched() {
    let program = baostream!();
    program.write("in/file", "new");
    program.write("out/file", "old");
    let server = program.serve(&["in"]);
    let line = format!("get -r {} -o out --atomic", server.url);
    let output = with_fault(&program, &[], "renameat2:error=EINVAL", &line);
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot swap two folders"));
    assert_eq!((output.status.code(), program.read("out/file")), (Some(1), b"old".into()));
}

#[test]
#[ignore = "needs strace, and to be root"]
fn a_device_is_refused_if_it_is_too_small_and_is_otherwise_synced() {
    let program = baostream!();
    let (_server, lines) = writers(&program);
    let export = format!("store export {} out/file", hash(&data(LEN)));
    for line in [&lines[0], &lines[2], &export] {
        let small = Device::with(&program, "image", &[0; 64 << 10]);
        let to_small = line.replace("out/file", &small.0);
        assert!(program.fails(1, &Vec::from_iter(to_small.split(' '))).contains("too small"));
        assert!(fs::read(&small.0).unwrap() == [0; 64 << 10], "{line}");
        if line.starts_with("decode") {
            let piped = ["decode", &hash(&data(LEN)).to_string(), "-", &small.0];
            assert_eq!(program.pipe(&piped, &program.read("file.bao")).status.code(), Some(1));
            assert!(fs::read(&small.0).unwrap() == [0; 64 << 10]);
        }
        drop(small);

        let large = Device::with(&program, "image", &vec![0; 1 << 20]);
        let line = line.replace("out/file", &large.0);
        let output = with_fault(&program, &["-P", &large.0], "fsync:error=EIO", &line);
        assert_eq!(output.status.code(), Some(1), "{line}");
        program.ok(&Vec::from_iter(line.split(' ')));
        assert!(program.read("image")[..LEN] == data(LEN), "{line}");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_deletion_a_link_a_mode_and_an_empty_folder_are_each_synced() {
    let program = baostream!();
    program.write("in/sub/tool", "tool");
    fs::set_permissions(program.path("in/sub/tool"), Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(program.path("in/sub/empty")).unwrap();
    std::os::unix::fs::symlink("tool", program.path("in/sub/link")).unwrap();
    fs::create_dir_all(program.path("in/deep/er/empty")).unwrap();
    let server = program.serve(&["in", "--archive"]);
    let line = format!("get -r {} -o out --delete", server.url);
    for (undo, synced) in [
        ("touch out/sub/stray", "out/sub"),
        ("rm out/sub/link", "out/sub"),
        ("rmdir out/sub/empty", "out/sub"),
        ("rm -r out/deep/er", "out/deep"),
        ("chmod -x out/sub/tool", "out/sub/tool"),
        ("rm out/sub/tool; cp in/sub/tool out/sub", "out/sub/tool"),
    ] {
        program.ok(&Vec::from_iter(line.split(' ')));
        assert!(program.other("sh", &["-c", undo]).status().unwrap().success());
        let path = program.path(synced);
        let output =
            with_fault(&program, &["-P", path.to_str().unwrap()], "fsync:error=EIO", &line);
        assert_eq!(output.status.code(), Some(1), "{undo}");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_release_may_rename_all_its_files_where_they_have_no_attributes() {
    let program = baostream!();
    for name in ["one", "two"] {
        (0..30).for_each(|len| program.write(format!("{name}/{name}{len}"), data(len)));
        let server = program.serve(&[name]);
        let line = format!("get -r {} -o out --delete", server.url);
        let output = with_fault(&program, &[], "/xattr$:error=EOPNOTSUPP", &line);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(files_under(&program.path("out")).len(), 30);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_list_of_checksums_may_rename_all_its_files_where_they_have_no_attributes() {
    use sha2::{Digest, Sha256};
    let program = baostream!();
    let host = baostream_harness::Host::site(program.path("site"), |_, _| {});
    for name in ["one", "two"] {
        let mut list = String::new();
        for len in 1..=30 {
            program.write(format!("site/{name}{len}"), data(len));
            let digest = data_encoding::HEXLOWER.encode(&Sha256::digest(data(len)));
            list += &format!("{digest}  {name}{len}\n");
        }
        program.write("SHA256SUMS", list);
        let line = format!("get -i SHA256SUMS {}/ -o out --delete", host.origin());
        let output = with_fault(&program, &[], "/xattr$:error=EOPNOTSUPP", &line);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(files_under(&program.path("out")).len(), 30);
    }
}

#[test]
#[ignore = "needs strace"]
fn two_downloads_to_one_name_do_not_mix_where_there_are_no_locks() {
    let program = baostream!();
    let blobs = [data(2 << 20), data(3 << 20).split_off(1 << 20)];
    let get = |name: &str, blob: &[u8]| {
        program.write(name, blob);
        let server = program.serve(&[name]);
        let mut strace = program.other("strace", &["-f", "-o", "/dev/null", "-e", "trace=flock"]);
        strace.args(["-e", "inject=flock:error=ENOSYS", env!("CARGO_BIN_EXE_baostream")]);
        strace.args(["get", "-q", &server.url, "-o", "out", "--limit-rate", "1M"]);
        strace.stdout(std::process::Stdio::null());
        (server, strace)
    };
    let mut runs = [get("one", &blobs[0]), get("two", &blobs[1])];
    let children = runs.each_mut().map(|(_, command)| command.spawn().unwrap());
    assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 2]);
    assert!(blobs.contains(&program.read("out")));
}

#[test]
fn a_file_is_written_to_a_folder_that_cannot_be_listed() {
    let program = baostream!();
    program.write("file", data(LEN));
    fs::create_dir(program.path("box")).unwrap();
    fs::set_permissions(program.path("box"), Permissions::from_mode(0o1333)).unwrap();
    let output =
        crate::users::unprivileged(&program, &["encode", "file", "box/file.bao"]).output().unwrap();
    fs::set_permissions(program.path("box"), Permissions::from_mode(0o755)).unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(program.read("box/file.bao") == bao::encode::encode(data(LEN)).0);
}
