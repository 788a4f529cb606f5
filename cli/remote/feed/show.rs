//! `feed show`.

use crate::exit::{say, usage};
use crate::remote::ls::shown;
use crate::remote::options::Connection;
use crate::remote::target::signers;
use crate::{output, signing};
use baostream_client::{Feed, Mirror, Overview};
use baostream_protocol::feed::{Content, Date, Stage};
use serde_json::{Value, json};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

/// Show a feed's current hash, its signer and its releases
///
/// With --signer, the exit code is 3 if a reader on this machine who trusts that key would refuse
/// the feed. This command does not check the published files; `audit` does.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream feed show site/feeds/stable
  baostream feed show https://dl.example/feeds/stable --signer root.pub --json")]
pub struct Show {
    /// The feed's URL, or its path in a site's folder. Both end in feeds/NAME
    #[arg(value_name = "URL|PATH")]
    place: PathBuf,
    /// Check the feed against this public key: a .pub file, or a SHA256:… fingerprint; may be
    /// repeated
    #[arg(long, value_name = "KEY.pub")]
    signer: Vec<PathBuf>,
    /// Print the feed as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Show {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut signers = signers(&self.signer)?;
        let text = self.place.to_string_lossy();
        let mut overview = if text.contains("://") {
            let urls = [Mirror::from_user(&text).map_err(|error| usage(error.to_string()))?];
            signers =
                Mirror::agreed_signers(signers, None, &urls).map_err(|it| usage(it.to_string()))?;
            self.connection.remote(&urls)?.feed_overview().await?
        } else {
            Overview::of_file(&self.place)?
        };
        let verdict = signers.map(|signers| overview.check(&signers, None));
        let mut out = BufWriter::new(output::report());
        let printed = if self.json {
            writeln!(out, "{}", as_json(&overview, verdict.as_ref().map(Result::is_ok)))
        } else {
            print(&mut out, &overview)
        };
        let printed = printed.and_then(|()| out.flush());
        if overview.damaged > 0 {
            say(format_args!("releases left out as damaged: {}", overview.damaged));
        }
        if overview.of_others > 0 {
            say(format_args!("releases left out as another signer's: {}", overview.of_others));
        }
        match verdict {
            Some(verdict) => verdict?,
            None => say(
                "nothing here is checked against a key that you trust; to check the feed, add --signer KEY.pub",
            ),
        }
        Ok(printed?)
    }
}

fn print(out: &mut impl Write, overview: &Overview) -> io::Result<()> {
    let feed = &overview.feed;
    writeln!(out, "feed:        {}", feed.name())?;
    writeln!(out, "names:       {}  {}", feed.hash(), shown(feed.file_name()))?;
    writeln!(out, "kind:        {}", kind(feed))?;
    writeln!(out, "signed:      {}, sequence {}", Date(feed.time()), feed.sequence())?;
    writeln!(out, "expires:     {}", date_or_never(feed.valid_until()))?;
    writeln!(out, "signer:      {}", feed.signer())?;
    if let Some(certificate) = feed.certificate() {
        writeln!(
            out,
            "certificate: serial {}, for \"{}\" ({}); ends {}",
            certificate.serial,
            shown(&certificate.id),
            certificate.key,
            date_or_never(certificate.ends)
        )?;
    }
    if !overview.releases.is_empty() {
        writeln!(out, "\nreleases, the newest first:")?;
    }
    for release in &overview.releases {
        write!(
            out,
            "{}  {}  {}",
            Date(release.time()),
            release.hash(),
            shown(release.file_name())
        )?;
        if let Some(serial) = release.serial() {
            write!(out, "  (serial {serial})")?;
        }
        if release.signer() != feed.signer() {
            write!(out, "  (signer {})", release.signer())?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn kind(feed: &Feed) -> &'static str {
    match feed.content() {
        Content::File(..) => "file",
        Content::Growing(..) => "growing file",
        Content::Directory { stage: Stage::Release, .. } => "folder",
        Content::Directory { stage: Stage::Live, .. } => "live folder",
        Content::Directory { stage: Stage::Final, .. } => "ended folder",
    }
}

fn date_or_never(time: Option<u64>) -> String {
    time.map_or("never".into(), |time| Date(time).to_string())
}

/// `is_valid` is known only if a key was given.
fn as_json(overview: &Overview, is_valid: Option<bool>) -> Value {
    let feed = &overview.feed;
    let mut result = signing::as_json(feed);
    result["kind"] = kind(feed).into();
    result["valid"] = is_valid.into();
    result["certificate"] = feed.certificate().map_or(Value::Null, |it| {
        json!({ "id": it.id, "key": it.key.to_string(), "starts": it.starts, "ends": it.ends })
    });
    result["releases"] = overview.releases.iter().map(signing::as_json).collect();
    result
}
