//! `get`: its arguments.

mod advice;
mod file;
mod folder;
mod subject;

use super::caching::Caching;
use super::habits::Habits;
use super::options::{Connection, Location, PIN_IT, no_hash};
use super::report;
use crate::exit::{Code, Exit, usage};
use crate::signals::{closed_pipe, stop_signal};
use crate::{input, output};
use advice::advise;
use baostream_client::{
    ByteRange, Checksum, Feed, GetOptions, Got, Hash, ListPlace, Mirror, Outcome, Remote, Versions,
};
use indicatif::ProgressBar;
use std::path::PathBuf;
use subject::Subject;

/// Download a file or a folder, verifying each part as it arrives
///
/// Run the same command again to resume a download. With a pin, an .obao file or a baostream server,
/// that also repairs or updates a file, and fetches only the parts that differ. A file is written to
/// FILE.baostream.part, and is renamed when it is complete.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream get http://host:8080/blobs/HASH/movie.mp4
  baostream get https://a.example/os.iso https://b.example/os.iso --hash HASH
  baostream get URL --range 0-1023 -o - | xxd
  baostream get URL -o os-2.iso --base os-1.iso
  baostream get -r URL -o docs --delete --exclude '*.log'
  baostream get -i SHA256SUMS https://a.example/data/ -o data
  baostream get https://a.example/os.iso --checksum sha256:HEX
  baostream get https://a.example/os.iso --sums https://a.example/SHA256SUMS
  baostream get os.meta4
  baostream get model.pin
  baostream get s3://BUCKET/os.iso --hash HASH
  baostream get https://a.example/feeds/stable --signer release.pub
  baostream get https://a.example/feeds/log --signer release.pub --follow -o -")]
#[command(mut_arg("trust", |it| it.help("Trust the host to state the hash, for a Metalink or a pin at a URL, or for SERVER/names/NAME").conflicts_with_all(["checksum", "sums", "input_file"])))]
#[command(mut_arg("signer", |it| it.conflicts_with_all(["input_file", "sums", "trust"])))]
#[command(mut_arg("follow", |it| it.conflicts_with_all(["input_file", "checksum", "sums", "trust", "dry_run"])))]
#[command(mut_arg("url", |url| url.help("What to download: a baostream URL, a file on any host, s3://BUCKET/KEY, a pin (NAME.pin or NAME.pin/PATH), or a Metalink (FILE.meta4)").index(1).required(false).required_unless_present("input_file")))]
#[command(group = clap::ArgGroup::new("many").args(["recursive", "input_file"]))]
pub struct Get {
    #[command(flatten)]
    subject: Option<Location<Subject>>,
    /// The same, unless it is a Metalink.
    #[arg(skip)]
    location: Option<Location>,
    #[arg(skip)]
    metalink: Option<ListPlace>,
    /// More URLs that have the same data. A URL that ends in / is a site or a server, or,
    /// after a pin, the folder that has the files
    #[arg(index = 2, value_name = "MIRROR", value_parser = super::habits::Url)]
    mirrors: Vec<Mirror>,
    /// Write to this file or folder; - is standard output. An existing file is replaced only on
    /// success [default: the name in the URL]
    #[arg(short, long, aliases = ["out", "output-document"], value_name = "FILE")]
    output: Option<PathBuf>,
    /// Download a folder. A folder's URL also works without -r, but flags such as --delete need -r
    #[arg(short, long)]
    recursive: bool,
    /// Show no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Replace an existing file that has other content, when the output's name comes from the URL
    #[arg(short, long)]
    force: bool,
    /// Download only these bytes: A-B (both ends included), A- (from A on) or -N (the last N)
    #[arg(long, value_name = "A-B", allow_hyphen_values = true, conflicts_with = "many")]
    range: Option<ByteRange>,
    /// Reuse matching parts of this local file or device, such as an older version. With -r, give a
    /// folder
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// Download every file in LIST, which is a file or a URL. LIST may be the output of sha256sum
    /// or b3sum; its names are then relative to each URL on the command line. Or each line may have
    /// a URL, its hash and any mirrors
    #[arg(short, long, value_name = "LIST", conflicts_with = "hash")]
    input_file: Option<PathBuf>,
    /// Verify the whole file against sha256:HEX, sha512:HEX, blake2b:HEX or just HEX, and print its
    /// BLAKE3 hash
    #[arg(long, value_name = "ALGO:HEX", conflicts_with = "many")]
    checksum: Option<Checksum>,
    /// Look up the file's checksum in this list, such as SHA256SUMS, by the file name in the URL
    #[arg(long, value_name = "FILE|URL", conflicts_with_all = ["many", "checksum"])]
    sums: Option<PathBuf>,
    /// Refuse a download that is larger than this, such as 700M [default: no limit]
    #[arg(long, value_name = "SIZE", visible_alias = "max-filesize", value_parser = input::size)]
    max_size: Option<u64>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    folder: folder::Flags,
    #[command(flatten)]
    habits: Habits,
    /// Whether the user has named only the folder that the output goes in.
    #[arg(skip)]
    goes_inside: bool,
    #[command(flatten)]
    caching: Caching,
    #[command(flatten)]
    pub connection: Connection,
}

impl Get {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.goes_inside = self.habits.has_output_dir() && self.output.is_none();
        self.habits.apply(&mut self.output, &mut self.force, &mut self.quiet)?;
        self.sort_subject()?;
        let (mut mirrors, hash) = match &self.location {
            Some(location) => location.with(&self.mirrors)?,
            None => (self.mirrors.clone(), None),
        };
        self.checksum = Checksum::agreed(self.checksum.take(), &mirrors)
            .map_err(baostream_client::Error::from)?;
        self.check_flags()?;
        mirrors.dedup();
        let mut remote = self.caching.remote(&self.connection, &mirrors)?;
        let mut options = self.options();
        self.read_lists(&mut remote, &mut options).await?;
        let remote = self.caching.attach(remote).await?;
        let (remote, bar) = report::watch(remote, "Downloading", self.quiet);
        let mut get = self.versions(&remote, &mirrors, hash)?.get(options);
        if self.to_stdout() {
            get = get.to_writer(output::data());
        }
        let work = async {
            loop {
                let got = tokio::select! {
                    got = get.next() => got.map_err(|error| advise(error, !self.to_stdout()))?,
                    error = closed_pipe(), if self.follows() && self.to_stdout() => return Err(error.into()),
                };
                let Some(got) = got else { return Ok(()) };
                bar.finish_and_clear();
                self.print(got)?;
            }
        };
        self.until_signal(work, bar.clone()).await
    }

    /// Refuses the combinations that clap cannot.
    fn check_flags(&self) -> anyhow::Result<()> {
        let is_many = self.recursive || self.input_file.is_some();
        let names_member = self.location.as_ref().is_some_and(|it| it.url.member().is_some());
        let is_local_pin = self.location.as_ref().is_some_and(|it| it.url.is_local());
        if is_local_pin && (self.input_file.is_some() || self.sums.is_some()) {
            return Err(usage("a pin has its own list of files; leave out -i and --sums"));
        }
        if self.to_stdout() && (is_many || self.json) {
            return Err(usage("-o - cannot be used with -r, -i or --json"));
        }
        if is_many && self.connection.short_netrc {
            return Err(usage(
                "-n is a dry run in rsync and a login in curl; write --dry-run or --netrc",
            ));
        }
        if self.input_file.is_some() && self.folder.delete && self.output.is_none() {
            return Err(usage("--delete with -i needs the folder named with -o"));
        }
        if self.follows() && self.range.is_some() && !self.to_stdout() && !names_member {
            return Err(usage("--range with --follow writes to standard output; add -o -"));
        }
        match &self.output {
            Some(path) => input::not_a_url(path, input::UPLOAD_AFTERWARDS),
            None => Ok(()),
        }
    }

    fn versions(
        &self,
        remote: &Remote,
        mirrors: &[Mirror],
        hash: Option<Hash>,
    ) -> anyhow::Result<Versions> {
        let Some(location) = &self.location else { return Ok(remote.version(None)) };
        if let Some(versions) = location.feed_or_pin(remote, mirrors, hash)? {
            return Ok(versions);
        }
        if hash.is_some()
            || self.checksum.is_some()
            || self.input_file.is_some()
            || self.sums.is_some()
        {
            return Ok(remote.version(hash));
        }
        Err(match location.not_believed() {
            Some(error) => error,
            None if self.recursive => usage(format!("{}; {PIN_IT}", no_hash())),
            None => usage(format!(
                "{}, or another digest with --checksum sha256:HEX or --sums SHA256SUMS; {PIN_IT}",
                no_hash()
            )),
        })
    }

    fn options(&self) -> GetOptions {
        let mut options = GetOptions::default();
        options.output.clone_from(&self.output);
        options.goes_inside = self.goes_inside;
        options.force = self.force;
        options.checksum.clone_from(&self.checksum);
        options.range = self.range;
        options.expects_folder = self.recursive;
        options.write = self.folder.options();
        options.write.base.clone_from(&self.base);
        options.write.max_size = self.max_size;
        options.write.protected = self.inputs();
        options
    }

    /// The files and folders that this command depends on.
    fn inputs(&self) -> Vec<PathBuf> {
        let mut inputs = input::handed();
        inputs.extend(self.caching.store.clone());
        for path in self.input_file.iter().chain(&self.sums) {
            // The shell may have opened a file.
            inputs.push(if path == "-" { "/dev/stdin".into() } else { path.clone() });
        }
        if let Some(ListPlace::File(path)) = &self.metalink {
            inputs.push(path.clone());
        }
        if let Some(location) = &self.location
            && location.url.is_local()
            && let Ok(pin) = location.url.url().to_file_path()
        {
            inputs.push(pin);
        }
        inputs
    }

    fn follows(&self) -> bool {
        self.location.as_ref().is_some_and(|location| location.follow)
    }

    fn print(&self, got: Got) -> anyhow::Result<()> {
        let Got { version, path, outcome, .. } = got;
        match outcome {
            Outcome::File(done) => self.print_file(&version, &done, path.as_deref()),
            Outcome::Folder(done) => {
                let goes_on = self.follows() && !version.feed.as_ref().is_some_and(Feed::is_final);
                let manner = folder::Manner { quiet: self.quiet || goes_on, json: self.json };
                self.folder.print(&version.remote, done, &path.unwrap_or_default(), manner)
            }
        }
    }

    /// Waits for `work` or a signal, and then clears the bar.
    async fn until_signal<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
        bar: ProgressBar,
    ) -> anyhow::Result<T> {
        let result = tokio::select! {
            result = work => result,
            () = stop_signal()? => {
                let advice = if self.to_stdout() || self.range.is_some() { "" } else { "interrupted; run the same command to resume" };
                Err(Exit(Code::Interrupted, advice.into()).into())
            }
        };
        bar.finish_and_clear();
        result
    }

    fn to_stdout(&self) -> bool {
        self.output.as_deref() == Some("-".as_ref())
    }
}
