//! BLAKE2's tree mode: its flags, and the hashing of a file or a pipe.

mod levels;
mod nodes;

use super::line::Algorithm;
use crate::exit::usage;
use crate::input;
use crate::tree::files::Input;
use anyhow::Result;
use levels::Levels;
use nodes::Blake2;
use std::io::{self, Read};

/// How much of a pipe is hashed at a time. Only the leaves of one window run in parallel.
const WINDOW: u64 = 8 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "BLAKE2 trees")]
#[group(id = "blake2_tree")]
pub struct Arguments {
    /// Hash as a tree with this many children for each parent: 2 to 255, or 0 for unlimited
    /// [default: 2]
    #[arg(long, value_name = "NUM")]
    fanout: Option<u64>,
    /// Hash as a tree with leaves of this size, which must be under 4G [default: 4k]
    #[arg(long, value_name = "SIZE", value_parser = input::size)]
    leaf_size: Option<u64>,
    /// Limit the tree to this many levels, counting the leaves and the root: 2 to 255
    /// [default: 255]
    #[arg(long, value_name = "NUM")]
    max_depth: Option<u64>,
    /// The length of each hash below the root, in bytes [default: 64 for blake2b, 32 for blake2s]
    #[arg(long, value_name = "BYTES")]
    inner_length: Option<u64>,
}

/// The fields of the parameter block that describe a tree.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    fanout: u8,
    leaf_size: u32,
    max_depth: u8,
    inner_length: u8,
}

impl Arguments {
    /// The tree that was asked for, if any.
    pub fn shape(&self, algorithm: Algorithm) -> Result<Option<Shape>> {
        let is_on = self.fanout.is_some() || self.leaf_size.is_some();
        if !is_on && self.max_depth.is_none() && self.inner_length.is_none() {
            return Ok(None);
        }
        let name = algorithm.name();
        let most = algorithm.default_length();
        if !matches!(algorithm, Algorithm::Blake2b | Algorithm::Blake2s) {
            return Err(usage(format!(
                "{name}'s tree is fixed; --fanout, --leaf-size, --max-depth and --inner-length \
                 need --algo blake2b or --algo blake2s"
            )));
        }
        if !is_on {
            return Err(usage(
                "--max-depth and --inner-length describe a tree; add --fanout or --leaf-size",
            ));
        }
        let no_tree = "for plain hashing leave out the tree's flags";
        let fanout = match self.fanout.unwrap_or(2) {
            fanout @ (0 | 2..=255) => fanout as u8,
            _ => return Err(usage(format!("--fanout is 2 to 255, or 0 for unlimited; {no_tree}"))),
        };
        let leaf_size = match u32::try_from(self.leaf_size.unwrap_or(4096)) {
            Ok(size @ 1..) => size,
            _ => return Err(usage(format!("--leaf-size is 1 to {} bytes; {no_tree}", u32::MAX))),
        };
        let Ok(max_depth @ 2..) = u8::try_from(self.max_depth.unwrap_or(255)) else {
            return Err(usage("--max-depth is 2 to 255, since it counts the leaves and the root"));
        };
        let inner_length = self.inner_length.unwrap_or(most);
        if !(1..=most).contains(&inner_length) {
            return Err(usage(format!("--inner-length for {name} is in bytes: 1 to {most}")));
        }
        Ok(Some(Shape { fanout, leaf_size, max_depth, inner_length: inner_length as u8 }))
    }
}

impl Shape {
    /// The root's hash, of `length` bytes. `params` has the key, salt and personalisation.
    pub fn hash(self, params: &impl Blake2, length: usize, input: &Input) -> Result<Vec<u8>> {
        let levels = Levels::new(params, self, length);
        if input.is_large() {
            return input.read_with(|file| levels.finish(&file));
        }
        let hash = hash_stream(levels, input.bar().wrap_read(&input.file), WINDOW)?;
        input.check_unchanged().map(|()| hash)
    }
}

/// Reads each window while the one before it is hashed.
fn hash_stream(
    mut levels: Levels<impl Blake2>,
    mut reader: impl Read + Send,
    window: u64,
) -> io::Result<Vec<u8>> {
    let mut fill = |buffer: &mut Vec<u8>| {
        buffer.clear();
        reader.by_ref().take(window).read_to_end(buffer)
    };
    let mut current = Vec::new();
    let mut next = Vec::new();
    fill(&mut current)?;
    while current.len() as u64 == window {
        let (read, hashed) = rayon::join(|| fill(&mut next), || levels.update(&current));
        read.and(hashed)?;
        std::mem::swap(&mut current, &mut next);
    }
    levels.finish(&current)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_a_stream_is_cut_into_windows_makes_no_difference() {
        let params = blake2s_simd::Params::new();
        let data = baostream_harness::data(300);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let shape = Shape {
                fanout: [0, 2, 3, 5][random.usize(..4)],
                leaf_size: random.u32(1..40),
                max_depth: [2, 3, 4, 255][random.usize(..4)],
                inner_length: random.u8(1..=32),
            };
            let data = &data[..random.usize(..100)];
            let window = random.u64(1..50);
            let levels = || Levels::new(&params, shape, 20);
            assert_eq!(
                hash_stream(levels(), data, window).unwrap(),
                levels().finish(&data).unwrap(),
                "{shape:?}, {} bytes in windows of {window}",
                data.len()
            );
        }
    }
}
