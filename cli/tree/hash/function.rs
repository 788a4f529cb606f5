//! The hash functions, and the flags that set their parameters.

use super::blake2_tree::{self, Shape};
use super::line::Algorithm;
use crate::exit::usage;
use crate::tree::files::Input;
use crate::tree::key::{self, Key};
use anyhow::{Context, Result};
use baostream_encoding::{Mode, Params};
use data_encoding::{DecodeError, HEXLOWER_PERMISSIVE};
use std::io::{self, BufReader, Cursor, Read, Write};

#[derive(clap::Args)]
#[group(id = "function")]
pub struct Arguments {
    /// The hash function
    #[arg(long, value_enum, ignore_case = true, default_value = "blake3")]
    algo: Algorithm,
    /// The hash's length: in bytes for BLAKE3 [default: 32], in bits for BLAKE2
    /// [default: the maximum]
    #[arg(short, long, value_name = "LEN")]
    length: Option<u64>,
    /// Start at this byte of BLAKE3's extended output [default: 0]
    #[arg(long, value_name = "OFFSET")]
    seek: Option<u64>,
    /// Like --key-file, but read the key from standard input
    #[arg(long, conflicts_with_all = ["key_file", "derive_key"])]
    keyed: bool,
    #[command(flatten)]
    key: Key,
    /// The salt for blake2b (up to 16 bytes) or blake2s (up to 8 bytes)
    #[arg(long, value_name = "HEX", value_parser = parse_hex)]
    salt: Option<Box<[u8]>>,
    /// The personalisation string for blake2b (up to 16 bytes) or blake2s (up to 8 bytes)
    #[arg(long, value_name = "TEXT")]
    personal: Option<String>,
    /// Like --personal, but in hex
    #[arg(long, value_name = "HEX", value_parser = parse_hex, conflicts_with = "personal")]
    personal_hex: Option<Box<[u8]>>,
    #[command(flatten)]
    tree: blake2_tree::Arguments,
}

fn parse_hex(text: &str) -> Result<Box<[u8]>, DecodeError> {
    HEXLOWER_PERMISSIVE.decode(text.as_bytes()).map(Into::into)
}

/// A hash function with parameters that it accepts.
pub struct Function {
    pub algorithm: Algorithm,
    /// The output's length in bytes, if one was asked for.
    pub asked_length: Option<u64>,
    mode: Mode,
    seek: u64,
    key: Vec<u8>,
    salt: Vec<u8>,
    personal: Vec<u8>,
    tree: Option<Shape>,
}

impl Arguments {
    pub fn build(&self) -> Result<Function> {
        let algorithm = self.algo;
        let name = self.algo.name();
        let key_file = self.key.key_file.clone().or(self.keyed.then(|| "-".into()));
        let personal = self.personal.as_deref().map(str::as_bytes).or(self.personal_hex.as_deref());
        let mut function = Function {
            algorithm,
            asked_length: self.length,
            mode: Mode::PLAIN,
            seek: self.seek.unwrap_or(0),
            key: Vec::new(),
            salt: self.parameter("salt", self.salt.as_deref())?,
            personal: self.parameter("personalisation", personal)?,
            tree: self.tree.shape(algorithm)?,
        };
        if algorithm == Algorithm::Blake3 {
            if function.seek.checked_add(function.length()).is_none() {
                return Err(usage("--seek and --length reach past 2^64, where the output ends"));
            }
            function.mode =
                Key { key_file, derive_key: self.key.derive_key.clone() }.mode("-".as_ref())?;
            return Ok(function);
        }
        if self.seek.is_some() || self.key.derive_key.is_some() {
            return Err(usage(format!("--seek and --derive-key are for BLAKE3, not {name}")));
        }
        let most = algorithm.default_length();
        function.asked_length = match self.length {
            None | Some(0) => None,
            Some(bits) if bits.is_multiple_of(8) && bits / 8 <= most => Some(bits / 8),
            Some(_) => {
                let rule = format!("a multiple of 8, and at most {}", most * 8);
                return Err(usage(format!("--length for {name} is in bits: {rule}")));
            }
        };
        if let Some(path) = key_file {
            function.key = key::read(&path, "-".as_ref())?;
            let len = function.key.len() as u64;
            if !(1..=most).contains(&len) {
                return Err(usage(format!(
                    "a {name} key has 1 to {most} bytes, and this has {len}"
                )));
            }
        }
        Ok(function)
    }

    /// Checks a salt or a personalisation, which have the same limit.
    fn parameter(&self, what: &str, bytes: Option<&[u8]>) -> Result<Vec<u8>> {
        let Some(bytes) = bytes else { return Ok(Vec::new()) };
        let name = self.algo.name();
        let len = bytes.len();
        let most = match self.algo {
            Algorithm::Blake2b => blake2b_simd::SALTBYTES,
            Algorithm::Blake2s => blake2s_simd::SALTBYTES,
            _ => return Err(usage(format!("{name} takes no {what}; blake2b and blake2s do"))),
        };
        if len > most {
            return Err(usage(format!(
                "a {name} {what} has at most {most} bytes, and this has {len}"
            )));
        }
        Ok(bytes.to_vec())
    }
}

impl Function {
    /// The output's length in bytes.
    pub fn length(&self) -> u64 {
        self.asked_length.unwrap_or(self.algorithm.default_length())
    }

    /// `length` bytes of output for all of `input`.
    pub fn digest(&self, input: &Input, length: u64) -> Result<Box<dyn Read>> {
        self.compute(input, length).with_context(|| format!("cannot hash {input}"))
    }

    fn compute(&self, input: &Input, length: u64) -> Result<Box<dyn Read>> {
        // The four BLAKE2 variants have the same methods, but no trait in common.
        macro_rules! blake2 {
            ($params:expr) => {{
                let state = $params.hash_length(length as usize).key(&self.key).to_state();
                Box::new(Cursor::new(absorb(state, input)?.finalize().as_bytes().to_vec()))
            }};
        }
        macro_rules! plain_or_tree {
            ($library:ident) => {{
                let mut params = $library::Params::new();
                params.key(&self.key).salt(&self.salt).personal(&self.personal);
                match self.tree {
                    Some(tree) => {
                        Box::new(Cursor::new(tree.hash(&params, length as usize, input)?))
                    }
                    None => blake2!(params),
                }
            }};
        }
        Ok(match self.algorithm {
            Algorithm::Blake2b => plain_or_tree!(blake2b_simd),
            Algorithm::Blake2s => plain_or_tree!(blake2s_simd),
            Algorithm::Blake2bp => blake2!(blake2b_simd::blake2bp::Params::new()),
            Algorithm::Blake2sp => blake2!(blake2s_simd::blake2sp::Params::new()),
            Algorithm::Blake3 => {
                let params = Params::default().with_mode(self.mode);
                let mut output = match input.is_large() {
                    true => input.read_with(|file| params.hash_file(file))?.xof(),
                    false => absorb(self.mode.hasher(), input)?.finalize_xof(),
                };
                output.set_position(self.seek);
                Box::new(output.take(length))
            }
        })
    }
}

fn absorb<W: Write>(mut state: W, input: &Input) -> Result<W> {
    let capacity = if input.size().is_some() && !input.is_large() { 16 << 10 } else { 128 << 10 };
    let reader = input.bar().wrap_read(&input.file);
    io::copy(&mut BufReader::with_capacity(capacity, reader), &mut state)?;
    input.check_unchanged().map(|()| state)
}
