//! Downloads without a proof: the whole file comes first, and is verified after.

use crate::compare::Local;
use crate::http::describe;
use crate::writer::Writer;
use crate::{Checksum, Download, Downloaded, Error, Event, Fault};
use baostream_encoding::{Hash, Params, ReadAt, Root, WriteAt};
use baostream_protocol::fetch::{Failure, Head};
use baostream_store::unblock;
use bytes::{Buf, Bytes};
use std::io::{self, Seek};
use std::{fs::File, path::Path};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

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

/// How one request ended: the file is complete, or it failed after this head.
type Attempt = Result<(), (Fault, Head)>;

impl Download {
    pub(crate) async fn stream_unproven<W: Send + 'static>(
        &self,
        writer: &Writer<W>,
    ) -> Result<Downloaded, Error> {
        let folder = std::env::temp_dir();
        let at = Error::at(&folder);
        let file = tempfile::tempfile().map_err(&at)?;
        let root = self.fetch_whole(&file, &folder).await?;
        let range = self.resolve(root.verified_len())?;
        let file = std::sync::Arc::new(file);
        for start in range.clone().step_by(1 << 20) {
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
        partial: File,
        path: &Path,
    ) -> Result<Downloaded, Error> {
        let root = self.fetch_whole(&partial, path).await?;
        Ok(Downloaded { hash: root.hash(), size: root.verified_len().get(), reused: 0 })
    }

    /// Tries the mirrors in turn. Each goes on from what `file` holds; a mirror is
    /// blamed for a wrong file only if it sent all of it.
    async fn fetch_whole(&self, file: &File, path: &Path) -> Result<Root, Error> {
        let (mirrors, at) = (&self.remote.mirrors, Error::at(path));
        let mut faults = Vec::new();
        let mut has_told = false;
        mirrors.tell(Event::Reused(file.size().map_err(&at)?));
        for (index, mirror) in mirrors.urls.iter().enumerate() {
            let standing = mirrors.standings()[index].clone();
            if let Some(fault) =
                standing.fault.filter(|fault| fault.failed_verification() && self.member.is_none())
            {
                faults.push(fault);
                continue;
            }
            let fault = loop {
                let inherited = file.size().map_err(&at)?;
                if let Err(fault) =
                    self.fetch_rest(index, file, &mut has_told).await.map_err(&at)?
                {
                    break fault;
                }
                let size = file.size().map_err(&at)?;
                if let Some(root) = self.expected.check(file).await.map_err(&at)? {
                    mirrors.standings()[index].verified += size - inherited;
                    return Ok(root);
                }
                mirrors.tell(Event::Discarded(size));
                file.set_len(0).map_err(&at)?;
                if inherited == 0 {
                    break Fault::WrongFile;
                }
            };
            mirrors.standings()[index].note(fault.clone());
            mirrors.tell(Event::Fault(mirror, &fault));
            faults.push(fault);
        }
        Err(Error::from_failure(Failure::new(file.size().map_err(&at)?, faults), &mirrors.urls))
    }

    /// Appends the rest of one mirror's file, with retries.
    async fn fetch_rest(
        &self,
        mirror: usize,
        file: &File,
        has_told: &mut bool,
    ) -> io::Result<Result<(), Fault>> {
        let mut failures = 0;
        loop {
            let start = file.size()?;
            let writer = Writer::new(file.try_clone()?, |file, offset, bytes| {
                file.write_all_at(offset, bytes)
            });
            let attempt = self.request(mirror, start, &writer, has_told).await;
            writer.finish().await?;
            let Err((fault, head)) = attempt else { return Ok(Ok(())) };
            if file.size()? > start {
                failures = 0;
                continue;
            }
            failures += 1;
            let is_passing = !matches!(fault, Fault::Status(_)) || head.is_transient();
            match self.remote.mirrors.client.policy().backoff(failures, head.retry_after()) {
                Some(wait) if is_passing => sleep(wait).await,
                _ => return Ok(Err(fault)),
            }
        }
    }

    async fn request(
        &self,
        mirror: usize,
        start: u64,
        writer: &Writer<File>,
        has_told: &mut bool,
    ) -> Attempt {
        let mirrors = &self.remote.mirrors;
        let (url, trusted, patience) =
            (&mirrors.urls[mirror], mirrors.trusted(), mirrors.client.policy().timeout);
        let url = self.expected.hash.map_or(url.url().clone(), |hash| url.data_url(hash));
        let mut deadline = Instant::now() + patience;
        let response = timeout_at(
            deadline,
            mirrors.client.get(url, (start > 0).then_some(start..u64::MAX), &trusted),
        );
        let response = response
            .await
            .map_err(|_| Fault::Stalled)
            .and_then(|sent| sent.map_err(Fault::Connection));
        let (head, mut response) = response.map_err(|fault| (fault, Head::default()))?;
        let failed = |fault| (fault, head.clone());
        let mut position = match head.body_start(start) {
            Err(Fault::Status(416)) => return Ok(()),
            position => position.map_err(failed)?,
        };
        if !std::mem::replace(has_told, true) {
            mirrors.tell(Event::Unproven);
        }
        head.size().inspect(|size| self.tell_total(*size));
        loop {
            let chunk =
                timeout_at(deadline, response.chunk()).await.map_err(|_| failed(Fault::Stalled))?;
            let Some(mut bytes): Option<Bytes> =
                chunk.map_err(|error| failed(Fault::Connection(describe(error))))?
            else {
                let is_short = head.size().is_some_and(|size| position < size);
                return if is_short { Err(failed(Fault::Short(position))) } else { Ok(()) };
            };
            if let Some(until) = mirrors.client.pay(bytes.len()) {
                sleep_until(until).await;
            }
            let (offset, step) = (position.max(start), 16 << 10);
            let progressed = position % step + bytes.len() as u64 >= step;
            mirrors.standings()[mirror].received += bytes.len() as u64;
            let skipped = (offset - position).min(bytes.len() as u64);
            position += bytes.len() as u64;
            bytes.advance(skipped as usize);
            mirrors.tell(Event::Transferred(bytes.len() as u64));
            if !writer.write(offset, bytes).await {
                return Ok(());
            }
            if progressed {
                deadline = Instant::now() + patience;
            }
        }
    }
}
