//! `encode`, `decode`, `slice` and `decode-slice`, run as a user would.

mod outboards;

use baostream_encoding::{GroupSize, Params};
use baostream_harness::{Program, baostream, data, hash};
use baostream_protocol::{Directory, cid};
use std::fs;
use std::io::Read;
use std::process::{Output, Stdio};

const LEN: usize = 300_001;

/// A folder with `file`, `file.bao` and `file.obao` in Bao's format; the file; its hash.
fn encoded() -> (Program, Vec<u8>, String) {
    let (program, file) = (baostream!(), data(LEN));
    program.write("file", &file);
    program.write("file.bao", bao::encode::encode(&file).0);
    program.write("file.obao", bao::encode::outboard(&file).0);
    let hash = hash(&file).to_string();
    (program, file, hash)
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
fn stdout(output: Output) -> Vec<u8> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn names(program: &Program, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(program.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn encode_writes_baos_bytes_between_files_and_pipes() {
    let program = baostream!();
    for len in [0, 1, 5000, LEN] {
        let file = data(len);
        let (combined, outboard) = (bao::encode::encode(&file).0, bao::encode::outboard(&file).0);
        program.write("file", &file);
        assert_eq!(program.text(&words("encode file a")), "");
        assert_eq!(
            program.text(&words("encode file --outboard=b --print-hash")),
            format!("{}\n", hash(&file))
        );
        stdout(program.pipe(&words("encode - c"), &file));
        assert!(program.read("a") == combined && program.read("c") == combined);
        assert!(program.read("b") == outboard);
        assert!(program.ok(&words("encode file -")) == combined);
        assert!(stdout(program.pipe(&["encode"], &file)) == combined);
        assert!(stdout(program.pipe(&words("encode - --outboard -"), &file)) == outboard);
        assert!(stdout(program.pipe(&["decode", &hash(&file).to_string()], &combined)) == file);
    }
    assert_eq!(names(&program, ""), ["a", "b", "c", "file"]);
}

#[test]
fn decode_selects_the_same_bytes_from_files_and_pipes() {
    let (program, file, hash) = encoded();
    for (flags, range) in [
        ("--start=0", 0..LEN),
        ("--start=5000 --count=70000", 5000..75000),
        ("--count=10", 0..10),
        ("--start=7 --count=0", 0..0),
        ("--start=300000 --count=99", 300_000..LEN),
        ("--start=18446744073709551615", 0..0),
        ("--range 10-19", 10..20),
        ("--range 299000-", 299_000..LEN),
        ("--range -5", LEN - 5..LEN),
        ("--range -999999", 0..LEN),
    ] {
        for (form, piped) in [
            ("file.bao", "file"),
            ("file --outboard=file.obao", "file"),
            ("- -", "file.bao"),
            ("- --outboard file.obao", "file"),
            ("file --outboard -", "file.obao"),
        ] {
            let line = format!("decode {hash} {form} {flags}");
            assert!(
                stdout(program.pipe(&words(&line), &program.read(piped))) == file[range.clone()],
                "{line}"
            );
        }
    }
}

#[test]
fn group_sizes_are_inferred_from_files_and_given_for_pipes() {
    let (program, file, hash) = encoded();
    let bao_slice = program.ok(&words("slice 70000 3000 file.bao"));
    for group in ["4k", "16k", "1m"] {
        program.ok(&words(&format!("encode file combined --group {group}")));
        program.ok(&words(&format!("encode file --outboard tree --group {group}")));
        assert!(program.read("tree") == Params::new(group.parse().unwrap()).outboard(&file).0);
        for form in ["combined", "file --outboard tree"] {
            assert!(program.ok(&words(&format!("decode {hash} {form}"))) == file);
            assert!(program.ok(&words(&format!("slice 70000 3000 {form}"))) == bao_slice);
        }
        let combined = program.read("combined");
        assert!(stdout(program.pipe(&["decode", &hash, "--group", group], &combined)) == file);
        let guessed = program.pipe(&["decode", &hash], &combined);
        assert!(String::from_utf8_lossy(&guessed.stderr).contains("--group"));
    }
    program.write("file.obao4", &Params::default().outboard(&file).0[8..]);
    assert!(
        program.ok(&["decode", &hash, "file", "--outboard=file.obao4", "--start=9"]) == file[9..]
    );
    assert!(stdout(program.pipe(&["decode", &hash, "--outboard=file.obao4"], &file)) == file);
    assert!(program.ok(&words("slice 70000 3000 file --outboard file.obao4")) == bao_slice);
    assert!(program.fails(2, &words("encode file out --group 3k")).contains("power of two"));
}

#[test]
fn slices_decode_to_the_bytes_asked_for() {
    let (program, file, hash) = encoded();
    for (selection, expected) in [
        ("1000 70000", file[1000..71000].to_vec()),
        ("1000 0", vec![]),
        ("299999 18446744073709551615", file[299_999..].to_vec()),
        ("400000 1", vec![]),
        (
            "0 3 --range 50000-50001,300000- --group 16k",
            [&file[..3], &file[50000..50002], &file[300_000..]].concat(),
        ),
    ] {
        let slice =
            stdout(program.pipe(&words(&format!("slice {selection}")), &program.read("file.bao")));
        let decode = format!("decode-slice {hash} {selection}");
        assert!(stdout(program.pipe(&words(&decode), &slice)) == expected, "{selection}");
        // Even a slice that holds no byte proves something.
        let cut = program.pipe(&words(&decode), &slice[..slice.len() - 1]);
        assert_eq!(cut.status.code(), Some(3), "{selection}");
    }
    assert!(program.fails(2, &words("slice 0 1 file.bao --range -5")).contains("from the end"));
}

#[test]
fn a_fault_names_its_offset_and_only_verified_bytes_are_written() {
    let (program, file, hash) = encoded();
    let good = program.read("file.bao");
    let chunk = good.windows(64).position(|it| it == &file[204_800..204_864]).unwrap();
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    program.write("out", "precious");
    for (bad, words) in [
        (flipped(chunk + 5), "data at offset 204800"),
        (flipped(chunk - 1), "proof for offset 204800"),
        (good[..chunk + 1000].to_vec(), "ends early, at offset 204800"),
    ] {
        program.write("bad", &bad);
        let message = program.fails(3, &["decode", &hash, "bad", "out"]);
        assert!(message.contains(words) && message.contains("\"bad\""), "{message}");
        assert!(program.run(&["decode", &hash, "bad"]).stdout == file[..204_800]);
        assert!(
            program.fails(3, &["decode-slice", &hash, "0", "999999", "bad", "out"]).contains(words)
        );
        program.fails(3, &["decode", &hash, "bad", "new"]);
    }
    for count in ["--count=0", "--count=1"] {
        let message = program.fails(3, &["decode", &"0".repeat(64), "file.bao", "out", count]);
        assert!(message.contains("offset 0") && message.contains("check the hash"), "{message}");
    }
    assert_eq!(program.read("out"), b"precious");
    assert_eq!(names(&program, ""), ["bad", "file", "file.bao", "file.obao", "out"]);
}

#[test]
fn a_false_length_fails_every_read_that_reaches_the_end() {
    let (program, file, hash) = encoded();
    for len in [0, LEN as u64 - 1, LEN as u64 + 1, u64::MAX] {
        for name in ["file.bao", "file.obao"] {
            program.write(name, [&len.to_le_bytes(), &program.read(name)[8..]].concat());
        }
        for form in ["file.bao", "file --outboard file.obao"] {
            for flags in ["--start=0", "--start=18446744073709551615", "--range=-1"] {
                let output = program.run(&words(&format!("decode {hash} {form} {flags}")));
                let message = String::from_utf8_lossy(&output.stderr);
                assert_eq!(output.status.code(), Some(3), "{len} {form} {flags}: {message}");
                assert!(message.contains("offset") && file.starts_with(&output.stdout));
            }
        }
    }
}

#[test]
fn an_outboard_that_fits_no_group_size_is_refused() {
    let (program, _, hash) = encoded();
    program.write("cut", &program.read("file.obao")[..1000]);
    assert!(
        program.fails(3, &["decode", &hash, "file", "--outboard=cut"]).contains("fits no group")
    );
    assert!(program.fails(3, &words("slice 0 1 file --outboard=cut")).contains("fits no group"));
}

#[test]
fn hashes_are_read_in_every_spelling() {
    let (program, file, hex) = encoded();
    for spelling in [hex.to_uppercase(), format!("blake3:{hex}"), cid(hash(&file))] {
        assert!(program.ok(&["decode", &spelling, "file.bao", "--count=9"]) == file[..9]);
    }
    assert!(program.fails(2, &["decode", &hex[1..], "file.bao"]).contains("has 63"));
    assert!(program.fails(2, &["decode", &format!("é{}", &hex[2..]), "file.bao"]).contains("'é'"));
}

#[test]
fn one_file_as_input_and_output_is_refused() {
    let (program, file, hash) = encoded();
    fs::hard_link(program.path("file"), program.path("link")).unwrap();
    for line in [
        "encode file file",
        "encode file --outboard ./link",
        "decode HASH file.bao file.bao",
        "decode HASH file file.obao --outboard file.obao",
        "slice 0 1 file link --outboard file.obao",
        "decode-slice HASH 0 1 file.bao file.bao",
        "update file --outboard link",
    ] {
        assert!(
            program.fails(2, &words(&line.replace("HASH", &hash))).contains("same file"),
            "{line}"
        );
    }
    let appended = fs::File::options().append(true).open(program.path("file")).unwrap();
    let output = program.command(&["encode", "file"]).stdout(appended).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(program.read("file") == file);
    assert!(program.fails(2, &["decode", &hash, "-", "--outboard", "-"]).contains("only once"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (program, _, hash) = encoded();
    for line in
        ["encode file", "decode HASH file.bao", "slice 0 999999 file.bao", "hash -l 999999 file"]
    {
        let mut command = program.command(&words(&line.replace("HASH", &hash)));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

#[cfg(unix)]
#[test]
fn fifos_and_devices_are_read_and_written_in_order() {
    use std::os::unix::fs::FileTypeExt;
    let (program, file, hash) = encoded();
    stdout(program.other("mkfifo", &["fifo"]).output().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| fs::write(program.path("fifo"), &file).unwrap());
        program.ok(&words("encode fifo out"));
    });
    assert!(program.read("out") == program.read("file.bao"));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| program.read("fifo"));
        program.ok(&["decode", &hash, "out", "fifo"]);
        assert!(reader.join().unwrap() == file);
    });
    assert!(program.path("fifo").metadata().unwrap().file_type().is_fifo());
    assert_eq!(program.ok(&words("encode /dev/null")), [0; 8]);
    assert!(program.fails(1, &words("publish fifo")).contains("not a regular file"));
    assert!(program.fails(1, &words("encode . out")).contains("is a folder"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let (program, _, hash) = encoded();
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = program.command(&["decode", &hash, "file.bao"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write standard output"));
}

#[test]
fn a_keyed_tree_verifies_only_with_its_key() {
    let (program, file, _) = encoded();
    program.write("raw", [0xab; 32]);
    program.write("hex", "AB".repeat(32) + "\r\n");
    let mac = blake3::keyed_hash(&[0xab; 32], &file);
    assert_eq!(
        program.text(&words("encode file keyed --key-file raw --group 16k --print-hash")),
        format!("{mac}\n")
    );
    assert!(program.ok(&words(&format!("decode {mac} keyed --key-file hex"))) == file);
    program.fails(3, &words(&format!("decode {mac} keyed")));
    program.ok(&words("slice 5000 10 keyed part --key-file raw"));
    assert!(
        program.ok(&words(&format!("decode-slice {mac} 5000 10 part --key-file raw")))
            == file[5000..5010]
    );

    let derived = blake3::Hash::from(blake3::derive_key("context", &file));
    assert_eq!(
        program.text(&words("encode file keyed --derive-key context --print-hash")),
        format!("{derived}\n")
    );
    program.write("short", [1; 31]);
    assert!(program.fails(2, &words("encode file keyed --key-file short")).contains("31 bytes"));
}

#[test]
#[ignore = "needs bao"]
fn the_stock_bao_gives_the_same_output_for_the_same_arguments() {
    let (program, _, hash) = encoded();
    for line in [
        "encode file out",
        "encode file --outboard=out",
        "decode HASH file.bao out",
        "decode HASH file out --outboard=file.obao --start=1025 --count=5000",
        "decode HASH file.bao out --start=999999",
        "decode HASH file.bao out --count=0",
        "slice 2048 0 file.bao out",
        "decode-slice HASH 2048 0 last out",
        "slice 999999 5 file out --outboard=file.obao",
        "decode-slice HASH 999999 5 last out",
        "slice 1000 70000 file.bao out",
        "decode-slice HASH 1000 70000 last out",
    ] {
        let line = line.replace("HASH", &hash);
        assert_eq!(program.ok(&words(&line)), b"");
        let ours = program.read("out");
        fs::remove_file(program.path("out")).unwrap();
        stdout(program.other("bao", &words(&line)).output().unwrap());
        assert!(ours == program.read("out"), "{line}");
        program.write("last", ours);
    }
    let theirs = stdout(program.other("bao", &["hash", "file"]).output().unwrap());
    assert_eq!(program.ok(&words("hash --no-names file")), theirs);
}

#[test]
fn the_key_file_is_never_the_output() {
    let (program, _, hash) = encoded();
    program.write("key", [7; 32]);
    for line in [
        "encode file key",
        "encode file --outboard key",
        &format!("decode {hash} file.bao key"),
        "slice 0 1 file.bao key",
        &format!("decode-slice {hash} 0 1 file.bao key"),
        "update file --outboard key",
    ] {
        let line = format!("{line} --key-file key");
        assert!(program.fails(2, &words(&line)).contains("same file"), "{line}");
        assert_eq!(program.read("key"), [7; 32]);
    }
}
