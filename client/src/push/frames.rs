//! Lets a pack's frames bring the blobs that it is for, so that no byte is sent twice.
//!
//! The pack goes first, as a blob of its own, which makes it resumable. The blobs then come as
//! patches that name its frames. Last, the server copies it to where packs are kept, and that first
//! blob is released.

use super::payload::{Origin, Payload, Shortcut};
use crate::server::Server;
use crate::{Error, Hash};
use baostream_blob::{Pack, Role, Update, Wanted, gather};
use baostream_encoding::{Mode, Ranges};
use baostream_protocol::batch;
use baostream_protocol::pack::{HEADER_LEN, Index, PackError};
use baostream_protocol::patch::{Frame, MAX_RANGES};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::{ops::Range, sync::Arc};

/// Follows the pack in its blob, so that releasing that never ends the upload of a pack's own file.
const TRAILER: &[u8] = b"\nThis blob is a pack that a push is sending.\n";
const LABEL: &str = "pack of an unfinished push";

/// A pack that the server has as a blob.
pub(super) struct SentPack {
    /// That blob.
    pub carrier: Hash,
    /// The parts of the pack's content that the server can unpack, in order and apart.
    content: Vec<Shortcut>,
    /// Where each blob starts in that content.
    starts: HashMap<Hash, u64>,
}

impl SentPack {
    pub async fn send(server: Server<'_>, update: &Update, pack: &Pack) -> Result<Self, Error> {
        let carrier = with_trailer(pack).await?;
        let mut wanted = Wanted::new(carrier.hash, Some(carrier.len), Role::Own);
        wanted.name = Some(LABEL.into());
        let hash = carrier.hash;
        if server.keeps(&wanted).await? {
            server.mirrors.tell(crate::Event::Reused(carrier.len));
        } else {
            server.send_blob(&wanted, carrier).await?;
        }
        server.mirrors.tell(crate::Event::Discarded(TRAILER.len() as u64));

        let unreadable =
            |error: PackError| Error::Options(format!("the pack cannot be used: {error}"));
        let header = gather(pack.bytes(0..HEADER_LEN as u64)).await?;
        let index_len = Index::len_in(&header).map_err(unreadable)?;
        let index = gather(pack.bytes(0..index_len)).await?;
        let index = Index::parse(&index, update.hash).map_err(unreadable)?;
        let olds = index.frames.iter().flat_map(|frame| &frame.prefix).map(|(hash, _)| *hash);
        let olds = olds.collect::<HashSet<_>>().into_iter();
        let olds = Vec::from_iter(olds.map(|hash| Wanted::new(hash, None, Role::Member)));
        let absent = server.sift(batch::ABSENT_PATH, &olds).await?;

        let mut starts = HashMap::from([(update.hash, 0)]);
        let mut offset = index.layout().map_err(unreadable)?.claimed_len().unverified();
        for member in update.directory.iter().flat_map(|directory| directory.members()) {
            starts.entry(member.hash).or_insert(offset);
            offset += member.size.unverified();
        }
        Ok(Self { carrier: hash, content: usable(index, index_len, hash, &absent), starts })
    }

    /// What its frames bring of a blob of `len` bytes.
    pub fn shortcuts(&self, hash: Hash, len: u64) -> Vec<Shortcut> {
        let Some(&start) = self.starts.get(&hash) else { return Vec::new() };
        let first = self.content.partition_point(|part| part.range.end <= start);
        let parts =
            self.content[first..].iter().map_while(|part| part.within(&(start..start + len)));
        let in_blob = |part: Shortcut| Shortcut {
            range: part.range.start - start..part.range.end - start,
            ..part
        };
        parts.map(in_blob).collect()
    }
}

/// What the frames yield that build on none of the `absent` blobs. The first is at `offset` of
/// the blob `carrier`.
fn usable(index: Index, mut offset: u64, carrier: Hash, absent: &HashSet<Hash>) -> Vec<Shortcut> {
    let mut covered = Ranges::new();
    let mut content = Vec::new();
    for frame in index.frames {
        let compressed = (carrier, offset..offset + frame.size);
        offset += frame.size;
        let prefix = frame.prefix;
        if prefix.len() > MAX_RANGES || prefix.iter().any(|(hash, _)| absent.contains(hash)) {
            continue;
        }
        let span = frame.span;
        let frame = Arc::new(Frame { compressed, len: span.end - span.start, prefix });
        let whole = Shortcut { range: span.clone(), origin: Origin::Frame(frame), start: 0 };
        content.extend(covered.gaps(span.clone()).iter().filter_map(|gap| whole.within(&gap)));
        covered.insert(span);
    }
    content.sort_unstable_by_key(|part| part.range.start);
    content
}

async fn with_trailer(pack: &Pack) -> Result<Payload, Error> {
    let pack = pack.clone();
    let size = pack.size();
    let carrier = Pack::new(size + TRAILER.len() as u64, 0, move |range: Range<u64>| {
        let inside = |offset: u64| offset.saturating_sub(size) as usize;
        let end = Bytes::from_static(&TRAILER[inside(range.start)..inside(range.end)]);
        pack.bytes(range).chain(stream::iter([Ok(end)])).boxed()
    });
    let mut hasher = Mode::PLAIN.hasher();
    let mut parts = carrier.bytes(0..u64::MAX);
    while let Some(bytes) = parts.try_next().await? {
        hasher.update(&bytes);
    }
    Ok(Payload::of_pack(hasher.finalize(), carrier))
}
