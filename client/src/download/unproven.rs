//! The last source: a mirror's whole file, which is fetched first and verified after.

use crate::download::compare::Local;
use crate::download::pipeline::Pipeline;
use crate::session::driver::Driver;
use crate::{Checksum, Error, Event, Fault, Mirror};
use baostream_encoding::{Hash, ReadAt, WriteAt};
use baostream_protocol::fetch::{Action, Failure, Head};
use baostream_store::unblock;
use flate2::read::MultiGzDecoder;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::{fs::File, sync::Arc};
use url::Url;

/// How often a mirror is asked whose redirects have led to a wrong file.
const DETOURS: usize = 6;

/// What a download must match: one of these, or both.
#[derive(Debug, Clone)]
pub(crate) struct Expected {
    pub hash: Option<Hash>,
    pub checksum: Option<Checksum>,
}

impl Expected {
    /// The hash, if a proof against it is all that is needed.
    pub fn provable(&self) -> Option<Hash> {
        self.hash.filter(|_| self.checksum.is_none())
    }

    pub async fn is_met_by(&self, local: &Arc<Local>) -> Result<bool, Error> {
        let has_hash = self.hash.is_none_or(|hash| hash == local.root.hash());
        let Some(checksum) = self.checksum.clone().filter(|_| has_hash) else {
            return Ok(has_hash);
        };
        let owned = local.clone();
        let matches = move || (&owned.file).rewind().and_then(|()| checksum.matches(&owned.file));
        unblock(matches).await.map_err(Error::at(&local.path))
    }
}

/// Why a mirror's file was not the blob.
enum Miss {
    /// It could not be had. What came of it is kept for the next mirror to go on from.
    Failed(Fault),
    /// It came, from this other host if any, and is wrong.
    Wrong(Fault, Option<Url>),
    /// The disk filled up at this size, which may be the fault of either.
    NoRoom(io::Error, u64),
    Local(Error),
}

/// The whole-file fetch of one download.
struct Whole<'a> {
    pipeline: &'a Pipeline<'a>,
    /// The file's name in errors, and where others may be made.
    path: PathBuf,
    folder: PathBuf,
    limit: Option<u64>,
    /// The hosts behind redirects whose file was wrong.
    shunned: Vec<(Url, Fault)>,
    has_told: bool,
    /// The sink's, until it has been found wrong.
    foreign_partial: Option<PathBuf>,
}

impl Pipeline<'_> {
    /// Tries the mirrors in turn: all of them, or those of `failure` that lack only a proof. If the
    /// sink is a file, the bytes are fetched straight into it.
    pub(crate) async fn fetch_whole(&self, failure: Option<Error>) -> Result<Arc<Local>, Error> {
        let (download, temporary) = (self.download, std::env::temp_dir());
        let (file, path, folder) = match self.sink.as_file()?.zip(self.sink.path.clone()) {
            Some((file, path)) => (file, path.clone(), path.with_file_name(".")),
            None => {
                (tempfile::tempfile().map_err(Error::at(&temporary))?, temporary.clone(), temporary)
            }
        };
        let sizes = [
            self.len.map(|len| len.get()),
            download.member.and_then(|it| it.size),
            download.max_size,
        ];
        let limit = sizes.into_iter().flatten().min();
        let mut whole = Whole {
            pipeline: self,
            path,
            folder,
            limit,
            shunned: vec![],
            has_told: false,
            foreign_partial: self.sink.foreign_partial.clone(),
        };

        let (mirrors, report) =
            (&download.remote.mirrors, failure.as_ref().and_then(Error::report));
        let (mut faults, mut no_room) = (Vec::new(), None);
        for (index, mirror) in mirrors.urls.iter().enumerate() {
            let earlier = report.map(|report| report.faults[index].1.clone());
            if report.is_some_and(|report| !report.unproven.contains(&index)) {
                faults.extend(earlier);
                continue;
            }
            let fault = match whole.try_mirror(index, &file).await {
                Ok(local) => return Ok(local),
                Err(Miss::Local(error)) => return Err(error),
                Err(Miss::NoRoom(error, _)) if limit.is_some() => {
                    return Err(Error::at(&whole.path)(error));
                }
                Err(Miss::Failed(fault) | Miss::Wrong(fault, _)) => fault,
                Err(Miss::NoRoom(error, size)) => {
                    no_room = Some(error);
                    Fault::TooLarge(size)
                }
            };
            mirrors.standings()[index].note(fault.clone());
            mirrors.tell(Event::Fault(mirror, &fault));
            // An earlier failure against a proof is the better message, unless the file has turned
            // out to be a web page or an LFS pointer.
            let is_known = matches!(fault, Fault::Page | Fault::LfsPointer);
            faults
                .push(earlier.filter(|it| it.failed_verification() && !is_known).unwrap_or(fault));
        }
        Err(match no_room {
            Some(error) => Error::at(&whole.path)(error),
            None => mirrors.error(Failure::new(report.map_or(0, |report| report.offset), faults)),
        })
    }
}

impl Whole<'_> {
    async fn try_mirror(&mut self, mirror: usize, file: &File) -> Result<Arc<Local>, Miss> {
        for _ in 1..DETOURS {
            match self.replace(mirror, file).await {
                Err(Miss::Wrong(fault, Some(host))) => {
                    if let (None, Ok(name)) = (self.shunned_for(&host), host.as_str().parse()) {
                        self.pipeline.tell(Event::Fault(&name, &fault));
                        self.shunned.push((host, fault));
                    }
                }
                result => return result,
            }
        }
        self.replace(mirror, file).await
    }

    fn shunned_for(&self, host: &Url) -> Option<Miss> {
        let (_, fault) = self.shunned.iter().find(|(other, _)| other.origin() == host.origin())?;
        Some(Miss::Wrong(fault.clone(), Some(host.clone())))
    }

    /// Makes `file` the blob. What it held may be verified groups, so that stays until the
    /// mirror has proved to have something better.
    async fn replace(&mut self, mirror: usize, file: &File) -> Result<Arc<Local>, Miss> {
        let inherited = file.size().map_err(|error| self.miss(error, 0))?;
        if inherited == 0
            && let Some(result) = self.complete_foreign(mirror, file).await
        {
            return result;
        }
        match self.complete(mirror, file, inherited).await {
            Err(Miss::Wrong(..)) if inherited > 0 => {}
            result => return result,
        }
        let fresh = tempfile::tempfile_in(&self.folder).map_err(|error| self.miss(error, 0))?;
        match self.complete(mirror, &fresh, 0).await {
            Ok(local) => self.overwrite(file, fresh).await.map(|()| local),
            // The inherited bytes are more than the disk has free. An endless response may have
            // left them, so they are dropped to make room.
            Err(Miss::NoRoom(_, size)) if size < inherited => {
                drop(fresh);
                file.set_len(0).map_err(|error| self.miss(error, 0))?;
                self.complete(mirror, file, 0).await
            }
            Err(miss) => Err(miss),
        }
    }

    /// Goes on from a copy of the foreign partial file in the empty `file`. If there is none, or
    /// it does not help, `file` is empty again.
    async fn complete_foreign(
        &mut self,
        mirror: usize,
        file: &File,
    ) -> Option<Result<Arc<Local>, Miss>> {
        let path = self.foreign_partial.take()?;
        let foreign = File::open(&path).ok()?;
        let size = foreign.size().ok()?;
        if self.limit.is_some_and(|limit| size > limit) {
            return None;
        }
        let mut failure = None;
        if self.overwrite(file, foreign).await.is_ok() {
            match self.complete(mirror, file, size).await {
                Err(Miss::Wrong(..) | Miss::NoRoom(..)) => {}
                // This mirror brought nothing, and the next may.
                Err(miss) if file.size().is_ok_and(|now| now == size) => {
                    self.foreign_partial = Some(path);
                    failure = Some(Err(miss));
                }
                result => return Some(result),
            }
        }
        match file.set_len(0) {
            Ok(()) => failure,
            Err(error) => Some(Err(self.miss(error, 0))),
        }
    }

    /// Goes on from the `inherited` bytes in `file`. If the result is wrong, that is undone.
    async fn complete(
        &mut self,
        mirror: usize,
        file: &File,
        inherited: u64,
    ) -> Result<Arc<Local>, Miss> {
        let mirrors = &self.pipeline.download.remote.mirrors;
        mirrors.tell(Event::Reused(inherited));
        let fetched = self.append(mirror, file, inherited).await;
        let size = file.size().map_err(|error| self.miss(error, 0))?;
        let result = match fetched {
            Ok(head) => self.check(file, &head, &mirrors.urls[mirror]).await,
            // A host may promise more bytes than the file has, and then hang up.
            Err(Miss::Failed(fault)) if size > inherited => {
                self.matching(file).await?.ok_or(Miss::Failed(fault))
            }
            Err(miss) => Err(miss),
        };
        match &result {
            Ok(_) => mirrors.standings()[mirror].verified += size - inherited,
            Err(_) => mirrors.tell(Event::Discarded(size)),
        }
        // Under a limit a full disk is not the mirror's doing, and a later run can resume.
        let is_endless = matches!(result, Err(Miss::NoRoom(..))) && self.limit.is_none();
        if is_endless || matches!(result, Err(Miss::Wrong(..))) {
            file.set_len(inherited).map_err(|error| self.miss(error, 0))?;
        }
        result
    }

    /// Appends the rest of the mirror's file, and gives the last response's head.
    async fn append(&mut self, mirror: usize, file: &File, start: u64) -> Result<Head, Miss> {
        let download = self.pipeline.download;
        let (mirrors, hash) = (&download.remote.mirrors, download.expected.hash);
        let url =
            hash.map_or(mirrors.urls[mirror].url().clone(), |it| mirrors.urls[mirror].data_url(it));
        let mut driver = Driver::unproven(mirrors.clone(), mirrors.client.policy());
        driver.session.fetch.want_unproven(mirror, url.clone(), (start..u64::MAX).into());
        let (mut head, mut limit) = (Head::default(), u64::MAX);
        loop {
            match driver.next().await {
                Some(Action::Begun(begun)) => {
                    head = begun;
                    if let Some(miss) = head.other_host(&url).and_then(|it| self.shunned_for(it)) {
                        return Err(miss);
                    }
                    if !std::mem::replace(&mut self.has_told, true) {
                        mirrors.tell(Event::Unproven);
                    }
                    head.size().inspect(|size| download.tell_total(*size));
                    // Compression can make a file a little larger.
                    let slack = |size: u64| if head.is_compressed { size / 64 + 1024 } else { 0 };
                    limit = self.limit.map_or(u64::MAX, |size| size.saturating_add(slack(size)));
                }
                Some(Action::Unverified(offset, bytes)) => {
                    let count = bytes.len() as u64;
                    if (offset + count).max(head.size().unwrap_or(0)) > limit {
                        return Err(Miss::Wrong(
                            Fault::TooLarge(limit),
                            head.other_host(&url).cloned(),
                        ));
                    }
                    let mut file = file.try_clone().map_err(|error| self.miss(error, offset))?;
                    let written = unblock(move || file.write_all_at(offset, &bytes)).await;
                    written.map_err(|error| self.miss(error, offset))?;
                    mirrors.tell(Event::Transferred(count));
                }
                Some(Action::Failed(mut failure)) => {
                    return Err(Miss::Failed(failure.faults.swap_remove(mirror)));
                }
                Some(_) => {}
                None => return Ok(head),
            }
        }
    }

    /// Verifies `file`, or else what it decompresses to, which then replaces it.
    async fn check(&self, file: &File, head: &Head, mirror: &Mirror) -> Result<Arc<Local>, Miss> {
        let wrong = |fault| Miss::Wrong(fault, head.other_host(mirror.url()).cloned());
        match (self.matching(file).await?, head.is_compressed) {
            (Some(local), _) => return Ok(local),
            (None, false) => return Err(wrong(self.diagnose(file).await?)),
            (None, true) => {}
        }
        let (folder, limit) = (self.folder.clone(), self.limit.unwrap_or(u64::MAX));
        let zipped = file.try_clone().map_err(|error| self.miss(error, 0))?;
        let (plain, result) = unblock(move || unzip(zipped, &folder, limit))
            .await
            .map_err(|error| self.miss(error, 0))?;
        // The decoder's own errors only mean that it is no gzip file.
        if let Some(error) = result.err().filter(|error| error.raw_os_error().is_some()) {
            return Err(self.miss(error, plain.size().unwrap_or(0)));
        }
        let local = self.matching(&plain).await?.ok_or(wrong(Fault::Compressed))?;
        self.overwrite(file, plain).await.map(|()| local)
    }

    /// What a file that does not match most likely is.
    async fn diagnose(&self, file: &File) -> Result<Fault, Miss> {
        let (file, hash) = (file.try_clone(), self.pipeline.download.expected.hash);
        let look = move || {
            let (mut file, mut start) = (file?, Vec::new());
            file.rewind().and((&file).take(512).read_to_end(&mut start)).and(file.rewind())?;
            let is_sha256 =
                hash.map_or(Ok(false), |hash| Checksum::sha256(hash.into()).matches(file))?;
            Ok((start.trim_ascii_start().to_ascii_lowercase(), is_sha256))
        };
        let (start, is_sha256) = unblock(look).await.map_err(|error| self.miss(error, 0))?;
        if let (true, Some(hash)) = (is_sha256, hash) {
            return Err(Miss::Local(Error::IsSha256(hash)));
        }
        let has = |text: &str| start.windows(text.len()).any(|part| part == text.as_bytes());
        Ok(match start.first() {
            Some(b'v') if has("version https://git-lfs") => Fault::LfsPointer,
            _ if has("<!doctype html") || has("<html") => Fault::Page,
            _ => Fault::WrongFile,
        })
    }

    async fn matching(&self, file: &File) -> Result<Option<Arc<Local>>, Miss> {
        let file = file.try_clone().map_err(|error| self.miss(error, 0))?;
        let local = Local::hash(file, &self.path).await.map_err(Miss::Local)?;
        let is_met =
            self.pipeline.download.expected.is_met_by(&local).await.map_err(Miss::Local)?;
        Ok(is_met.then_some(local))
    }

    async fn overwrite(&self, file: &File, mut content: File) -> Result<(), Miss> {
        let file = file.try_clone();
        let copy = move || {
            let mut file = file?;
            file.set_len(0).and(file.rewind()).and(content.rewind())?;
            io::copy(&mut content, &mut file).map(drop)
        };
        unblock(copy).await.map_err(|error| Miss::Local(Error::at(&self.path)(error)))
    }

    /// A local failure, when a mirror's file had reached `size`.
    fn miss(&self, error: io::Error, size: u64) -> Miss {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Miss::NoRoom(error, size),
            _ => Miss::Local(Error::at(&self.path)(error)),
        }
    }
}

/// Gunzips at most one byte more than `limit` into a new file in `folder`.
fn unzip(mut zipped: File, folder: &Path, limit: u64) -> io::Result<(File, io::Result<u64>)> {
    let mut plain = zipped.rewind().and_then(|()| tempfile::tempfile_in(folder))?;
    let result =
        io::copy(&mut MultiGzDecoder::new(zipped).take(limit.saturating_add(1)), &mut plain);
    Ok((plain, result))
}
