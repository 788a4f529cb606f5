//! Benchmarks of the store: small blobs against cacache, growth, and memory.

use crate::measure::Target::{AtLeast, AtMost, None as NoTarget};
use crate::measure::{Samples, compare, large_file, output, peak_memory, race, state, timed};
use baostream_harness::{baostream, s3::S3};
use baostream_store::{Hash, Source, Store, blocking};
use bytes::Bytes;
use cacache::Integrity;
use std::ops::Range;

pub const SUITES: &[crate::Suite] = &[
    ("store-small-puts", small_puts),
    ("store-evictable", evictable_puts),
    ("store-small-gets", small_gets),
    ("store-million", a_million_blobs),
    ("store-open", opening),
    ("store-memory", memory_on_disk),
    ("store-bucket", memory_in_a_bucket),
];

const COUNT: usize = 100_000;
const BATCH: usize = 10_000;

/// The 1 KiB blobs with these numbers.
fn blobs(numbers: Range<usize>) -> Vec<Bytes> {
    let blob = |number: usize| {
        let mut bytes = vec![0; 1024];
        fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
        bytes.into()
    };
    numbers.map(blob).collect()
}

fn put_in_batches(store: &blocking::Store, blobs: &[Bytes]) -> Vec<Hash> {
    blobs.chunks(BATCH).flat_map(|batch| store.put_many(batch.to_vec()).unwrap()).collect()
}

/// By hash and without an index entry, which is cacache's quickest way.
fn put_in_cacache(folder: &std::path::Path, blobs: &[Bytes]) -> Vec<Integrity> {
    blobs.iter().map(|blob| cacache::write_hash_sync(folder, blob).unwrap()).collect()
}

/// The seconds that it takes to read the blobs in `order`, and compare each.
fn read_all<B: AsRef<[u8]>>(blobs: &[Bytes], order: &[usize], get: impl Fn(usize) -> B) -> f64 {
    timed(|| order.iter().all(|&index| get(index).as_ref() == blobs[index]), |same| assert!(same))
}

fn settle() {
    output(&mut std::process::Command::new("sync"));
}

fn rate(samples: &Samples) -> Samples {
    samples.rate(COUNT as f64)
}

fn small_puts() {
    let blobs = blobs(0..COUNT);
    // Each round writes to a new folder. None is deleted until the end, since a
    // file system is slow to make files where it has just freed many.
    let scratch = tempfile::tempdir().unwrap();
    let folder = || tempfile::tempdir_in(&scratch).unwrap().keep();
    let [our_puts, their_puts] = race(
        3,
        [
            &mut || {
                let (folder, ()) = (folder(), settle());
                let put = || put_in_batches(&blocking::Store::open(&folder).unwrap(), &blobs);
                timed(put, |hashes| assert_eq!(hashes.len(), COUNT))
            },
            &mut || {
                let (folder, ()) = (folder(), settle());
                timed(|| put_in_cacache(&folder, &blobs), |keys| assert_eq!(keys.len(), COUNT))
            },
        ],
    );
    let work = "Put 100,000 blobs of 1 KiB, 10,000 to a commit, each commit synced";
    compare(
        work,
        "blobs/s",
        &rate(&our_puts),
        "cacache, never synced",
        &rate(&their_puts),
        AtLeast(3.0),
    );
}

fn evictable_puts() {
    let blobs = blobs(0..COUNT / 5);
    let scratch = tempfile::tempdir().unwrap();
    let folder = || {
        settle();
        tempfile::tempdir_in(&scratch).unwrap().keep()
    };
    let put_all = |quota: u64| {
        let store = Store::builder().quota(quota).open_blocking(folder()).unwrap();
        let cache = store.evictable().unwrap();
        let put = || Vec::from_iter(blobs.iter().map(|blob| cache.put(blob.clone()).unwrap()));
        timed(put, |hashes| {
            assert_eq!(cache.get(hashes[blobs.len() - 1]).unwrap(), blobs[blobs.len() - 1])
        })
    };
    let [roomy, full, by_hash, by_key] = race(
        5,
        [
            &mut || put_all(1 << 30),
            &mut || put_all(4 << 20),
            &mut || {
                let folder = folder();
                timed(|| put_in_cacache(&folder, &blobs), drop)
            },
            &mut || {
                let folder = folder();
                let put = |(key, blob): (usize, &Bytes)| {
                    cacache::write_sync(&folder, key.to_string(), blob).unwrap();
                };
                timed(|| blobs.iter().enumerate().for_each(put), drop)
            },
        ],
    )
    .map(|samples| samples.rate(blobs.len() as f64));
    let work = "Put 20,000 evictable blobs of 1 KiB, one by one";
    compare(work, "blobs/s", &roomy, "cacache, by hash", &by_hash, AtLeast(1.0));
    compare(work, "blobs/s", &roomy, "cacache, by key", &by_key, AtLeast(1.0));
    compare(
        "The same, into a cache of 4 MiB",
        "blobs/s",
        &full,
        "cacache, by hash",
        &by_hash,
        NoTarget,
    );
}

fn small_gets() {
    let (blobs, scratch) = (blobs(0..COUNT), tempfile::tempdir().unwrap());
    let [our_folder, their_folder] = ["ours", "theirs"].map(|name| scratch.path().join(name));
    let hashes = put_in_batches(&blocking::Store::open(&our_folder).unwrap(), &blobs);
    let keys = put_in_cacache(&their_folder, &blobs);
    let mut order = Vec::from_iter(0..COUNT);
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let store = blocking::Store::open(&our_folder).unwrap();
    for (index, key) in keys.iter().enumerate() {
        let entry = cacache::WriteOpts::new().integrity(key.clone()).size(1024);
        cacache::index::insert(&their_folder, &index.to_string(), entry).unwrap();
    }
    settle();
    let get_batch = |batch: &[usize]| {
        let found =
            store.get_many(&Vec::from_iter(batch.iter().map(|&index| hashes[index]))).unwrap();
        found.iter().eq(batch.iter().map(|&index| &blobs[index]))
    };
    let [batched, single, by_hash, by_key] = race(
        5,
        [
            &mut || timed(|| order.chunks(BATCH).all(get_batch), |same| assert!(same)),
            &mut || read_all(&blobs, &order, |index| store.get(hashes[index]).unwrap()),
            &mut || {
                read_all(&blobs, &order, |index| {
                    cacache::read_hash_sync(&their_folder, &keys[index]).unwrap()
                })
            },
            &mut || {
                read_all(&blobs, &order, |index| {
                    cacache::read_sync(&their_folder, index.to_string()).unwrap()
                })
            },
        ],
    );
    for (work, ours, by_hash_target) in [
        ("Get them verified, in random order, 10,000 to a call", batched, 2.0),
        ("The same, one by one", single, 1.5),
    ] {
        for (against, theirs, target) in
            [("cacache, by key", &by_key, 2.0), ("cacache, by hash", &by_hash, by_hash_target)]
        {
            compare(work, "blobs/s", &rate(&ours), against, &rate(theirs), AtLeast(target));
        }
    }

    order.truncate(COUNT / 5);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let store = runtime.block_on(Store::open(&our_folder)).unwrap();
    let [ours, theirs] = race(
        3,
        [
            &mut || {
                read_all(&blobs, &order, |index| {
                    runtime.block_on(store.get(hashes[index])).unwrap()
                })
            },
            &mut || {
                read_all(&blobs, &order, |index| {
                    runtime.block_on(cacache::read_hash(&their_folder, &keys[index])).unwrap()
                })
            },
        ],
    );
    let [ours, theirs] = [ours, theirs].map(|samples| samples.rate(order.len() as f64));
    compare("One by one, async", "blobs/s", &ours, "cacache, by hash", &theirs, NoTarget);
}

fn a_million_blobs() {
    let scratch = tempfile::tempdir().unwrap();
    let [small, large] = [COUNT, 10 * COUNT].map(|count| {
        let store = blocking::Store::open(scratch.path().join(count.to_string())).unwrap();
        let fill = |start| put_in_batches(&store, &blobs(start..start + COUNT));
        let hashes: Vec<Hash> = (0..count).step_by(COUNT).flat_map(fill).collect();
        (store, hashes)
    });
    // Every round draws anew from the whole store.
    let microseconds = |(store, hashes): &(blocking::Store, Vec<Hash>)| {
        let picks: Vec<usize> = (0..COUNT).map(|_| fastrand::usize(..hashes.len())).collect();
        let expected: Vec<Bytes> = picks.iter().flat_map(|&pick| blobs(pick..pick + 1)).collect();
        let picks: Vec<Hash> = picks.iter().map(|&pick| hashes[pick]).collect();
        read_all(&expected, &Vec::from_iter(0..COUNT), |index| store.get(picks[index]).unwrap())
            * 1e6
            / COUNT as f64
    };
    let [large, small] = race(7, [&mut || microseconds(&large), &mut || microseconds(&small)]);
    compare(
        "A random get among 1,000,000 blobs",
        "µs",
        &large,
        "among 100,000",
        &small,
        AtMost(2.0),
    );
}

/// What a server pays for each request before it reads.
fn opening() {
    let (scratch, runtime) =
        (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let store = runtime.block_on(Store::open(&scratch)).unwrap();
    let hash = runtime.block_on(store.put(vec![1; 1 << 20])).unwrap();
    let open_all = || async {
        for _ in 0..COUNT {
            assert_eq!(store.open(hash).await.unwrap().verified_len().get(), 1 << 20);
        }
    };
    let [seconds] = race(5, [&mut || timed(|| runtime.block_on(open_all()), drop)]);
    state(
        "Open a busy blob, on one thread",
        "opens/s",
        seconds.rate(COUNT as f64).median(),
        NoTarget,
    );
}

fn memory_on_disk() {
    let baostream = baostream!();
    let hash = large_file(&baostream, "large", 10 << 30);
    let (line, peak) = peak_memory(&baostream, &["store", "add", "large"]);
    assert!(line.starts_with(&hash));
    state("Peak memory of `store add`, 10 GiB", "MiB", peak, AtMost(64.0));
    let (_, peak) = peak_memory(&baostream, &["store", "verify"]);
    state("Peak memory of `store verify`, 10 GiB", "MiB", peak, NoTarget);
}

/// From a pipe, which takes the path of an upload to a server.
fn memory_in_a_bucket() {
    let (baostream, s3) = (baostream!(), S3::start());
    let location = s3.make_bucket("memory");
    let content = "echo seed | b3sum --raw --length 10737418240";
    let shell = |script: String| {
        let arguments = ["-c", &script, env!("CARGO_BIN_EXE_baostream")];
        output(baostream.other("sh", &arguments).envs(s3.env()).env("BAOSTREAM_STORE", &location))
    };
    let hash = shell(format!("{content} | b3sum"));
    assert_eq!(shell(format!("{content} | /usr/bin/time -f %M -o peak \"$0\" store add -")), hash);
    assert_eq!(shell(format!("\"$0\" store cat {} | b3sum", &hash[..64])), hash);
    let kib: f64 = String::from_utf8(baostream.read("peak")).unwrap().trim().parse().unwrap();
    state("Peak memory of a 10 GiB upload to a bucket", "MiB", kib / 1024.0, AtMost(128.0));
}
