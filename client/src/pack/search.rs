//! Carries out the protocol's [`Search`] for a pack.

use super::{Pack, Stopwatch};
use crate::Event;
use crate::mirrors::Mirrors;
use crate::session::unverified::UnverifiedFile;
use baostream_blob::unblock;
use baostream_encoding::Hash;
use baostream_protocol::fetch::pack::{ASKED, Contents, FIRST_READ, Search};
use baostream_protocol::pack::{Index, PackError};
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// The start of one mirror's pack, on its way.
struct Probe {
    mirror: usize,
    file: UnverifiedFile,
    bytes: Vec<u8>,
    /// How many bytes have been asked for.
    asked: u64,
    round_trip: Option<Duration>,
}

impl Pack {
    /// Looks for the pack of `hash`, and gives up soon after `is_ready` has completed.
    pub async fn find(mirrors: &Mirrors, hash: Hash, is_ready: impl Future) -> Option<Arc<Self>> {
        let asked = if mirrors.client.0.uses_packs { mirrors.with_packs().min(ASKED) } else { 0 };
        let mut search = Search::new(asked);
        let mut reading = FuturesUnordered::new();
        for mirror in 0..asked {
            reading.push(Probe::new(mirrors, mirror, hash).read());
        }
        let mut waiting: HashMap<usize, Probe> = HashMap::new();
        let mut is_ready = std::pin::pin!(is_ready.map(drop).fuse());
        let mut clock = Stopwatch::new();
        while !search.is_over(clock.now()) {
            if let Some(probe) = search.poll(clock.now()).and_then(|it| waiting.remove(&it)) {
                reading.push(probe.ask_for_rest(mirrors, hash).read());
            }
            let event = clock.wait(&mirrors.client, async {
                tokio::select! {
                    biased;
                    Some(read) = reading.next() => Some(read),
                    () = &mut is_ready => None,
                }
            });
            let Some(event) = event.await else { continue };
            let Some((mut probe, count)) = event else {
                search.note_ready(clock.now());
                continue;
            };
            let mirror = probe.mirror;
            let round_trip = *probe.round_trip.get_or_insert(clock.now());
            search.note_bytes(clock.now(), mirror, count);
            if count > 0 && probe.len() < probe.asked {
                reading.push(probe.read());
            } else if probe.is_absent() {
                search.note_absent(mirror);
            } else if count > 0 && Index::len_in(&probe.bytes).is_ok_and(|len| len > probe.len()) {
                search.note_start(mirror);
                waiting.insert(mirror, probe);
            } else {
                let start = probe.bytes[..probe.len().min(FIRST_READ) as usize].to_vec();
                match unblock(move || Contents::parse(&probe.bytes, hash)).await {
                    Ok(contents) => {
                        let pack = Self::new(mirrors, mirror, contents, start, round_trip).await;
                        return Some(pack.into());
                    }
                    Err(why) => {
                        mirrors.tell(Event::BadPack(&mirrors.urls[mirror], &why.to_string()));
                        search.note_absent(mirror);
                    }
                }
            }
        }
        None
    }
}

impl Probe {
    fn new(mirrors: &Mirrors, mirror: usize, hash: Hash) -> Self {
        let file = UnverifiedFile::pack(mirrors, mirror, hash, 0, (0..FIRST_READ).into());
        Self { mirror, file, bytes: Vec::new(), asked: FIRST_READ, round_trip: None }
    }

    fn ask_for_rest(self, mirrors: &Mirrors, hash: Hash) -> Self {
        let asked = Index::len_in(&self.bytes).unwrap_or(0);
        let retries = mirrors.client.policy().retries;
        let rest = (self.len()..asked).into();
        Self {
            file: UnverifiedFile::pack(mirrors, self.mirror, hash, retries, rest),
            asked,
            ..self
        }
    }

    /// Takes its next bytes, and gives their number, which is 0 at the end.
    async fn read(mut self) -> (Self, u64) {
        let part = self.file.next_part(self.asked - self.len()).await.unwrap_or_default();
        self.bytes.extend_from_slice(&part);
        (self, part.len() as u64)
    }

    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn is_absent(&self) -> bool {
        // Some hosts have a page for every path.
        let is_page = self.file.head.has_type("text/")
            && Index::len_in(&self.bytes) == Err(PackError::NotAPack);
        self.bytes.is_empty() || is_page
    }
}
