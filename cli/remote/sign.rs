//! `sign`: expiring links to private blobs.

use crate::exit::usage;
use crate::input;
use baostream_protocol::Mirror;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// Make an expiring link to one private blob, for players that cannot send headers
///
/// The link opens that blob's bytes, outboard and slices, and nothing else. Changing the server's
/// read token revokes all links.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  baostream sign https://media.example/blobs/HASH/movie.mp4 --token-file read.token --expires 6h")]
pub struct Sign {
    /// The blob's /blobs/HASH URL
    #[arg(value_parser = super::habits::Url)]
    url: Mirror,
    /// The file with the server's read token
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// How long the link works, such as 15m, 6h or 7d
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    expires: Duration,
}

impl Sign {
    pub fn run(self) -> anyhow::Result<()> {
        let mut url = self.url.url().clone();
        let is_blob = |hash: &_| {
            self.url.member().is_none()
                && self.url.data_url(*hash) == self.url.base().data_url(*hash)
        };
        let hash = self.url.hash().filter(is_blob).ok_or_else(|| {
            usage("a link opens one blob, so its URL has the form SERVER/blobs/HASH")
        })?;
        let expires = (SystemTime::UNIX_EPOCH.elapsed()? + self.expires).as_secs_f64().ceil();
        input::token(&self.token_file)?.sign(&mut url, hash, expires as u64);
        Ok(writeln!(io::stdout(), "{url}")?)
    }
}
