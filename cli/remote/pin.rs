//! `pin`: reads data once, and writes the file that verifies it from then on.

use super::habits::Url;
use super::options::Connection;
use super::report;
use crate::exit::{Code, Exit, say, usage};
use crate::signals::stop_signal;
use crate::{exclude, input, output, pinned};
use baostream_client::{
    Checksum, Error, Filter, ListPlace, Mirror, Pattern, PinOptions, PinSubject, PinningReport,
    Remote,
};
use baostream_encoding::GroupSize;
use baostream_protocol::pin::Place;
use indicatif::HumanBytes;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

/// Read files on any host once, and write a small file (a pin) that verifies them from then on
///
/// Give the pin to get, ls, play, mount or audit in place of a URL. Those commands can then verify
/// any part of the data. Nothing is written to the host, and no copy is kept unless you give
/// --store. Without a checksum, pin trusts what the host sends this once.
///
/// Run the same command again to resume, or to add new files. Only new and changed files are read.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream pin https://a.example/model.safetensors --checksum sha256:HEX
  baostream pin -i SHA256SUMS https://a.example/data/ -o data.pin
  baostream pin --names files.txt https://hub.example/model/resolve/main/ -o model.pin
  baostream pin s3://BUCKET/sales/ -o sales.pin
  baostream get sales.pin -o sales")]
#[command(group = clap::ArgGroup::new("what").args(["checksum", "sums", "input_file", "names"]))]
pub struct Pin {
    /// What to pin: a file's URL, the base URL for -i or --names, or s3://BUCKET/PREFIX/. Further
    /// URLs are mirrors
    #[arg(value_name = "URL", required = true, value_parser = Url)]
    urls: Vec<Mirror>,
    /// Write the pin to this file [default: the name in the URL, with .pin added]
    #[arg(short, long, value_name = "NAME.pin")]
    output: Option<PathBuf>,
    /// Require the file to have this checksum: sha256:HEX, sha512:HEX or blake2b:HEX
    #[arg(long, value_name = "ALGO:HEX")]
    checksum: Option<Checksum>,
    /// Require the file to have this BLAKE3 hash
    #[arg(long, conflicts_with = "what", value_parser = super::options::hash)]
    hash: Option<baostream_client::Hash>,
    /// Look up the file's checksum in this list, such as SHA256SUMS, by the file name in the URL
    #[arg(long, value_name = "FILE|URL")]
    sums: Option<PathBuf>,
    /// Pin the files in this list of checksums. The names in the list are relative to each URL
    #[arg(short, long, value_name = "SUMS")]
    input_file: Option<PathBuf>,
    /// Pin the files that this file lists, one path on each line. The paths are relative to each
    /// URL
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,
    /// Pin only the files of a list or bucket that match GLOB; may be repeated. A pattern without a
    /// slash matches a name at any depth. A pattern with a slash matches a path
    #[arg(long, value_name = "GLOB")]
    include: Vec<Pattern>,
    /// Leave out files that match GLOB, even if --include matches them; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Pattern>,
    /// Verify in groups of this many bytes, from 1k to 1m. Larger groups make a smaller pin
    /// [default: 16k, or more for files over 256 MiB]
    #[arg(long, value_name = "SIZE")]
    group: Option<GroupSize>,
    /// Replace an existing pin even if its files have changed or are gone
    #[arg(long)]
    accept_changes: bool,
    /// Also keep the data, in the store in this folder
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Show no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Pin {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.urls.dedup();
        if let Some(path) = &self.output {
            input::output_file(path)?;
        }
        let mut remote = self.connection.remote(&self.urls)?;
        let subject = self.subject(&mut remote).await?;
        let (remote, bar) = report::watch(remote, "Pinning", self.quiet);
        let mut options = PinOptions::default();
        options.group = self.group;
        options.accepts_changes = self.accept_changes;
        let filter = Filter::default().include(self.include.clone()).exclude(self.exclude.clone());
        let mut pinning = remote.pinning(subject).options(options).filter(filter);
        let path = self.output.clone().or_else(|| pinning.default_path());
        let path =
            path.ok_or_else(|| usage("the URL has no name; name the pin with -o NAME.pin"))?;
        if let Some(location) = &self.store {
            pinning = pinning.keep_in(Arc::new(crate::store::open(location, None).await?));
        }
        let result = tokio::select! {
            result = pinning.run(&path) => result.map_err(advise),
            () = stop_signal()? => {
                Err(Exit(Code::Interrupted, "interrupted; run the same command to resume".into()).into())
            }
        };
        bar.finish_and_clear();
        self.print(&result?)
    }

    async fn subject(&self, remote: &mut Remote) -> anyhow::Result<PinSubject> {
        let first = &self.urls[0];
        if let Some(path) = &self.input_file {
            return Ok(PinSubject::List(
                remote
                    .read_list(&ListPlace::from_user(path)?)
                    .await?
                    .files()
                    .map_err(Error::from)?,
            ));
        }
        if let Some(path) = &self.names {
            return Ok(PinSubject::Paths(
                remote
                    .read_list(&ListPlace::from_user(path)?)
                    .await?
                    .names()
                    .map_err(Error::from)?,
            ));
        }
        let checksum = self.checksum(remote).await?;
        if !first.url().path().ends_with('/') {
            if !self.include.is_empty() || !self.exclude.is_empty() {
                return Err(usage(
                    "--include and --exclude are for a list, or a prefix that ends in /",
                ));
            }
            return Ok(PinSubject::File(checksum));
        }
        if checksum.is_some() {
            return Err(usage(
                "a checksum is for one file, and this URL ends in /; for a folder use -i SHA256SUMS",
            ));
        }
        if !first.is_bucket() {
            return Err(usage(
                "HTTP cannot list a folder; name its files with -i SHA256SUMS or --names FILE, or run `baostream publish FOLDER` on the machine that has the files",
            ));
        }
        Ok(PinSubject::Prefix)
    }

    /// The one that the flags and the URLs agree on.
    async fn checksum(&self, remote: &mut Remote) -> anyhow::Result<Option<Checksum>> {
        let hash =
            Mirror::agreed_hash(self.hash, &self.urls).map_err(|it| usage(it.to_string()))?;
        let mut given = self.checksum.clone().or(hash.map(Checksum::blake3));
        if let Some(path) = &self.sums {
            let list = remote.read_list(&ListPlace::from_user(path)?).await?;
            let file = list.find(&self.urls[0]).map_err(Error::from)?;
            given = file.checksum().cloned().or(file.hash().map(Checksum::blake3));
        }
        if hash.is_some() && (self.checksum.is_some() || self.sums.is_some()) {
            return Err(usage("a pin is made against one hash or checksum; give only one"));
        }
        Ok(Checksum::agreed(given, &self.urls).map_err(Error::from)?)
    }

    fn print(&self, report: &PinningReport) -> anyhow::Result<()> {
        let PinningReport { pin, read, trusted, .. } = report;
        let first = &self.urls[0];
        if *trusted > 0 {
            say(format_args!("no checksum was given, so this trusts what {first} sent just now"));
        }
        for url in &self.urls {
            if Place::of(url) != Some(Place::Url(url.url().clone())) {
                say(format_args!(
                    "the pin records {url} without its login, query or signature; if the host needs them, give the whole URL after the pin"
                ));
            }
        }
        if self.json {
            let places = Vec::from_iter(pin.places.iter().map(Place::to_string));
            let result = serde_json::json!({
                "hash": pin.hash.to_string(),
                "pin": pin.path.to_string_lossy(),
                "files": pin.files,
                "size": pin.size,
                "read": read,
                "trusted": trusted,
                "places": places,
                "changes": pinned::changes_as_json(pin),
            });
            return Ok(writeln!(output::report(), "{result}")?);
        }
        if !self.quiet {
            pinned::say_outcome(pin);
            let size = HumanBytes(pin.size);
            say(format_args!(
                "files pinned: {} ({size}); files read in this run: {read}",
                pin.files
            ));
        }
        Ok(writeln!(output::report(), "{}  {}", pin.hash, pin.path.display())?)
    }
}

fn advise(error: Error) -> anyhow::Error {
    match &error {
        Error::Guarded(refusal) => exclude::advise_refusal(refusal),
        Error::Pin { .. } => {
            usage(format!("{error}; use a larger --group, or pin the data in parts"))
        }
        _ => error.into(),
    }
}
