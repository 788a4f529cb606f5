//! `update` and `publish`, which keep the outboards and packs beside files.

use super::*;

#[test]
fn update_follows_overwrites_appends_and_truncation() {
    let (program, mut file, _) = encoded();
    let update = |file: &[u8], flags: &str| {
        program.write("file", file);
        assert_eq!(
            program.text(&words(&format!("update file {flags}"))),
            format!("{}\n", hash(file))
        );
        assert!(program.read("file.obao") == Params::bao().outboard(file).0, "{flags}");
    };
    (file[1024], file[99_999], file[LEN - 1]) = (1, 2, 3);
    update(&file, "--outboard file.obao --changed 1000-1024 --changed 99999-99999,-1");
    file.extend(data(400_000));
    update(&file, "--outboard file.obao");
    update(&file[..1000], "--outboard file.obao");
    update(&file, "--group 1k");
    file[150_000] ^= 1;
    update(&file, "--outboard file.obao");
    file[150_000] ^= 1;
    file.push(4);
    update(&file, "--changed 150000-150000 --trust-changed");
}

#[test]
fn update_refuses_the_outboard_of_other_content_and_keeps_it() {
    let (program, _, _) = encoded();
    let before = program.read("file.obao");
    program.write("file", vec![0; LEN]);
    assert!(program.fails(3, &words("update file --changed 0-9")).contains("bytes 1024-300000"));
    let trusting = words("update file --changed 0-9 --trust-changed");
    assert!(program.fails(3, &trusting).contains("at offset 299008"));
    assert!(program.fails(2, &words("update file --changed 9-0")).contains("ends before"));
    assert!(program.read("file.obao") == before);
    assert_eq!(names(&program, ""), ["file", "file.bao", "file.obao"]);
}

#[test]
fn a_file_that_has_rotted_does_not_replace_its_outboard() {
    let (program, mut file, _) = encoded();
    let good = Params::default().outboard(&file).0;
    file[20_000] ^= 1;
    program.write("file", &file);
    // Rot leaves the outboard newer than the file.
    let place_outboard = |outboard: &[u8]| {
        program.write("file.obao", outboard);
        let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
        let written = fs::File::options().write(true).open(program.path("file.obao"));
        written.unwrap().set_modified(later).unwrap();
    };
    for line in ["publish file", "publish file --pack --group 1k", "update file"] {
        place_outboard(&good);
        let message = program.fails(3, &words(line));
        assert!(
            message.contains("16384-32767") && message.contains("--accept-changes"),
            "{message}"
        );
        assert!(program.read("file.obao") == good);
        let printed = program.text(&words(&format!("{line} --accept-changes")));
        assert!(printed.starts_with(&hash(&file).to_string()));
    }
    // It is the outboard that has rotted if its parents do not fit together.
    let right = Params::default().outboard(&file).0;
    for offset in [5, 8, right.len() - 1] {
        let mut damaged = right.clone();
        damaged[offset] ^= 1;
        place_outboard(&damaged);
        program.ok(&words("publish file"));
        assert!(program.read("file.obao") == right);
    }
    place_outboard(&right[..3]);
    program.ok(&words("publish file"));
    assert!(program.read("file.obao") == right);
}

#[cfg(unix)]
#[test]
fn a_new_version_that_brings_an_old_time_is_not_taken_for_rot() {
    let (program, mut file, _) = encoded();
    program.ok(&words("publish file"));
    file[20_000] ^= 1;
    program.write("file", &file);
    let written = fs::File::options().write(true).open(program.path("file")).unwrap();
    written.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(program.text(&words("publish file")).starts_with(&hash(&file).to_string()));
}

#[test]
fn publish_writes_outboards_and_goes_on_past_a_failure() {
    let (program, file, hex) = encoded();
    program.write("empty", "");
    let output = program.run(&words("publish missing file file.obao empty"));
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("\"missing\""));
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        format!("{hex}  file\n{}  empty\n", hash(b""))
    );
    assert!(program.read("file.obao") == Params::new(GroupSize::DEFAULT).outboard(&file).0);
    assert_eq!(program.read("empty.obao"), [0; 8]);

    let json: serde_json::Value =
        serde_json::from_slice(&program.ok(&words("publish file --group 1k --json"))).unwrap();
    assert_eq!(
        json,
        serde_json::json!({"hash": hex, "path": "file", "size": LEN, "outboard": "file.obao"})
    );
    assert!(program.read("file.obao") == bao::encode::outboard(&file).0);
}

#[test]
fn publish_builds_and_repairs_a_mirror_of_a_folder() {
    let program = baostream!();
    for (name, len) in [("tree/a", LEN), ("tree/sub/copy", LEN), ("tree/sub/empty", 0)] {
        program.write(name, data(len));
    }
    assert!(program.fails(2, &words("publish tree --pack")).contains("--out"));
    assert!(program.fails(2, &words("publish tree --out tree/new/site")).contains("hold itself"));
    let line = program.text(&words("publish tree --out site"));
    let blob = program.read(format!("site/blobs/{}", line.strip_suffix("  tree\n").unwrap()));
    let directory = Directory::parse(&blob).unwrap();
    let members: Vec<_> = directory.members().iter().map(|it| (&*it.path, it.hash)).collect();
    let large = hash(&data(LEN));
    assert_eq!(members, [("a", large), ("sub/copy", large), ("sub/empty", hash(b""))]);

    program.write(format!("site/blobs/{large}"), vec![0; LEN]);
    assert_eq!(program.text(&words("publish tree --out site")), line);
    assert_eq!(names(&program, "site/blobs").len(), 6);
    for content in [blob, data(LEN), vec![]] {
        let path = format!("site/blobs/{}", hash(&content));
        assert!(program.read(&path) == content);
        assert!(program.read(path + ".obao") == Params::default().outboard(&content).0);
    }
}

#[test]
fn publish_keeps_a_pack_only_while_it_is_of_its_file() {
    let program = baostream!();
    program.write("old", "one ".repeat(9999));
    program.write("new", "one ".repeat(9999) + "two");
    let line = program.text(&["publish", "new", "--from", "old", "--json"]);
    assert!(line.contains(r#""pack":"new.pack""#), "{line}");
    let pack = program.read("new.pack");
    assert_eq!(program.text(&["publish", "new", "new.obao", "new.pack"]).lines().count(), 1);
    assert!(program.read("new.pack") == pack);
    let hash = &program.text(&["publish", "new", "--from", "old", "--out", "site"])[..64];
    assert!(program.read(format!("site/blobs/{hash}.pack")) == pack);
    program.write("new", "other");
    program.ok(&["publish", "new"]);
    assert!(!program.path("new.pack").exists());
}

#[test]
fn publish_leaves_another_kind_of_pack_alone_and_refuses_bad_flags_at_once() {
    let program = baostream!();
    program.write("file", "content");
    program.write("file.pack", "PACK of another program");
    assert!(program.fails(1, &["publish", "file", "--pack"]).contains("move it first"));
    assert!(
        program.fails(2, &["publish", "file", "--from", "missing"]).contains(r#"--from "missing""#)
    );
    assert!(program.fails(2, &["publish", "file", "--level", "20"]).contains("19"));
    assert!(!program.path("file.obao").exists());
    assert_eq!(program.text(&["publish", "file", "file.pack"]).lines().count(), 2);
    assert_eq!(program.read("file.pack"), b"PACK of another program");
}
