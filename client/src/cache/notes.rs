//! What is noted in a cache beside the blobs, so that those can be found again without a host.

use crate::mirrors::Mirrors;
use crate::{Checksum, Hash, Mirror, Signer};
use baostream_encoding::Mode;
use baostream_protocol::FeedName;
use bytes::Bytes;

/// The key of a note.
#[derive(Clone, Copy)]
pub(crate) struct Note(Hash);

impl Note {
    /// The hash of a blob whose bytes have met `checksum` here.
    pub fn checksum(checksum: &Checksum) -> Self {
        Self::new("checksum", checksum.to_hex().as_bytes())
    }

    /// The text of the last feed that was accepted. It is checked again when it is used.
    pub fn feed(signer: Signer, name: &FeedName) -> Self {
        Self::new("feed", &[&signer.as_bytes()[..], name.as_str().as_bytes()].concat())
    }

    /// The head of the pin that was last read from `url`.
    pub fn pin(url: &Mirror) -> Self {
        Self::new("pin", url.to_string().as_bytes())
    }

    /// The hash that the host of the pin at `url` has last vouched for, over a checked connection.
    pub fn believed_pin(url: &Mirror) -> Self {
        Self::new("believed", url.url().as_str().as_bytes())
    }

    fn new(kind: &str, subject: &[u8]) -> Self {
        Self(Mode::PLAIN.hasher().update(kind.as_bytes()).update(b" ").update(subject).finalize())
    }
}

impl Mirrors {
    /// A note that is `about` a blob goes when that is evicted.
    pub(crate) async fn note(&self, note: Note, about: Option<Hash>, value: &[u8]) {
        if let Some(cache) = &self.cache {
            self.note_caching(cache.put_note(note.0, about, Bytes::copy_from_slice(value)).await);
        }
    }

    pub(crate) async fn recall(&self, note: Note) -> Option<Bytes> {
        self.cache.as_ref()?.get_note(note.0).await
    }

    /// The hash of a blob that meets `checksum`, if the cache has all of one.
    pub(crate) async fn cached_hash(&self, checksum: &Checksum) -> Option<Hash> {
        let noted = self.recall(Note::checksum(checksum)).await;
        let hash = noted.and_then(|it| Hash::from_slice(&it).ok()).or(checksum.possible_hash())?;
        self.is_cached(hash).await.then_some(hash)
    }
}
