//! `publish`: prepares files for a host that knows nothing of baostream.

use super::files::{self, is_standard};
use super::hash::line::escape;
use crate::exclude::{self, Exclude};
use crate::exit::{self, say, usage};
use crate::input;
use crate::output;
use crate::pack::{self, Pack};
use crate::pinned;
use crate::signing::{self, Signing};
use anyhow::{Context, Result};
use baostream_blob::Error;
use baostream_encoding::{GroupSize, Hash};
use baostream_protocol::{Feed, Mirror};
use baostream_publish::{Packer, Published, Publisher};
use baostream_store::{BucketSite, Store};
use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Prepare files or folders for verified download from any web server or bucket
///
/// For a file, publish writes the hash tree (the outboard) to FILE.obao. For a folder, it writes
/// FOLDER.pin, which verifies all the files under their own names. Upload the result beside the
/// data. A second run on a folder reads only the files that are new or have been touched.
///
/// With --out, publish builds a site in place of those files. A site has OUT/blobs/HASH and
/// OUT/blobs/HASH.obao for each file, and for each folder's list of files. The hash of that list is
/// the folder's hash.
///
/// With --pack, --from, --level or --trace, publish also writes a pack: FILE.pack, or
/// OUT/blobs/HASH.pack. From a pack, `get` downloads compressed bytes, or only the differences from
/// an older version that it has.
///
/// With --feed, publish also signs OUT/feeds/NAME. Anyone with the public key can read the latest
/// hash from that file.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  baostream publish movie.mp4            # upload movie.mp4 and movie.mp4.obao side by side
  baostream publish photos               # upload photos and photos.pin side by side
  baostream publish photos --out site    # upload site; then get -r URL/ --hash HASH
  baostream publish photos --out s3://bucket/site
  baostream publish app-2.tar --from app-1.tar    # then get URL --base app-1.tar
  baostream publish app --out site --feed stable --identity release.key
  baostream publish app.log --out site --feed log --identity release.key --follow")]
pub struct Publish {
    /// The files or folders to publish
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Copy the files into a site in this folder or at s3://BUCKET/PREFIX. Files that the site
    /// already has are kept [default: write beside each FILE]
    #[arg(long, value_name = "OUT")]
    out: Option<PathBuf>,
    #[command(flatten)]
    pack: Pack,
    #[command(flatten)]
    exclude: Exclude,
    /// Verify in groups of this many bytes, from 1k (Bao's format) to 1m
    /// [default: 16k, or more for large files in a pin]
    #[arg(long, value_name = "SIZE")]
    group: Option<GroupSize>,
    /// Record in FOLDER.pin a URL that will host the folder's files, so that the pin works without
    /// the folder beside it; may be repeated
    #[arg(long, value_name = "URL", conflicts_with = "out", value_parser = crate::remote::habits::Url)]
    place: Vec<Mirror>,
    /// Replace FILE.obao even if FILE has changed with no sign of an edit, which suggests damage.
    /// Replace FOLDER.pin even if files have changed or are gone
    #[arg(long, conflicts_with = "out")]
    accept_changes: bool,
    /// Print a line of JSON for each FILE
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub signing: Signing,
}

impl Publish {
    pub fn run(self) -> Result<()> {
        self.exclude.check_unexpanded(&self.paths)?;
        let mut publisher =
            Publisher::new().filter(self.exclude.sharing()).accept_changes(self.accept_changes);
        if let Some(group) = self.group {
            publisher = publisher.group(group);
        }
        if !self.place.is_empty() && !matches!(&self.paths[..], [only] if only.is_dir()) {
            return Err(usage("--place is for the pin of one folder"));
        }
        for url in &self.place {
            publisher = publisher.place(pinned::place(url)?);
        }
        let bucket = self.out.as_deref().filter(|out| Store::is_bucket(out));
        if let Some(out) = self.out.as_ref().filter(|_| bucket.is_none()) {
            input::not_a_url(out, input::UPLOAD_AFTERWARDS)?;
            publisher = publisher.out(out);
        }
        if let Some(packer) = self.pack.packer()? {
            publisher = publisher.pack(pack::with_bar(packer));
        }
        if self.signing.feed.is_some() {
            return self.sign(publisher, bucket);
        }
        self.paths.iter().try_for_each(|path| check(&publisher, path, bucket))?;
        // A path such as `.` takes no extension, and would pass for a file beside itself.
        let named = self.paths.iter().filter(|path| path.file_name().is_some());
        let beside =
            |extension| named.clone().map(move |path| path.with_added_extension(extension));
        let mut ours: HashSet<PathBuf> =
            beside("obao").chain(beside("pack").filter(|path| Packer::is_pack(path))).collect();
        ours.extend(beside("pin").filter(|path| path.with_extension("").is_dir()));
        let mut codes = Vec::new();
        for path in &self.paths {
            // `publish *`, run a second time, names these too.
            if self.out.is_none() && ours.contains(path) {
                continue;
            }
            match publish(publisher.clone(), path, bucket) {
                Ok(published) => self.print(path, &published)?,
                Err(error) => {
                    say(format_args!("{error:#}"));
                    codes.push(exit::code(&error));
                }
            }
        }
        exit::conclude(&codes)
    }

    fn sign(&self, publisher: Publisher, bucket: Option<&Path>) -> Result<()> {
        let ([path], Some(_)) = (&self.paths[..], &self.out) else {
            return Err(usage("a feed names one file or folder, and needs --out OUT for its site"));
        };
        if !is_standard(path) {
            check(&publisher, path, bucket)?;
        }
        let is_json = self.json;
        let line = move |feed: &Feed, is_first: bool| {
            if is_first && !is_json {
                say(format_args!(
                    "once the site is uploaded, the feed is at SITE_URL/{}",
                    signing::path_of(feed)
                ));
            }
            is_json.then(|| signing::as_json(feed).to_string())
        };
        let feed = crate::block_on(async {
            match bucket {
                Some(url) => self.signing.run(in_bucket(publisher, url).await?, path, line).await,
                None => self.signing.run(publisher, path, line).await,
            }
        })?;
        if is_json { Ok(()) } else { Ok(print_line(feed.hash(), path)?) }
    }

    fn print(&self, path: &Path, published: &Published) -> io::Result<()> {
        let hash = published.hash;
        let name = path.to_string_lossy();
        if !self.json {
            published.pin.iter().for_each(pinned::say_outcome);
            return print_line(hash, path);
        }
        let mut line = serde_json::json!({
            "hash": hash.to_string(),
            "path": name,
            "size": published.len.get(),
            "outboard": published.outboard.to_string_lossy(),
        });
        if let Some(pin) = &published.pin {
            line["pin"] = pin.path.to_string_lossy().into();
            line["changes"] = pinned::changes_as_json(pin);
        }
        if let Some(pack) = &published.pack {
            line["pack"] = pack.to_string_lossy().into();
        }
        writeln!(output::report(), "{line}")
    }
}

fn print_line(hash: Hash, path: &Path) -> io::Result<()> {
    let name = path.to_string_lossy();
    let (mark, name) = escape(name.as_bytes());
    writeln!(output::report(), "{mark}{hash}  {}", String::from_utf8_lossy(&name))
}

fn check(publisher: &Publisher, path: &Path, bucket: Option<&Path>) -> Result<()> {
    if is_standard(path) {
        return Err(usage("publish needs a file by its name, not standard input"));
    }
    input::not_a_url(path, "publish prepares local files; `baostream push` uploads to a server")?;
    if bucket.is_some() {
        return Ok(());
    }
    publisher.check(path).map_err(|error| match error {
        Error::NeedsMirror(_) => usage(format!("{error}; add --out OUT")),
        Error::MirrorInside(_) => usage(format!("{error}; choose another --out, or --exclude it")),
        error => exclude::advise(error, path),
    })
}

async fn in_bucket(publisher: Publisher, url: &Path) -> Result<BucketSite, Error> {
    BucketSite::open(&publisher, &url.to_string_lossy(), &Store::builder()).await
}

fn publish(publisher: Publisher, path: &Path, bucket: Option<&Path>) -> Result<Published> {
    let label = format!("{path:?}");
    let publisher =
        publisher.progress(pack::while_working(move |total| files::bar(&label, Some(total))));
    let result = match bucket {
        Some(url) => crate::block_on(async {
            Ok(in_bucket(publisher.clone(), url).await?.publish(path).await)
        })?,
        None => publisher.publish(path),
    };
    let result = result.map_err(|error| match error {
        Error::Io { path: at, source } if at == path => source.into(),
        error => exclude::advise(error, path),
    });
    drop(publisher);
    let published = result.with_context(|| format!("cannot publish {path:?}"))?;
    published.skipped.iter().for_each(say);
    Ok(published)
}
