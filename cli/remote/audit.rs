//! `audit`: checks that a host still holds a blob.

use super::options::{Connection, Location, no_hash};
use super::report;
use std::io::{self, Write};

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
  baostream audit https://cdn.example/os.iso --hash HASH --samples 2000")]
pub struct Audit {
    #[command(flatten)]
    location: Location,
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
        let remote = self.connection.client()?.remote(mirrors);
        let (remote, hash) = remote.follow(hash.ok_or_else(no_hash)?).await?;
        let (remote, bar) = report::watch(remote, "Auditing", false);
        let result = remote.audit(hash, self.samples).await;
        bar.finish_and_clear();
        let audit = result?;
        let (samples, groups, confidence) = (audit.samples, audit.groups, audit.confidence(SHARE));
        let line = if self.json {
            let (hash, size) = (hash.to_string(), audit.len.get());
            serde_json::json!({ "hash": hash, "size": size, "groups": groups, "samples": samples, "loss": SHARE, "confidence": confidence }).to_string()
        } else if samples == groups {
            format!(
                "ok: all {groups} groups verified; 100% confidence that the host holds the whole blob"
            )
        } else {
            // Rounded down, so that it never claims more than was reached.
            let percent = (confidence * 1e4).floor().min(9999.0) / 100.0;
            format!(
                "ok: {samples} of {groups} groups verified; {percent}% confidence that the host holds more than 99% of the blob"
            )
        };
        Ok(writeln!(io::stdout(), "{line}")?)
    }
}
