//! What an edge passes on of its upstreams' feeds. It knows no signer, so its clients judge them.

use super::driver::fetch_feed;
use crate::Fault;
use crate::mirrors::Mirrors;
use crate::session::unverified::UnverifiedFile;
use baostream_blob::Error;
use baostream_protocol::fetch::Request;
use baostream_protocol::{Feed, FeedName, feed::Part};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::{ops::Range, time::Duration};

/// How long an upstream gets to send a feed, before the next one is asked.
const PATIENCE: Duration = Duration::from_secs(3);
const STEP: u64 = 256 << 10;

impl Mirrors {
    /// The feed of the first upstream that has one of this name.
    pub(crate) async fn relay_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        let mut result = Ok(None);
        for (mirror, url) in self.urls.iter().enumerate() {
            let mut request = Request::plain(mirror, url.feed_url(name, None));
            request.fresh = true;
            let limit = PATIENCE.min(self.client.policy().timeout);
            let response = fetch_feed(self, request, limit).await;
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

    /// `range` of a file of the run of `feed`, unverified, from the first upstream that has it.
    pub(crate) async fn relay_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let missing = || Error::NotFound(feed.hash());
        let run = feed.content().run().ok_or_else(missing)?;
        for (mirror, url) in self.urls.iter().enumerate() {
            let url = url.run_url(feed.name(), run, part);
            let file = UnverifiedFile::new(self, mirror, url, 0, range.clone().into());
            let next = |(mut file, left): (UnverifiedFile, u64)| async move {
                match left.min(STEP) {
                    0 => Ok(None),
                    count => match Bytes::from(file.read(count).await) {
                        bytes if bytes.len() as u64 == count => {
                            Ok(Some((bytes, (file, left - count))))
                        }
                        _ => Err(Error::Unreachable("an upstream has cut a growing file".into())),
                    },
                }
            };
            let mut bytes = stream::try_unfold((file, range.end - range.start), next).boxed();
            match bytes.next().await {
                Some(Err(_)) => {}
                first => return Ok(stream::iter(first).chain(bytes.fuse()).boxed()),
            }
        }
        Err(missing())
    }
}
