//! Peers that are silent, slow or too many, and shutdown.

use crate::*;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub fn connect(server: &Running) -> TcpStream {
    let socket = TcpStream::connect(server.origin().trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket
}

/// A connection whose response has begun.
pub fn downloading(server: &Running) -> TcpStream {
    let mut socket = connect(server);
    write!(socket, "GET {} HTTP/1.1\r\nhost: x\r\n\r\n", server.url.replace(&server.origin(), ""))
        .unwrap();
    socket.read_exact(&mut [0; 12]).unwrap();
    socket
}

/// Reads until the server closes the connection, and returns the count.
fn drain(mut socket: TcpStream) -> usize {
    let mut bytes = Vec::new();
    let error = socket.read_to_end(&mut bytes).err();
    assert!(error.is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
    bytes.len()
}

/// The bytes of its budget that a server has reserved.
pub fn reserved(server: &Running) -> usize {
    let text = fetch(&format!("{}/metrics", server.origin())).text().unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix("baostream_memory_reserved_bytes "));
    value.unwrap().parse().unwrap()
}

#[test]
fn a_download_past_max_memory_goes_on_when_another_has_left() {
    let (program, server, blob) = served(40 * MIB, &["--max-memory", "1M"]);
    let [first, _second, _third] = [(); 3].map(|()| downloading(&server));
    assert_eq!(reserved(&server), 3 * (288 << 10));
    let mut get = program.command(&["get", &server.url, "-o", "copy"]).spawn().unwrap();
    drop(first);
    assert!(get.wait().unwrap().success() && program.read("copy") == blob);
    eventually("its share is free again", || reserved(&server) == 2 * (288 << 10));
}

#[test]
fn silent_and_stalled_peers_are_closed_without_an_error() {
    let (_program, server, blob) =
        served(40 * MIB, &["--idle-timeout", "1s", "--stall-timeout", "1s"]);
    let (silent, mut half, mut preface, paused) =
        (connect(&server), connect(&server), connect(&server), downloading(&server));
    half.write_all(b"GET / HTTP/1.1\r\nhos").unwrap();
    preface.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    let metrics = format!("{}/metrics", server.origin());
    eventually("all four are closed", || {
        // On a busy machine these requests can meet the limit too.
        let text = request("GET", &metrics).send().and_then(Response::text).unwrap_or_default();
        let count =
            |line: &str| line.strip_prefix("baostream_connections_timed_out_total ")?.parse().ok();
        text.lines().find_map(count) >= Some(4)
    });
    assert!([silent, half, preface, paused].map(drain).iter().all(|count| *count < blob.len()));
    assert!(!server.log().contains("ERROR") && !server.log().contains("WARN"));
    assert!(fetch_range(&server.url, "-5").bytes().unwrap() == blob[blob.len() - 5..]);
}

#[test]
fn connections_and_headers_over_their_limits_are_refused() {
    let (_program, server, _) = served(10, &["--max-connections", "2", "--max-header-size", "8k"]);
    let held = [downloading(&server), downloading(&server)];
    let mut answer = String::new();
    connect(&server).read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 503"));
    drop(held);
    let status = |size| {
        request("GET", &server.url)
            .header("x", "x".repeat(size))
            .send()
            .map(|response| response.status().as_u16())
            .ok()
    };
    eventually("there is room again", || status(7000) == Some(200));
    eventually("a long header is refused", || status(9000) == Some(431));
}

#[test]
fn a_head_is_refused_from_one_byte_over_the_limit_on_any_connection() {
    let (_program, server, _) = served(10, &[]);
    let head = |size: usize| {
        let start = "HEAD /healthz HTTP/1.1\r\nhost: x\r\nx: ";
        format!("{start}{}\r\n\r\n", "x".repeat(size - start.len() - 4))
    };
    let status = |socket: &TcpStream, size| {
        (&*socket).write_all(head(size).as_bytes()).unwrap();
        let lines = std::io::BufRead::lines(std::io::BufReader::new(socket)).map(Result::unwrap);
        lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()[0][9..12].to_owned()
    };
    for size in [32_769, 40_000, 60_000, 300_000] {
        assert_eq!(status(&connect(&server), size), "431", "{size}");
        // Here the buffer has grown already.
        let used = connect(&server);
        assert_eq!([status(&used, 32_768), status(&used, size)], ["200", "431"], "{size}");
    }
}

#[test]
fn options_that_would_do_nothing_or_too_little_are_pointed_out() {
    let (program, server, _) = served(10, &["--quota", "1G"]);
    eventually("it has started", || server.log().contains("listening"));
    assert!(server.log().contains("--quota does nothing without --upstream"));
    let edge = program.serve(&["--quota", "1M", "--upstream", DOWN]);
    eventually("it has started", || edge.log().contains("listening"));
    assert!(!edge.log().contains("WARN"));
    assert!(program.fails(2, &["serve", "--max-memory", "512"]).contains("at least 1M"));
}

#[cfg(unix)]
#[test]
fn shutdown_lets_a_download_finish_but_not_a_stalled_one() {
    let (_program, mut server, blob) = served(40 * MIB, &["--shutdown-timeout", "1d"]);
    let (_idle, active) = (connect(&server), downloading(&server));
    signal("TERM", &server.child);
    assert!(drain(active) > blob.len());
    assert!(server.child.wait().unwrap().success());

    let (_program, mut server, _) =
        served(40 * MIB, &["--shutdown-timeout", "0.2", "--stall-timeout", "1d"]);
    let _stalled = downloading(&server);
    signal("TERM", &server.child);
    assert!(server.child.wait().unwrap().success());
}
