//! The mirrors' feeds as they are, for an edge to pass on or for a person to look at. No signer is
//! known here, so whoever gets them judges them.

use super::driver::fetch_text;
use crate::Fault;
use crate::mirrors::Mirrors;
use crate::session::unverified::UnverifiedFile;
use baostream_blob::Error;
use baostream_protocol::feed::{FeedFile, History, PAGE, Part};
use baostream_protocol::fetch::Request;
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::{ops::Range, time::Duration};

/// How long an upstream gets to send a feed, before the next one is asked.
const PATIENCE: Duration = Duration::from_secs(3);

impl Mirrors {
    /// The feed of the first upstream that has one of this name.
    pub(crate) async fn relay_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        let mut result = Ok(None);
        for (mirror, url) in self.urls.iter().enumerate() {
            let mut request = Request::plain(mirror, url.feed_url(name, None));
            request.fresh = true;
            let limit = PATIENCE.min(self.client.policy().timeout);
            let response = fetch_text(self, request, limit, Feed::MAX_LEN).await;
            let is_hidden = response.as_ref().is_ok_and(|it| it.head.may_hide_absence());
            match response.and_then(|response| response.feed()) {
                Ok(feed) if feed.name() == name => {
                    self.standings()[mirror].is_readable = true;
                    return Ok(Some(feed));
                }
                Err(_) if is_hidden && self.standings()[mirror].is_readable => {}
                Ok(_) | Err(Fault::Status(404 | 410)) => {}
                Err(fault) => result = Err(Error::Unreachable(format!("{url} {fault}").into())),
            }
        }
        result
    }

    /// The history of the first upstream that has one for this name.
    pub(crate) async fn relay_history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        let mut result = Ok(None);
        for (mirror, url) in self.urls.iter().enumerate() {
            let mut request = Request::plain(mirror, url.feed_file_url(name, FeedFile::History));
            request.fresh = true;
            let limit = self.client.policy().timeout;
            let fault = match fetch_text(self, request, limit, History::MAX_LEN).await {
                Ok(response) if response.head.status == 200 => match History::parse(&response.body)
                {
                    Ok(history) => return Ok(Some(history)),
                    Err(error) => Fault::Feed(error),
                },
                Ok(response) if response.head.status == 404 || response.head.may_hide_absence() => {
                    continue;
                }
                Ok(response) => Fault::Status(response.head.status),
                Err(fault) => fault,
            };
            result = Err(Error::Unreachable(format!("{url} {fault}").into()));
        }
        result
    }

    /// `range` of a file of the run of `feed`, unverified, from the first upstream that has it.
    pub(crate) async fn relay_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let missing = || Error::NotFound(feed.hash());
        let run = feed.content().run().ok_or_else(missing)?;
        for mirror in 0..self.urls.len() {
            let mirrors = self.clone();
            let name = feed.name().clone();
            let read = move |file, range| mirrors.read_feed_file(mirror, &name, file, range);
            let Range { start, end } = range;
            let mut bytes = if feed.statement().is_paged {
                let read_page = move |page: u64| {
                    let inside = start.saturating_sub(page * PAGE)..PAGE.min(end - page * PAGE);
                    read(FeedFile::Page(run, part, page), inside)
                };
                stream::iter(start / PAGE..end.div_ceil(PAGE)).flat_map(read_page).boxed()
            } else {
                read(FeedFile::Run(run, part), start..end)
            };
            if let Ok(first) = bytes.try_next().await {
                return Ok(stream::iter(first.map(Ok)).chain(bytes.fuse()).boxed());
            }
        }
        Err(missing())
    }

    fn read_feed_file(
        &self,
        mirror: usize,
        name: &FeedName,
        file: FeedFile,
        range: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes, Error>> {
        let url = self.urls[mirror].feed_file_url(name, file);
        let file = UnverifiedFile::new(self, mirror, url, 0, range.clone().into());
        let next = |(mut file, left): (UnverifiedFile, u64)| async move {
            let count = left.min(PAGE);
            if count == 0 {
                return Ok(None);
            }
            let bytes = Bytes::from(file.read(count).await);
            if (bytes.len() as u64) < count {
                return Err(Error::Unreachable(
                    "an upstream sent only part of a growing file".into(),
                ));
            }
            Ok(Some((bytes, (file, left - count))))
        };
        stream::try_unfold((file, range.end - range.start), next).fuse().boxed()
    }
}
