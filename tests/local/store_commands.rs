//! The `store` commands, as a user runs them.

#[cfg(unix)]
use baostream_files::Scan;
use baostream_harness::{Program, baostream, data, files_under, hash, s3::S3};
use serde_json::{Value, json};
use std::{fs, process::Stdio};

fn lines(baostream: &Program, args: &[&str]) -> Vec<Value> {
    baostream.text(args).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn what_is_added_comes_back_by_hash_or_name() {
    let (baostream, blob) = (baostream!(), data(200_000));
    let hash = hash(&blob).to_string();
    baostream.write("my film.mp4", &blob);
    assert_eq!(
        baostream.text(&["store", "add", "my film.mp4", "--name", "film"]),
        format!("{hash}  my film.mp4\n")
    );
    for spelling in [&hash, &format!("blake3:{}", hash.to_uppercase()), "film"] {
        assert!(baostream.ok(&["store", "cat", spelling]) == blob);
    }
    assert_eq!(baostream.ok(&["store", "cat", "film", "--range", "5-9"]), blob[5..10]);
    assert_eq!(baostream.ok(&["store", "cat", "film", "--range", "-3"]), blob[199_997..]);
    assert_eq!(
        baostream.text(&["store", "ls"]),
        format!("{hash}   195.3 KiB  added   my film.mp4 [film]\n")
    );
    let entry = &lines(&baostream, &["store", "ls", "--json"])[0];
    assert_eq!([&entry["size"], &entry["names"]], [&json!(200_000), &json!(["film"])]);

    assert_eq!(
        baostream.pipe(&["store", "add", "-"], &blob).stdout,
        format!("{hash}  -\n").as_bytes()
    );
    baostream.ok(&["store", "name", "second", "film"]);
    assert_eq!(lines(&baostream, &["store", "rm", "film", "--json"])[0]["kept"], "added");
    assert_eq!(baostream.text(&["store", "name"]), format!("{hash}  second\n"));
    let message = baostream.run(&["store", "rm", "second"]).stderr;
    assert!(
        String::from_utf8(message).unwrap().contains("also added or uploaded without that name")
    );
    assert_eq!(lines(&baostream, &["store", "rm", &hash, "--json"])[0]["deleted"], true);
    assert!(baostream.fails(4, &["store", "cat", &hash]).contains(&hash));
}

#[test]
fn a_folder_is_listed_exported_and_collected() {
    let baostream = baostream!();
    baostream.write("site/index.html", "<p>");
    baostream.write("site/media/large", data(100_000));
    let added = &lines(&baostream, &["store", "add", "site", "--name", "site", "--json"])[0];
    assert_eq!([&added["files"], &added["size"]], [2, 100_003]);
    assert_eq!(baostream.text(&["store", "ls"]).lines().count(), 1);
    assert_eq!(baostream.text(&["store", "ls", "--all"]).lines().count(), 3);
    assert_eq!(lines(&baostream, &["store", "ls", "site", "--json"])[1]["path"], "media/large");
    assert_eq!(baostream.text(&["store", "cat", "site", "index.html"]), "<p>");
    assert_eq!(
        lines(&baostream, &["store", "export", "site", "out", "--json"])[0]["size"],
        100_003
    );
    assert!(baostream.read("out/media/large") == data(100_000));

    baostream.ok(&["store", "rm", "site"]);
    assert!(
        baostream.text(&["store", "gc", "--dry-run"]).ends_with("would delete 2 blobs, 97.7 KiB\n")
    );
    assert_eq!(lines(&baostream, &["store", "gc", "--json"])[0]["bytes"], 100_003);
    assert_eq!(baostream.text(&["store", "ls", "--all"]), "");
}

#[test]
fn verify_names_the_blob_and_the_ranges() {
    let (baostream, mut blob) = (baostream!(), data(200_000));
    let hash = hash(&blob).to_string();
    baostream.write("file", &blob);
    baostream.ok(&["store", "add", "file", "--store", "s"]);
    blob[20_000] ^= 1;
    baostream.write(format!("s/blobs/{hash}"), &blob);
    let output = baostream.run(&["store", "--store", "s", "verify"]);
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(output.stdout, format!("{hash}  file: damaged at bytes 16384-32767\n").as_bytes());
    let output = baostream.run(&["store", "cat", &hash, "--store", "s"]);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &blob[..16_384]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("offset 16384"));
    baostream.ok(&["store", "add", "file", "--store", "s"]);
    assert_eq!(lines(&baostream, &["store", "verify", "--json", "--store", "s"])[0]["ok"], true);
}

#[test]
fn mistakes_get_a_message_and_lose_nothing() {
    let baostream = baostream!();
    baostream.write("work/file", "x");
    assert!(baostream.fails(1, &["store", "ls", "--store", "typo"]).contains("no store at typo"));
    assert!(
        baostream.fails(1, &["store", "add", "work", "--store", "work"]).contains("other files")
    );
    assert_eq!(
        fs::read_dir(baostream.path("")).unwrap().count()
            + fs::read_dir(baostream.path("work")).unwrap().count(),
        2
    );
    assert!(baostream.fails(1, &["store", "add", "absent", "work/file"]).contains("absent"));
    assert_eq!(baostream.text(&["store", "cat", &hash(b"x").to_string()]), "x");
    assert!(baostream.fails(2, &["store", "cat", &"a".repeat(63)]).contains("this has 63"));
    assert!(baostream.fails(4, &["store", "rm", "nameless"]).contains("store ls"));
    baostream.fails(2, &["store", "add", "work", "work/file", "--name", "both"]);
    baostream.fails(2, &["store", "add", "--in-place", "-"]);
    baostream.fails(2, &["store", "gc", "--quota", "lots"]);
    assert!(
        baostream
            .fails(4, &["store", "ls", "--store", "s3://unreachable"])
            .contains("s3://unreachable")
    );
}

#[test]
fn the_environment_names_the_store_and_a_closed_pipe_is_quiet() {
    let baostream = baostream!();
    baostream.write("file", data(3_000_000));
    assert!(
        baostream
            .command(&["store", "add", "file", "--name", "f"])
            .env("BAOSTREAM_STORE", "s")
            .output()
            .unwrap()
            .status
            .success()
    );
    let mut cat = baostream.command(&["store", "cat", "f", "--store", "s"]);
    let mut cat = cat.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(cat.stdout.take());
    let output = cat.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[cfg(unix)]
#[test]
fn files_only_skips_symlinks_with_a_warning_and_odd_names_stay_on_one_line() {
    let baostream = baostream!();
    baostream.write("in/two\nlines\x1b[2J", "x");
    std::os::unix::fs::symlink("/", baostream.path("in/link")).unwrap();
    let output = baostream.run(&["store", "add", "in", "--files-only"]);
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("symlink"));
    assert!(baostream.text(&["store", "ls", "-a"]).contains("in/two\\nlines\\u{1b}[2J\n"));
}

#[cfg(unix)]
#[test]
fn a_file_that_does_not_fit_is_an_error_that_stores_nothing() {
    let baostream = baostream!();
    baostream.write("in/fits", data(100_000));
    baostream.write("in/large", data(3_000_000));
    for add in ["add in", "add - < in/large"] {
        let script = format!("trap '' XFSZ; ulimit -f 1000; \"$0\" store {add} --store s");
        let output = baostream
            .other("sh", &["-c", &script, env!("CARGO_BIN_EXE_baostream")])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_eq!(baostream.text(&["store", "ls", "--all", "--store", "s"]), "");
        assert!(
            Scan::new(&baostream.path("s"))
                .unwrap()
                .files
                .iter()
                .all(|file| file.size == 0 || file.member.starts_with("baostream."))
        );
    }
}

#[test]
#[ignore = "needs minio and curl"]
fn the_commands_work_on_a_bucket() {
    let (baostream, s3) = (baostream!(), S3::start());
    let location = s3.make_bucket("commands") + "/a/prefix/";
    let store = |args: &[&str]| {
        let output = baostream
            .command(&["store", "--store", &location])
            .args(args)
            .envs(s3.env())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    baostream.write("in/large", data(100_000));
    store(&["add", "in", "--name", "in"]);
    assert!(s3.keys("commands").contains(&format!("a/prefix/blobs/{}.obao", hash(&data(100_000)))));
    assert!(store(&["ls"]).ends_with("added   in/ [in]\n"));
    assert!(store(&["verify", "in"]).starts_with("verified 2 blobs"));
    store(&["export", "in", "out"]);
    assert!(baostream.read("out/large") == data(100_000));
    store(&["rm", "in"]);
    assert_eq!(store(&["gc"]), "deleted 1 blob, 97.7 KiB\n");
    assert_eq!(s3.keys("commands"), ["a/prefix/baostream.json"]);
}

#[test]
#[ignore = "needs the Rust documentation (rustup component add rust-docs) and diff"]
fn the_rust_documentation_comes_out_as_it_went_in() {
    let baostream = baostream!();
    let sysroot =
        std::process::Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let docs = format!("{}/share/doc", String::from_utf8(sysroot).unwrap().trim());
    let added = &lines(&baostream, &["store", "add", &docs, "--json"])[0];
    assert!(added["files"].as_u64().unwrap() > 10_000, "{docs} lacks the documentation");
    baostream.ok(&["store", "export", added["hash"].as_str().unwrap(), "out"]);
    let diff = baostream.other("diff", &["-rq", &docs, "out"]).output().unwrap();
    assert!(diff.status.success(), "{diff:?}");
}

#[test]
fn an_export_does_not_write_to_its_own_store() {
    let program = baostream!();
    program.write("in/blobs/baostream.db", "other");
    program.ok(&["store", "add", "in", "--name", "in", "--store", "out/blobs"]);
    let file = blake3::hash(b"other").to_string();
    for [blob, target] in [["in", "out"], ["in", "out/blobs"], [&file, "out/blobs/baostream.db"]] {
        let message = program.fails(1, &["store", "export", blob, target, "--store", "out/blobs"]);
        assert!(message.contains("another target"), "{message}");
    }
    program.ok(&["store", "export", "in", ".", "--store", "out/blobs"]);
    assert_eq!(program.read("blobs/baostream.db"), b"other");
}

#[cfg(unix)]
#[test]
fn the_export_of_a_private_file_in_place_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let program = baostream!();
    let bytes = baostream_harness::data(100_000);
    program.write("in/file", &bytes);
    std::fs::set_permissions(program.path("in/file"), PermissionsExt::from_mode(0o600)).unwrap();
    program.ok(&["store", "add", "in", "--name", "in", "--in-place"]);
    program.ok(&["store", "export", "in", "out"]);
    program.ok(&["store", "export", &blake3::hash(&bytes).to_string(), "file"]);
    for path in ["out/file", "file"] {
        assert_eq!(program.path(path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn old_builds_are_removed_and_the_named_one_stays() {
    let baostream = baostream!();
    for build in ["one", "two"] {
        baostream.write("build", build);
        baostream.ok(&["store", "add", "build", "--name", "latest"]);
    }
    let remove =
        |flags: &[&str]| baostream.text(&[&["store", "rm", "--older-than"], flags].concat());
    assert_eq!(remove(&["1d"]), "deleted 0 blobs, 0 B\n");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(remove(&["1s", "-n"]), format!("{}\nwould delete 1 blob, 3 B\n", hash(b"one")));
    assert_eq!(remove(&["1s"]), "deleted 1 blob, 3 B\n");
    assert_eq!(baostream.text(&["store", "cat", "latest"]), "two");
    assert!(baostream.fails(2, &["store", "rm", "--older-than", "30"]).contains("30d"));
    for mistake in [&["latest", "--dry-run"][..], &["latest", "--older-than", "1s"], &["--dry-run"]]
    {
        baostream.fails(2, &[&["store", "rm"], mistake].concat());
    }
}

#[test]
fn an_export_that_meets_damage_leaves_no_part_of_that_file() {
    let program = baostream!();
    let mut blob = data(3 << 20);
    program.write("in/large", &blob);
    program.ok(&["store", "add", "in", "--name", "in", "--store", "s"]);
    let stored = program.path(format!("s/blobs/{}", hash(&blob)));
    *blob.last_mut().unwrap() ^= 1;
    fs::remove_file(&stored).unwrap();
    fs::write(stored, blob).unwrap();
    program.fails(3, &["store", "export", "in", "out", "--store", "s"]);
    assert!(files_under(&program.path("out")).is_empty());
}
