//! Inputs and outputs: files, pipes and devices, with `-` for the standard streams.

use crate::exit::usage;
use crate::{input, output, progress};
use anyhow::{Context, Result, ensure};
use baostream_encoding::{Format, Params, ReadAt, Root};
use baostream_files::{Counted, StagedFile, check_room};
use indicatif::ProgressBar;
use same_file::Handle;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, time::SystemTime};

/// Files up to this size are read to their end, whatever size they state. Those
/// under `/proc` and `/sys` state 0 or a page.
const SMALL: u64 = 64 * 1024;
/// Less work than this is over before a progress bar could be read.
const WORTH_A_BAR: u64 = 64 << 20;

pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Something to read. It displays as its name.
pub struct Input {
    pub file: File,
    name: String,
    path: PathBuf,
    /// The size and time of a regular file, when it was opened.
    stamp: Option<(u64, Option<SystemTime>)>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        static STDIN_TAKEN: AtomicBool = AtomicBool::new(false);
        let (file, name) = if !is_standard(path) {
            input::not_a_url(path, input::DOWNLOAD_FIRST)?;
            // Windows would say only that access is denied.
            let file = if path.is_dir() { Err(is_a_folder()) } else { File::open(path) };
            (file, format!("{path:?}"))
        } else if STDIN_TAKEN.swap(true, Ordering::Relaxed) {
            return Err(usage(
                "standard input can be read only once; name files for the other inputs",
            ));
        } else {
            (as_file(io::stdin()), "standard input".into())
        };
        let inspect = |mut file: File| {
            // Elsewhere a console has no metadata, and a pipe passes for a file.
            if is_standard(path) && !cfg!(unix) {
                return Ok((file, None));
            }
            let metadata = file.metadata()?;
            if metadata.is_dir() {
                return Err(is_a_folder());
            }
            // Standard input may be a file of which the shell has read a part.
            let is_whole = metadata.is_file() && file.stream_position().is_ok_and(|at| at == 0);
            Ok((file, is_whole.then(|| stamp(&metadata))))
        };
        let (file, stamp) =
            file.and_then(inspect).with_context(|| format!("cannot read {name}"))?;
        // This names the file that a shell has opened for `<`, whose mode counts too.
        let path = if is_standard(path) { "/dev/stdin".into() } else { path.to_owned() };
        Ok(Self { file, name, path, stamp })
    }

    /// Opens a regular file. It looks first, because opening a FIFO would wait.
    pub fn open_regular(path: &Path) -> Result<Self> {
        if is_standard(path) {
            return Err(usage("this needs a file by its name, not standard input"));
        }
        input::not_a_url(path, input::DOWNLOAD_FIRST)?;
        let metadata = path.metadata().with_context(|| format!("cannot read {path:?}"))?;
        ensure!(metadata.is_file(), "{path:?} is not a regular file");
        Self::open(path)
    }

    /// Its size, if it can be read at any offset.
    pub fn size(&self) -> Option<u64> {
        self.stamp.map(|(size, _)| size)
    }

    /// Whether to read it by offsets on all cores, rather than as a stream.
    pub fn is_large(&self) -> bool {
        self.size().is_some_and(|size| size > SMALL)
    }

    /// Makes it readable at any offset, by copying a pipe to a temporary file.
    pub fn seekable(mut self) -> Result<Self> {
        if self.stamp.is_none() {
            let mut copy = || {
                let mut file = tempfile::tempfile()?;
                io::copy(&mut self.file, &mut file)?;
                file.rewind()?;
                io::Result::Ok((Some(stamp(&file.metadata()?)), file))
            };
            (self.stamp, self.file) =
                copy().with_context(|| format!("cannot copy {self} to a temporary file"))?;
        }
        Ok(self)
    }

    /// Fails if it is a file that was written to since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        let Some(then) = self.stamp else { return Ok(()) };
        ensure!(
            stamp(&self.file.metadata()?) == then,
            "{self} changed while it was being read; try again when nothing is writing to it"
        );
        Ok(())
    }

    /// Lends it to `work` to be read by offsets, with a progress bar.
    pub fn read_with<T>(
        &self,
        work: impl FnOnce(Counted<'_, &File>) -> io::Result<T>,
    ) -> Result<T> {
        let bar = self.bar();
        let result = work(Counted(&self.file, &|count| bar.inc(count)));
        self.check_unchanged()?;
        Ok(result?)
    }

    /// Encodes all of it into a file that can seek.
    pub fn encode(&self, params: Params, format: Format, output: &mut File) -> Result<Root> {
        self.read_with(|input| params.encode_file(format, input, output))
    }

    /// Its first bytes, which in an encoding are the length.
    pub fn head(&self) -> Option<[u8; 8]> {
        let mut head = [0; 8];
        self.size()?;
        self.file.read_exact_at(0, &mut head).ok()?;
        Some(head)
    }

    pub fn bar(&self) -> ProgressBar {
        bar(&self.name, self.size())
    }

    fn is(&self, other: &Handle) -> bool {
        self.file.try_clone().and_then(Handle::from_file).is_ok_and(|handle| handle == *other)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn is_a_folder() -> io::Error {
    io::Error::new(ErrorKind::IsADirectory, "it is a folder; name the files in it")
}

fn stamp(metadata: &Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

/// A progress bar, if `total` bytes are enough to need one.
pub fn bar(label: &str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(WORTH_A_BAR..) => progress::bar(label, total),
        _ => ProgressBar::hidden(),
    }
}

/// Somewhere to write. A file stays as it was until [`Output::commit`].
pub struct Output {
    sink: Sink,
    name: String,
}

enum Sink {
    Standard(File),
    Staged(Box<StagedFile>),
}

impl Output {
    /// Refuses a file that is one of `inputs`, under whatever name. A file is no more readable
    /// than they are.
    pub fn create<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Input>) -> Result<Self> {
        input::output_file(path)?;
        let inputs = Vec::from_iter(inputs);
        Self::check_distinct(path, inputs.iter().copied())?;
        let mut sources = Vec::from_iter(inputs.iter().map(|input| input.path.as_path()));
        sources.retain(|source| source.exists());
        let name = Self::name_of(path);
        let sink = match is_standard(path) {
            true => standard_output().map(Sink::Standard),
            false => StagedFile::create_derived(path, &sources).map(Box::new).map(Sink::Staged),
        };
        Ok(Self { sink: sink.with_context(|| format!("cannot write {name}"))?, name })
    }

    fn name_of(path: &Path) -> String {
        if is_standard(path) { "standard output".into() } else { format!("{path:?}") }
    }

    /// Does only the check of [`Output::create`].
    pub fn check_distinct<'a>(
        path: &Path,
        inputs: impl IntoIterator<Item = &'a Input>,
    ) -> Result<()> {
        let existing = match is_standard(path) {
            true => Handle::stdout().ok(),
            false => path.is_file().then(|| Handle::from_path(path).ok()).flatten(),
        };
        let existing = existing.filter(|it| it.as_file().metadata().is_ok_and(|it| it.is_file()));
        match existing.and_then(|it| inputs.into_iter().find(|input| input.is(&it))) {
            Some(input) => Err(usage(format!(
                "the input {input} and the output {} are the same file; name another output",
                Self::name_of(path)
            ))),
            None => Ok(()),
        }
    }

    /// Whether it must be written in order.
    pub fn is_stream(&self) -> bool {
        !matches!(&self.sink, Sink::Staged(staged) if !staged.is_special())
    }

    pub fn file(&mut self) -> &mut File {
        match &mut self.sink {
            Sink::Standard(file) => file,
            Sink::Staged(staged) => staged.file(),
        }
    }

    /// Fails if it is a device that is too small for `size` bytes.
    pub fn check_room(&mut self, size: u64) -> Result<()> {
        check_room(self.file(), size).with_context(|| format!("cannot write {self}"))
    }

    /// Lends it to `work`, whose failures `explain` describes unless they are failures to write.
    pub fn write_with(
        &mut self,
        work: impl FnOnce(&mut dyn Write) -> io::Result<()>,
        explain: impl FnOnce(io::Error) -> anyhow::Error,
    ) -> Result<()> {
        let mut watched = Watched { file: self.file(), has_failed: false };
        match work(&mut watched) {
            Err(error) if !watched.has_failed => Err(explain(error)),
            result => result.with_context(|| format!("cannot write {self}")),
        }
    }

    pub fn commit(self) -> Result<()> {
        match self.sink {
            Sink::Standard(_) => Ok(()),
            Sink::Staged(staged) => {
                staged.commit().with_context(|| format!("cannot write {}", self.name))
            }
        }
    }
}

/// Standard output as a file, which has no buffer that looks for the ends of lines.
fn standard_output() -> io::Result<File> {
    output::data().flush()?;
    as_file(io::stdout())
}

#[cfg(unix)]
fn as_file(stream: impl std::os::fd::AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

#[cfg(windows)]
fn as_file(stream: impl std::os::windows::io::AsHandle) -> io::Result<File> {
    Ok(stream.as_handle().try_clone_to_owned()?.into())
}

struct Watched<'a> {
    file: &'a mut File,
    has_failed: bool,
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes).inspect_err(|_| self.has_failed = true).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changes_while_it_is_read_is_an_error() {
        let edits: [fn(&File) -> io::Result<()>; 3] = [
            |file| file.set_len(100),
            |file| file.set_len(2 << 20),
            |file| file.set_modified(SystemTime::UNIX_EPOCH),
        ];
        for edit in edits {
            let file = tempfile::NamedTempFile::new().unwrap();
            file.as_file().set_len(1 << 20).unwrap();
            let result = Input::open(file.path()).unwrap().read_with(|Counted(input, _)| {
                Params::default().hash_file(Counted(input, &|_| edit(file.as_file()).unwrap()))
            });
            assert!(result.unwrap_err().to_string().contains("changed while it was being read"));
        }
    }
}
