//! Reads of a blob pass the router by, and must be answered as it would answer them.

use crate::*;
use axum::body::Body;
use axum::http::{HeaderMap, Request, Response, StatusCode};
use baostream_encoding::{Decoder, Params, Ranges};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use std::io::Read;
use tower::ServiceExt;

async fn send(address: SocketAddr, request: Request<Body>) -> Response<Body> {
    let socket = TokioIo::new(connect(address).await);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    sender.send_request(request).await.unwrap().map(Body::new)
}

async fn seen(response: Response<Body>) -> (StatusCode, HeaderMap, Bytes) {
    let (mut head, body) = response.into_parts();
    // The connection adds these, where they are missing.
    head.headers.remove("date");
    head.headers.remove("content-length");
    (head.status, head.headers, body.collect().await.unwrap().to_bytes())
}

#[tokio::test]
async fn both_ways_give_the_same_answers_and_the_same_counts() {
    let (open, hash, _file) = serving();
    let servers = [
        open.clone(),
        open.clone().for_player(),
        open.clone().prefix("/files".parse().unwrap()),
        open.tokens("ann read secret".parse().unwrap()),
    ];
    let absent = "0".repeat(64);
    let paths = [
        format!("/slices/{hash}?bytes=5-70000"),
        format!("/files/slices/{hash}?bytes=0-9"),
        format!("/slices/{hash}?bytes=x"),
        format!("/slices/{hash}/"),
        format!("/slices/{absent}"),
        format!("/blobs/{hash}"),
        format!("/blobs/blake3%3A{hash}"),
        format!("/blobs/{hash}.obao"),
        format!("/blobs/{hash}.pack"),
        format!("/blobs/{hash}/"),
        format!("/blobs/{hash}/a%20film.mp4"),
        format!("/blobs/{hash}/a/b"),
        format!("/files/blobs/{absent}/a.mp4"),
        format!("/filesx/blobs/{hash}"),
        "/blobs/%ff".to_owned(),
        "/blobs//a".to_owned(),
        "/slices/".to_owned(),
    ];
    let request = |method: &str, path: &str, accept: &str| {
        let builder = Request::builder().method(method).uri(path).header("host", "localhost");
        builder.header("range", "bytes=3-9").header("accept", accept).body(Body::empty()).unwrap()
    };
    let counts = |(_, _, metrics): (StatusCode, HeaderMap, Bytes)| {
        let text = String::from_utf8(metrics.into()).unwrap();
        let lines = text.lines().filter(|line| line.starts_with("baostream_http_requests_total"));
        std::collections::BTreeSet::from_iter(lines.map(str::to_owned))
    };
    let mut counted = 0;
    for server in servers {
        let router = server.clone().router();
        let address = start(server);
        for path in &paths {
            for (method, accept) in [("GET", "*/*"), ("HEAD", "*/*"), ("GET", "text/html")] {
                let routed = router.clone().oneshot(request(method, path, accept)).await.unwrap();
                let direct = send(address, request(method, path, accept)).await;
                assert_eq!(seen(direct).await, seen(routed).await, "{method} {path} {accept}");
            }
        }
        let routed = router.oneshot(request("GET", "/metrics", "*/*")).await.unwrap();
        let routed = counts(seen(routed).await);
        let direct = send(address, request("GET", "/metrics", "*/*")).await;
        assert_eq!(counts(seen(direct).await), routed);
        counted += routed.len();
    }
    assert!(counted > 10);
}

#[tokio::test]
async fn a_file_that_shrinks_under_a_slice_ends_it_after_right_bytes() {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, vec![7; LEN as usize]).unwrap();
    let mut files = Files::new();
    let hash = files.add(file.path(), &|_| {}).unwrap().hash;
    let address = start(Server::new(Arc::new(files)));
    let request = Request::get(format!("/slices/{hash}")).body(Body::empty()).unwrap();
    let mut body = send(address, request).await.into_body();
    file.as_file().set_len(LEN / 2 + 100).unwrap();

    let mut slice = Vec::new();
    while let Ok(frame) = body.frame().await.expect("the body does not end as if it were whole") {
        slice.extend_from_slice(frame.data_ref().unwrap());
    }
    let mut verified = Vec::new();
    let mut decoder = Decoder::slice(Params::default(), hash, &Ranges::all(), &slice[..]);
    let error = decoder.read_to_end(&mut verified).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
    assert!(verified.len() as u64 == LEN / 2 && verified.iter().all(|byte| *byte == 7));
}
