//! `push`: uploads to a server.

use super::options::Connection;
use super::report;
use crate::exit::{say, usage};
use baostream_client::Mirror;
use baostream_protocol::blob_path;
use std::io::{self, Write};
use std::path::PathBuf;

/// Upload a file or a folder to a server, skipping what it has
///
/// Prints the URL to fetch it from.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream push movie.mp4 https://media.example --token-file write.token
  baostream push site/ http://127.0.0.1:8080 --token-file write.token")]
pub struct Push {
    /// The file, or the folder to upload as a directory
    path: PathBuf,
    /// The server's URL
    server: Mirror,
    /// Also send what the server has, which repairs blobs that have rotted there
    #[arg(short, long)]
    force: bool,
    /// Show no progress or summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Push {
    pub async fn run(self) -> anyhow::Result<()> {
        if self.server != self.server.base() {
            return Err(usage("the server's URL has no path, or one that ends in /"));
        }
        let (remote, bar) = report::watch(
            self.connection.client()?.remote([self.server.clone()]),
            "Uploading",
            self.quiet,
        );
        let result = match self.force {
            true => remote.push_all(&self.path).await,
            false => remote.push(&self.path).await,
        };
        bar.finish_and_clear();
        let pushed = result?;
        pushed.skipped.iter().for_each(say);
        if !self.quiet {
            say(format_args!("blobs sent: {}; already there: {}", pushed.sent, pushed.present));
        }
        let url = format!(
            "{}{}",
            self.server,
            blob_path(pushed.hash, self.path.file_name().and_then(|name| name.to_str()))
        );
        let line = match self.json {
            true => serde_json::json!({ "hash": pushed.hash.to_string(), "url": url, "sent": pushed.sent, "present": pushed.present }).to_string(),
            false => format!("{url}  {}", self.path.display()),
        };
        Ok(writeln!(io::stdout(), "{line}")?)
    }
}
