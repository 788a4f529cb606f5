//! A stateful hash object on the keyed mode, for a protocol's transcript.
//!
//! Run it with `cargo run --example stateful_hash`.

use baostream_encoding::{Mode, OutputReader};
use std::io::{self, Write};

struct StatefulHash(blake3::Hasher);

impl StatefulHash {
    /// The key starts as the hash of a label that names the protocol.
    fn new(label: &str) -> Self {
        Self(Mode::keyed(blake3::hash(label.as_bytes()).as_bytes()).hasher())
    }

    /// Adjacent calls join their input. A ratchet between them keeps it apart.
    fn absorb(&mut self, input: &[u8]) {
        self.0.update(input);
    }

    /// Re-keys with the first 32 bytes of output, so the past cannot be recovered.
    fn ratchet(&mut self) {
        self.0 = Mode::keyed(self.0.finalize().as_bytes()).hasher();
    }

    /// Output of any length. It skips the first block, which holds the next key.
    fn squeeze(self) -> OutputReader {
        let mut output = self.0.finalize_xof();
        output.set_position(64);
        output
    }
}

fn main() -> io::Result<()> {
    let mut transcript = StatefulHash::new("example handshake v1");
    for message in ["client hello", "server hello"] {
        transcript.absorb(message.as_bytes());
        transcript.ratchet();
    }
    let mut output = transcript.squeeze();
    for side in ["client", "server"] {
        let mut key = [0; 32];
        output.fill(&mut key);
        writeln!(io::stdout(), "{side} key: {}", blake3::Hash::from(key))?;
    }
    Ok(())
}
