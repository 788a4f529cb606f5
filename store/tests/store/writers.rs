//! Blobs that a program writes piece by piece.

use crate::cases::Site;
use baostream_harness::{data, hash};
use std::fs;
use std::io::Write;
use tokio::io::AsyncWriteExt;

pub async fn a_writer_stores_only_at_its_commit(site: Site) {
    let store = site.open().await;
    let mut dropped = store.writer();
    dropped.write_all(&data(3 << 20)).await.unwrap();
    dropped.shutdown().await.unwrap();
    drop(dropped);
    assert_eq!(site.contents(), [""; 0]);

    for (len, piece) in [(0, 1), (70_000, 999), (1 << 20, 1 << 18), ((3 << 20) + 1, 2 << 20)] {
        let blob = data(len);
        let mut writer = store.with_name("n").await.unwrap().writer();
        for piece in blob.chunks(piece) {
            writer.write_all(piece).await.unwrap();
        }
        assert_eq!(writer.commit().await.unwrap(), hash(&blob));
        assert!(store.get(store.resolve("n").await.unwrap()).await.unwrap() == blob);
    }
}

#[test]
fn a_blocking_writer_that_has_lost_bytes_commits_nothing() {
    let site = Site::on_disk();
    let store = site.open_blocking();
    let blob = data(1 << 20);
    let mut writer = store.writer();
    writer.write_all(&blob).unwrap();
    assert_eq!(writer.commit().unwrap(), hash(&blob));

    // With a file in this folder's place, there is nowhere to put the bytes.
    let waiting = site.location().join("tmp");
    fs::remove_dir_all(&waiting).unwrap();
    fs::write(&waiting, "").unwrap();
    let mut writer = store.writer();
    assert!(writer.write_all(&blob).is_err());
    fs::remove_file(&waiting).unwrap();
    fs::create_dir(&waiting).unwrap();
    assert!(writer.write_all(b"more").is_err() && writer.commit().is_err());
    assert_eq!(store.entries(None, 9).unwrap().len(), 1);
}
