//! `sign`: expiring links to private blobs and directories.

use crate::exit::{say, usage};
use crate::{input, output};
use baostream_client::{Client, Error, Hash};
use baostream_protocol::{DirectoryLink, MediaType, Mirror, Token, blob_path};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// Make an expiring link to a file or a folder on a private server
///
/// The link needs no token, so it suits players that cannot send headers. A link to a file opens
/// only that file. A link to a playlist, or a link made with -r, opens the whole folder, so that
/// relative URLs work. Changing the read token revokes all links that were signed with it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream sign https://media.example/blobs/HASH/movie.mp4 --token-file read.token --expires 6h
  baostream sign https://media.example/dirs/HASH/index.m3u8 --token-file read.token --expires 6h
  baostream sign -r https://media.example/blobs/HASH/site --token-file read.token --expires 7d")]
pub struct Sign {
    /// The URL to sign: SERVER/blobs/HASH or SERVER/dirs/HASH/PATH. For one file of a folder, sign
    /// asks the server for that file's hash
    #[arg(value_parser = super::habits::ServerUrl)]
    url: Mirror,
    /// Make a link that opens the whole folder
    #[arg(short, long)]
    recursive: bool,
    /// Sign with the token in this file, which must be one of the server's read tokens
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// How long the link works, such as 15m, 6h or 7d
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    expires: Duration,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Allow the token to be sent unencrypted, over http://, to another machine
    #[arg(long)]
    allow_http: bool,
}

impl Sign {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut url = self.url.url().clone();
        let base = self.url.base();
        let has_route = |hash: &_| self.url.data_url(*hash) == base.data_url(*hash);
        let hash = self.url.hash().filter(has_route).ok_or_else(|| {
            usage("a link's URL has the form SERVER/blobs/HASH or SERVER/dirs/HASH/PATH")
        })?;
        let expires =
            (SystemTime::UNIX_EPOCH.elapsed()? + self.expires).as_secs_f64().ceil() as u64;
        let token = input::token("--token-file", &self.token_file)?;
        let (prefix, route) = self.url.url().path().split_at(base.url().path().len());
        // An earlier link gives way to the new one.
        let earlier = prefix.find(&format!("/{}", DirectoryLink::MARK));
        let prefix = earlier.map_or(prefix, |slash| &prefix[..=slash]);
        let opens_directory = match self.url.member() {
            Some(path) => MediaType::of_file(path).is_playlist(),
            None => route.starts_with("dirs/"),
        };
        if self.recursive || opens_directory {
            url.set_path(&format!("{prefix}{}/{route}", DirectoryLink::new(&token, hash, expires)));
            say("this link opens every file of the directory");
        } else if let Some(path) = self.url.member() {
            // A link through the directory would have to show its listing, to be verified.
            let member = self.find(hash, path, &token).await?;
            url.set_path(&format!("{prefix}{}", blob_path(member, Some(path))));
            token.sign(&mut url, member, expires);
        } else {
            url.set_path(&format!("{prefix}{route}"));
            token.sign(&mut url, hash, expires);
        }
        Ok(writeln!(output::data(), "{url}")?)
    }

    /// The hash of the file at `path` in a directory.
    async fn find(&self, directory: Hash, path: &str, token: &Token) -> anyhow::Result<Hash> {
        let mut builder = Client::builder().token(token);
        if let Some(file) = &self.cacert {
            builder = builder.trust(input::file(file)?);
        }
        if self.allow_http {
            builder = builder.allow_http();
        }
        let remote = builder.build()?.remote([self.url.clone()]);
        remote
            .check_credentials()
            .map_err(|error| usage(format!("{error}; use https://, or add --allow-http")))?;
        match remote.follow(directory).await {
            Ok((_, member)) => Ok(member),
            Err(Error::NoMember(_)) => Err(usage(format!(
                "the directory has no file {path:?}; a link opens one file, or with -r all of them"
            ))),
            Err(error) => Err(anyhow::Error::from(error)
                .context("cannot ask the server for the file's hash, which the link needs")),
        }
    }
}
