//! A remote that lives long, as an edge's does, gives its liars another chance.

use baostream_client::Client;
use baostream_harness::{Host, data, hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

#[tokio::test]
async fn a_mended_mirror_is_tried_again_though_reads_keep_failing() {
    let (blob, is_mended) = (data(100_000), Arc::new(AtomicBool::new(false)));
    let mended = is_mended.clone();
    let host = Host::slices(&blob, move |_, response| {
        let middle = response.body.len() / 2;
        response.body[middle] ^= u8::from(response.body.len() > 50_000 && !mended.load(SeqCst));
    });
    let remote = Client::new().unwrap().remote([host.origin().parse().unwrap()]);
    let read = async || remote.blob(hash(&blob)).await.ok()?.read(0..u64::MAX).await.ok();
    for _ in 0..2 {
        assert_eq!(read().await, None);
        is_mended.store(true, SeqCst);
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(16)).await;
        tokio::time::resume();
    }
    assert!(read().await.unwrap() == blob);
}
