//! Prints a verified range of a file that has its outboard beside it.
//!
//! Run it with `cargo run --example read_range -- HASH FILE START COUNT`, after
//! `baostream publish FILE`.

use baostream_encoding::{Decoder, Params};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [hash, path, start, count] = &arguments[..] else {
        return Err("usage: read_range HASH FILE START COUNT".into());
    };
    let (data, outboard) = (File::open(path)?, File::open(format!("{path}.obao"))?);
    let mut decoder = Decoder::outboard(Params::default(), hash.parse()?, data, outboard);
    decoder.seek(SeekFrom::Start(start.parse()?))?;
    io::copy(&mut decoder.take(count.parse()?), &mut io::stdout())?;
    Ok(())
}
