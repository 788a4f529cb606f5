//! Uploads, and what is left of those that fail.

use crate::*;
use baostream_harness::{Host, Response, hash};
use std::io::{Read, Write};

pub fn writable(args: &[&str]) -> (Program, Running) {
    let program = baostream!();
    program.write("token", "w");
    let server = program.serve(&[&["--store", "s", "--write-token-file", "token"], args].concat());
    (program, server)
}

fn stored_bytes(folder: &Path) -> u64 {
    files_under(folder).iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn an_acknowledged_upload_survives_a_kill_until_it_is_released() {
    let ((program, server), blob) = (writable(&[]), data(MIB));
    let response = request("POST", &format!("{}/blobs", server.origin()))
        .bearer_auth("w")
        .body(blob.clone())
        .send()
        .unwrap();
    let path = header(&response, "location").to_owned();
    assert_eq!((response.status().as_u16(), &*path), (201, &*format!("/blobs/{}", hash(&blob))));
    drop(server);

    let server = program.serve(&["--store", "s", "--write-token-file", "token"]);
    let url = server.origin() + &path;
    assert!(fetch(&url).bytes().unwrap() == blob);
    assert_eq!(request("DELETE", &url).bearer_auth("w").send().unwrap().status(), 204);
    program.ok(&["store", "gc", "--store", "s"]);
    assert_eq!(fetch(&url).status(), 404);
}

#[test]
fn an_answer_says_that_the_connection_closes_exactly_if_the_body_was_left_unread() {
    let (_program, server) = writable(&[]);
    let head_of_answer = |token: &str, body: &[u8]| {
        let mut socket = std::net::TcpStream::connect(&server.origin()["http://".len()..]).unwrap();
        let head = format!(
            "POST /blobs HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: 4\r\n\r\n"
        );
        socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let lines = std::io::BufRead::lines(std::io::BufReader::new(socket)).map(Result::unwrap);
        Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
    };
    assert!(head_of_answer("wrong", b"ha").contains("connection: close"));
    assert!(!head_of_answer("w", b"half").contains("connection: close"));
}

#[test]
fn a_mismatched_oversized_stalled_or_aborted_upload_leaves_nothing() {
    let (program, server) = writable(&["--max-upload-size", "8M", "--stall-timeout", "5s"]);
    let (before, blob) = (stored_bytes(&program.path("s")), data(6 * MIB));
    let path = format!("/blobs/{}", hash(&blob));
    let response = request("PUT", &(server.origin() + &path))
        .bearer_auth("w")
        .body(flipped(&blob, 5))
        .send()
        .unwrap();
    assert_eq!(response.status(), 422);

    let start = |framing: &str, body: &[u8]| {
        let mut socket = limits::connect(&server);
        write!(socket, "PUT {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer w\r\n{framing}")
            .unwrap();
        socket.write_all(body).unwrap();
        socket
    };
    let status = |mut socket: std::net::TcpStream| {
        let mut line = [0; 12];
        socket.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).into_owned()
    };
    assert_eq!(status(start("content-length: 9000000\r\n\r\n", b"")), "413");
    assert_eq!(
        status(start("transfer-encoding: chunked\r\n\r\n900000\r\n", &vec![0; 8 * MIB + 1])),
        "413"
    );
    assert_eq!(status(start("content-length: 7000000\r\n\r\n", &blob)), "408");
    drop(start("content-length: 7000000\r\n\r\n", &blob));
    eventually("all five have ended", || server.log().matches("method=PUT").count() == 5);
    eventually("nothing is left", || stored_bytes(&program.path("s")) == before);
    assert_eq!(program.text(&["store", "ls", "--store", "s"]), "");
}

#[test]
fn a_write_whose_condition_is_false_changes_nothing() {
    let ((_program, server), blob) = (writable(&[]), data(1000));
    let url = format!("{}/blobs/{}", server.origin(), hash(&blob));
    let etag = format!("\"{}\"", hash(&blob));
    for (method, condition, value, status, is_there) in [
        ("PUT", "if-match", "*", 412, false),
        ("DELETE", "if-match", "*", 404, false),
        ("PUT", "if-none-match", "*", 201, true),
        ("PUT", "if-none-match", "*", 412, true),
        ("PUT", "if-match", &etag, 201, true),
        ("POST", "if-match", "\"other\"", 412, true),
        ("DELETE", "if-match", "\"other\"", 412, true),
        ("DELETE", "if-match", &format!("W/{etag}"), 412, true),
        ("DELETE", "if-none-match", &etag, 412, true),
        ("DELETE", "if-match", &format!("\"other\", {etag}"), 204, false),
    ] {
        let body = if method == "PUT" { blob.clone() } else { Vec::new() };
        let write = request(method, &url).bearer_auth("w").header(condition, value).body(body);
        assert_eq!(write.send().unwrap().status(), status, "{method} {condition}: {value}");
        assert_eq!(fetch(&url).status().is_success(), is_there, "{method} {condition}: {value}");
    }
}

#[test]
fn a_sender_that_reads_only_when_it_has_sent_all_still_learns_why_it_was_refused() {
    let (_program, server) = writable(&[]);
    let (mut socket, mut answer) = (limits::connect(&server), String::new());
    write!(socket, "POST /blobs HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n", 16 * MIB)
        .unwrap();
    socket.write_all(&vec![0; 16 * MIB]).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 401") && answer.contains("write token"), "{answer}");
}

#[test]
fn push_says_why_it_was_refused() {
    let (program, server) = writable(&["--max-upload-size", "1M"]);
    program.write("large", data(20 * MIB));
    assert!(program.fails(1, &["push", "large", &server.origin()]).contains("write token"));
    assert!(
        program
            .fails(1, &["push", "large", &server.origin(), "--token-file", "token"])
            .contains("at most 1048576")
    );
    program.write("small", "small");
    let closed = program.serve(&["small"]);
    assert!(
        program
            .fails(1, &["push", "small", &closed.origin(), "--token-file", "token"])
            .contains("writes are off")
    );
}

#[test]
fn a_push_does_not_rest_on_a_file_that_the_server_has_in_place() {
    let (program, blob) = (baostream!(), data(MIB));
    ["theirs", "ours"].iter().for_each(|name| program.write(name, &blob));
    program.write("token", "w");
    let server = program.serve(&["theirs", "--store", "s", "--write-token-file", "token"]);
    program.ok(&["push", "ours", &server.origin(), "--token-file", "token"]);
    program.write("theirs", "edited");
    assert!(fetch(&server.url).bytes().unwrap() == blob);
}

#[test]
fn push_believes_only_a_servers_own_answer() {
    let (program, host) =
        (baostream!(), Host::start(|_| Response::new(200, "<html>Welcome</html>")));
    program.write("file", "content");
    assert!(program.fails(1, &["push", "file", &host.origin()]).contains("baostream server"));
}

#[test]
fn push_gives_up_on_a_silent_server_but_not_on_its_own_rate_limit() {
    let (program, server) = writable(&[]);
    program.write("file", data(300_000));
    let flags = ["--token-file", "token", "--timeout", "2", "--retries", "1"];
    program.ok(&[&["push", "file", &server.origin(), "--limit-rate", "100k"][..], &flags].concat());

    program.write("small", "small");
    let silent = Host::start(|request| match request.header("upload-length") {
        Some(_) => Response::new(404, ""),
        None => Response { delay: std::time::Duration::MAX, ..Response::default() },
    });
    assert!(
        program
            .fails(4, &[&["push", "small", &silent.origin()][..], &flags].concat())
            .contains("stalled")
    );
}

#[test]
fn push_waits_while_a_slow_link_drains_the_systems_buffers() {
    let (program, server) = writable(&[]);
    program.write("file", data(2_000_000));
    let link = baostream_harness::Relay::new(server.origin(), std::time::Duration::ZERO, 400_000);
    let flags = ["--token-file", "token", "--timeout", "3", "--retries", "0"];
    program.ok(&[&["push", "file", &link.origin()][..], &flags].concat());
}
