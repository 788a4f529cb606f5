//! Verified streaming under a MAC: a slice is checked as it arrives, and a forged
//! byte never comes out.
//!
//! Run it with `cargo run --example keyed_stream`.

use baostream_encoding::{Encoding, Mode, Params, Ranges, Verifier};
use std::io::{self, Write};

fn main() -> io::Result<()> {
    let key = blake3::derive_key("baostream example 2026 stream key", b"a shared secret");
    let params = Params::default().with_mode(Mode::keyed(&key));
    let blob = vec![42; 1 << 20];
    let (outboard, root) = params.outboard(&blob);

    let ranges: Ranges = [0..100, 500_000..600_000].into_iter().collect();
    let mut slice = Vec::new();
    Encoding::outboard(params, &blob, &outboard)?.slice(&ranges, params.group(), &mut slice)?;
    let mut forged = slice.clone();
    forged[50_000] ^= 1;

    for (name, stream) in [("honest", slice), ("forged", forged)] {
        let mut verifier = Verifier::new(params, root.hash(), &ranges);
        let mut received = 0;
        let result = stream
            .chunks(1500)
            .try_for_each(|packet| {
                verifier.feed(packet, |_, bytes| received += bytes.len()).map(drop)
            })
            .and_then(|()| verifier.finish());
        let outcome = result.map_or_else(|error| error.to_string(), |()| "the end".into());
        writeln!(io::stdout(), "{name}: {received} verified bytes, then {outcome}")?;
    }
    Ok(())
}
