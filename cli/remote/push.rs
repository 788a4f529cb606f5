//! `push`: uploads to a server.

use super::options::Connection;
use super::report;
use crate::exclude::{self, Exclude};
use crate::exit::{say, usage};
use crate::output;
use crate::signing::{self, Signing};
use crate::{input, pack};
use baostream_client::{Error, Feed, Mirror, PushOptions, Remote, Replaces};
use baostream_protocol::blob_path;
use indicatif::ProgressBar;
use std::io::Write;
use std::path::PathBuf;

/// Upload a file or a folder to a baostream server
///
/// Prints the upload's URL, and then PATH. To remove the upload, send DELETE to that URL. Files
/// that the server already has are skipped. An interrupted upload of a file over 8 MiB resumes,
/// also when you run the command again.
///
/// With --name, --feed or --from, push sends only what differs from the older version.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream push movie.mp4 https://media.example --token-file write.token
  baostream push site/ http://127.0.0.1:8080 --token-file write.token
  baostream push build/ https://ci.example --name nightly --token-file write.token
  baostream push app-2.tar https://dl.example --from app-1.tar --token-file write.token
  baostream push hls/ https://tv.example --feed live --identity tv.key --follow --token-file write.token")]
pub struct Push {
    /// The file or folder to upload
    path: PathBuf,
    /// The server's URL
    #[arg(value_parser = super::habits::ServerUrl)]
    server: Mirror,
    /// Point this name on the server at the upload, once the upload is complete
    #[arg(long, value_parser = input::name, conflicts_with_all = ["feed", "of_feed", "allow_empty", "follow"])]
    name: Option<String>,
    /// Move the name only if it points at this hash. With `none`, set the name only if it is new
    #[arg(long, value_name = "HASH|none", requires = "name", conflicts_with = "feed", value_parser = input::replaces)]
    replaces: Option<Replaces>,
    #[command(flatten)]
    exclude: Exclude,
    #[command(flatten)]
    pack: pack::Pack,
    /// Also send files that the server already has, and replace the file name that it has recorded
    #[arg(short, long)]
    force: bool,
    /// Show no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    signing: Signing,
    #[command(flatten)]
    pub connection: Connection,
}

impl Push {
    pub async fn run(self) -> anyhow::Result<()> {
        input::not_a_url(&self.path, "push takes the file first, and then the server")?;
        if self.server != self.server.base() {
            return Err(usage(
                "give only the server's URL, such as https://HOST/ or https://HOST/PREFIX/; a name goes in --name",
            ));
        }
        let packer = self.pack.packer_for_upload()?;
        let (remote, bar) = report::watch(
            self.connection.remote(std::slice::from_ref(&self.server))?,
            "Uploading",
            self.quiet || self.signing.follow,
        );
        let mut options = PushOptions::default();
        options.force = self.force;
        options.name.clone_from(&self.name);
        options.replaces = self.replaces.unwrap_or_default();
        options.filter = self.exclude.sharing();
        options.packer = if self.quiet { packer } else { packer.map(pack::with_bar) };
        if self.signing.feed.is_some() {
            return self.sign(&remote, options, bar).await;
        }
        let result = remote.push_with(&self.path, options).await;
        bar.finish_and_clear();
        let pushed = result.map_err(|error| match error {
            Error::Refused { status: 200..=399 | 404 | 405 | 501, .. } => anyhow::anyhow!(
                "{error}; give the final URL of a baostream server that takes uploads, or use `baostream publish` for a static host"
            ),
            error => exclude::advise(error, &self.path),
        })?;
        pushed.skipped.iter().for_each(say);
        if !self.quiet {
            let pack = pushed.pack_size.map(|size| format!("; pack: {}", bytesize::ByteSize(size)));
            let sent = pushed.sent;
            let present = pushed.present;
            let pack = pack.unwrap_or_default();
            let bytes = bytesize::ByteSize(pushed.bytes_sent);
            say(format_args!(
                "blobs sent: {sent}; already there: {present}{pack}; uploaded: {bytes}"
            ));
            if let Some(name) = &self.name {
                say(format_args!("its name: {}", self.name_url(name)));
            }
        }
        let url = format!(
            "{}{}",
            self.server,
            blob_path(pushed.hash, self.path.file_name().and_then(|name| name.to_str()))
        );
        let line = match self.json {
            true => serde_json::json!({ "hash": pushed.hash.to_string(), "url": url, "name": self.name, "sent": pushed.sent, "bytes_sent": pushed.bytes_sent, "present": pushed.present, "pack": pushed.pack_size }).to_string(),
            false => format!("{url}  {}", self.path.display()),
        };
        Ok(writeln!(output::report(), "{line}")?)
    }

    /// Without any credentials of the server's URL.
    fn name_url(&self, name: &str) -> String {
        let url = self.server.name_url(name);
        format!("{}{}", url.origin().ascii_serialization(), url.path())
    }

    /// Prints the feed's URL as soon as there is a feed at it.
    async fn sign(
        &self,
        remote: &Remote,
        options: PushOptions,
        bar: ProgressBar,
    ) -> anyhow::Result<()> {
        let server = self.server.clone();
        let path = self.path.clone();
        let is_json = self.json;
        let line = move |feed: &Feed, is_first: bool| {
            bar.finish_and_clear();
            let url = format!("{server}{}", signing::path_of(feed));
            let mut json = signing::as_json(feed);
            if is_json {
                json["url"] = url.into();
                return Some(json.to_string());
            }
            is_first.then(|| format!("{url}  {}", path.display()))
        };
        self.signing.run(remote.outlet(options), &self.path, line).await.map(drop)
    }
}
