//! What a mount reads through, without FUSE.

use crate::feeds::words;
use crate::*;
use baostream_client::{Error, OpenFolder, Trace};
use baostream_encoding::ClaimedLen;
use baostream_harness::{Host, hash};
use baostream_protocol::{Directory, Member};
use tokio::runtime::Runtime;

/// Text that compresses, and differs with `number`.
fn text(number: usize) -> Vec<u8> {
    (0..500).flat_map(|line| format!("line {line} of file {number}\n").into_bytes()).collect()
}

fn open(runtime: &Runtime, url: &str, hash: &str) -> OpenFolder {
    runtime.block_on(async {
        let client = baostream_client::Client::builder().proxy("").retries(0).build().unwrap();
        let mut versions = client.remote([url.parse().unwrap()]).version(hash[..64].parse().ok());
        versions.next().await.unwrap().unwrap().open_folder().await.unwrap()
    })
}

fn read(runtime: &Runtime, folder: &OpenFolder, path: &str) -> Result<Vec<u8>, Error> {
    runtime.block_on(async { Ok(folder.open(path)?.read(0..u64::MAX).await?.into()) })
}

fn is_at_hand(runtime: &Runtime, folder: &OpenFolder, path: &str, offset: u64) -> bool {
    runtime.block_on(folder.open(path).unwrap().read_at_hand(offset..offset + 1)).is_some()
}

/// A folder `data` with 600 small files and a large one.
fn with_data() -> Program {
    let program = baostream!();
    for number in 0..600 {
        program.write(format!("data/small/{number:03}"), text(number));
    }
    program.write("data/large", data(12 * MIB));
    program
}

#[test]
fn a_small_file_brings_its_neighbours_and_not_the_whole_folder() {
    let program = with_data();
    let hash = program.text(&words("publish data --out site"));
    let host = Host::site(program.path("site"), |_, _| {});
    let runtime = Runtime::new().unwrap();
    let folder = open(&runtime, &format!("{}/", host.origin()), &hash);
    assert_eq!(read(&runtime, &folder, "small/300").unwrap(), text(300));
    eventually("a neighbour has come", || {
        ["small/299", "small/301"].iter().any(|path| is_at_hand(&runtime, &folder, path, 0))
    });
    assert!(!is_at_hand(&runtime, &folder, "small/000", 0) && host.sent() < 3 * MIB as u64);
}

#[test]
fn a_packed_folder_is_read_from_its_frames_also_below_a_path() {
    let program = with_data();
    program.write("data/large", "no longer");
    let hash = program.text(&words("publish data --out site --pack"));
    let host = Host::site(program.path("site"), |_, _| {});
    let runtime = Runtime::new().unwrap();
    let folder = open(&runtime, &format!("{}/dirs/{}/small", host.origin(), &hash[..64]), &hash);
    for number in 0..600 {
        assert_eq!(read(&runtime, &folder, &format!("{number:03}")).unwrap(), text(number));
    }
    assert!(host.requests().len() < 100, "{}", host.requests().len());
}

#[test]
fn reading_ahead_grows_only_while_reads_follow_one_another() {
    let program = with_data();
    let hash = program.text(&words("publish data --out site"));
    let host = Host::site(program.path("site"), |_, _| {});
    let runtime = Runtime::new().unwrap();
    let folder = open(&runtime, &format!("{}/", host.origin()), &hash);
    let file = folder.open("large").unwrap();
    let blob = data(12 * MIB);
    let check = |start: usize, len: usize| {
        let bytes = runtime.block_on(file.read(start as u64..(start + len) as u64)).unwrap();
        assert!(bytes == blob[start..start + len]);
    };
    check(11 * MIB + 5, 100);
    assert!(!is_at_hand(&runtime, &folder, "large", 4 * MIB as u64));
    for start in (0..2 * MIB).step_by(128 << 10) {
        check(start, 128 << 10);
    }
    eventually("it has read ahead", || is_at_hand(&runtime, &folder, "large", 4 * MIB as u64));
}

#[test]
fn a_trace_is_fetched_ahead_whether_it_is_given_or_published_and_a_wrong_one_does_no_harm() {
    let program = with_data();
    let mut trace = Trace::default();
    for (path, start) in [("small/599", 0), ("gone", 0), ("large", 5 << 20), ("small/007", 1 << 40)]
    {
        trace.record(path, start..start + 4096);
    }
    program.write("trace", trace.to_bytes());
    let runtime = Runtime::new().unwrap();
    for (site, flags) in [("plain", ""), ("traced", " --trace trace")] {
        let hash = program.text(&words(&format!("publish data --out {site}{flags}")));
        let host = Host::site(program.path(site), |_, _| {});
        let folder = open(&runtime, &format!("{}/", host.origin()), &hash);
        if flags.is_empty() {
            runtime.block_on(async { folder.prefetch(&trace) });
        }
        eventually("the trace has been fetched", || {
            is_at_hand(&runtime, &folder, "small/599", 0)
                && is_at_hand(&runtime, &folder, "large", 5 << 20)
        });
        assert!(host.sent() < MIB as u64, "{site}: {}", host.sent());
        let small = baostream_harness::hash(&text(599)).to_string();
        assert_eq!(host.requests().iter().any(|it| it.path().ends_with(&small)), flags.is_empty());
        assert_eq!(read(&runtime, &folder, "small/007").unwrap(), text(7));
        program.ok(&words(&format!(
            "get {}/ --hash {} -o {site}-copy",
            host.origin(),
            &hash[..64]
        )));
    }
    let error = program.fails(2, &words("publish data --out site --trace data/small/000"));
    assert!(error.contains("not a trace"), "{error}");
}

#[test]
fn a_file_whose_real_size_is_not_the_listed_one_fails() {
    let program = baostream!();
    let mut members = Vec::new();
    for (name, len) in [("small", 100), ("large", 2 * MIB)] {
        program.write(name, data(len));
        for claim in [0, len - 1, len + 1, 3 * MIB] {
            let size = ClaimedLen::new(claim as u64);
            members.push(Member::new(format!("{name}-{claim}"), hash(&data(len)), size, false));
        }
    }
    program.write("listing", Directory::new(members.clone()).unwrap().to_bytes());
    let hash = program.text(&words("publish listing small large --out site"));
    let host = Host::site(program.path("site"), |_, _| {});
    let runtime = Runtime::new().unwrap();
    let folder = open(&runtime, &format!("{}/", host.origin()), &hash);
    for member in members {
        let error = anyhow::Error::from(read(&runtime, &folder, &member.path).unwrap_err());
        assert!(format!("{error:#}").contains("another size"), "{error:#}");
    }
}
