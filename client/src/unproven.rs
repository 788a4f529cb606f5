//! Downloads without a proof: the whole file comes first, and is verified after.

use crate::compare::Local;
use crate::writer::Writer;
use crate::{Checksum, Download, Downloaded, Error, Event, Fault};
use baostream_encoding::{Hash, Params, ReadAt, Root};
use baostream_protocol::fetch::Failure;
use baostream_store::unblock;
use flate2::read::MultiGzDecoder;
use std::io::{self, Seek};
use std::{fs::File, path::Path};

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

    pub async fn is_met_by(&self, local: &Local) -> Result<bool, Error> {
        let Some(hash) = self.provable() else {
            let file = File::open(&local.path).map_err(Error::at(&local.path))?;
            return Ok(self.check(&file).await.map_err(Error::at(&local.path))?.is_some());
        };
        Ok(local.root.hash() == hash)
    }

    /// The file's root, if it matches.
    async fn check(&self, file: &File) -> io::Result<Option<Root>> {
        let (expected, mut file) = (self.clone(), file.try_clone()?);
        unblock(move || {
            file.rewind()?;
            let root = Params::default().hash_file(&file)?;
            let matches = expected.hash.is_none_or(|hash| hash == root.hash())
                && expected.checksum.map_or(Ok(true), |checksum| checksum.matches(&file))?;
            Ok(matches.then_some(root))
        })
        .await
    }
}

/// The mirrors to try, and what has stopped the others.
pub(crate) struct Fallback(Vec<Option<Fault>>);

impl Fallback {
    /// Passes on a failure, unless some mirror lacks nothing but a proof.
    pub fn after(error: Error) -> Result<Self, Error> {
        let Some(report) = error.report().filter(|report| !report.unproven.is_empty()) else {
            return Err(error);
        };
        let faults = report.faults.iter().enumerate();
        let faults =
            faults.map(|(i, (_, fault))| (!report.unproven.contains(&i)).then(|| fault.clone()));
        Ok(Self(faults.collect()))
    }

    pub fn to_every_mirror() -> Self {
        Self(Vec::new())
    }
}

impl Download {
    /// Writes the output but for its first `done` bytes.
    pub(crate) async fn stream_unproven<W: Send + 'static>(
        &self,
        fallback: Fallback,
        writer: &Writer<W>,
        done: u64,
    ) -> Result<Downloaded, Error> {
        let folder = std::env::temp_dir();
        let at = Error::at(&folder);
        let file = tempfile::tempfile().map_err(&at)?;
        let root = self.fetch_whole(fallback, &file, &folder).await.map_err(&at)??;
        let range = self.resolve(root.verified_len())?;
        let file = std::sync::Arc::new(file);
        for start in (range.start + done..range.end).step_by(1 << 20) {
            let (file, mut bytes) =
                (file.clone(), vec![0; (range.end - start).min(1 << 20) as usize]);
            let bytes =
                unblock(move || file.read_exact_at(start, &mut bytes).map(|()| bytes)).await;
            if !writer.write(0, bytes.map_err(&at)?.into()).await {
                break;
            }
        }
        Ok(Downloaded { hash: root.hash(), size: range.end - range.start, reused: 0 })
    }

    pub(crate) async fn fill_unproven(
        &self,
        fallback: Fallback,
        partial: File,
        path: &Path,
    ) -> Result<Downloaded, Error> {
        let folder = path.parent().unwrap_or(path).join(".");
        let root =
            self.fetch_whole(fallback, &partial, &folder).await.map_err(Error::at(path))??;
        Ok(Downloaded { hash: root.hash(), size: root.verified_len().get(), reused: 0 })
    }

    /// Makes `file` the blob, trying the mirrors in turn. Other files go in `folder`.
    async fn fetch_whole(
        &self,
        Fallback(known): Fallback,
        file: &File,
        folder: &Path,
    ) -> io::Result<Result<Root, Error>> {
        let mirrors = &self.remote.mirrors;
        let (mut faults, mut has_told) = (Vec::new(), false);
        for (index, mirror) in mirrors.urls.iter().enumerate() {
            if let Some(Some(fault)) = known.get(index) {
                faults.push(fault.clone());
                continue;
            }
            let inherited = file.size()?;
            let mut result = self.complete(index, file, folder, &mut has_told).await?;
            // Either side may be wrong. What was here may be verified groups, so it stays
            // until the mirror has proved to have something better.
            if inherited > 0 && matches!(result, Err(Fault::WrongFile | Fault::Compressed)) {
                let fresh = tempfile::tempfile_in(folder)?;
                result = self.complete(index, &fresh, folder, &mut has_told).await?;
                if result.is_ok() {
                    overwrite(file, fresh).await?;
                }
            }
            match result {
                Ok(root) => return Ok(Ok(root)),
                Err(fault) => {
                    mirrors.standings()[index].note(fault.clone());
                    mirrors.tell(Event::Fault(mirror, &fault));
                    faults.push(fault);
                }
            }
        }
        Ok(Err(Error::from_failure(Failure::new(file.size()?, faults), &mirrors.urls)))
    }

    /// Goes on from what `file` holds. If the result is wrong, that is undone.
    async fn complete(
        &self,
        mirror: usize,
        file: &File,
        folder: &Path,
        has_told: &mut bool,
    ) -> io::Result<Result<Root, Fault>> {
        let (mirrors, inherited) = (&self.remote.mirrors, file.size()?);
        mirrors.tell(Event::Reused(inherited));
        let fetched = self.fetch_rest(mirror, file, has_told).await?;
        let size = file.size()?;
        let result = match fetched {
            Ok(head) => match self.expected.check(file).await? {
                Some(root) => Ok(root),
                None if head.is_compressed() => {
                    self.unzip(file, folder).await?.ok_or(Fault::Compressed)
                }
                None => Err(Fault::WrongFile),
            },
            Err(fault) => Err(fault),
        };
        if matches!(result, Err(Fault::WrongFile | Fault::Compressed)) {
            file.set_len(inherited)?;
        }
        match result {
            Ok(_) => mirrors.standings()[mirror].verified += size - inherited,
            Err(_) => mirrors.tell(Event::Discarded(size)),
        }
        Ok(result)
    }

    /// Replaces `file` by what it decompresses to, if that is the blob.
    async fn unzip(&self, file: &File, folder: &Path) -> io::Result<Option<Root>> {
        let (mut zipped, plain) = (file.try_clone()?, tempfile::tempfile_in(folder)?);
        let mut output = plain.try_clone()?;
        let copy = move || {
            zipped.rewind().and_then(|()| io::copy(&mut MultiGzDecoder::new(zipped), &mut output))
        };
        // The decoder's own errors only mean that it is no gzip file.
        if let Some(error) =
            unblock(copy).await.err().filter(|error| error.raw_os_error().is_some())
        {
            return Err(error);
        }
        let root = self.expected.check(&plain).await?;
        if root.is_some() {
            overwrite(file, plain).await?;
        }
        Ok(root)
    }
}

async fn overwrite(file: &File, mut content: File) -> io::Result<()> {
    let mut file = file.try_clone()?;
    unblock(move || {
        content.rewind()?;
        file.rewind()?;
        let len = io::copy(&mut content, &mut file)?;
        file.set_len(len)
    })
    .await
}
