//! The arguments that name a remote blob, and say how to reach it.

use crate::exit::usage;
use crate::input;
use baostream_client::{Client, Hash, Mirror};
use baostream_protocol::parse_hash;
use std::{num::NonZeroU64, path::PathBuf, time::Duration};

#[derive(clap::Args)]
pub struct Location {
    /// Where the blob is: a baostream URL, or a file on a static host
    #[arg(value_name = "URL")]
    pub url: Mirror,
    /// Its BLAKE3 hash, unless the URL has it in /blobs/HASH or #blake3=HASH
    #[arg(long, value_parser = parse_hash)]
    pub hash: Option<Hash>,
}

impl Location {
    /// This URL and `others`, with the hash that they name, if they name one.
    pub fn with(&self, others: &[Mirror]) -> anyhow::Result<(Vec<Mirror>, Option<Hash>)> {
        let mirrors = [std::slice::from_ref(&self.url), others].concat();
        let hash =
            Mirror::agreed_hash(self.hash, &mirrors).map_err(|error| usage(error.to_string()))?;
        Ok((mirrors, hash))
    }
}

pub fn no_hash() -> anyhow::Error {
    usage(
        "nothing can be verified without a hash; give the file's BLAKE3 hash, from someone you trust, \
         with --hash HEX or as URL#blake3=HEX",
    )
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Send the bearer token in this file, to the first URL's origin only
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send this header, to the first URL's origin only
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Transfer at most this many bytes a second, such as 500k or 2M
    #[arg(long, value_name = "RATE", value_parser = input::rate)]
    limit_rate: Option<NonZeroU64>,
    /// Give up a request that moves less than 16 KiB in this time
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = input::duration)]
    timeout: Duration,
    /// Try a mirror again this often, counted since it last made progress
    #[arg(long, value_name = "N", default_value_t = 5)]
    retries: u32,
}

impl Connection {
    pub fn client(&self) -> anyhow::Result<Client> {
        let mut builder = Client::builder().timeout(self.timeout).retries(self.retries);
        for header in &self.header {
            // The header may be a secret, so the message does not repeat it.
            let (name, value) = header
                .split_once(':')
                .ok_or_else(|| usage("--header is written \"Name: value\""))?;
            builder = builder.header(name.trim(), value.trim());
        }
        if let Some(path) = &self.token_file {
            builder = builder.token(&input::token(path)?);
        }
        if let Some(path) = &self.cacert {
            builder = builder.trust(input::file(path)?);
        }
        if let Some(rate) = self.limit_rate {
            builder = builder.limit_rate(rate);
        }
        Ok(builder.build()?)
    }
}
