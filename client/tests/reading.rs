//! The library's readers and downloads, when their mirrors or their surroundings fail.

use baostream_client::{Client, Error, Remote, blocking};
use baostream_encoding::Params;
use baostream_harness::{Host, data, hash};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::runtime::{Builder, Runtime};

fn remote(host: &Host) -> Remote {
    Client::new().unwrap().remote([host.url().parse().unwrap()])
}

#[test]
fn tampering_is_invalid_data_with_a_typed_cause() {
    let blob = data(100_000);
    let mut wrong = blob.clone();
    wrong[40_000] ^= 1;
    let host = Host::with_files(&wrong, Some(&Params::default().outboard(&blob).0));
    let (mut reader, mut read) =
        (blocking::Remote::new(remote(&host)).unwrap().reader(hash(&blob)).unwrap(), vec![]);
    let error = reader.read_to_end(&mut read).unwrap_err();
    assert!(read == blob[..32_768] && error.kind() == ErrorKind::InvalidData);
    assert!(matches!(error.downcast(), Ok(Error::Verification(report)) if report.offset == 32_768));
}

#[tokio::test]
async fn the_blocking_client_also_works_on_a_runtimes_thread() {
    let blob = data(3 << 20);
    let host = Host::honest(&blob);
    let mut reader = blocking::Remote::new(remote(&host)).unwrap().reader(hash(&blob)).unwrap();
    for start in [2_000_000, 0, 3 << 20] {
        let mut read = Vec::new();
        reader.seek(SeekFrom::Start(start)).and_then(|_| reader.read_to_end(&mut read)).unwrap();
        assert!(read == blob[start as usize..]);
    }
}

#[tokio::test]
async fn readers_give_the_right_bytes_after_any_seek() {
    let (blob, mut chance) = (data(5_000_000), fastrand::Rng::with_seed(1));
    let host = Host::honest(&blob);
    let opened = remote(&host).blob(hash(&blob)).await.unwrap();
    for mut reader in [opened.reader(), opened.reader().for_random_access()] {
        let mut position = 0_usize;
        for _ in 0..100 {
            let step = *chance.choice(&[0, 1, -1, 20_000, -20_000, 200_000, -3_000_000]).unwrap();
            let len = *chance.choice(&[1, 16_384, 50_000, 1_200_000]).unwrap();
            position = position.saturating_add_signed(step);
            let mut read = Vec::new();
            reader.seek(SeekFrom::Start(position as u64)).await.unwrap();
            (&mut reader).take(len as u64).read_to_end(&mut read).await.unwrap();
            assert!(read.iter().eq(blob.get(position..).unwrap_or_default().iter().take(len)));
            position += read.len();
        }
    }
}

#[tokio::test]
async fn scattered_reads_fetch_only_their_own_groups() {
    let blob = data(8 << 20);
    let host = Host::honest(&blob);
    let remote = Client::builder().for_random_access().build().unwrap();
    let opened = remote.remote([host.url().parse().unwrap()]).blob(hash(&blob)).await.unwrap();
    let (mut reader, before) = (opened.reader().for_random_access(), host.requests().len());
    for start in [6 << 20, 1 << 20, 3 << 20] {
        reader.seek(SeekFrom::Start(start + 5)).await.unwrap();
        assert_eq!(reader.read_u8().await.unwrap(), blob[start as usize + 5]);
    }
    let requests = host.requests().into_iter().skip(before).filter(|it| !it.is_outboard());
    let ranges: Vec<_> = requests.flat_map(|request| request.ranges(blob.len())).collect();
    assert_eq!(ranges, [6 << 20, 1 << 20, 3 << 20].map(|start| start..start + 16_384));
}

#[test]
fn a_blob_that_outlives_its_runtime_fails_and_can_be_opened_again() {
    let blob = data(100_000);
    let host = Host::honest(&blob);
    let remote = remote(&host);
    let opened = Runtime::new().unwrap().block_on(remote.blob(hash(&blob))).unwrap();
    Runtime::new().unwrap().block_on(async {
        assert!(matches!(opened.read(0..9).await, Err(Error::Stopped)));
        assert_eq!(remote.blob(hash(&blob)).await.unwrap().read(0..9).await.unwrap(), blob[..9]);
    });
}

#[tokio::test]
async fn a_listener_that_panics_is_an_error() {
    let (host, other) = (Host::honest(&data(100_000)), hash(b"other"));
    let remote = remote(&host).on_event(|_| panic!("the listener panics"));
    assert!(matches!(remote.blob(other).await, Err(Error::Stopped)));
}

#[test]
fn more_downloads_than_blocking_threads_all_finish() {
    let blob = data(300_000);
    let host = Host::honest(&blob);
    let remote = remote(&host);
    let runtime = Builder::new_multi_thread().max_blocking_threads(2).enable_all().build().unwrap();
    // Resolving a name needs such a thread too.
    let named = Client::new().unwrap().remote([host
        .url()
        .replace("127.0.0.1", "localhost")
        .parse()
        .unwrap()]);
    let downloads =
        (0..64).map(|n| [&remote, &named][n % 2].download(hash(&blob)).to_writer(io::sink()));
    for done in runtime.block_on(futures_util::future::join_all(downloads)) {
        assert_eq!(done.unwrap().size, 300_000);
    }
}

#[tokio::test]
async fn a_range_of_a_directory_is_refused() {
    let (host, folder) = (Host::honest(b"{\"baostream-dir\":1}\n"), tempfile::tempdir().unwrap());
    let download = remote(&host).download(hash(b"{\"baostream-dir\":1}\n"));
    let cut = download.clone().range("0-9".parse().unwrap()).to_folder(folder.path()).await;
    assert!(matches!(cut, Err(Error::Options(_))));
    download.to_folder(folder.path()).await.unwrap();
}

/// A remote that lives long, as an edge's does, gives its liars another chance.
#[tokio::test]
async fn a_mended_mirror_is_tried_again_though_reads_keep_failing() {
    let (blob, is_mended) = (data(100_000), Arc::new(AtomicBool::new(false)));
    let mended = is_mended.clone();
    let host = Host::slices(&blob, move |_, response| {
        let middle = response.body.len() / 2;
        response.body[middle] ^= u8::from(response.body.len() > 50_000 && !mended.load(SeqCst));
    });
    let remote = Client::new().unwrap().remote([host.origin().parse().unwrap()]);
    let read = async |start| remote.blob(hash(&blob)).await.ok()?.read(start..u64::MAX).await.ok();
    // The second read starts with the group that was wrong, which no last resort asks for.
    for start in [0, 49_152] {
        assert!(read(start).await.is_none());
        is_mended.store(true, SeqCst);
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(16)).await;
        tokio::time::resume();
    }
    assert!(read(49_152).await.unwrap() == blob[49_152..]);
}
