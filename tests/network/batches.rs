//! The routes that move many small blobs in one request.

use crate::*;
use baostream_encoding::Hash;
use baostream_harness::hash;
use baostream_protocol::batch::{self, Reader};

fn post(origin: &str, route: &str, body: impl Into<Vec<u8>>) -> RequestBuilder {
    request("POST", &format!("{origin}/batch/{route}")).body(body.into())
}

fn hash_of(blob: &[u8]) -> Hash {
    hash(blob).to_string().parse().unwrap()
}

fn list(blobs: &[Vec<u8>]) -> String {
    batch::write_list(blobs.iter().map(|blob| hash_of(blob)))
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
        assert_eq!(record.hash, hash_of(blob));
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
    blobs.iter().for_each(|blob| _ = program.write(&format!("site/{}", blob.len()), blob));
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
