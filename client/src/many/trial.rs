//! Fetches from the rivals of a pack's frames, only to measure them.

use super::small::{SmallBlob, fetch_small};
use crate::Mirror;
use crate::mirrors::Mirrors;
use crate::pack::Pack;
use crate::session::driver::Driver;
use crate::session::unverified::UnverifiedFile;
use baostream_encoding::{Hash, Ranges, VerifiedLen};
use baostream_protocol::fetch::pack::{Race, Rival};
use baostream_protocol::fetch::{Next, Pace, ReaderId};
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use std::sync::Arc;
use tokio::sync::mpsc;

/// A larger member is read with its proof, so that its bytes count before it is whole.
const TINY: u64 = 64 << 10;
/// How many of those are read at once, and the most members of each kind that are tried.
const AT_ONCE: usize = 8;
const SAMPLE: usize = 4096;

/// What frames stand for, and so what would be fetched without them.
pub(crate) enum Content {
    /// Parts of the pack's own blob, which has this length.
    Blob(VerifiedLen),
    /// These members of its directory, each with its claimed size.
    Members(Vec<(Hash, u64)>),
}

impl Content {
    pub(super) fn blobs(&self) -> usize {
        match self {
            Self::Blob(_) => 1,
            Self::Members(members) => members.len(),
        }
    }
}

/// The sizes of what arrives.
type Counts = BoxStream<'static, u64>;

/// A trial under way. It makes progress only while it is listened to, and ends when it is dropped.
pub(super) struct Trial {
    rivals: SelectAll<BoxStream<'static, (Rival, u64)>>,
    pack: Arc<Pack>,
    /// The mirrors with standings of the trial's own, since it must not count as supplying anything.
    aside: Mirrors,
}

impl Trial {
    /// A trial against the frames that yield `spans`, the next of which are at `places` of the pack.
    pub fn start(pack: &Arc<Pack>, content: &Content, spans: Ranges, places: &Ranges) -> Self {
        let mut aside = pack.mirrors.aside();
        aside.standings().iter_mut().for_each(|standing| standing.received = 0);
        let raw = match content {
            Content::Blob(len) => read_blob(&aside, pack.contents.hash(), Some(*len), spans),
            Content::Members(members) => {
                aside.urls = aside.urls.iter().map(Mirror::base).collect();
                read_members(&aside, members)
            }
        };
        let mut rivals = SelectAll::new();
        rivals.push(raw.map(|count| (Rival::Raw, count)).boxed());
        for mirror in Race::other_mirrors(aside.urls.len(), pack.mirror()) {
            let counts = read_copy(pack.clone(), mirror, places.clone());
            rivals.push(counts.map(move |count| (Rival::Copy(mirror), count)).boxed());
        }
        Self { rivals, pack: pack.clone(), aside }
    }

    pub async fn next(&mut self) -> Option<(Rival, u64)> {
        self.rivals.next().await
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let own = self.aside.standings();
        for (standing, own) in self.pack.mirrors.standings().iter_mut().zip(own.iter()) {
            standing.received += own.received;
        }
    }
}

fn read_blob(mirrors: &Mirrors, hash: Hash, len: Option<VerifiedLen>, ranges: Ranges) -> Counts {
    const READER: ReaderId = ReaderId(1);
    let mut session = mirrors.session(hash, len, mirrors.client.policy());
    session.open(READER, ranges, Pace::AnyOrder);
    let next = |mut driver: Driver| async move {
        loop {
            match driver.session.take(READER) {
                Next::Piece(_, range) => return Some((range.end - range.start, driver)),
                Next::Pending => driver.next().await?,
                _ => return None,
            };
        }
    };
    stream::unfold(Driver::new(mirrors.clone(), session).for_pack(), next).boxed()
}

fn read_members(mirrors: &Mirrors, members: &[(Hash, u64)]) -> Counts {
    let mut tiny = Vec::new();
    let mut large = Vec::new();
    for &(hash, size) in members {
        if size <= TINY && tiny.len() < SAMPLE {
            tiny.push(SmallBlob { hash, checksum: None, size: Some(size), mirrors: None });
        } else if size > TINY && large.len() < SAMPLE {
            large.push(hash);
        }
    }
    let own = mirrors.clone();
    let large = stream::iter(large).flat_map_unordered(super::at_once(AT_ONCE, 64), move |hash| {
        read_blob(&own, hash, None, Ranges::all())
    });

    let (sender, mut receiver) = mpsc::channel(AT_ONCE);
    let own = mirrors.clone();
    let fetch = async move { fetch_small(&own, &tiny, None, sender).await };
    let fetch = fetch.into_stream().flat_map(|_| stream::empty());
    let tiny = stream::poll_fn(move |context| receiver.poll_recv(context));
    let tiny = stream::select(fetch, tiny.map(|(_, bytes)| bytes.len() as u64));
    stream::select(large, tiny).boxed()
}

/// Reads `places` of another mirror's pack, if that starts as this one does.
fn read_copy(pack: Arc<Pack>, mirror: usize, mut places: Ranges) -> Counts {
    let start_len = pack.start.len() as u64;
    places.insert(0..start_len);
    let mut file = UnverifiedFile::pack(&pack.mirrors, mirror, pack.contents.hash(), 0, places);
    let next = |mut file: UnverifiedFile| async move {
        Some((file.next_part(u64::MAX).await?.len() as u64, file))
    };
    let open = async move {
        if file.read(start_len).await != pack.start {
            return stream::empty().boxed();
        }
        stream::iter([start_len]).chain(stream::unfold(file, next)).boxed()
    };
    open.flatten_stream().boxed()
}
