//! The body of an upload that says that it is a patch.

#![no_main]

use baostream_blob::{Layers, Patch, block_on, gather};
use baostream_protocol::patch::Step;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use std::sync::Arc;

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &[u8])| {
    let (len, part_len, body) = input;
    if let Ok((step, size)) = Step::parse(body) {
        assert_eq!(step.to_bytes(), body[..size]);
    }
    let parts = body.chunks(usize::from(part_len) + 1).map(|part| Ok(Bytes::copy_from_slice(part)));
    let parts = stream::iter(Vec::from_iter(parts)).boxed();
    let patch = Patch { len: len.into(), memory: 1 << 20 };
    if let Ok(bytes) = block_on(gather(patch.apply(parts, Arc::new(Layers::default())))) {
        assert_eq!(bytes.len(), usize::from(len));
    }
});
