//! The routes that move many small blobs in one request.

use crate::uploads::writable;
use crate::*;
use baostream_harness::hash;
use baostream_protocol::batch::{self, Reader};

fn post(origin: &str, route: &str, body: impl Into<Vec<u8>>) -> RequestBuilder {
    request("POST", &format!("{origin}/batch/{route}")).body(body.into())
}

fn records(blobs: &[Vec<u8>]) -> Vec<u8> {
    let header = |blob: &[u8]| batch::header(hash(blob), Some(blob.len() as u64));
    blobs.iter().flat_map(|blob| [&header(blob)[..], blob].concat()).collect()
}

fn list(blobs: &[Vec<u8>]) -> String {
    batch::write_list(blobs.iter().map(|blob| hash(blob)))
}

/// What the server sends of each blob, in order.
fn get_all(origin: &str, blobs: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
    let response = post(origin, "get", list(blobs)).bearer_auth("r").send().unwrap();
    assert_eq!(header(&response, "content-type"), batch::MEDIA_TYPE);
    assert_eq!(header(&response, "access-control-allow-origin"), "*");
    let mut reader = Reader::default();
    reader.push(&response.bytes().unwrap());
    let next = |blob: &Vec<u8>| {
        let record = reader.next_record().unwrap().unwrap();
        assert_eq!(record.hash, hash(blob));
        record.bytes.map(Vec::from)
    };
    let sent = blobs.iter().map(next).collect();
    assert_eq!(reader.finish(), Ok(()));
    sent
}

#[test]
fn a_batch_comes_in_order_from_an_origin_and_an_edge_without_what_is_missing_or_large() {
    let program = baostream!();
    let sizes = (0..100).chain((0..6).map(|less| MIB - less)).chain([MIB + 1, 70_000]);
    let mut blobs: Vec<_> = sizes.map(data).collect();
    blobs.iter().for_each(|blob| program.write(format!("site/{}", blob.len()), blob));
    let mut expected: Vec<_> =
        blobs.iter().map(|blob| Some(blob.clone()).filter(|blob| blob.len() <= MIB)).collect();
    blobs.extend([b"missing".to_vec(), data(5)]);
    expected.extend([None, Some(data(5))]);

    let origin = program.serve(&["site"]);
    let edge = program.serve(&["--upstream", &origin.origin()]);
    assert!(get_all(&origin.origin(), &blobs) == expected);
    assert!(get_all(&edge.origin(), &blobs) == expected);
    assert!(get_all(&origin.origin(), &[]).is_empty());
    let cut_off = program.serve(&["--upstream", DOWN]);
    assert_eq!(post(&cut_off.origin(), "get", list(&blobs)).send().unwrap().status(), 503);
}

#[test]
fn a_batch_needs_its_token_and_is_refused_past_a_limit() {
    let program = baostream!();
    ["r", "w"].iter().for_each(|token| program.write(token, token));
    let tokens = ["--read-token-file", "r", "--write-token-file", "w"];
    let server =
        program.serve(&[&["--store", "s", "--max-upload-size", "1k"], &tokens[..]].concat());
    let (blob, many) = (vec![data(9)], vec![data(9); batch::MAX_HASHES + 1]);
    for (route, token, body, status) in [
        ("get", "x", list(&blob).into_bytes(), 401),
        ("keep", "r", list(&blob).into(), 401),
        ("put", "r", records(&blob), 401),
        ("get", "r", b"hello".into(), 400),
        ("get", "r", list(&many).into(), 413),
        ("keep", "w", list(&many).repeat(2).into(), 413),
        ("put", "w", records(&many), 413),
        ("put", "w", records(&[data(2000)]), 413),
        ("put", "w", batch::header(hash(b""), Some(MIB as u64 + 1)).into(), 413),
        ("put", "w", batch::header(hash(b""), None).into(), 400),
        ("put", "w", records(&blob)[..45].into(), 400),
        ("put", "w", flipped(&records(&blob), 45), 422),
    ] {
        let response = post(&server.origin(), route, body).bearer_auth(token).send().unwrap();
        assert_eq!(response.status(), status, "{route}: {}", response.text().unwrap());
    }
    assert_eq!(program.text(&["store", "ls", "--store", "s"]), "");
}

#[test]
fn an_acknowledged_batch_survives_a_kill_and_rot_costs_only_its_blob() {
    let (program, server) = writable(&[]);
    let blobs: Vec<_> = (0..50).chain((0..9).map(|less| MIB - less)).map(data).collect();
    let send = |origin: &str, route, body: Vec<u8>| {
        post(origin, route, body).bearer_auth("w").send().unwrap().text().unwrap()
    };
    assert_eq!(send(&server.origin(), "put", records(&blobs[2..])), r#"{"stored":57}"#);
    drop(server);

    let server = program.serve(&["--store", "s", "--write-token-file", "token"]);
    assert_eq!(send(&server.origin(), "keep", list(&blobs).into()), list(&blobs[..2]));
    program.write(format!("s/blobs/{}", hash(&blobs[50])), flipped(&blobs[50], 900_000));
    let sent = get_all(&server.origin(), &blobs);
    let missing = sent.iter().enumerate().filter(|(_, blob)| blob.is_none());
    assert_eq!(Vec::from_iter(missing.map(|(number, _)| number)), [0, 1, 50]);
}

#[test]
fn push_sends_a_folder_in_a_few_requests_and_then_only_what_has_changed() {
    let (program, server) = writable(&[]);
    let mut blobs: Vec<_> = (0..2000).map(|n| format!("file {n}").into_bytes()).collect();
    blobs.push(data(MIB));
    blobs.iter().enumerate().for_each(|(n, blob)| program.write(format!("site/{n}"), blob));
    program.write("site/large", data(MIB + 1));
    let push = |flags: &[&str]| {
        let args = ["push", "site", &server.origin(), "--token-file", "token", "--json"];
        let pushed = json(&program.ok(&[&args, flags].concat()));
        ["sent", "present"].map(|key| pushed[key].as_u64().unwrap())
    };
    assert_eq!(push(&[]), [2003, 0]);
    // The list before and after, two batches, and two each for the large file and the directory.
    eventually("all are logged", || server.log().matches("method=").count() == 8);
    assert!(get_all(&server.origin(), &blobs).into_iter().flatten().eq(blobs));
    program.write("site/7", "changed");
    assert_eq!(push(&[]), [2, 2001]);
    assert_eq!(push(&["--force"]), [2003, 0]);
}
