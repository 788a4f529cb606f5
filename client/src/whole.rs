//! Fetches one mirror's file from start to end, unverified.

use crate::http::describe;
use crate::writer::Writer;
use crate::{Download, Event, Fault};
use baostream_encoding::{GroupSize, ReadAt, WriteAt};
use baostream_protocol::fetch::Head;
use bytes::{Buf, Bytes};
use std::{fs::File, io};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

/// Less than this is a trickle, and does not count as progress.
const STEP: u64 = GroupSize::DEFAULT.bytes();

/// How one request ended, with the head that it had.
type Attempt = Result<Head, (Fault, Head)>;

impl Download {
    /// Appends the rest of one mirror's file, with retries. Gives the last response's head.
    pub(crate) async fn fetch_rest(
        &self,
        mirror: usize,
        file: &File,
        has_told: &mut bool,
    ) -> io::Result<Result<Head, Fault>> {
        let mut failures = 0;
        loop {
            let start = file.size()?;
            let writer = Writer::new(file.try_clone()?, |file, offset, bytes| {
                file.write_all_at(offset, bytes)
            });
            let attempt = self.request(mirror, start, &writer, has_told).await;
            writer.finish().await?;
            let (fault, head) = match attempt {
                Ok(head) => return Ok(Ok(head)),
                Err(failed) => failed,
            };
            if file.size()? >= start + STEP {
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
            Err(Fault::Status(416)) => return Ok(head),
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
                return if is_short { Err(failed(Fault::Short(position))) } else { Ok(head) };
            };
            if let Some(until) = mirrors.client.pay(bytes.len()) {
                sleep_until(until).await;
            }
            let offset = position.max(start);
            let progressed = position % STEP + bytes.len() as u64 >= STEP;
            mirrors.standings()[mirror].received += bytes.len() as u64;
            let skipped = (offset - position).min(bytes.len() as u64);
            position += bytes.len() as u64;
            bytes.advance(skipped as usize);
            mirrors.tell(Event::Transferred(bytes.len() as u64));
            if !writer.write(offset, bytes).await {
                return Ok(head);
            }
            if progressed {
                deadline = Instant::now() + patience;
            }
        }
    }
}
