//! Hosts that bend HTTP but mean no harm. Wherever curl gets the right bytes, so must we.

use crate::*;
use baostream_encoding::Params;
use baostream_harness::{Framing, Host, Request, Response, hash};
use baostream_protocol::ByteRange;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const LEN: usize = 700_000;

/// It is given the honest way to answer.
type Bend = fn(&Request, &dyn Fn(&Request) -> Response) -> Response;

/// All of what was asked for, after this head, in which `LEN` stands for the body's length.
fn raw(head: &str, request: &Request, honest: &dyn Fn(&Request) -> Response) -> Response {
    let Response { status, body, .. } = honest(&request.with_range(None));
    let head = head.replace("LEN", &body.len().to_string()).replace("200", &status.to_string());
    Response { framing: Framing::Raw, ..Response::new(0, [head.as_bytes(), &body].concat()) }
}

fn redirect(status: u16, location: impl ToString) -> Response {
    Response::new(status, "").header("location", location)
}

fn refusing_ranges(
    status: u16,
    request: &Request,
    honest: &dyn Fn(&Request) -> Response,
) -> Response {
    if request.header("range").is_some() { Response::new(status, "") } else { honest(request) }
}

fn for_outboard(
    answer: Response,
    request: &Request,
    honest: &dyn Fn(&Request) -> Response,
) -> Response {
    if request.is_outboard() { answer } else { honest(request) }
}

fn hang_up() -> Response {
    Response { framing: Framing::Raw, ..Response::default() }
}

const HOSTS: &[(&str, Bend)] = &[
    ("speaks HTTP/1.0", |it, honest| raw("HTTP/1.0 200 OK\r\n\r\n", it, honest)),
    ("ends lines with LF", |it, honest| {
        raw("HTTP/1.1 200 OK\nContent-Length: LEN\n\n", it, honest)
    }),
    ("gives no reason", |it, honest| {
        raw("HTTP/1.1 200\r\nContent-Length: LEN\r\n\r\n", it, honest)
    }),
    ("folds a header", |it, honest| raw("HTTP/1.1 200 OK\r\nA: b\r\n\tc\r\n\r\n", it, honest)),
    ("has a space before a colon", |it, honest| {
        raw("HTTP/1.1 200 OK\r\nA : b\r\n\r\n", it, honest)
    }),
    ("has an odd header name", |it, honest| raw("HTTP/1.1 200 OK\r\nA (b): é\r\n\r\n", it, honest)),
    ("states the length twice", |it, honest| {
        raw("HTTP/1.1 200 OK\r\nContent-Length: LEN\r\nContent-Length: LEN\r\n\r\n", it, honest)
    }),
    ("states too great a length", |it, honest| {
        raw("HTTP/1.1 200 OK\r\nContent-Length: 9LEN\r\n\r\n", it, honest)
    }),
    ("sends early hints", |it, honest| {
        raw("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", it, honest)
    }),
    ("lacks the last chunk", |it, honest| {
        let len = honest(&it.with_range(None)).body.len();
        raw(
            &format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{len:x}\r\n"),
            it,
            honest,
        )
    }),
    ("sends 300 headers", |it, honest| {
        (0..300).fold(honest(it), |answer, n| answer.header("x-a", n))
    }),
    ("states no length", |it, honest| Response { framing: Framing::Close, ..honest(it) }),
    ("answers 203", |it, honest| Response { status: 203, ..honest(&it.with_range(None)) }),
    ("calls a range 200", |it, honest| Response { status: 200, ..honest(it) }),
    ("calls all 206", |it, honest| honest(&it.with_range(Some(ByteRange::From(0))))),
    ("leaves out Content-Range", |it, honest| Response { headers: vec![], ..honest(it) }),
    ("states the range and sends all", |it, honest| Response {
        body: honest(&it.with_range(None)).body,
        ..honest(it)
    }),
    ("sends ranges a byte late", |it, honest| {
        let late = it
            .range()
            .and_then(ByteRange::absolute)
            .map(|range| (range.start + 1..range.end).into());
        honest(&it.with_range(late))
    }),
    ("answers a range with 400", |it, honest| refusing_ranges(400, it, honest)),
    ("answers a range with 416", |it, honest| refusing_ranges(416, it, honest)),
    ("answers a range with 501", |it, honest| refusing_ranges(501, it, honest)),
    ("answers a range with 503", |it, honest| refusing_ranges(503, it, honest)),
    ("refuses long ranges", |it, honest| {
        match it.ranges(LEN).iter().any(|range| range.end - range.start > 100_000) {
            true => Response::new(403, ""),
            false => honest(it),
        }
    }),
    (
        "hangs up on a range",
        |it, honest| if it.header("range").is_some() { hang_up() } else { honest(it) },
    ),
    ("has a stale outboard", |it, honest| {
        for_outboard(Response::file(it, &Params::default().outboard(&data(LEN - 1)).0), it, honest)
    }),
    ("sends the file for any path", |it, _| Response::file(it, &data(LEN))),
    ("sends a page for the outboard", |it, honest| {
        for_outboard(Response::new(200, "<html>"), it, honest)
    }),
    ("answers 502 for the outboard", |it, honest| for_outboard(Response::new(502, ""), it, honest)),
    ("hangs up on the outboard", |it, honest| for_outboard(hang_up(), it, honest)),
    ("redirects the outboard in a loop", |it, honest| {
        for_outboard(redirect(302, it.path()), it, honest)
    }),
    ("refuses HEAD", |it, honest| {
        if it.method == "HEAD" || it.is_outboard() { Response::new(405, "") } else { honest(it) }
    }),
    ("never answers HEAD", |it, honest| match it.method == "HEAD" {
        true => Response { delay: std::time::Duration::from_secs(3600), ..honest(it) },
        false => for_outboard(Response::new(404, ""), it, honest),
    }),
    ("labels plain bytes as gzip", |it, honest| honest(it).header("content-encoding", "gzip")),
    ("wants its cookie back", |it, honest| match (it.header("cookie"), it.target.contains('?')) {
        (_, false) => {
            redirect(302, format!("{}?in", it.path())).header("set-cookie", "a=b; Path=/")
        }
        (Some("a=b"), true) => honest(it),
        _ => Response::new(403, ""),
    }),
    ("redirects 30 times", |it, honest| {
        match it.target.split_once('?').map_or(0, |(_, n)| n.parse().unwrap()) {
            30 => honest(it),
            n => redirect([301, 302, 303, 307, 308][n % 5], format!("?{}", n + 1)),
        }
    }),
    ("redirects to a name with a space", |it, honest| match it.path() {
        "/file.bin" => redirect(302, "my é.bin"),
        "/my%20%C3%A9.bin" => honest(it),
        _ => Response::new(404, ""),
    }),
];

/// The table's hosts, and those that keep a state. Each is good for one download.
fn hosts(blob: &[u8]) -> Vec<(&'static str, Host)> {
    let is_used = AtomicBool::new(false);
    let once = Host::bending(blob, move |request, honest| match &*request.method {
        _ if request.is_outboard() => Response::new(404, ""),
        "GET" if is_used.swap(true, SeqCst) => Response::new(410, ""),
        _ => honest(request),
    });
    let table = HOSTS.iter().map(|(name, bend)| (*name, Host::bending(blob, bend)));
    table.chain([("has a link for one use", once)]).collect()
}

fn arrives(program: &Program, host: &Host, blob: &[u8]) -> Result<(), String> {
    let output = program.run(&[
        "get",
        &host.url(),
        "--hash",
        &hash(blob).to_hex(),
        "--retries",
        "1",
        "-o",
        "-",
    ]);
    (output.status.success() && output.stdout == blob)
        .then_some(())
        .ok_or(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_file_arrives_from_every_odd_host() {
    let (program, blob) = (baostream!(), data(LEN));
    let results =
        hosts(&blob).into_iter().map(|(name, host)| (name, arrives(&program, &host, &blob)));
    let failures: Vec<_> = results.filter(|(_, result)| result.is_err()).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_partial_file_is_no_obstacle_where_ranges_are() {
    let (program, blob) = (baostream!(), data(LEN));
    for (name, host) in hosts(&blob).into_iter().filter(|(name, _)| name.contains("range")) {
        program.write("out.part", &blob[..100_000]);
        let output = program.run(&[
            "get",
            &host.url(),
            "--hash",
            &hash(&blob).to_hex(),
            "--retries",
            "1",
            "-o",
            "out",
        ]);
        assert!(output.status.success() && program.read("out") == blob, "{name}: {output:?}");
        std::fs::remove_file(program.path("out")).unwrap();
    }
}

#[test]
#[ignore = "needs curl"]
fn the_file_arrives_wherever_curls_is_right() {
    let (program, blob) = (baostream!(), data(LEN));
    let mut compared = 0;
    for ((name, theirs), (_, ours)) in hosts(&blob).into_iter().zip(hosts(&blob)) {
        // Its exit code is not looked at: a file with the right hash is right.
        let curl = program.other("curl", &["-sL", "-b", "", &theirs.url()]).output().unwrap();
        if curl.stdout == blob {
            assert_eq!(arrives(&program, &ours, &blob), Ok(()), "a host that {name}");
            compared += 1;
        }
    }
    assert!(compared >= HOSTS.len() - 2, "curl gets the file from only {compared} hosts");
}
