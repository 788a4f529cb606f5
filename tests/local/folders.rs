//! The commands that read a folder: what they leave out, and what they cannot read.

use crate::users::unprivileged;
use baostream_harness::{Program, Running, baostream};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

const READERS: [&str; 6] = [
    "hash -r in",
    "store add in",
    "store add in --in-place",
    "publish in --out site",
    "serve in --listen 0",
    "serve in --listen 0 --store served",
];

/// A folder `in`, and the hash of its directory.
fn folder() -> (Program, String) {
    let program = baostream!();
    program.write("in/a.txt", "a");
    program.write("in/sub/b.txt", "b");
    let hash = program.text(&["publish", "in", "--out", "first"])[..64].to_owned();
    (program, hash)
}

/// The first word that a command prints, which holds the hash.
fn first_word(program: &Program, line: &str) -> String {
    let words = shell_words::split(line).unwrap();
    let mut command = unprivileged(program, &Vec::from_iter(words.iter().map(String::as_str)));
    if line.starts_with("serve") {
        return Running::start(&mut command).url.clone();
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8_lossy(&output.stdout[..64]).into_owned()
}

#[test]
fn what_is_excluded_is_no_part_of_the_hash() {
    let (program, hash) = folder();
    for extra in ["in/sub/x.log", "in/y.tmp", "in/sub/.git/config", "in/b.txt"] {
        program.write(extra, "extra");
    }
    for line in READERS {
        let line = format!("{line} --exclude '*.{{log,tmp}}' --exclude .git/ --exclude /b.txt");
        assert!(first_word(&program, &line).contains(&hash), "{line}");
    }
    assert!(program.fails(2, &["store", "add", "in", "--exclude", "[a"]).contains("*.log"));
}

#[test]
fn links_and_empty_folders_are_kept_unless_only_files_are_asked_for() {
    let (program, plain) = folder();
    assert_eq!(program.text(&["hash", "-r", "in", "--archive"]), format!("{plain}  in\n"));
    std::os::unix::fs::symlink("../a.txt", program.path("in/sub/link")).unwrap();
    fs::create_dir_all(program.path("in/deep/empty")).unwrap();
    program.write("in/logs/x.log", "x");
    let file = |path: &str, content: &str| {
        let hash = baostream_harness::hash(content.as_bytes());
        format!(r#"{{"executable":false,"hash":"{hash}","path":"{path}","size":"1"}}"#)
    };
    let listing = [
        r#"{"baostream-dir":2}"#,
        &file("a.txt", "a"),
        r#"{"folder":true,"path":"deep/empty"}"#,
        r#"{"folder":true,"path":"logs"}"#,
        &file("sub/b.txt", "b"),
        r#"{"link":"../a.txt","path":"sub/link"}"#,
        "",
    ];
    let archive = baostream_harness::hash(listing.join("\n").as_bytes()).to_string();
    for line in READERS {
        let line = format!("{line} --exclude '*.log'");
        assert!(first_word(&program, &line).contains(&archive), "{line}");
        assert!(first_word(&program, &format!("{line} --files-only")).contains(&plain), "{line}");
        assert!(first_word(&program, &format!("{line} --archive")).contains(&archive), "{line}");
    }
    let warnings = program.fails(0, &["hash", "-r", "in", "--exclude", "*.log", "--files-only"]);
    assert_eq!(warnings.matches("skipped").count(), 2, "{warnings}");
    assert!(warnings.contains("folder \"in/deep/empty\"") && warnings.contains("in/sub/link"));
    for line in ["hash in --archive", "hash -r in --algo blake2b", "hash -r in --check"] {
        program.fails(2, &Vec::from_iter(line.split(' ')));
    }
}

#[test]
fn a_link_that_leads_out_stops_a_command_until_it_is_followed_kept_or_left_out() {
    use std::os::unix::fs::symlink;
    let (program, plain) = folder();
    fs::create_dir(program.path("cache")).unwrap();
    for name in ["a.txt", "sub"] {
        fs::rename(program.path("in").join(name), program.path("cache").join(name)).unwrap();
        symlink(format!("../cache/{name}"), program.path("in").join(name)).unwrap();
    }
    let links = program.text(&["hash", "-r", "in", "--archive"])[..64].to_owned();
    for line in READERS {
        let output = unprivileged(&program, &Vec::from_iter(line.split(' '))).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]), "{line}");
        for part in ["in/a.txt\"", "--dereference", "--archive", "--exclude /a.txt"] {
            assert!(message.contains(part), "{message}");
        }
        assert!(first_word(&program, &format!("{line} --dereference")).contains(&plain), "{line}");
        assert!(first_word(&program, &format!("{line} --archive")).contains(&links), "{line}");
    }
    for (target, why) in [("missing", "leads nowhere"), (".", "a folder that it lies in")] {
        symlink(target, program.path("in/bad")).unwrap();
        let message = program.fails(1, &["hash", "-r", "in", "--dereference"]);
        assert!(message.contains(why) && message.ends_with("--exclude /bad\n"), "{message}");
        let line = "hash -r in --dereference --exclude /bad";
        assert_eq!(first_word(&program, line), plain);
        fs::remove_file(program.path("in/bad")).unwrap();
    }
}

#[test]
fn an_export_makes_links_and_empty_folders_but_nothing_outside() {
    use std::os::unix::fs::symlink;
    let (program, _) = folder();
    fs::create_dir_all(program.path("in/deep/empty")).unwrap();
    fs::create_dir(program.path("in/links")).unwrap();
    for target in ["../a.txt", "../sub"] {
        fs::remove_file(program.path("in/links/link")).ok();
        symlink(target, program.path("in/links/link")).unwrap();
        let hash = &program.text(&["store", "add", "in", "--archive", "--name", "good"])[..64];
        program.ok(&["store", "export", hash, "out"]);
        assert_eq!(program.text(&["hash", "-r", "--archive", "out"])[..64], *hash);
    }

    program.write("blocked/links/link", "a file");
    assert!(program.fails(1, &["store", "export", "good", "blocked"]).contains("in the way"));
    assert_eq!(program.read("blocked/links/link"), b"a file");
    fs::create_dir(program.path("outside")).unwrap();
    for name in ["deep", "links", "sub"] {
        fs::create_dir(program.path(name)).unwrap();
        symlink("../outside", program.path(name).join(name)).unwrap();
        program.fails(1, &["store", "export", "good", name]);
        assert!(!program.path(name).join("a.txt").exists(), "{name}");
    }
    assert_eq!(program.path("outside").read_dir().unwrap().count(), 0);

    symlink("../outside", program.path("in/up")).unwrap();
    let hash = &program.text(&["store", "add", "in", "--archive"])[..64];
    assert!(program.fails(1, &["store", "export", hash, "new"]).contains("may lead out"));
    assert!(!program.path("new").exists());
}

#[test]
fn what_cannot_be_read_is_named_with_the_flag_that_gets_past_it() {
    for (name, is_folder) in [("lost+found", true), ("sub/it's [private]", false)] {
        let (program, hash) = folder();
        let path = program.path("in").join(name);
        if is_folder { fs::create_dir(&path) } else { fs::write(&path, "x") }.unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o000)).unwrap();
        for line in READERS {
            let output = unprivileged(&program, &Vec::from_iter(line.split(' '))).output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]), "{line}");
            assert!(message.contains(&format!("in/{name}\": Permission denied")), "{message}");
            let flag = &message[message.find("--exclude").expect(&message)..];
            assert!(first_word(&program, &format!("{line} {flag}")).contains(&hash), "{line}");
        }
        fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf_8_can_be_left_out() {
    let (program, hash) = folder();
    let name = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"in/caf\xe9");
    program.write(name, "x");
    assert!(program.fails(1, &["store", "add", "in"]).ends_with("--exclude '/caf[! -~]'\n"));
    assert_eq!(program.text(&["store", "add", "in", "--exclude", "/caf[! -~]"])[..64], hash);

    // No pattern is offered that would leave out another file too.
    program.write(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"in/caf\xe8"), "");
    assert!(program.fails(1, &["store", "add", "in"]).ends_with("so rename it\n"));
}

#[test]
fn a_mirror_may_lie_in_its_folder_if_it_is_excluded() {
    let (program, hash) = folder();
    for _ in 0..2 {
        let line = program.text(&["publish", "in", "--out", "in/site", "--exclude", "site"]);
        assert_eq!(line[..64], hash);
    }
}

#[test]
fn what_a_killed_download_has_left_is_no_part_of_a_folder() {
    let (program, hash) = folder();
    program.write("in/sub/video.baostream.part", "half");
    program.write("in/.baostream-0123456789abcdef-1", "temporary");
    for line in READERS {
        assert!(first_word(&program, line).contains(&hash), "{line}");
    }
}
