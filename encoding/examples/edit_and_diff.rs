//! Follows an edit by hashing only what changed, then finds it again from the trees.
//!
//! Run it with `cargo run --example edit_and_diff`.

use baostream_encoding::{Encoding, Params, Ranges};
use std::io::{self, Write};

fn main() -> io::Result<()> {
    let params = Params::default();
    let old = vec![0; 16 << 20];
    let (old_outboard, old_root) = params.outboard(&old);

    let (mut new, mut outboard) = (old.clone(), old_outboard.clone());
    new[5_000_000..5_000_005].copy_from_slice(b"hello");
    new.extend_from_slice(b"and an append, which need not be listed");
    let root = params.update(&new, &mut outboard, &Ranges::span(5_000_000, 5))?;
    assert_eq!(root.hash(), blake3::hash(&new));

    let before = Encoding::outboard(params, &old, &old_outboard)?;
    let after = Encoding::outboard(params, &new, &outboard)?;
    let changed = before.diff(old_root.hash(), &after, root.hash())?;
    writeln!(io::stdout(), "the hash is now {}\nthese groups differ: {changed:?}", root.hash())
}
