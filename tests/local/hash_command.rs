//! `hash`, run as a user of b3sum or b2sum would.

use baostream_harness::{Program, baostream, data, hash};
use data_encoding::HEXLOWER;

const ABC: &str = "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85";
/// From RFC 7693.
const ABC_2B: &str = "ba80a53f981c4d0d6a2797b69f12f6e94c212f14685ac4b74b12bb6fdbffa2d1\
                      7d87c5392aab792dc252d5de4533cc9518d38aa8dbf1925ab92386edd4009923";
const ABC_2S: &str = "508c5e8c327c14e2e1a72ba34eeb452f37458b209ed63a294d999b4c86675982";

fn folder() -> Program {
    let program = baostream!();
    program.write("abc", "abc");
    program.write("large", data(700_001));
    program
}

/// `hash` and the words of `flags`.
fn args(flags: &str) -> Vec<&str> {
    ["hash"].into_iter().chain(flags.split_whitespace()).collect()
}

/// The exit code, standard output and standard error, given `input`.
fn run(program: &Program, flags: &str, input: impl AsRef<[u8]>) -> (i32, String, String) {
    let output = program.pipe(&args(flags), input.as_ref());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn each_output_style_is_spelled_as_its_tool_spells_it() {
    let program = folder();
    for (flags, expected) in [
        ("", format!("{ABC}  -\n")),
        (
            "abc large --num-threads 1 --no-mmap",
            format!("{ABC}  abc\n{}  large\n", hash(&data(700_001))),
        ),
        ("--no-names abc", format!("{ABC}\n")),
        ("--tag abc", format!("BLAKE3 (abc) = {ABC}\n")),
        ("-l 3 --seek 2 abc", format!("{}  abc\n", &ABC[4..10])),
        ("--raw -l 2 abc", "d7".into()),
        ("--json abc", format!("{{\"hash\":\"{ABC}\",\"path\":\"abc\"}}\n")),
        ("--algo blake2b -bz abc", format!("{ABC_2B} *abc\0")),
        ("--algo blake2s --tag", format!("BLAKE2s (-) = {ABC_2S}\n")),
    ] {
        assert_eq!(run(&program, flags, "abc"), (0, expected, String::new()), "{flags}");
    }
}

#[test]
fn keys_and_parameters_reach_the_function() {
    let (program, large, key) = (folder(), data(700_001), [7; 32]);
    let b = blake2b_simd::Params::new()
        .hash_length(20)
        .key(&key)
        .salt(&[1, 2])
        .personal(b"me")
        .hash(&large);
    let s = blake2s_simd::Params::new().salt(&[0xff]).personal(&[0, 9]).hash(&large);
    let bp = blake2b_simd::blake2bp::Params::new().hash_length(32).key(&key).hash(&large);
    let sp = blake2s_simd::blake2sp::Params::new().key(&key).hash(&large);
    for (flags, expected) in [
        ("--keyed", &blake3::keyed_hash(&key, &large).as_bytes()[..]),
        ("--derive-key context", &blake3::derive_key("context", &large)),
        ("--algo blake2b -l 160 --keyed --salt 0102 --personal me", b.as_bytes()),
        ("--algo blake2s --salt FF --personal-hex 0009", s.as_bytes()),
        ("--algo blake2bp -l 256 --keyed", bp.as_bytes()),
        ("--algo blake2sp --key-file -", sp.as_bytes()),
    ] {
        let list = format!("{}  large\n", HEXLOWER.encode(expected));
        assert_eq!(run(&program, &format!("{flags} large"), key).1, list, "{flags}");
        program.write("list", list);
        assert_eq!(run(&program, &format!("{flags} -c list"), key).1, "large: OK\n", "{flags}");
    }
}

#[test]
fn parameters_that_a_function_lacks_are_usage_errors() {
    let program = folder();
    for (flags, cause) in [
        ("--algo blake2b -l 12", "multiple of 8"),
        ("--algo blake2s -l 264", "at most 256"),
        ("--algo blake2s --salt 000000000000000000", "at most 8 bytes"),
        ("--algo blake2bp --personal x", "takes no personalisation"),
        ("--salt 00", "takes no salt"),
        ("--algo blake2b --seek 1", "for BLAKE3"),
        ("--algo blake2s --keyed", "has 33"),
        ("--keyed", "has 33 bytes"),
        ("--seek 18446744073709551615", "2^64"),
        ("--raw large", "only one"),
        ("--quiet", "--check"),
        ("--check --tag", "cannot be used"),
    ] {
        let (code, _, message) = run(&program, &format!("{flags} abc"), [0; 33]);
        assert!(code == 2 && message.contains(cause), "{flags}: {message}");
    }
}

#[test]
fn a_file_that_cannot_be_read_does_not_stop_the_rest() {
    let (code, results, messages) = run(&folder(), "missing . abc", "");
    assert_eq!((code, results), (1, format!("{ABC}  abc\n")));
    assert!(messages.contains("\"missing\"") && messages.lines().count() == 2, "{messages}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_understates_its_size_is_read_to_its_end() {
    let expected = hash(&std::fs::read("/proc/version").unwrap());
    assert_eq!(folder().text(&args("--no-names /proc/version")), format!("{expected}\n"));
}

#[test]
fn lists_are_read_as_people_save_them() {
    let program = folder();
    for list in [
        format!("{ABC}  abc"),
        format!("{ABC}  abc \t\r\n"),
        format!("# made today\r\r{ABC}  abc\r"),
        format!("\u{feff}{ABC}  abc\r\n"),
        format!("\n# made today\n \t\r\n  {ABC}  abc\n\n"),
        format!("{} *abc\n", ABC.to_uppercase()),
        format!("{ABC} abc\n"),
        format!("{ABC}\tabc\n"),
        format!("blake3:{ABC}  abc\n"),
        format!("{}  abc\n", baostream_protocol::cid(hash(b"abc"))),
        format!("BLAKE3 (abc) = {ABC} \r\n"),
        format!("BLAKE3(abc)= {ABC}\n"),
    ] {
        assert_eq!(run(&program, "-c", &list), (0, "abc: OK\n".into(), String::new()), "{list}");
    }
}

#[test]
fn a_malformed_line_is_named_and_the_rest_are_checked() {
    let program = folder();
    for (line, cause) in [
        (format!("{}  abc", &ABC[1..]), "has 63"),
        (format!("é{}  abc", &ABC[2..]), "'é'"),
        (ABC.to_owned(), "no name"),
        ("nonsense".to_owned(), "neither"),
        (format!("{ABC}  "), "no name"),
        (format!("\\{ABC}  a\\tb"), "escape"),
        (format!("{ABC}  a\u{fffd}"), "replacement character"),
        (format!("{ABC_2B}  abc"), "--algo blake2b"),
        (format!("BLAKE2s (abc) = {ABC_2S}"), "--algo blake2s"),
        (format!("SHA256 (abc) = {ABC}"), "\"SHA256\""),
        (format!("BLAKE3-8 (abc) = {ABC}"), "does not fit the tag"),
    ] {
        let (code, results, message) = run(&program, "-c", format!("\r\n{line}\n{ABC}  abc\n"));
        assert_eq!((code, &*results), (1, "abc: OK\n"), "{line}");
        assert!(message.contains("line 2") && message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn a_list_that_verifies_nothing_fails() {
    let utf16: Vec<u8> =
        format!("\u{feff}{ABC}  abc\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (list, cause) in [
        (vec![], "no hashes"),
        (utf16, "UTF-16"),
        (vec![b'a'; 2 << 20], "line 1: it is over 1 MiB"),
        (format!("{ABC}  missing\n").into(), "all its files are missing"),
    ] {
        let (code, _, message) = run(&folder(), "-c --ignore-missing", list);
        assert!(code == 1 && message.contains(cause), "{message}");
    }
}

#[test]
fn checking_reports_each_file_and_fails_if_any_differs() {
    let program = folder();
    let list = format!("{ABC}  abc\n{ABC}  large\n");
    let warning = "baostream: WARNING: 1 computed checksum did NOT match\n".to_owned();
    assert_eq!(run(&program, "-c", &list), (1, "abc: OK\nlarge: FAILED\n".into(), warning.clone()));
    assert_eq!(run(&program, "-c --quiet", &list), (1, "large: FAILED\n".into(), warning));
    assert_eq!(run(&program, "-c --status", &list), (1, String::new(), String::new()));
    let json: serde_json::Value =
        serde_json::from_str(&run(&program, "-c --json --quiet", &list).1).unwrap();
    assert_eq!(json, serde_json::json!({"path": "large", "ok": false, "error": null}));

    let list = format!("{ABC}  abc\n{ABC}  missing\n");
    assert_eq!(run(&program, "-c", &list).0, 1);
    assert_eq!(run(&program, "-c --ignore-missing", &list), (0, "abc: OK\n".into(), String::new()));

    // A list of other hashes cannot be told from one of changed files.
    assert!(run(&program, "-c", format!("{ABC_2S}  abc\n")).2.contains("sha256sum -c"));
    let (code, results, message) = run(&program, "- -", "abc");
    assert!((code, &*results) == (2, "") && message.contains("give it once"), "{message}");

    let list = format!("{ABC_2B}  abc\nnonsense\n");
    assert_eq!(run(&program, "--algo blake2b -c", &list).0, 0);
    assert_eq!(run(&program, "--algo blake2b -l 256 -c", &list).0, 0);
    assert_eq!(run(&program, "--algo blake2b -c --strict", &list).0, 1);
}

#[cfg(unix)]
const ODD_NAMES: [&str; 7] = ["a\nb", "a\\b", "a\rb", " a  b ", "*a", "(a) = b)", "é"];

#[cfg(unix)]
#[test]
fn odd_names_survive_a_round_trip() {
    let program = folder();
    ODD_NAMES.iter().for_each(|name| program.write(name, "abc"));
    program.write("abc ", "another file");
    assert_eq!(run(&program, "-c", format!("{ABC}  abc \n")).1, "abc : FAILED\n");
    assert_eq!(program.text(&["hash", "a\nb"]), format!("\\{ABC}  a\\nb\n"));
    for (style, algo) in [("", ""), ("--tag", ""), ("-b", ""), ("--tag -l 128", "--algo blake2b")] {
        let list = program.ok(&[&args(&format!("{style} {algo}"))[..], &ODD_NAMES].concat());
        let (code, results, message) = run(&program, &format!("-c --strict {algo}"), list);
        assert_eq!((code, results.lines().count()), (0, ODD_NAMES.len()), "{style}: {message}");
    }
}

#[test]
fn the_version_names_the_simd_level() {
    let level = baostream_encoding::SimdLevel::best().name();
    assert!(folder().text(&["--version"]).contains(level));
    assert!(folder().text(&["hash", "--version"]).contains(level));
}

/// Checks that `tool` prints the same with each set of flags, and that both then check
/// the lists marked for it alike.
#[cfg(unix)]
fn compare(tool: &str, algo: &str, cases: &[(&str, bool)]) {
    let program = folder();
    ODD_NAMES.iter().for_each(|name| program.write(name, name));
    program.write("key", [7; 32]);
    let both = |flags: &str, names: &[&str]| {
        let ours = program.command(&[&args(&format!("{algo} {flags}"))[..], names].concat());
        let theirs = program.other(tool, &[&args(flags)[1..], names].concat());
        [ours, theirs].map(|mut command| {
            let output =
                command.stdin(std::fs::File::open(program.path("key")).unwrap()).output().unwrap();
            (output.status.code(), String::from_utf8(output.stdout).unwrap())
        })
    };
    for (flags, check) in cases {
        let [ours, theirs] = both(&format!("{flags} large missing"), &ODD_NAMES);
        assert_eq!(ours, theirs, "{flags}");
        if *check {
            program.write("list", &theirs.1);
            assert_eq!(both("-c --quiet list", &[])[0], (Some(0), String::new()), "{flags}");
            program.write(
                "list",
                both(&format!("{flags} abc large"), &["a\nb"])[0].1.replace("abc", "key"),
            );
            let [ours, theirs] = both("-c list", &[]);
            assert_eq!(ours, theirs, "{flags}");
        }
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs b3sum"]
fn the_stock_b3sum_prints_and_checks_the_same() {
    let plain =
        ["--keyed", "--derive-key x", "-l 3000 --seek 70", "-l 0", "--no-names", "--tag -l 5"];
    let cases = [&[("", true), ("--tag", true)][..], &plain.map(|flags| (flags, false))].concat();
    compare("b3sum", "", &cases);
}

#[cfg(unix)]
#[test]
#[ignore = "needs b2sum"]
fn the_stock_b2sum_prints_and_checks_the_same() {
    let checked =
        ["", "-b", "-b -t", "-l 0", "-l 8", "--tag", "--tag -l 256"].map(|flags| (flags, true));
    compare(
        "b2sum",
        "--algo blake2b",
        &[&checked[..], &[("-z", false), ("-z --tag", false)]].concat(),
    );
}

#[cfg(unix)]
#[test]
fn a_name_of_white_space_alone_is_checked_as_it_was_listed() {
    let program = baostream!();
    let names = [" ", "\u{b}", "\u{a0}"];
    names.iter().for_each(|name| program.write(name, "abc"));
    program.write("list", program.ok(&[&["hash"][..], &names].concat()));
    assert_eq!(program.text(&["hash", "--check", "list"]).matches(": OK").count(), 3);
}
