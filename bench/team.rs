//! A team's server: what an update costs on the wire, and how many requests a large store takes.

use crate::measure::{Samples, Target, compare, large_file, output, state};
use crate::packs::releases::Releases;
use baostream_harness::{Program, Relay, Running, baostream, eventually, s3::S3};
use baostream_store::{Source, Store};
use futures_util::stream::{self, StreamExt};
use std::io::{Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub const SUITES: &[crate::Suite] = &[
    ("team-changed", a_changed_file),
    ("team-update", an_update),
    ("team-bucket", requests_to_a_bucket),
    ("team-replica", a_second_pull),
];

const GIB: u64 = 1 << 30;

fn serve(program: &Program) -> Running {
    program.write("token", "w");
    program.serve(&["--store", "store", "--write-token-file", "token"])
}

/// Pushes `path`, checks the server's copy, and returns the bytes on the wire, both ways.
fn push(program: &Program, server: &Running, path: &str, flags: &[&str]) -> f64 {
    let link = Relay::new(server.origin(), Duration::ZERO, u64::MAX);
    let origin = link.origin();
    let url = program.text(&[&["push", path, &origin, "--token-file", "token"], flags].concat());
    let hash = &url.split_once("/blobs/").unwrap().1[..64];
    program.ok(&["store", "verify", hash, "--store", "store"]);
    link.carried() as f64
}

fn a_changed_file() {
    let program = baostream!();
    let server = serve(&program);
    large_file(&program, "blob", GIB);
    push(&program, &server, "blob", &["--name", "n"]);
    for (change, place) in
        [("overwritten", SeekFrom::Start(GIB / 3)), ("appended", SeekFrom::End(0))]
    {
        let mut file = std::fs::File::options().write(true).open(program.path("blob")).unwrap();
        file.seek(place).unwrap();
        file.write_all(&baostream_harness::data(GIB as usize / 100)).unwrap();
        let share = push(&program, &server, "blob", &["--name", "n"]) / GIB as f64;
        let work = format!("`push --name` of 1 GiB with 1% {change}");
        state(&work, "% of the file", 100.0 * share, Target::AtMost(2.0));
    }
}

fn an_update() {
    let program = baostream!();
    let releases = Releases::Debian("postgresql-15").fetch(&program);
    for (old, new) in [("old", "new"), ("old.tar", "new.tar")] {
        let _ = std::fs::remove_dir_all(program.path("store"));
        let server = serve(&program);
        push(&program, &server, old, &[]);
        let ours = push(&program, &server, new, &["--from", old]) / 1e6;
        let slash = if new == "new" { "/" } else { "" };
        let script = format!(
            "rm -rf copy; cp -a {old} copy; rsync -az --checksum --no-whole-file --delete --stats --no-h {new}{slash} copy"
        );
        let stats = output(&mut program.other("sh", &["-ec", &script]));
        let totals = stats.lines().filter_map(|line| line.strip_prefix("Total bytes "));
        let theirs: f64 =
            totals.map(|it| it.split_once(": ").unwrap().1.parse::<f64>().unwrap()).sum();
        let work = format!("`push {new} --from {old}`, {releases}");
        let [ours, theirs] = [ours, theirs / 1e6].map(|figure| Samples(vec![figure]));
        compare(&work, "MB", &ours, "rsync -z", &theirs, Target::None);
        state("The same", "MB", ours.median(), Target::AtMost(7.0));
    }
}

/// Passes connections on to `target`, and counts the requests on them.
fn counting(target: &str) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let target = target.replace("http://", "");
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&target).unwrap();
            let mut answers = server.try_clone().unwrap();
            let mut back = client.try_clone().unwrap();
            std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
            let count = counted.clone();
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(len @ 1..) = client.read(&mut buffer) {
                    let heads = buffer[..len].windows(11).filter(|it| it == b" HTTP/1.1\r\n");
                    count.fetch_add(heads.count(), Relaxed);
                    server.write_all(&buffer[..len]).unwrap();
                }
            });
        }
    });
    (origin, count)
}

fn requests_to_a_bucket() {
    let s3 = S3::start();
    let (origin, count) = counting(&s3.origin);
    let open = async |origin: &str, location: &str| {
        let mut builder = Store::builder();
        for (variable, value) in S3::env_at(origin) {
            builder = builder.bucket_option(variable, &value);
        }
        builder.open(location).await.unwrap()
    };
    let measure = async |names: usize| {
        let location = s3.make_bucket(&format!("names-{names}"));
        let store = &open(&s3.origin, &location).await;
        let hashes = store.put_many((0..names).map(|number| number.to_string())).await.unwrap();
        let name =
            |hash| async move { store.set_name(&format!("build {hash}"), hash).await.unwrap() };
        stream::iter(hashes).for_each_concurrent(4, name).await;
        let extra = store.put("extra").await.unwrap();
        let store = open(&origin, &location).await;
        count.store(0, Relaxed);
        assert_eq!(store.remove(extra).await.unwrap(), None);
        let delete = count.swap(0, Relaxed);
        assert_eq!(store.entries(None, 100).await.unwrap().len(), 100);
        let blobs = count.swap(0, Relaxed);
        assert_eq!(store.list_names(None, 100).await.unwrap().len(), 100);
        [delete, blobs, count.swap(0, Relaxed)].map(|count| Samples(vec![count as f64]))
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [many, few] = [10_000, 100].map(|names| runtime.block_on(measure(names)));
    for (index, work) in
        ["One `DELETE`", "A page of 100 blobs", "A page of 100 names"].iter().enumerate()
    {
        let work = format!("{work}, in a bucket with 10,000 names");
        compare(&work, "requests", &many[index], "with 100", &few[index], Target::AtMost(2.0));
    }
}

fn a_second_pull() {
    let program = baostream!();
    let store = baostream_store::blocking::Store::open(program.path("store")).unwrap();
    store.put_many((0..100_000).map(|number| number.to_string())).unwrap();
    let server = serve(&program);
    eventually("the server is up", || server.log().contains("listening"));
    let (origin, count) = counting(&server.origin());
    for (run, target) in [("The first", Target::None), ("A second", Target::AtMost(1000.0))] {
        let start = std::time::Instant::now();
        program.ok(&["store", "pull", &origin, "--all", "--store", "copy"]);
        let work = format!("{run} `pull --all` of 100,000 blobs, in {:.1?}", start.elapsed());
        state(&work, "requests", count.swap(0, Relaxed) as f64, target);
    }
}
