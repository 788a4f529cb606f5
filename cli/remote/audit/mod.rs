//! `audit`: checks that a host still holds a blob.

use super::options::{Connection, Location};
use super::report;
use crate::output;
use baostream_client::Version;
use baostream_client::{Error, FolderAudit, Hash, Remote};
use std::io::Write;

/// The loss that the stated confidence is about.
const SHARE: f64 = 0.01;

/// Check that a host still holds a blob, by verifying random parts of it
///
/// It finds lost or damaged data with the confidence that it states. It cannot tell whether the
/// host keeps the data itself or fetches it from elsewhere.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream audit http://host:8080/blobs/HASH
  baostream audit https://cdn.example/os.iso --hash HASH --samples 2000
  baostream audit -r https://cdn.example/site/ --hash HASH")]
pub struct Audit {
    #[command(flatten)]
    location: Location,
    /// The blob is a directory: draw the groups from all its files
    #[arg(short, long)]
    recursive: bool,
    /// How many 16 KiB groups to verify; the default finds a loss of 1% in 99 audits of 100
    #[arg(long, value_name = "N", default_value_t = 460, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    samples: u64,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Audit {
    pub async fn run(self) -> anyhow::Result<()> {
        let (mirrors, hash) = self.location.with(&[])?;
        let (remote, _) = report::watch(self.connection.remote(&mirrors)?, "", true);
        let mut versions = self.location.versions(&remote, &mirrors, hash)?;
        while let Some(version) = versions.next().await? {
            match self.check(&version).await {
                Ok(findings) => self.print(findings)?,
                Err(error) => versions.retry(error).await?,
            }
        }
        Ok(())
    }

    async fn check(&self, version: &Version) -> Result<Findings, Error> {
        let hash = version.known_hash()?;
        let remote = &version.remote;
        let mut recursive = self.recursive || version.is_feeds_folder();
        if !recursive && version.feed.is_none() && version.url()?.member().is_none() {
            // If this fails, the audit says why.
            let is_directory = async { remote.blob(hash).await?.is_directory().await };
            recursive = is_directory.await.unwrap_or(false);
        }
        let (remote, hash) =
            if recursive { (remote.clone(), hash) } else { remote.follow(hash).await? };
        let (remote, bar) = report::watch(remote, "Auditing", false);
        let result = self.audit(&remote, hash, recursive).await;
        bar.finish_and_clear();
        result
    }

    fn print(&self, findings: Findings) -> anyhow::Result<()> {
        let Findings { hash, size, files, groups, samples, confidence } = findings;
        let what = files.map_or("blob".into(), |files| format!("directory of {files} files"));
        let line = if self.json {
            let mut result = serde_json::json!({ "hash": hash.to_string(), "size": size, "groups": groups, "samples": samples, "loss": SHARE, "confidence": confidence });
            if let Some(files) = files {
                result["files"] = files.into();
            }
            result.to_string()
        } else if samples == groups {
            format!(
                "ok: all {groups} groups verified; 100% confidence that the host holds the whole {what}"
            )
        } else {
            // Rounded down, so that it never claims more than was reached.
            let percent = (confidence * 1e4).floor().min(9999.0) / 100.0;
            format!(
                "ok: {samples} of {groups} groups verified; {percent}% confidence that the host holds more than 99% of the {what}"
            )
        };
        Ok(writeln!(output::report(), "{line}")?)
    }

    async fn audit(&self, remote: &Remote, hash: Hash, recursive: bool) -> Result<Findings, Error> {
        Ok(if recursive {
            let audit = remote.audit_folder(hash, self.samples).await?;
            let size = audit.size.unverified();
            let confidence = audit.confidence(SHARE);
            let FolderAudit { hash, files, groups, samples, .. } = audit;
            Findings { hash, size, files: Some(files), groups, samples, confidence }
        } else {
            let audit = remote.audit(hash, self.samples).await?;
            let size = audit.len.get();
            let confidence = audit.confidence(SHARE);
            Findings {
                hash,
                size,
                files: None,
                groups: audit.groups,
                samples: audit.samples,
                confidence,
            }
        })
    }
}

struct Findings {
    hash: Hash,
    size: u64,
    files: Option<u64>,
    groups: u64,
    samples: u64,
    confidence: f64,
}
