//! Benchmarks of `serve` under a crowd, and at the far end of a link.

use crate::measure::{Target, compare, large_file, output, peak_memory_of, race, state, timed};
use baostream_harness::{Nginx, Program, Relay, Running, baostream, data, hash};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, join_all};
use futures_util::stream::{self, StreamExt};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, Version, body::Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use reqwest::Body;
use std::time::{Duration, Instant};
use std::{io, net::SocketAddr};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub const SUITES: &[crate::Suite] =
    &[("load-crowd", crowd), ("load-burst", burst), ("load-upload", far_upload)];

const MIB: usize = 1 << 20;
const CROWD: usize = 1000;

fn writable(program: &Program) -> Running {
    program.write("token", "w");
    program.serve(&["blob", "--store", "store", "--write-token-file", "token", "--no-access-log"])
}

fn address(origin: &str) -> SocketAddr {
    origin.trim_start_matches("http://").parse().unwrap()
}

fn crowd() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let program = baostream!();
        let hash = large_file(&program, "blob", 4 * MIB as u64);
        Runtime::new().unwrap().block_on(pause_and_resume(&writable(&program), &hash, version));
    }
}

/// Uploads stop where a store holds the most of them, and streams after their headers.
/// When a new reader has been served, all go on.
async fn pause_and_resume(server: &Running, blob_hash: &str, version: Version) {
    let (to, content) = (address(&server.origin()), Bytes::from(data(8 * MIB)));
    let (content_hash, (resume, resumed)) = (hash(&content), watch::channel(false));
    let (pause, mut paused) = watch::channel(0);
    let mut uploads = Vec::new();
    for _ in 0..CROWD {
        let (pause, mut resumed, rest) = (pause.clone(), resumed.clone(), content.slice(6 * MIB..));
        let first = content.slice(..6 * MIB);
        let first = (0..96).map(move |n| first.slice(n << 16..(n + 1) << 16));
        let rest = async move {
            pause.send_modify(|count| *count += 1);
            resumed.wait_for(|it| *it).await.unwrap();
            rest
        };
        let body = stream::iter(first).chain(stream::once(rest)).map(Ok::<_, io::Error>);
        let request = Request::put(format!("http://{to}/blobs/{content_hash}"))
            .header("authorization", "Bearer w")
            .header("content-length", content.len());
        let request = request.body(Body::wrap_stream(body)).unwrap();
        uploads.push(tokio::spawn(send(to, version, vec![request]).await.remove(0)));
    }
    let get = || Request::get(&server.url).body(Body::from("")).unwrap();
    let per_connection = if version == Version::HTTP_2 { 25 } else { 1 };
    let mut streams = Vec::new();
    for _ in 0..CROWD / per_connection {
        streams.extend(send(to, version, (0..per_connection).map(|_| get()).collect()).await);
    }
    let streams = join_all(streams).await;
    paused.wait_for(|count| *count > 0).await.unwrap();
    // Time for the server to take all that it is going to.
    tokio::time::sleep(Duration::from_secs(2)).await;

    let is_right = async |response: hyper::Result<Response<Incoming>>| {
        let (mut body, mut hasher) = (response.ok()?.into_body(), blake3::Hasher::new());
        while let Some(frame) = body.frame().await {
            hasher.update(&frame.ok()?.into_data().ok()?);
        }
        (hasher.finalize().to_string() == blob_hash).then_some(())
    };
    let start = Instant::now();
    let newcomer = send(to, version, vec![get()]).await.remove(0).await;
    is_right(newcomer).await.expect("the new reader is served");
    let newcomer = start.elapsed();
    let open = uploads.iter().filter(|upload| !upload.is_finished()).count();

    resume.send_replace(true);
    let mut errors = join_all(streams.into_iter().map(is_right)).await;
    let mut stored = 0;
    for upload in uploads {
        let response = upload.await.unwrap().ok();
        let is_stored = response.as_ref().is_some_and(|it| it.status() == 201);
        let is_busy = response.is_some_and(|it| it.headers().contains_key("retry-after"));
        stored += usize::from(is_stored);
        errors.push((is_stored || is_busy).then_some(()));
    }
    let work = format!("{version:?}: peak memory with 1,000 paused uploads and 1,000 streams");
    state(&work, "MiB", peak_memory_of(&server.child), Target::AtMost(512.0));
    state("A new reader gets 4 MiB meanwhile in", "ms", newcomer.as_secs_f64() * 1e3, Target::None);
    let work = format!("Uploads stored, of {open} that were paused or waiting then");
    state(&work, "", stored as f64, Target::None);
    let errors = errors.iter().filter(|outcome| outcome.is_none()).count();
    state("Failures other than an upload's 503", "", errors as f64, Target::AtMost(0.0));
}

/// Starts requests on one new connection, which buffers little on this side.
async fn send(
    to: SocketAddr,
    version: Version,
    requests: Vec<Request<Body>>,
) -> Vec<BoxFuture<'static, hyper::Result<Response<Incoming>>>> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_send_buffer_size(64 << 10).unwrap();
    let socket = TokioIo::new(socket.connect(to).await.unwrap());
    if version == Version::HTTP_2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(128 << 10);
        let (mut sender, connection) = builder.handshake(socket).await.unwrap();
        tokio::spawn(connection);
        return requests.into_iter().map(|request| sender.send_request(request).boxed()).collect();
    }
    let (mut sender, connection) = http1::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    requests.into_iter().map(|request| sender.send_request(request).boxed()).collect()
}

fn burst() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (program, runtime) = (baostream!(), Runtime::new().unwrap());
    let hash = large_file(&program, "blob", 16 * MIB as u64);
    let server = program.serve(&["blob", "--no-access-log"]);
    let nginx = Nginx::start(|port| {
        let root = program.path("");
        format!(
            "sendfile on; open_file_cache max=1000;
             server {{ listen 127.0.0.1:{port} backlog=4096; root {root:?}; }}"
        )
    });
    for (what, range, status) in
        [("64 KiB", "range: bytes=0-65535\r\n", b"206"), ("16 MiB", "", b"200")]
    {
        let slowest = |origin: &str, path: &str| {
            let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n{range}\r\n");
            let start = Instant::now();
            let first_byte = async |_| {
                let mut socket = TcpStream::connect(address(origin)).await.unwrap();
                socket.write_all(request.as_bytes()).await.unwrap();
                let mut line = [0; 12];
                socket.read_exact(&mut line).await.unwrap();
                assert!(line.ends_with(status));
                socket
            };
            let sockets = runtime.block_on(join_all((0..1200).map(first_byte)));
            let slowest = start.elapsed();
            drop(sockets);
            // Closing them is not the next contender's work.
            std::thread::sleep(Duration::from_millis(500));
            slowest.as_secs_f64() * 1e3
        };
        let mut ours = || slowest(&server.origin(), &format!("/blobs/{hash}"));
        let [ours, theirs] = race(9, [&mut ours, &mut || slowest(&nginx.origin, "/blob")]);
        let work = format!("The slowest first byte of 1,200 new connections, each for {what}");
        compare(&work, "ms", &ours, "nginx", &theirs, Target::AtMost(2.0));
    }
}

fn far_upload() {
    let program = baostream!();
    program.write("blob", "");
    let (server, hash) = (writable(&program), large_file(&program, "upload", 128 * MIB as u64));
    let link = Relay::new(server.origin(), Duration::from_millis(100), 50_000_000);
    let url = format!("{}/blobs/{hash}", link.origin());
    let [mut http2, mut http1] =
        [("--http2-prior-knowledge", "2"), ("--http1.1", "1.1")].map(|(flag, version)| {
            // Without the empty header, HTTP/1.1 would wait a round trip for leave to send.
            let args = ["-qsS", flag, "-T", "upload", "-H", "Expect:", "--oauth2-bearer", "w"];
            let mut curl = program.other("curl", &args);
            curl.args(["-w", " %{http_code} %{http_version}", &url]);
            move || {
                let is_stored =
                    |answer: String| assert!(answer.ends_with(&format!(" 201 {version}")));
                timed(|| output(&mut curl), is_stored)
            }
        });
    let [http2, http1] = race(5, [&mut http2, &mut http1]);
    let work = "128 MiB up over HTTP/2, at 100 ms and 400 Mbit/s";
    compare(work, "s", &http2, "HTTP/1.1", &http1, Target::AtMost(1.2));
}
