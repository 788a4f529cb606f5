//! A build cache: the output of each step is kept under the hash of its input, within a quota.
//!
//! `cargo run -p baostream-store --example build_cache`

use baostream_store::{Error, blocking::Store};
use bytes::Bytes;
use std::io::Write;

/// Returns the output for `source`, and whether the cache had it.
fn build(cache: &Store, source: &str) -> Result<(Bytes, bool), Box<dyn std::error::Error>> {
    let key = format!("compile {}", baostream_blob::Blob::from_bytes(source.to_owned()).hash());
    match cache.resolve(&key).and_then(|hash| cache.get(hash)) {
        Ok(output) => return Ok((output, true)),
        // It was never built, it has been evicted, or the disk has damaged it.
        Err(Error::UnknownName(_) | Error::NotFound(_) | Error::Damaged { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    let output = source.to_uppercase().repeat(10_000);
    let mut writer = cache.with_name(&key)?.writer();
    writer.write_all(output.as_bytes())?;
    writer.commit()?;
    Ok((output.into(), false))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let store = baostream_store::Store::builder().quota(1 << 20).open_blocking(&folder)?;
    let cache = store.evictable()?;

    let (built, was_cached) = build(&cache, "fn main() {}")?;
    assert!(!was_cached);
    assert_eq!(build(&cache, "fn main() {}")?, (built, true));
    println!("the second build came from the cache");

    for number in 0..20 {
        build(&cache, &format!("fn f{number}() {{}}"))?;
    }
    assert!(!build(&cache, "fn main() {}")?.1);
    println!(
        "twenty other builds pushed it out; the cache has {} bytes",
        store.usage()?.cached_bytes
    );
    Ok(())
}
