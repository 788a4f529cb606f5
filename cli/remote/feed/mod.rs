//! `feed`: looks at a feed, or signs it again with none of its files.

mod show;

use super::options::{self, Connection};
use crate::exclude;
use crate::exit::{say, usage};
use crate::output;
use crate::signing::{self, Key, Overrides};
use crate::site;
use baostream_client::{Hash, Mirror, PushOptions};
use baostream_protocol::FeedName;
use baostream_publish::FeedWriter;
use std::io::Write;
use std::path::PathBuf;

/// Show, renew, roll back (with set) or end a feed (a signed file that names the latest version)
///
/// To create a feed, give --feed to publish or push. The commands below need no local copy of the
/// published files.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream feed show https://dl.example/feeds/stable --signer root.pub
  baostream feed renew stable --out site --identity ci
  baostream feed set stable HASH --out s3://bucket/site --identity ci
  baostream feed end live --out https://tv.example --identity tv.key --token-file write.token")]
pub struct Feed {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Show(show::Show),
    /// Sign a feed again, to extend its expiry or to use a new certificate
    #[command(
        after_help = "Example:\n  baostream feed renew stable --out site --identity ci --expires 90d"
    )]
    Renew(Target),
    /// Point a feed at a hash that is already published, to roll back or to promote a release
    ///
    /// The command first checks that the site or the server has the whole file or folder,
    /// undamaged.
    #[command(after_help = "Example:\n  baostream feed set stable HASH --out site --identity ci")]
    Set {
        #[command(flatten)]
        target: Target,
        /// The release's hash, as `feed show` lists it
        #[arg(value_parser = options::hash)]
        hash: Hash,
        /// Start the feed if there is none of this name
        #[arg(long)]
        new: bool,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Mark a feed as ended, so that readers who use --follow finish
    #[command(after_help = "Example:\n  baostream feed end live --out site --identity tv.key")]
    End(Target),
}

#[derive(clap::Args)]
struct Target {
    /// The feed's name
    name: FeedName,
    /// Where the feed is: a site's folder, s3://BUCKET/PREFIX, or a server's URL
    #[arg(long, value_name = "SITE|SERVER")]
    out: PathBuf,
    /// Print the new feed as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    connection: Connection,
}

impl Feed {
    pub fn connection(&self) -> Connection {
        match &self.command {
            Command::Show(show) => show.connection.clone(),
            Command::Renew(target) | Command::End(target) | Command::Set { target, .. } => {
                target.connection.clone()
            }
        }
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let ends = matches!(self.command, Command::End(_));
        let (result, target) = match self.command {
            Command::Show(show) => return show.run().await,
            Command::Renew(target) => (target.writer().await?.renew().await, target),
            Command::End(target) => (target.writer().await?.end().await, target),
            Command::Set { target, hash, new, overrides } => {
                let writer = overrides.apply(target.writer().await?);
                let result =
                    if new { writer.set_or_start(hash).await } else { writer.set(hash).await };
                (result, target)
            }
        };
        let feed = result.map_err(|error| exclude::advise(error, &target.out))?;
        signing::say_if_certificate_ends(&feed);
        if target.json {
            return Ok(writeln!(output::report(), "{}", signing::as_json(&feed))?);
        }
        if ends {
            say("the feed has ended, so its followers finish; a later release starts it again");
        }
        signing::say_expiry(&feed);
        Ok(writeln!(output::report(), "{}  feeds/{}", feed.hash(), feed.name())?)
    }
}

impl Target {
    async fn writer(&self) -> anyhow::Result<FeedWriter> {
        let text = self.out.to_string_lossy();
        let outlet = if text.starts_with("http://") || text.starts_with("https://") {
            let server =
                Mirror::from_user(&text).map_err(|error| usage(format!("--out: {error}")))?;
            if server != server.base() {
                return Err(usage("the server's URL must have no path, or a path that ends in /"));
            }
            self.connection.remote(&[server])?.outlet(PushOptions::default())
        } else {
            site::open(&self.out).await?
        };
        self.key.writer(outlet, self.name.clone())
    }
}
