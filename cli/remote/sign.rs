//! `sign`: expiring links to private blobs and directories.

use crate::exit::usage;
use crate::input;
use crate::output;
use baostream_protocol::{DirectoryLink, Mirror};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// Make an expiring link to a private blob or directory, for players that cannot send headers
///
/// A link to a blob opens its bytes, outboard and slices. One to a directory opens its members too,
/// so that a playlist's relative URLs work. Changing the read token revokes all its links.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream sign https://media.example/blobs/HASH/movie.mp4 --token-file read.token --expires 6h
  baostream sign https://media.example/dirs/HASH/index.m3u8 --token-file read.token --expires 6h
  baostream sign -r https://media.example/blobs/HASH/site --token-file read.token --expires 7d")]
pub struct Sign {
    /// A blob's /blobs/HASH URL, or any /dirs/HASH/PATH URL of a directory
    #[arg(value_parser = super::habits::Url)]
    url: Mirror,
    /// Open the whole directory that a /blobs/HASH URL names
    #[arg(short, long)]
    recursive: bool,
    /// The file with one of the server's read tokens
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// How long the link works, such as 15m, 6h or 7d
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    expires: Duration,
}

impl Sign {
    pub fn run(self) -> anyhow::Result<()> {
        let (mut url, base) = (self.url.url().clone(), self.url.base());
        let has_route = |hash: &_| self.url.data_url(*hash) == base.data_url(*hash);
        let hash = self.url.hash().filter(has_route).ok_or_else(|| {
            usage("a link's URL has the form SERVER/blobs/HASH or SERVER/dirs/HASH/PATH")
        })?;
        let expires = (SystemTime::UNIX_EPOCH.elapsed()? + self.expires).as_secs_f64().ceil();
        let (token, expires) = (input::token("--token-file", &self.token_file)?, expires as u64);
        let (prefix, route) = self.url.url().path().split_at(base.url().path().len());
        // An earlier link gives way to the new one.
        let earlier = prefix.find(&format!("/{}", DirectoryLink::MARK));
        let prefix = earlier.map_or(prefix, |slash| &prefix[..=slash]);
        if self.recursive || route.starts_with("dirs/") {
            url.set_path(&format!("{prefix}{}/{route}", DirectoryLink::new(&token, hash, expires)));
        } else {
            url.set_path(&format!("{prefix}{route}"));
            token.sign(&mut url, hash, expires);
        }
        Ok(writeln!(output::data(), "{url}")?)
    }
}
