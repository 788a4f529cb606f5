//! `--feed` and its flags, for the commands that publish.

use crate::exit::{say, usage};
use crate::signals::stop_signal;
use crate::{exclude, input, output};
use baostream_blob::Error;
use baostream_protocol::{Feed, FeedName};
use baostream_publish::{FeedEvent, FeedWriter, Identity, Outlet};
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const VARIABLE: &str = "BAOSTREAM_IDENTITY";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Feeds")]
pub struct Signing {
    /// Also sign a feed of this name, which says that this is now the latest
    #[arg(long, value_name = "NAME")]
    pub feed: Option<FeedName>,
    /// Sign with this OpenSSH Ed25519 key; a .pub file names one in ssh-agent [env: BAOSTREAM_IDENTITY, a path or the key's text]
    #[arg(long, value_name = "KEY", requires = "feed")]
    identity: Option<PathBuf>,
    /// Have readers refuse the feed after this long, such as 30d
    #[arg(long, value_name = "DURATION", requires = "feed", value_parser = input::duration)]
    expires: Option<Duration>,
    /// Sign even a file or a folder that is empty
    #[arg(long, requires = "feed")]
    allow_empty: bool,
    /// Keep signing as the file grows or the folder changes, until Ctrl-C; - is standard input
    #[arg(long, requires = "feed")]
    pub follow: bool,
}

impl Signing {
    /// Publishes `path` to `outlet` as the feed, and gives the last that it has signed.
    /// `line` gets each, and whether it is the first, and gives what to print for it.
    pub async fn run(
        &self,
        outlet: impl Into<Outlet>,
        path: &Path,
        line: impl Fn(&Feed, bool) -> Option<String> + Send + Sync + 'static,
    ) -> anyhow::Result<Feed> {
        let name = self.feed.clone().ok_or_else(|| usage("a feed needs --feed"))?;
        if path == "-" && !self.follow {
            return Err(usage("standard input is published as it grows; add --follow"));
        }
        let is_first = AtomicBool::new(true);
        // A feed goes on if its lines cannot be printed, but its command does not succeed.
        let unprinted = Arc::new(OnceLock::new());
        let failure = unprinted.clone();
        let listener = move |event: FeedEvent| match event {
            FeedEvent::Signed(feed) => {
                if let Some(line) = line(feed, is_first.swap(false, Relaxed))
                    && let Err(error) = writeln!(output::report(), "{line}")
                {
                    failure.get_or_init(|| error);
                }
            }
            FeedEvent::Skipped(skipped) => say(skipped),
            FeedEvent::Waiting(Error::Guarded(_)) => say("waiting for the folder to have files"),
            FeedEvent::Waiting(error) => say(format_args!("{error}; trying again")),
            FeedEvent::Rewritten => {
                say("bytes that were signed have been overwritten since, so the file is published \
                 anew; those who followed it must download it again")
            }
            _ => {}
        };
        let mut writer = FeedWriter::new(outlet, name, self.identity()?)
            .allow_empty(self.allow_empty)
            .on_event(listener);
        if let Some(expires) = self.expires {
            writer = writer.expires_after(expires);
        }
        let result = match self.follow {
            true if path == "-" => writer.follow_stdin(stop_signal()?).await,
            true => writer.follow(path, stop_signal()?).await,
            false => writer.publish(path).await,
        };
        let feed = result.map_err(|error| exclude::advise(error, path))?;
        match unprinted.get() {
            Some(error) => anyhow::bail!("it is published, but cannot be printed: {error}"),
            None => Ok(feed),
        }
    }

    fn identity(&self) -> anyhow::Result<Identity> {
        let variable = std::env::var_os(VARIABLE).filter(|value| !value.is_empty());
        let (key, origin) = match (&self.identity, variable) {
            (Some(path), _) => (path.clone(), "--identity"),
            (None, Some(value)) => (value.into(), VARIABLE),
            (None, None) => {
                return Err(usage(format!("a feed needs --identity KEY, or {VARIABLE}")));
            }
        };
        // What names no file may be the key itself.
        let origin = if key.exists() { format!("{origin} {key:?}") } else { origin.to_owned() };
        let passphrase = || rpassword::prompt_password(format!("Passphrase for {origin}: "));
        Identity::load(&key, passphrase).map_err(|error| match error {
            Error::Identity(why) => usage(format!("{origin}: {why}")),
            error => error.into(),
        })
    }
}

/// What follows a host's prefix in the URL that readers need.
pub fn path_of(feed: &Feed) -> String {
    format!("feeds/{}#signer={}", feed.name(), feed.signer())
}

pub fn as_json(feed: &Feed) -> Value {
    json!({
        "hash": feed.hash().to_string(),
        "size": feed.size().unverified(),
        "feed": feed.name().as_str(),
        "signer": feed.signer().to_string(),
        "sequence": feed.sequence(),
        "final": feed.is_final(),
    })
}
