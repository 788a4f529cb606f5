//! The last source: the mirrors' files without a proof, which are fetched first and verified after.
//!
//! The protocol makes the choices. `spread` and `turns` carry out its two ways, and this has what
//! they share. If the sink is a file, the bytes go straight into it.

use super::partial::Partial;
use super::pipeline::Pipeline;
use super::spread::Outcome;
use super::trail::{Overlay, Trail};
use crate::{Checksum, Download, Error, Event, Fault, Hash, Mirror};
use baostream_blob::unblock;
use baostream_encoding::{Ranges, ReadAt};
use baostream_protocol::Check;
use baostream_protocol::fetch::Failure;
use baostream_protocol::unproven::{Spread, diagnose};
use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::path::PathBuf;
use std::sync::Arc;
use url::Url;

/// One download's fetch without a proof.
pub(super) struct Unproven<'a> {
    pub download: &'a Download,
    pub output: Arc<File>,
    /// The output's name in errors, and where other files may be made.
    pub path: PathBuf,
    pub folder: PathBuf,
    /// The most bytes that the file may have.
    pub limit: Option<u64>,
    /// The last failure on this machine, which a plan may yet get around.
    pub local_error: Option<Error>,
    is_announced: bool,
}

/// A file whose first `size` bytes have been verified.
pub(super) struct Whole {
    pub file: Arc<File>,
    pub hash: Hash,
    pub size: u64,
    /// How many of them it had at the start.
    pub reused: u64,
}

impl Pipeline<'_> {
    /// Tries all mirrors, or those of `failure` that lack only a proof.
    pub(super) async fn fetch_whole(&self, failure: Option<Error>) -> Result<Whole, Error> {
        let failure = failure.as_ref().and_then(Error::report).map(|report| {
            let faults = report.faults.iter().map(|(_, fault)| fault.clone()).collect();
            let mut failure = Failure::new(report.offset, faults);
            failure.unproven.clone_from(&report.unproven);
            failure
        });
        let mut unproven = self.prepare_unproven()?;
        let copied = self.copy_foreign(&unproven).await?;
        let proved = if self.sink.is_empty() { Ranges::new() } else { self.done.clone() };
        let result = unproven.run(failure, proved).await;
        // A copy that has not grown is not worth leaving behind.
        if result.is_err() && unproven.output.size().is_ok_and(|size| size <= copied) {
            unproven.output.set_len(0).map_err(Error::at(&unproven.path))?;
        }
        result
    }

    fn prepare_unproven(&self) -> Result<Unproven<'_>, Error> {
        let download = self.download;
        let (file, path, folder) = match self.sink.as_file()?.zip(self.sink.path.clone()) {
            Some((file, path)) => (file, path.clone(), path.with_file_name(".")),
            None => {
                let folder = std::env::temp_dir();
                (tempfile::tempfile().map_err(Error::at(&folder))?, folder.clone(), folder)
            }
        };
        let sizes = [
            self.len.map(|len| len.get()),
            download.member.and_then(|it| it.size),
            download.max_size,
        ];
        Ok(Unproven {
            download,
            output: Arc::new(file),
            path,
            folder,
            limit: sizes.into_iter().flatten().min(),
            local_error: None,
            is_announced: false,
        })
    }

    /// Starts an empty output with another program's partial file, and gives the size of that.
    async fn copy_foreign(&self, unproven: &Unproven<'_>) -> Result<u64, Error> {
        let Some(Ok(foreign)) = self.sink.foreign_partial.as_ref().map(File::open) else {
            return Ok(0);
        };
        let size = foreign.size().unwrap_or(0);
        if !self.sink.is_empty() || unproven.limit.is_some_and(|limit| size > limit) {
            return Ok(0);
        }
        if overwrite(unproven.output.clone(), foreign.into()).await.is_err() {
            unproven.output.set_len(0).map_err(Error::at(&unproven.path))?;
            return Ok(0);
        }
        Ok(size)
    }
}

impl Unproven<'_> {
    /// `proved` is what this run has put in the output with proofs, before they gave out.
    async fn run(&mut self, failure: Option<Failure>, proved: Ranges) -> Result<Whole, Error> {
        let file = self.output.try_clone();
        let open = move || {
            let mut partial = Partial::open(file?)?;
            if !proved.is_empty() {
                partial.settle(proved)?;
            }
            Ok::<_, io::Error>(partial)
        };
        let partial = unblock(open).await.map_err(Error::at(&self.path))?;
        let urls = self.download.remote.mirrors.with_data().iter().map(|it| self.url(it)).collect();
        let mut plan = Spread::new(urls, failure.as_ref(), self.limit, partial.held().clone());
        if let Some(outline) = &self.download.outline {
            plan.expect(outline.clone());
        }
        let mut at_start = partial.held().clone();
        let mut whole = match self.spread(&mut plan, partial).await? {
            Outcome::Done(whole) => whole,
            Outcome::Exhausted => {
                let len = self.output.size().map_err(Error::at(&self.path))?;
                let offset = failure.map_or(0, |failure| failure.offset);
                self.take_turns(plan.turns(offset, len)).await?
            }
        };
        for (host, fault) in plan.wrong_hosts(whole.size) {
            self.blame_host(&host, &fault);
        }
        // A turn cannot tell what the spread has brought from what was there before.
        at_start.remove(whole.size..u64::MAX);
        whole.reused = whole.reused.min(at_start.bytes());
        Ok(whole)
    }

    /// Where `mirror` has the file.
    pub fn url(&self, mirror: &Mirror) -> Url {
        match self.download.expected.hash {
            Some(hash) => mirror.data_url(hash),
            None => mirror.url().clone(),
        }
    }

    pub fn scratch(&self) -> io::Result<Arc<File>> {
        Ok(Arc::new(tempfile::tempfile_in(&self.folder)?))
    }

    pub fn trail(&self, content: Overlay) -> Trail {
        Trail::start(content, self.download.expected.check())
    }

    /// The hash of the `size` bytes that `trail` follows, if they are the right file.
    pub async fn judge(&self, trail: Trail, size: u64) -> Result<Option<Hash>, Error> {
        self.download.expected.judge(trail.finish(size).await.map_err(Error::at(&self.path))?)
    }

    /// What a file that does not match most likely is. It fails if the hash is its SHA-256.
    pub async fn diagnose(&self, content: Overlay, size: u64) -> Result<Fault, Error> {
        if let Some(hash) = self.download.expected.hash {
            let check = Check::new(Some(&Checksum::sha256(hash.into())));
            let check = Trail::start(content.clone(), check).finish(size).await;
            if let (_, true) = check.map_err(Error::at(&self.path))?.finish() {
                return Err(Error::IsSha256(hash));
            }
        }
        let start = unblock(move || content.read(0..size.min(512))).await;
        Ok(diagnose(&start.map_err(Error::at(&self.path))?))
    }

    /// Tells that bytes are coming, of a file that claims `size`.
    pub fn announce(&mut self, size: Option<u64>) {
        if !self.is_announced {
            self.is_announced = true;
            self.download.remote.mirrors.tell(Event::Unproven);
        }
        if let Some(size) = size {
            self.download.tell_total(size);
        }
    }

    pub fn blame(&self, mirror: usize, fault: Fault) {
        let mirrors = &self.download.remote.mirrors;
        mirrors.standings()[mirror].note(fault.clone());
        mirrors.tell(Event::Fault(&mirrors.urls[mirror], &fault));
    }

    /// Names a host that a mirror redirects to.
    pub fn blame_host(&self, host: &Url, fault: &Fault) {
        if let Ok(host) = host.as_str().parse() {
            self.download.remote.mirrors.tell(Event::Fault(&host, fault));
        }
    }

    /// Keeps `error` for later, and says whether it is for lack of room.
    pub fn note_error(&mut self, error: io::Error) -> bool {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let is_full = matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge);
        self.local_error = Some(Error::at(&self.path)(error));
        is_full
    }
}

/// Replaces what `file` holds with `content`.
pub(super) async fn overwrite(file: Arc<File>, content: Arc<File>) -> io::Result<()> {
    let copy = move || {
        file.set_len(0)?;
        (&*file).rewind()?;
        (&*content).rewind()?;
        io::copy(&mut &*content, &mut &*file).map(drop)
    };
    unblock(copy).await
}
