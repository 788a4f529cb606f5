//! The memory budget, as requests of both versions of HTTP meet it.

use crate::*;
use async_trait::async_trait;
use axum::http::{Request, Response, StatusCode};
use axum::{Router, body::Body};
use baostream_blob::resumable::Resumable;
use baostream_blob::{
    Blob, Destination, Error, Listener, Listing, Terms, Uploads, Wanted, block_on, gather,
};
use baostream_protocol::FeedName;
use baostream_server::Limits;
use baostream_store::Store;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use h2::client::{ResponseFuture, SendRequest};
use http_body_util::BodyExt;
use std::{future::poll_fn, io, time::Duration};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

/// A store that reads its uploads only while it is open, and keeps nothing.
#[derive(Clone)]
struct Gated {
    is_open: watch::Receiver<bool>,
    unfinished: Store,
    _folder: Arc<tempfile::TempDir>,
}

type Content = BoxStream<'static, Result<Bytes, Error>>;

const UNUSED: Error = Error::Unsupported("the tests only upload");

#[async_trait]
impl Uploads for Gated {
    fn with_terms(&self, _: Terms) -> Arc<dyn Uploads> {
        Arc::new(self.clone())
    }

    fn resumable(&self) -> Arc<dyn Resumable> {
        self.unfinished.resumable()
    }

    async fn receive(&self, content: Content, _: Option<Hash>) -> Result<Listing, Error> {
        self.is_open.clone().wait_for(|is_open| *is_open).await.unwrap();
        let blob = Blob::from_bytes(gather(content).await?);
        Ok(Listing::new(blob.hash(), blob.verified_len()))
    }

    async fn receive_pack(&self, _: Hash, _: Content) -> Result<u64, Error> {
        Err(UNUSED)
    }

    async fn keep(&self, _: Hash) -> Result<Listing, Error> {
        Err(UNUSED)
    }

    async fn still_keeps(&self, _: Hash) -> Result<bool, Error> {
        Err(UNUSED)
    }

    async fn release(&self, _: Hash) -> Result<(), Error> {
        Err(UNUSED)
    }

    async fn release_hold(&self, _: Hash, _: &str) -> Result<(), Error> {
        Err(UNUSED)
    }

    async fn release_name(&self, _: &str, _: baostream_blob::Replaces) -> Result<(), Error> {
        Err(UNUSED)
    }

    async fn release_feed(&self, _: &FeedName) -> Result<(), Error> {
        Err(UNUSED)
    }
}

#[async_trait]
impl Destination for Gated {
    async fn missing(&self, _: Vec<Wanted>, _: &Listener) -> Result<Vec<Wanted>, Error> {
        Err(UNUSED)
    }

    async fn take_blob(&self, _: &Wanted, _: Blob, _: &Listener) -> Result<(), Error> {
        Err(UNUSED)
    }
}

fn limited(server: Server, memory: usize) -> (Server, watch::Sender<bool>) {
    let (mut limits, (gate, is_open)) = (Limits::default(), watch::channel(false));
    limits.memory_bytes = memory as u64;
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let unfinished = block_on(Store::open(folder.path())).unwrap();
    let store = Arc::new(Gated { is_open, unfinished, _folder: folder });
    (server.limits(limits).tokens("admin admin w".parse().unwrap()).writes_to(store), gate)
}

async fn get(router: &Router, path: &str) -> Response<Body> {
    router.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap()
}

fn upload<B>(body: B) -> Request<B> {
    Request::post("http://localhost/blobs").header("authorization", "Bearer w").body(body).unwrap()
}

#[track_caller]
fn assert_busy<B>(response: &Response<B>) {
    assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(response.headers()["retry-after"], "5");
}

#[tokio::test(start_paused = true)]
async fn a_reader_past_the_budget_waits_for_room_and_then_gets_a_503() {
    let (server, hash, _file) = serving();
    let (router, path) = (limited(server, MIB).0.router(), format!("/blobs/{hash}"));
    let (mut first, slice, _third) = (
        get(&router, &path).await,
        get(&router, &format!("/slices/{hash}")).await,
        get(&router, &path).await,
    );
    // Bytes on their way out still count after their response has gone.
    let unsent = first.frame().await.unwrap().unwrap();
    drop(first);
    for path in [&path, "/"] {
        let start = Instant::now();
        assert_busy(&get(&router, path).await);
        assert_eq!(start.elapsed().as_secs(), 10);
    }
    assert_eq!(get(&router, &format!("/slices/{hash}?bytes=0-9")).await.status(), 200);
    let metrics = get(&router, "/metrics").await.collect().await.unwrap().to_bytes();
    let line = format!("baostream_memory_reserved_bytes {}\n", 3 * (288 << 10));
    assert!(String::from_utf8_lossy(&metrics).contains(&line));

    let (waiter, ()) = tokio::join!(get(&router, &path), async { drop(unsent) });
    assert_eq!((waiter.status().as_u16(), slice.status().as_u16()), (200, 200));
}

#[tokio::test(start_paused = true)]
async fn a_small_read_does_not_wait_behind_stalled_large_ones() {
    let (server, hash, _file) = serving();
    let router = limited(server, 9 * MIB).0.router();
    let large = || Request::get(format!("/blobs/{hash}")).body(Body::empty()).unwrap();
    // 32 of them would fill the budget to its last byte. The others queue.
    let _stalled = [(); 50].map(|()| tokio::spawn(router.clone().oneshot(large())));
    tokio::time::sleep(Duration::from_secs(1)).await;
    let start = Instant::now();
    assert_eq!(get(&router, &format!("/slices/{hash}?bytes=0-65535")).await.status(), 200);
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert_busy(&get(&router, &format!("/blobs/{hash}")).await);
}

#[tokio::test(start_paused = true)]
async fn what_a_source_reads_ahead_counts_too() {
    let (server, hash, _file) = serving();
    let router = limited(server.source_reads_ahead(3 * MIB as u64), 4 * MIB).0.router();
    let first = get(&router, &format!("/blobs/{hash}")).await;
    assert_eq!(first.status(), 200);
    assert_busy(&get(&router, &format!("/blobs/{hash}")).await);
}

#[tokio::test(start_paused = true)]
async fn paused_uploads_take_a_quarter_and_leave_room_for_readers() {
    let (server, hash, _file) = serving();
    let (server, gate) = limited(server, 12 * MIB);
    let router = server.router();
    gate.send_replace(true);
    // Of unknown length, each counts as just over a MiB.
    let paused = || upload(Body::from_stream(stream::pending::<io::Result<Bytes>>()));
    let uploads = [(); 100].map(|()| tokio::spawn(router.clone().oneshot(paused())));
    tokio::time::sleep(Duration::from_secs(1)).await;
    let start = Instant::now();
    assert_eq!(get(&router, &format!("/blobs/{hash}")).await.status(), 200);
    assert_eq!(start.elapsed(), Duration::ZERO);
    let mut stalled = 0;
    for upload in uploads {
        match upload.await.unwrap().unwrap() {
            response if response.status() == StatusCode::REQUEST_TIMEOUT => stalled += 1,
            response => assert_busy(&response),
        }
    }
    assert_eq!(stalled, 2);
    let response = router.oneshot(upload(Body::from(vec![0; 30 * MIB]))).await.unwrap();
    assert_eq!(response.status(), 201);
}

async fn http2(server: Server) -> SendRequest<Bytes> {
    let socket = connect(start(server)).await;
    let (sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn stored_size(response: ResponseFuture) -> serde_json::Value {
    let response = response.await.unwrap();
    assert_eq!(response.status(), 201);
    let answer = response.into_body().data().await.unwrap().unwrap();
    serde_json::from_slice::<serde_json::Value>(&answer).unwrap()["size"].take()
}

#[tokio::test]
async fn http2_streams_and_uploads_draw_on_the_same_budget() {
    let (server, hash, _file) = serving();
    let mut sender = http2(limited(server, 4 * MIB).0).await;
    // Thirteen leave less than the MiB that an upload would get.
    let mut streams = Vec::new();
    for _ in 0..13 {
        let request = Request::get(format!("http://localhost/blobs/{hash}")).body(()).unwrap();
        streams.push(sender.send_request(request, true).unwrap().0.await.unwrap());
    }
    assert!(streams.iter().all(|response| response.status() == 200));
    let (response, _body) = sender.send_request(upload(()), false).unwrap();
    assert_busy(&response.await.unwrap());
}

#[tokio::test]
async fn an_http2_upload_has_a_wide_window_but_is_not_read_far_ahead_of_its_store() {
    let (server, gate) = limited(serving().0, 512 * MIB);
    let mut sender = http2(server).await;
    let (response, mut body) = sender.send_request(upload(()), false).unwrap();
    // The client offers capacity only as its socket takes the bytes.
    let mut sent = 0;
    body.reserve_capacity(48 * MIB);
    let mut send_up_to = async |len: usize| {
        while sent < len {
            let room = poll_fn(|cx| body.poll_capacity(cx)).await.unwrap().unwrap();
            body.send_data(vec![7; room].into(), false).unwrap();
            sent += room;
        }
    };
    // Nothing shows that a server has stopped reading but that time passes.
    assert!(timeout(Duration::from_millis(500), send_up_to(8 * MIB)).await.is_err());
    gate.send_replace(true);
    send_up_to(48 * MIB).await;
    body.send_data(Bytes::new(), true).unwrap();
    assert_eq!(stored_size(response).await, 48 * MIB);

    // With the socket read freely, the window alone decides how much may be under way.
    let mut client = h2::client::Builder::new();
    client.max_send_buffer_size(LEN as usize);
    let (server, _gate) = limited(serving().0, 512 * MIB);
    let (mut sender, connection) =
        client.handshake::<_, Bytes>(connect(start(server)).await).await.unwrap();
    tokio::spawn(connection);
    let health = Request::get("http://localhost/healthz").body(()).unwrap();
    sender.send_request(health, true).unwrap().0.await.unwrap();
    let (_response, mut body) = sender.send_request(upload(()), false).unwrap();
    body.reserve_capacity(48 * MIB);
    assert_eq!(poll_fn(|cx| body.poll_capacity(cx)).await.unwrap().unwrap(), 48 * MIB);
}

#[tokio::test]
async fn a_paused_http2_upload_does_not_hold_up_another_on_its_connection() {
    let (server, gate) = limited(serving().0, 512 * MIB);
    let mut sender = http2(server).await;
    gate.send_replace(true);
    let (first, mut paused) = sender.send_request(upload(()), false).unwrap();
    paused.send_data(vec![1; 1000].into(), false).unwrap();
    let (second, mut body) = sender.send_request(upload(()), false).unwrap();
    body.send_data(vec![2; 8 * MIB].into(), true).unwrap();
    assert_eq!(stored_size(second).await, 8 * MIB);
    paused.send_data(vec![1; 1000].into(), true).unwrap();
    assert_eq!(stored_size(first).await, 2000);
}
