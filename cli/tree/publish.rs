//! `publish`: prepares files for a host that knows nothing of baostream.

use super::files::{self, Input, Output};
use super::hash::line::escape;
use crate::exit::{Code, Exit, say, usage};
use anyhow::{Context, Result, ensure};
use baostream_encoding::{Decoder, Format, GroupSize, Hash, Layout, Params, ReadAt, Root};
use baostream_protocol::{Directory, Member};
use baostream_store::{Scan, ScannedFile};
use rayon::prelude::*;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// Write FILE.obao beside each file, so that any static host can be a mirror
///
/// With --out it builds a mirror in a folder instead: OUT/blobs/HASH and OUT/blobs/HASH.obao for
/// each file, and for a folder also for its directory, whose hash is the one printed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  baostream publish movie.mp4            # upload movie.mp4 and movie.mp4.obao side by side
  baostream publish photos --out site    # upload site; then get -r URL/ --hash HASH")]
pub struct Publish {
    /// Files, or with --out also folders
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Copy everything into a mirror in this folder, keeping the blobs that are there
    #[arg(long, value_name = "OUT")]
    out: Option<PathBuf>,
    /// The outboards' group size, from 1k (Bao's format) to 1m
    #[arg(long, value_name = "SIZE", default_value_t = GroupSize::DEFAULT)]
    group: GroupSize,
    /// Print a JSON object on a line for each FILE
    #[arg(long)]
    json: bool,
}

impl Publish {
    pub fn run(self) -> Result<()> {
        self.paths.iter().try_for_each(|path| self.check_folder(path))?;
        let params = Params::new(self.group);
        let mirror = self.out.as_ref().map(|out| Mirror { params, blobs: out.join("blobs") });
        let outboards: HashSet<PathBuf> = self.paths.iter().map(|path| outboard_of(path)).collect();
        let (mut failed, mut printed) = (false, Ok(()));
        for path in &self.paths {
            let result = match &mirror {
                Some(mirror) if path.is_dir() => mirror.add_folder(path),
                Some(mirror) => mirror.add_file(path),
                // `publish *`, run a second time, names these too.
                None if outboards.contains(path) => continue,
                None => publish_in_place(params, path),
            };
            match result {
                // A closed pipe ends the printing, and must not leave files unpublished.
                Ok(root) => {
                    printed = printed.and_then(|()| self.print(path, &root, mirror.as_ref()))
                }
                Err(error) => {
                    say(format_args!("{error:#}"));
                    failed = true;
                }
            }
        }
        if failed { Err(Exit(Code::Other, String::new()).into()) } else { Ok(printed?) }
    }

    fn check_folder(&self, path: &Path) -> Result<()> {
        let mistake = match &self.out {
            _ if !path.is_dir() => return Ok(()),
            None => format!("{path:?} is a folder; add --out OUT to build a mirror of it"),
            Some(out) => {
                let out = std::path::absolute(out)?;
                let existing = out.ancestors().find_map(|folder| folder.canonicalize().ok());
                if !existing.unwrap_or_default().starts_with(path.canonicalize()?) {
                    return Ok(());
                }
                format!("the mirror would lie in {path:?} and hold itself; choose another --out")
            }
        };
        Err(usage(mistake))
    }

    fn print(&self, path: &Path, root: &Root, mirror: Option<&Mirror>) -> io::Result<()> {
        let (hash, name) = (root.hash(), path.to_string_lossy());
        if !self.json {
            let (mark, name) = escape(name.as_bytes());
            return writeln!(io::stdout(), "{mark}{hash}  {}", String::from_utf8_lossy(&name));
        }
        let outboard = outboard_of(&mirror.map_or(path.to_owned(), |mirror| mirror.path(hash)));
        let line = serde_json::json!({
            "hash": hash.to_string(),
            "path": name,
            "size": root.verified_len().get(),
            "outboard": outboard.to_string_lossy(),
        });
        writeln!(io::stdout(), "{line}")
    }
}

fn outboard_of(path: &Path) -> PathBuf {
    path.with_added_extension("obao")
}

fn publish_in_place(params: Params, path: &Path) -> Result<Root> {
    let input = Input::open_regular(path)?;
    let mut output = Output::create(&outboard_of(path), [&input])?;
    let root = (input.encode(params, Format::Outboard, output.file()))
        .with_context(|| format!("cannot make {output}"))?;
    output.commit().map(|()| root)
}

/// A folder of blobs and outboards, named as a server's routes name them.
struct Mirror {
    params: Params,
    blobs: PathBuf,
}

impl Mirror {
    fn path(&self, hash: Hash) -> PathBuf {
        self.blobs.join(hash.to_string())
    }

    /// Adds the members first, so that a directory never names a missing blob.
    fn add_folder(&self, folder: &Path) -> Result<Root> {
        let scan = Scan::new(folder)?;
        scan.skipped.iter().for_each(say);
        let bar =
            files::bar(&format!("{folder:?}"), Some(scan.files.iter().map(|it| it.size).sum()));
        let add = |file: &ScannedFile| {
            let root = self.add_input(&Input::open_regular(&file.path)?)?;
            bar.inc(file.size);
            Ok(Member::new(&*file.member, root.hash(), root.verified_len(), file.executable))
        };
        let members = scan.files.par_iter().map(add).collect::<Result<_>>()?;
        let blob = Directory::new(members)?.to_bytes();
        let root = self.params.hash_file(&blob)?;
        self.add(&root, &blob[..]).map(|()| root)
    }

    fn add_file(&self, path: &Path) -> Result<Root> {
        let input = Input::open_regular(path)?;
        let _bar = input.bar();
        self.add_input(&input)
    }

    fn add_input(&self, input: &Input) -> Result<Root> {
        let add = || {
            let root = self.params.hash_file(&input.file)?;
            (&input.file).rewind()?;
            self.add(&root, &input.file).map(|()| root)
        };
        let added = add().with_context(|| format!("cannot publish {input}"));
        input.check_unchanged().and(added)
    }

    /// The outboard is made from the copy, which proves that the copy has its name's hash.
    fn add(&self, root: &Root, mut content: impl Read) -> Result<()> {
        let path = self.path(root.hash());
        if self.holds(root).unwrap_or(false) {
            return Ok(());
        }
        fs::create_dir_all(&self.blobs).with_context(|| format!("cannot make {:?}", self.blobs))?;
        let mut blob = Output::create(&path, [])?;
        let mut outboard = Output::create(&outboard_of(&path), [])?;
        io::copy(&mut content, blob.file()).with_context(|| format!("cannot copy to {blob}"))?;
        let copied = self.params.encode_file(Format::Outboard, &*blob.file(), outboard.file())?;
        ensure!(copied.hash() == root.hash(), "it changed while it was being read");
        blob.commit()?;
        outboard.commit()
    }

    /// Whether an earlier run left the blob and its outboard, both intact.
    fn holds(&self, root: &Root) -> io::Result<bool> {
        let path = self.path(root.hash());
        let (blob, outboard) = (File::open(&path)?, File::open(outboard_of(&path))?);
        let layout = Layout::new(root.verified_len(), self.params.group());
        if (blob.size()?, outboard.size()?) != (root.verified_len().get(), layout.size()) {
            return Ok(false);
        }
        let decoder = Decoder::outboard(self.params, root.hash(), blob, outboard);
        io::copy(&mut BufReader::with_capacity(256 * 1024, decoder), &mut io::sink()).map(|_| true)
    }
}
