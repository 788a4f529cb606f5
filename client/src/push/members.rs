//! Asks a server about many members, and uploads the small ones, in few requests.

use super::payload::{Body, Payload};
use crate::server::{SLOWEST_BLOB, SLOWEST_COMMIT, Server};
use crate::{Error, Event};
use baostream_blob::Wanted;
use baostream_encoding::Hash;
use baostream_protocol::UPLOAD_LENGTH;
use baostream_protocol::batch::{self, MAX_HASHES};
use baostream_protocol::json::BatchStored;
use baostream_protocol::upload::{METADATA, Metadata};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder};
use std::collections::HashSet;
use std::time::Duration;

const LISTS_AT_ONCE: usize = 8;
/// A list ends once its blobs have so many bytes, so that a proxy does not give up on a server
/// that reads them back.
const LIST_BYTES: u64 = 256 << 20;

impl Server<'_> {
    /// Those of `members` that the route at `path` gives back.
    pub async fn sift(&self, path: &str, members: &[Wanted]) -> Result<HashSet<Hash>, Error> {
        let reads_back = path == batch::KEEP_PATH;
        let mut asks = Vec::new();
        let mut rest = members;
        while !rest.is_empty() {
            let mut count = 0;
            let mut bytes = 0u64;
            while count < rest.len().min(MAX_HASHES) && bytes < LIST_BYTES {
                if reads_back {
                    bytes = bytes.saturating_add(rest[count].size.unwrap_or(0));
                }
                count += 1;
            }
            let list;
            (list, rest) = rest.split_at(count);
            asks.push(self.ask_about(path, list, Duration::from_secs(bytes / SLOWEST_COMMIT)));
        }
        let hashes = stream::iter(asks).buffer_unordered(LISTS_AT_ONCE).try_concat().await?;
        Ok(hashes.into_iter().collect())
    }

    /// Fails if the sender's quota has no room for `bytes`, so that no part of a folder is left to
    /// fill it.
    pub async fn check_room(&self, bytes: u64) -> Result<(), Error> {
        let request = || self.for_members(batch::ABSENT_PATH).header(UPLOAD_LENGTH, bytes).body("");
        self.ask(request, Duration::ZERO).await.map(drop)
    }

    async fn ask_about(
        &self,
        path: &str,
        list: &[Wanted],
        reading: Duration,
    ) -> Result<Vec<Hash>, Error> {
        let body = Bytes::from(batch::write_list(list.iter().map(|member| member.hash)));
        let request = || self.for_members(path).body(body.clone());
        let answer = self.ask(request, reading + SLOWEST_BLOB * list.len() as u32).await?;
        match batch::parse_list(&answer.body) {
            Ok(hashes) if answer.head.has_type(batch::LIST_MEDIA_TYPE) => Ok(hashes),
            _ => Err(answer.unexpected()),
        }
    }

    pub(super) async fn send_batch(&self, mut members: Vec<Payload>) -> Result<(), Error> {
        loop {
            let mut body = Body::default();
            for member in &members {
                body.add_framing(&batch::header(member.hash, Some(member.len)));
                body.add(member, 0..member.len);
            }
            let error =
                match self.send(|| self.for_members(batch::PUT_PATH), || body.outgoing()).await {
                    Ok(answer) => {
                        self.mirrors.tell(Event::Reused(body.saved()));
                        return answer.expect(BatchStored { stored: members.len() });
                    }
                    Err(error) => error,
                };
            let mut falls_back = false;
            for member in &mut members {
                falls_back |= member.falls_back_after(&error);
            }
            if !falls_back {
                return Err(error);
            }
        }
    }

    /// Members get no hold of their own, so that a folder is one thing: only its directory keeps
    /// them.
    fn for_members(&self, path: &str) -> RequestBuilder {
        let metadata = Metadata { is_member: true, ..Metadata::default() };
        self.request(Method::POST, self.route(path)).header(METADATA, metadata.to_string())
    }
}
