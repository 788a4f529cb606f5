//! `pin`, and `publish` of a folder.

use super::*;
use crate::checksums::sha256;
use baostream_harness::Framing;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[test]
fn a_file_is_read_once_and_no_copy_is_kept() {
    let program = baostream!();
    let blob = data(5 * MIB);
    let host = Host::with_files(&blob, None);
    let output = program.run(&["pin", &host.url()]);
    assert_eq!(output.stdout, format!("{}  file.bin.pin\n", hash(&blob)).as_bytes());
    assert!(errors(&output).contains("trusts"), "{}", errors(&output));
    assert_eq!(files_under(&program.path("")).len(), 1);
    assert!(program.read("file.bin.pin").len() < blob.len() / 200);
    assert!(host.requests().iter().all(|it| it.method == "GET" && it.path() == "/file.bin"));

    let checksum = format!("sha256:{}", sha256(&blob));
    let output = program.run(&["pin", &host.url(), "--checksum", &checksum, "-o", "checked.pin"]);
    assert!(output.status.success() && !errors(&output).contains("trusts"));
    assert!(program.fails(2, &["get", &host.url()]).contains("baostream pin"));
}

#[test]
fn a_folder_has_the_hash_that_its_files_have_on_the_disk() {
    let (program, host, hash) = pinned_folder();
    assert_eq!(hash, folder_hash(&program, "www/data"));
    let line = |name| format!("{}  {name}\n", sha256(&program.read(format!("www/data/{name}"))));
    program.write("SHA256SUMS", NAMES.map(line).concat());
    let base = format!("{}/data", host.origin());
    assert!(program.text(&["pin", "-i", "SHA256SUMS", &base, "-o", "sums.pin"]).starts_with(&hash));
    assert!(program.text(&["publish", "www/data"]).starts_with(&hash));
    assert_eq!(files_under(&program.path("www")).len(), NAMES.len() + 1);
}

#[test]
fn a_wrong_checksum_makes_no_pin_and_a_wrong_mirror_is_passed_over() {
    let program = baostream!();
    let blob = data(3 * MIB);
    let bad = Host::with_files(&flipped(&blob, 5), None);
    let good = Host::with_files(&blob, None).after(&bad);
    let checksum = format!("sha256:{}", sha256(&blob));
    program.fails(3, &["pin", &bad.url(), "--checksum", &checksum]);
    assert!(files_under(&program.path("")).is_empty());

    let output = program.run(&["pin", &bad.url(), &good.url(), "--checksum", &checksum]);
    assert!(output.stdout.starts_with(hash(&blob).to_hex().as_bytes()), "{}", errors(&output));
    // With nothing to check against, only the first is believed.
    let before = bad.requests().len();
    program.ok(&["pin", &good.url(), &bad.url(), "-o", "trusted.pin"]);
    assert_eq!(bad.requests().len(), before);
}

#[test]
fn several_files_of_a_host_are_not_taken_for_mirrors_of_the_first() {
    let (program, host, _) = pinned_folder();
    let [first, second] = ["config.json", "weights"].map(|name| {
        program.write(format!("www/{name}"), name);
        format!("{}/{name}", host.origin())
    });
    let message = program.fails(2, &["pin", &first, &second, "-o", "both.pin"]);
    assert!(message.contains("different files"), "{message}");
    assert!(!program.path("both.pin").exists());
}

#[test]
fn hosts_that_ignore_or_refuse_ranges_or_give_no_size_are_pinned() {
    let blob = data(3 * MIB + 1);
    let answers: [fn(&Request, &[u8]) -> Response; 3] = [
        |_, blob| Response::new(200, blob),
        |request, blob| Response::new(if request.range().is_some() { 403 } else { 200 }, blob),
        |_, blob| Response { framing: Framing::Close, ..Response::new(200, blob) },
    ];
    for answer in answers {
        let program = baostream!();
        let served = blob.clone();
        let host = Host::start(move |request| answer(request, &served));
        assert!(program.text(&["pin", &host.url()]).starts_with(&*hash(&blob).to_hex()));
        assert!(program.ok(&["get", "file.bin.pin", "-o", "-"]) == blob);
    }
}

#[test]
fn a_file_that_changes_while_it_is_read_is_never_pinned_as_a_mix() {
    let program = baostream!();
    let versions = [vec![1; 6 * MIB], vec![2; 6 * MIB]];
    let hashes = versions.each_ref().map(|it| hash(it).to_string());
    let host = Host::start(move |request| {
        let version = request.number.min(1);
        let response = Response::file(request, &versions[version]).header("ETag", version);
        Response { cut_after: (version == 0).then_some(MIB / 2), ..response }
    });
    assert_eq!(program.text(&["pin", &host.url()])[..64], hashes[1]);
}

#[test]
fn a_login_page_or_an_lfs_pointer_is_not_taken_for_the_file() {
    let program = baostream!();
    let page =
        Host::start(|_| Response::new(200, "<html>Log in").header("Content-Type", "text/html"));
    assert!(program.fails(3, &["pin", &page.url()]).contains("web page"));
    program.ok(&["pin", &format!("{}/index.html", page.origin())]);
    let pointer = Host::with_files(b"version https://git-lfs.github.com/spec/v1\n", None);
    assert!(program.fails(3, &["pin", &pointer.url()]).contains("LFS"));
}

#[test]
fn pinning_again_reads_only_what_is_new_and_keeps_the_pin_when_files_change() {
    let (program, host, _) = pinned_folder();
    let base = format!("{}/data/", host.origin());
    let again = ["pin", "--names", "names", &base];
    program.write("www/data/new", data(100_000));
    program.write("names", NAMES.join("\r\n") + "\r\n./new\r\n");
    let before = host.requests().len();
    assert!(errors(&program.run(&again)).contains("added: new"));
    assert_eq!(fetched(&host, before), ["/data/new"]);

    let pin = program.read("data.pin");
    program.write("www/data/new", data(100_001));
    program.write("names", NAMES[1..].join("\n") + "\nnew");
    let refusal = program.fails(3, &again);
    for words in ["changed: new", "removed: a b.bin", "--accept-changes"] {
        assert!(refusal.contains(words), "{refusal}");
    }
    assert!(program.read("data.pin") == pin);

    let before = host.requests().len();
    let printed = program.text(&[&again[..], &["--accept-changes"]].concat());
    assert!(fetched(&host, before).is_empty());
    std::fs::remove_file(program.path("www/data/a b.bin")).unwrap();
    assert_eq!(printed[..64], folder_hash(&program, "www/data"));
    assert!(!program.path("data.pin.baostream.part").exists());
}

#[test]
fn a_time_in_the_present_second_does_not_vouch_for_a_file() {
    let program = baostream!();
    let now = "Thu, 01 Jan 2026 00:00:00 GMT";
    let host = Host::start(move |request| {
        let bytes = [u8::from(request.number > 0); 10];
        Response::file(request, &bytes).header("Date", now).header("Last-Modified", now)
    });
    program.ok(&["pin", &host.url()]);
    assert!(program.fails(3, &["pin", &host.url()]).contains("was changed"));
}

#[test]
fn publishing_again_refuses_changes_and_mends_a_damaged_outboard() {
    let program = baostream!();
    write_folder(&program);
    program.ok(&["publish", "www/data/"]);
    let pin = program.read("www/data.pin");
    program.write("www/data.pin", flipped(&pin, pin.len() - 2000));
    program.ok(&["publish", "www/data"]);
    assert!(program.read("www/data.pin") == pin);

    program.write("www/data/c#d.bin", "x");
    assert!(program.fails(3, &["publish", "www/data"]).contains("changed: c#d.bin"));
    let printed = program.text(&["publish", "www/data", "--accept-changes"]);
    assert_eq!(printed[..64], folder_hash(&program, "www/data"));
    program.write("www/data/.env", "secret");
    assert!(program.fails(1, &["publish", "www/data"]).contains("--allow-secrets"));
}

#[test]
fn an_interrupted_run_goes_on_inside_its_file() {
    let blob = data(40 * MIB);
    let checksum = format!("sha256:{}", sha256(&blob));
    for flags in [&[][..], &["--checksum", &checksum]] {
        let program = baostream!();
        let is_down = Arc::new(AtomicBool::new(true));
        let down = is_down.clone();
        let served = blob.clone();
        let host = Host::start(move |request| {
            let start = request.ranges(served.len()).first().map_or(0, |range| range.start);
            let room = (35 * MIB).checked_sub(start as usize).filter(|room| *room > 0);
            let response = Response::file(request, &served).header("ETag", "one");
            match (down.load(SeqCst), room) {
                (false, _) => response,
                (true, Some(_)) => Response { stall_after: room, ..response },
                (true, None) => Response { stall_after: Some(0), ..response },
            }
        });
        let url = host.url();
        let args = [&["pin", &url], flags].concat();
        let mut first = program.command(&args).spawn().unwrap();
        let journal = program.path("file.bin.pin.baostream.part");
        eventually("two steps are noted", || journal.metadata().is_ok_and(|it| it.len() > 131_008));
        assert!(program.fails(1, &args).contains("another process"));
        first.kill().unwrap();
        first.wait().unwrap();

        is_down.store(false, SeqCst);
        let before = host.requests().len();
        assert!(program.text(&args).starts_with(&*hash(&blob).to_hex()));
        let starts = |request: &Request| request.ranges(blob.len()).first().map(|it| it.start);
        let earliest = host.requests()[before..].iter().map(starts).min();
        assert_eq!(earliest, Some(Some(32 * MIB as u64)));
        program.ok(&["audit", "file.bin.pin", "--all"]);
    }
}

#[test]
fn no_secret_of_a_url_is_in_the_pin_and_no_other_file_is_replaced() {
    let program = baostream!();
    let host = Host::with_files(&data(100_000), None);
    let url = host.url().replace("://", "://ann:s3cret@") + "?signature=s3cret";
    let output = program.run(&["pin", &url]);
    let said = [program.read("file.bin.pin"), output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    assert!(!said.contains("s3cret") && said.contains("without its login"), "{said}");

    program.write("notes.pin", "my own");
    assert!(program.fails(1, &["pin", &url, "-o", "notes.pin"]).contains("is not a pin"));
    assert_eq!(program.read("notes.pin"), b"my own");
    assert!(program.fails(2, &["pin", &url, "-o", "notes.txt"]).contains("ends in .pin"));
    program.write("names", "a\n../b\n");
    assert!(program.fails(2, &["pin", "--names", "names", &host.origin()]).contains("line 2"));
}

#[test]
fn a_store_gets_the_bytes_that_are_read_for_the_pin() {
    let program = baostream!();
    write_folder(&program);
    let host = www(&program);
    let base = format!("{}/data/", host.origin());
    let printed = program.text(&["pin", "--names", "names", &base, "--store", "store"]);
    let whole = |request: &&Request| request.method == "GET" && request.range().is_none();
    assert_eq!(host.requests().iter().filter(whole).count(), NAMES.len());
    program.ok(&["store", "gc", "--store", "store"]);
    program.ok(&["store", "export", &printed[..64], "copy", "--store", "store"]);
    assert_eq!(folder_hash(&program, "copy"), printed[..64]);
}

#[test]
fn the_current_folder_is_pinned_beside_itself() {
    let program = baostream!();
    program.write("videos/a", "a");
    for path in [".", "./", "../videos/."] {
        let mut command = program.command(&["publish", path]);
        let output = command.current_dir(program.path("videos")).output().unwrap();
        assert!(output.stdout.starts_with(folder_hash(&program, "videos").as_bytes()), "{path}");
        std::fs::remove_file(program.path("videos.pin")).unwrap();
    }
}

#[test]
fn files_that_a_host_refuses_while_another_is_being_read_get_their_turn() {
    let program = baostream!();
    let names = ["a", "b", "c"];
    for (name, len) in names.iter().zip(10_000..) {
        program.write(format!("www/{name}"), data(len));
    }
    program.write("names", names.join("\n"));
    let reading = std::sync::Mutex::new(());
    let host = www_with(&program, move |request, response| {
        if request.is_outboard() || request.is_pack() {
            return response;
        }
        let Ok(_only_one) = reading.try_lock() else { return Response::new(503, "") };
        std::thread::sleep(std::time::Duration::from_millis(300));
        response
    });
    let base = format!("{}/", host.origin());
    let printed = program.text(&["pin", "--names", "names", &base, "-o", "a.pin", "--retries=0"]);
    assert!(printed.starts_with(&folder_hash(&program, "www")));
    program.ok(&["audit", "a.pin", "--all", "--retries=0"]);
    program.ok(&["get", "a.pin", "-o", "copy", "--retries=0"]);
    assert_eq!(folder_hash(&program, "copy"), folder_hash(&program, "www"));
}
