//! Likely mistakes with the store and tree commands: each gets its cause and a next step.

use baostream_harness::{baostream, data, files_under, hash};

#[test]
fn a_mistake_gets_the_next_step_and_writes_nothing() {
    let (program, hash) = (baostream!(), hash(&data(5000)).to_string());
    program.write("in/file", data(5000));
    program.ok(&["store", "add", "in", "--name", "site"]);
    let before = files_under(&program.path(""));
    for (line, code, advice) in [
        ("store add URL --store new", 2, "-o - | baostream store add -"),
        ("store add in --store URL", 1, "AWS_ENDPOINT_URL"),
        ("store add in --store s3:/bucket", 1, "s3://BUCKET/PREFIX"),
        ("store ls --store typo", 1, "check --store"),
        ("store cat URL", 2, "`baostream get`"),
        ("store cat 1466db05", 4, "has 64 hex digits"),
        (&format!("store cat {}", "ab".repeat(32)), 4, "by their BLAKE3 hash"),
        ("store cat site absent", 4, "store ls"),
        ("store cat HASH file", 1, "leave out the path"),
        ("store name HASH latest", 2, "name NAME HASH"),
        ("store export HASH in", 1, "add the file's name"),
        ("store export HASH new/", 1, "add the file's name"),
        ("store export HASH new/file", 1, "make it first"),
        ("store export site in/file", 1, "needs a folder"),
        ("store export site s3://bucket/site", 2, "local path"),
        ("publish URL", 2, "`baostream push`"),
        ("publish in --out URL", 2, "local path"),
        ("hash URL", 1, "`baostream get`"),
        ("hash in", 1, "name the files"),
        ("encode in/file in", 1, "add the file's name"),
        ("encode in/file URL", 2, "local path"),
        ("decode HASH in/file out", 3, "--outboard"),
        ("update in/file", 1, "publish"),
    ] {
        let line = line.replace("URL", "http://me:secret@127.0.0.1:1/x").replace("HASH", &hash);
        let message = program.fails(code, &Vec::from_iter(line.split(' ')));
        assert!(message.contains(advice) && !message.contains("secret"), "{line}: {message}");
        assert_eq!(files_under(&program.path("")), before, "{line}");
    }
    assert!(program.ok(&["store", "cat", "site", "./file"]) == data(5000));
    let warning = program.run(&["slice", "0", "1", "in/file"]).stderr;
    assert!(String::from_utf8_lossy(&warning).contains("add --outboard"));
}

#[test]
fn a_key_in_hex_is_read_as_editors_save_it() {
    let (program, hex) = (baostream!(), "07".repeat(32));
    program.write("file", "abc");
    program.write("key", format!("\u{feff}{hex} \r\n"));
    let expected = blake3::keyed_hash(&[7; 32], b"abc");
    assert_eq!(program.text(&["hash", "--key-file", "key", "file"]), format!("{expected}  file\n"));
}
