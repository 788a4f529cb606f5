//! A store as the destination of a copy, or of a server's uploads.

use super::Store;
use super::backend::Keeper;
use super::batch::Item;
use async_trait::async_trait;
use baostream_blob::resumable::{Continuation, Upload};
use baostream_blob::{
    Append, Blob, Destination, Error, Event, FeedTerms, Listener, Pack, Replaces, Role, Terms,
    Uploads, Wanted, unblock,
};
use baostream_encoding::{GroupSize, Hash, Mode};
use baostream_protocol::batch::MAX_HASHES;
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A blob over this size can be resumed after a cut, within `RESUMED_FOR`.
const RESUMED_FROM: u64 = 8 << 20;
const RESUMED_FOR: Duration = Duration::from_hours(7 * 24);
/// How many blobs are read back at once: small ones in one query, and others side by side.
const SMALL_AT_ONCE: usize = 32;
const OTHERS_AT_ONCE: usize = 8;

impl Store {
    /// Whether it has a whole copy of a blob that verifies. Tells `listener` of its bytes if so.
    pub(super) async fn is_sound(&self, hash: Hash, listener: &Listener) -> Result<bool, Error> {
        let told = AtomicU64::new(0);
        let tell = |count| {
            told.fetch_add(count, Relaxed);
            listener.tell(Event::Reused(count));
        };
        let check = async {
            let found = self.backend.clone().reopen(hash).await?;
            self.whole(hash, &found)?.check(tell).await
        };
        match check.await {
            Ok(()) => return Ok(true),
            Err(Error::NotFound(_) | Error::Changed(_)) => {}
            Err(Error::Damaged { .. }) => tracing::warn!(%hash, "a stored blob is damaged"),
            Err(error) => return Err(error),
        }
        listener.tell(Event::Discarded(told.into_inner()));
        Ok(false)
    }

    /// [`Destination::missing`], with `keeper` for what keeps the blobs that are there.
    pub(super) async fn missing_as(
        &self,
        wanted: Vec<Wanted>,
        keeper: fn(Terms) -> Keeper,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        let mut missing = self.absent(&wanted).await?;
        let present = Vec::from_iter(wanted.iter().filter(|it| !missing.contains(&it.hash)));
        let mut unlabelled = Vec::new();
        for some in present.chunks(SMALL_AT_ONCE) {
            missing.extend(self.damaged(some, listener).await?);
            for wanted in some {
                let terms = self.terms_of(wanted);
                if terms.is_member || missing.contains(&wanted.hash) {
                    continue;
                }
                if wanted.name.is_none() {
                    unlabelled.push(wanted.hash);
                    continue;
                }
                match self.backend.clone().keep(wanted.hash, keeper(terms)).await {
                    Ok(_) => {}
                    Err(Error::NotFound(hash)) => _ = missing.insert(hash),
                    Err(error) => return Err(error),
                }
            }
        }
        for some in unlabelled.chunks(MAX_HASHES) {
            let terms = (*self.terms).clone();
            missing.extend(self.backend.clone().keep_many(some.to_vec(), terms).await?);
        }
        Ok(wanted.into_iter().filter(|wanted| missing.contains(&wanted.hash)).collect())
    }

    /// The blobs of which it has no whole copy of its own. This reads none.
    async fn absent(&self, wanted: &[Wanted]) -> Result<HashSet<Hash>, Error> {
        let unheld = Terms { is_member: true, ..Terms::default() };
        let mut absent = HashSet::new();
        for some in wanted.chunks(MAX_HASHES) {
            let hashes = some.iter().map(|wanted| wanted.hash).collect();
            absent.extend(self.backend.clone().keep_many(hashes, unheld.clone()).await?);
        }
        Ok(absent)
    }

    async fn damaged(&self, blobs: &[&Wanted], listener: &Listener) -> Result<Vec<Hash>, Error> {
        let hashes = Vec::from_iter(blobs.iter().map(|wanted| wanted.hash));
        let small = self.backend.clone().get_small(hashes.clone()).await?;
        let mut checks = Vec::new();
        for (hash, bytes) in hashes.into_iter().zip(small) {
            match bytes.map(|bytes| bytes.len() as u64) {
                // A single group has no parents that could have rotted.
                Some(len) if len <= GroupSize::DEFAULT.bytes() => listener.tell(Event::Reused(len)),
                _ => checks.push(async move {
                    Ok::<_, Error>((hash, self.is_sound(hash, listener).await?))
                }),
            }
        }
        let checked: Vec<_> =
            stream::iter(checks).buffer_unordered(OTHERS_AT_ONCE).try_collect().await?;
        Ok(checked.into_iter().filter(|(_, is_sound)| !is_sound).map(|(hash, _)| hash).collect())
    }

    fn terms_of(&self, wanted: &Wanted) -> Terms {
        let mut terms = (*self.terms).clone();
        terms.is_member |= wanted.role == Role::Member;
        if wanted.name.is_some() {
            terms.label.clone_from(&wanted.name);
        }
        terms
    }
}

/// Has `item` kept as `wanted` asks, if it is that blob.
pub(super) fn as_wanted(mut item: Item, wanted: Wanted) -> Result<Item, Error> {
    if item.listing.hash != wanted.hash {
        return Err(Error::Mismatch { expected: wanted.hash, actual: item.listing.hash });
    }
    item.added = wanted.role != Role::Member;
    item.listing.name = wanted.name;
    Ok(item)
}

#[async_trait]
impl Destination for Store {
    async fn missing(
        &self,
        wanted: Vec<Wanted>,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        self.missing_as(wanted, Keeper::Upload, listener).await
    }

    async fn take_blob(
        &self,
        wanted: &Wanted,
        blob: Blob,
        listener: &Listener,
    ) -> Result<(), Error> {
        let hash = wanted.hash;
        let len = blob.verified_len().get();
        let terms = self.terms_of(wanted);
        let told = Arc::new(AtomicU64::new(0));
        let content = |offset| {
            let listener = listener.clone();
            let told = told.clone();
            let count = move |bytes: &Bytes| {
                told.fetch_add(bytes.len() as u64, Relaxed);
                listener.tell(Event::Transferred(bytes.len() as u64));
            };
            blob.bytes(offset..len).inspect_ok(count).boxed()
        };
        if len > RESUMED_FROM {
            let name = format!("pull {hash} {}", terms.is_member);
            let id = Mode::PLAIN.hasher().update(name.as_bytes()).finalize();
            let mut upload = Upload::new(len, RESUMED_FOR);
            upload.expected = Some(hash);
            upload.terms = terms.clone();
            let upload = self.resumable().create_upload(id, upload).await?;
            listener.tell(Event::Reused(upload.offset));
            let rest = Continuation::of(&upload, content(upload.offset));
            match self.resumable().continue_upload(id, rest).await {
                // Another run is adding to the same upload, and may yet fail.
                Err(Error::UploadOffset(_) | Error::NoUpload) => {
                    listener.tell(Event::Discarded(upload.offset + told.load(Relaxed)));
                }
                result => return result.map(drop),
            }
        }
        self.with_terms(terms).receive(content(0), Some(hash)).await.map(drop)
    }

    async fn take_small(
        &self,
        blobs: Vec<(Wanted, Bytes)>,
        listener: &Listener,
    ) -> Result<(), Error> {
        let size = blobs.iter().map(|(_, bytes)| bytes.len() as u64).sum();
        let item = |(wanted, bytes)| as_wanted(Item::in_memory(bytes), wanted);
        let mut batch = self.batch();
        batch.items =
            unblock(move || blobs.into_iter().map(item).collect::<Result<_, _>>()).await?;
        self.backend.clone().commit(batch).await?;
        listener.tell(Event::Transferred(size));
        Ok(())
    }

    async fn lost(&self, mut members: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        let absent = self.absent(&members).await?;
        members.retain(|member| absent.contains(&member.hash));
        Ok(members)
    }

    async fn take_pack(&self, hash: Hash, pack: Pack) -> Result<(), Error> {
        self.spool_pack(hash, pack.bytes(0..u64::MAX)).await.map(drop)
    }

    async fn take_name(&self, name: &str, hash: Hash, replaces: Replaces) -> Result<(), Error> {
        let old = self.backend.clone().naming(name.to_owned()).await?;
        if let Some(old) = old.filter(|old| old.hash != hash) {
            self.add_earlier_state(None, old.hash).await?;
        }
        self.set_name_if(name, hash, replaces).await
    }

    async fn present_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.backend.clone().feed_storage().feed(name).await
    }

    async fn take_feed(&self, feed: &Feed, terms: FeedTerms) -> Result<(), Error> {
        self.put_feed(feed, terms).await
    }

    async fn append(&self, append: Append) -> Result<(), Error> {
        self.backend.clone().feed_storage().append(append).await
    }
}
