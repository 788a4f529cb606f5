//! `audit --all`, `-i` and `-q`.

use super::*;
use crate::checksums::sha256;
use serde_json::json;

#[test]
fn every_damaged_file_and_range_is_named() {
    let (program, _host, _) = pinned_folder();
    for flags in [&["-q"][..], &["-q", "--all"]] {
        let output = program.run(&[&["audit", "data.pin"], flags].concat());
        assert!(output.status.success() && output.stdout.is_empty() && output.stderr.is_empty());
    }
    let large = flipped(&flipped(&data(2 * MIB + 5), 20_000), 2 * MIB + 1);
    program.write(format!("www/data/{LARGE}"), large);
    program.write("www/data/été/日本語.bin", &data(300_000)[..100_000]);
    program.write("www/data/e+f.bin", [data(16_385), vec![0]].concat());
    program.write("www/data/c#d.bin", flipped(&data(1), 0));
    std::fs::remove_file(program.path("www/data/100%25.bin")).unwrap();

    let output = program.run(&["audit", "data.pin", "--all", "--json"]);
    assert_eq!(output.status.code(), Some(3));
    let failed = json(&output.stdout)["failed"].clone();
    let found = failed.as_array().unwrap().iter().map(|it| json!([it["path"], it["ranges"]]));
    let expected = json!([
        ["100%25.bin", null],
        ["c#d.bin", [[0, 1]]],
        ["e+f.bin", []],
        [LARGE, [[16_384, 32_768], [2 * MIB, 2 * MIB + 5]]],
        ["été/日本語.bin", [[98_304, 300_000]]],
    ]);
    assert_eq!(found.collect::<serde_json::Value>(), expected);
    for words in ["differs at bytes 16384-32767, 2097152-2097156", "16386 bytes", "404"] {
        assert!(errors(&output).contains(words), "{}", errors(&output));
    }
}

#[test]
fn a_sound_place_does_not_hide_a_damaged_one() {
    let (program, _host, blob) = pinned_file(100_000);
    let rotten = Host::with_files(&flipped(&blob, 50_000), None);
    for flags in [&[][..], &["--all"]] {
        let error = program.fails(3, &[&["audit", "file.pin", &rotten.url()], flags].concat());
        assert!(error.contains(&rotten.url()) && error.contains("49152"), "{error}");
        assert!(error.ends_with("1 of 2 hosts failed the audit\n"), "{error}");
    }
}

#[test]
fn without_a_pin_the_hosts_outboard_tells_the_ranges_and_is_checked_too() {
    let program = baostream!();
    let blob = data(200_000);
    program.write("www/file.bin", &blob);
    program.ok(&["publish", "www/file.bin"]);
    let host = www(&program);
    let url = format!("{}#blake3={}", host.url(), hash(&blob));
    assert!(program.text(&["audit", &url, "--all"]).starts_with("ok"));
    program.write("www/file.bin", flipped(&blob, 0));
    assert!(program.fails(3, &["audit", &url, "--all"]).contains("at bytes 0-16383"));
    program.write("www/file.bin", &blob);
    program.write("www/file.bin.obao", flipped(&program.read("www/file.bin.obao"), 200));
    assert!(program.fails(3, &["audit", &url, "--all"]).contains("proof"));
}

#[test]
fn the_files_of_a_list_are_read_whole() {
    let program = baostream!();
    write_folder(&program);
    let host = www(&program);
    let line = |name| format!("{}  {name}\n", sha256(&program.read(format!("www/data/{name}"))));
    program.write("SHA256SUMS", NAMES.map(line).concat());
    let args = ["audit", "-i", "SHA256SUMS", &format!("{}/data/", host.origin())];
    assert!(program.text(&args).contains("files: 6"));
    program.write("www/data/e+f.bin", "other");
    assert!(program.fails(3, &args).contains("\"e+f.bin\""));
}
