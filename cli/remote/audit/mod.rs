//! `audit`: checks that hosts still hold a blob, a folder or the files of a list.

mod findings;

use super::options::{Connection, Location};
use super::report;
use crate::exit::{self, conclude, say, usage};
use baostream_client::{Error, ListPlace, Mirror, Remote, Version};
use findings::{Findings, Manner};
use std::path::{Path, PathBuf};

/// Check that a host still has a file or a folder, undamaged
///
/// By default, audit verifies random samples, and states the confidence that it reached. With
/// --all, audit reads every byte, and names each damaged file and range. Each mirror, and each URL
/// in a pin, is checked separately. An audit cannot tell whether a host keeps the data or fetches
/// it from elsewhere.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream audit http://host:8080/blobs/HASH
  baostream audit https://cdn.example/os.iso --hash HASH --samples 2000
  baostream audit -r https://cdn.example/site/ --hash HASH
  baostream audit videos.pin --all -q
  baostream audit -i SHA256SUMS https://a.example/data/")]
#[command(mut_arg("url", |url| url.index(1).required(false).required_unless_present("input_file")))]
pub struct Audit {
    #[command(flatten)]
    location: Option<Location>,
    /// More URLs to check. A URL that ends in / is a site or a server, or,
    /// after a pin, the folder that has the files
    #[arg(index = 2, value_name = "MIRROR", value_parser = super::habits::Url)]
    mirrors: Vec<Mirror>,
    /// Check a folder, with samples from all its files
    #[arg(short, long)]
    recursive: bool,
    /// Read every byte, and name each damaged file and range
    #[arg(long, conflicts_with = "samples")]
    all: bool,
    /// Read and verify every file in this list of checksums, which is written as for `get -i`
    #[arg(short, long, value_name = "LIST", conflicts_with_all = ["hash", "trust", "signer", "follow", "samples", "recursive"])]
    input_file: Option<PathBuf>,
    /// Verify this many random samples of 16 KiB. The default finds a loss of 1% in 99 of 100
    /// audits
    #[arg(long, value_name = "N", default_value_t = 460, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    samples: u64,
    /// Print nothing unless something is wrong
    #[arg(short, long)]
    quiet: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Audit {
    pub async fn run(self) -> anyhow::Result<()> {
        let (mirrors, hash) = match &self.location {
            Some(location) => location.with(&self.mirrors)?,
            None => (Vec::new(), None),
        };
        let (remote, _) = report::watch(self.connection.remote(&mirrors)?, "", true);
        let (None, Some(location)) = (&self.input_file, &self.location) else {
            if mirrors.iter().any(Mirror::is_local) {
                return Err(usage("a pin has its own list of files; leave out -i"));
            }
            return self
                .check_list(remote, self.input_file.as_deref().unwrap_or("-".as_ref()))
                .await;
        };
        let mut versions = location.versions(&remote, &mirrors, hash)?;
        while let Some(version) = versions.next().await? {
            version.check_places()?;
            let hosts = version.remote.each_mirror();
            let mut codes = Vec::new();
            let mut failed_hosts = 0;
            for host in &hosts {
                let failures_before = codes.len();
                match self.check(&version, host).await {
                    Ok(findings) => codes.extend(findings.print(self.manner(host, hosts.len()))?),
                    Err(error) if hosts.len() == 1 => versions.retry(error).await?,
                    Err(error) => {
                        let error = self.connection.advise(error.into());
                        say(format_args!("{error:#}"));
                        codes.push(exit::code(&error));
                    }
                }
                if codes.len() > failures_before {
                    failed_hosts += 1;
                }
            }
            if hosts.len() > 1 && failed_hosts > 0 {
                say(format_args!("{failed_hosts} of {} hosts failed the audit", hosts.len()));
            }
            conclude(&codes)?;
        }
        Ok(())
    }

    async fn check_list(&self, mut remote: Remote, list: &Path) -> anyhow::Result<()> {
        let files = remote.read_list(&ListPlace::from_user(list)?).await?.files();
        let (remote, bar) = report::watch(remote, "Auditing", self.quiet);
        let audit = remote.audit_list(files.map_err(Error::from)?).await?;
        bar.finish_and_clear();
        conclude(&Findings::Full(None, audit).print(self.manner(&remote, 1))?)
    }

    /// Audits `version` on one of its mirrors.
    async fn check(&self, version: &Version, host: &Remote) -> Result<Findings, Error> {
        let hash = version.known_hash()?;
        let is_folder = self.recursive || is_folder(version, host).await?;
        let (remote, hash) =
            if is_folder { (host.clone(), hash) } else { host.follow(hash).await? };
        let (remote, bar) = report::watch(remote, "Auditing", self.quiet);
        let findings = match (self.all, is_folder) {
            (true, true) => {
                let audit = remote.audit_all_of_folder(hash).await;
                audit.map(|(hash, audit)| Findings::Full(Some(hash), audit))
            }
            (true, false) => Ok(Findings::Full(Some(hash), remote.audit_all(hash).await)),
            (false, true) => remote.audit_folder(hash, self.samples).await.map(Findings::Folder),
            (false, false) => {
                remote.audit(hash, self.samples).await.map(|it| Findings::File(hash, it))
            }
        };
        bar.finish_and_clear();
        findings
    }

    /// `host` is named if it is one of several.
    fn manner(&self, host: &Remote, count: usize) -> Manner {
        let mut manner = Manner { quiet: self.quiet, json: self.json, mirror: None };
        if count > 1 {
            manner.mirror = host.standings().into_iter().next().map(|(mirror, _)| mirror);
        }
        manner
    }
}

async fn is_folder(version: &Version, host: &Remote) -> Result<bool, Error> {
    let member = version.url()?.member();
    if let (Some(directory), Some(path)) = (host.pin().and_then(|pin| pin.directory()), member) {
        return Ok(directory.has_folder(path.trim_end_matches('/')));
    }
    if version.feed.is_some() || host.pin().is_some() || member.is_some() {
        return Ok(version.is_named_folder());
    }
    // If this fails, the audit says why.
    let is_directory = async { host.blob(version.known_hash()?).await?.is_directory().await };
    Ok(is_directory.await.unwrap_or(false))
}
