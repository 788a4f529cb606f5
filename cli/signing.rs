//! The flags for signing a feed, and what is said about it.

use crate::exit::{say, usage};
use crate::signals::publishers_stop;
use crate::{exclude, input, output};
use baostream_blob::Error;
use baostream_protocol::feed::Date;
use baostream_protocol::{Feed, FeedName};
use baostream_publish::{FeedEvent, FeedWriter, Identity, Outlet};
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const VARIABLE: &str = "BAOSTREAM_IDENTITY";

/// A certificate that ends so soon is worth a word, in seconds.
const SOON: u64 = 14 * 24 * 60 * 60;

/// Who signs, and for how long.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Feeds")]
pub struct Key {
    /// Sign with this OpenSSH Ed25519 key, and with the certificate KEY-cert.pub if that file
    /// exists. Give a .pub file to use a key in ssh-agent
    /// [env: BAOSTREAM_IDENTITY, a path or the key's text]
    #[arg(long, value_name = "KEY")]
    identity: Option<PathBuf>,
    /// Make the feed expire after this long, such as 30d, or `never`. Readers refuse an expired
    /// feed [default: the feed's previous period, or never for a new feed]
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    expires: Option<Lifetime>,
}

#[derive(Clone, Copy)]
enum Lifetime {
    Limited(Duration),
    Unlimited,
}

/// The flags that get past the guards on replacing a feed.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Feeds")]
pub struct Overrides {
    /// Sign even if another command changes the feed meanwhile, or if this key has published other
    /// content under the same feed name elsewhere
    #[arg(long)]
    replace_feed: bool,
    /// Take over a feed that another key has signed. Only readers who trust the new key accept the
    /// feed
    #[arg(long)]
    new_signer: bool,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Feeds")]
#[command(group = clap::ArgGroup::new("of_feed").multiple(true).requires("feed").args(["identity", "expires", "replace_feed", "new_signer"]))]
pub struct Signing {
    /// Also sign a feed with this name: a small file that tells readers that this version is the
    /// latest
    #[arg(long, value_name = "NAME")]
    pub feed: Option<FeedName>,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    overrides: Overrides,
    /// Sign the file or folder even if it is empty
    #[arg(long, requires = "feed")]
    allow_empty: bool,
    /// Keep signing new versions as the file grows or the folder changes. A path of - is standard
    /// input. Ctrl-C ends the feed, and SIGTERM pauses it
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
                let is_first = is_first.swap(false, Relaxed);
                if is_first {
                    say_if_certificate_ends(feed);
                }
                if let Some(line) = line(feed, is_first)
                    && let Err(error) = writeln!(output::report(), "{line}")
                {
                    failure.get_or_init(|| error);
                }
            }
            FeedEvent::Skipped(skipped) => say(skipped),
            FeedEvent::Waiting(Error::Guarded(_)) => say("waiting for the folder to have files"),
            FeedEvent::Waiting(error) => say(format_args!("{error}; trying again")),
            FeedEvent::Rewritten => {
                say("bytes that were signed have been overwritten, so the file is published again \
                     from its start; readers who followed it must download it again")
            }
            FeedEvent::NotPruned(error) => say(format_args!("cannot prune old states: {error}")),
            FeedEvent::Resuming(size) => {
                say(format_args!(
                    "resuming after the {} that the feed already has",
                    bytesize::ByteSize(size)
                ));
            }
            FeedEvent::NoOldRelease(hash) => {
                say(format_args!(
                    "the release {hash} is no longer there, so the pack has no update from it"
                ));
            }
            _ => {}
        };
        let writer = self.overrides.apply(self.key.writer(outlet, name)?);
        let writer = writer.allow_empty(self.allow_empty).on_event(listener);
        let result = match self.follow {
            true if path == "-" => writer.follow_stdin(publishers_stop(true)?).await,
            true => writer.follow(path, publishers_stop(!path.is_file() && !path.is_dir())?).await,
            false => writer.publish(path).await,
        };
        let feed = result.map_err(|error| exclude::advise(error, path))?;
        if !self.follow {
            say_expiry(&feed);
        }
        if feed.is_live() {
            say(
                "the feed is paused: the same command resumes it, and `baostream feed end` ends it",
            );
        }
        match unprinted.get() {
            Some(error) => {
                anyhow::bail!("the feed is published, but the result cannot be printed: {error}")
            }
            None => Ok(feed),
        }
    }
}

impl Overrides {
    pub fn apply(&self, writer: FeedWriter) -> FeedWriter {
        writer.replace_feed(self.replace_feed).new_signer(self.new_signer)
    }
}

impl Key {
    pub fn writer(&self, outlet: impl Into<Outlet>, name: FeedName) -> anyhow::Result<FeedWriter> {
        let writer = FeedWriter::new(outlet, name, self.identity()?);
        Ok(match self.expires {
            Some(Lifetime::Limited(period)) => writer.expires_after(period),
            Some(Lifetime::Unlimited) => writer.never_expires(),
            None => writer,
        })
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

fn lifetime(text: &str) -> Result<Lifetime, String> {
    match text {
        "never" => Ok(Lifetime::Unlimited),
        text => input::age(text).map(Lifetime::Limited),
    }
}

/// Says when `feed` expires, since its period may be inherited or mistyped.
pub fn say_expiry(feed: &Feed) {
    if let Some(expires) = feed.valid_until() {
        say(format_args!("readers accept the feed until {}", Date(expires)));
    }
}

/// Warns if readers will refuse `feed` for its certificate soon, or before it expires itself.
pub fn say_if_certificate_ends(feed: &Feed) {
    let Some(ends) = feed.certificate().and_then(|certificate| certificate.ends) else { return };
    if ends < feed.expires().unwrap_or(0).max(feed.time().saturating_add(SOON)) {
        say(format_args!(
            "the key's certificate ends at {}, and readers will then refuse the feed; before \
             then, certify a key with a higher serial and run `baostream feed renew`",
            Date(ends)
        ));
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
        "serial": feed.serial(),
        "time": feed.time(),
        "expires": feed.expires(),
        "file": feed.file_name(),
        "final": feed.is_final(),
    })
}
