//! Many small blobs from simulated mirrors. The tests and the fuzzer share it.

use super::net::{Path, STEP, UNLIMITED, is_no_slower, shares};
use baostream_encoding::{Hash, Mode};
use baostream_protocol::batch;
use baostream_protocol::fetch::many::{Action, Ask, Limits, Many, Wanted};
use baostream_protocol::fetch::{Head, Policy, Reply, RequestId, Standing};
use bytes::Bytes;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conduct {
    Honest,
    /// Refuses connections for the first 1.6 s.
    Late,
    /// Answers 429 with `Retry-After: 7` until seven seconds have passed.
    Busy,
    /// Answers 503 while it has another request.
    OneAtATime,
    /// Sends wrong files for plain requests that do not bypass its cache.
    StaleCache,
    WrongFiles,
    /// Has only every other blob.
    Half,
    Empty,
    Silent,
    /// Stops in the middle of each answer.
    Stalls,
    /// Drops each connection after 100,000 bytes.
    Cuts,
    Down,
}

#[derive(Debug, Clone, Copy)]
pub struct Mirror {
    pub conduct: Conduct,
    pub has_batches: bool,
    pub path: Path,
}

pub struct Folder {
    blobs: Vec<(Hash, Bytes)>,
    /// Whether it is a list, which has no sizes and gives each blob its own mirrors.
    pub is_list: bool,
    pub downlink: u64,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub seconds: f64,
    pub requests: usize,
    pub received: u64,
    pub missing: usize,
    pub liars: Vec<usize>,
}

struct Connection {
    id: RequestId,
    mirror: usize,
    answers_at: Duration,
    first: Option<Reply>,
    body: Bytes,
    sent: usize,
    /// After so many bytes it stalls or breaks.
    limit: usize,
}

impl Folder {
    pub fn new(sizes: impl IntoIterator<Item = usize>) -> Self {
        let blob = |(number, size): (usize, usize)| {
            let mut bytes = vec![0; size.max(8)];
            bytes[..8].copy_from_slice(&(number as u64).to_le_bytes());
            (Mode::PLAIN.hasher().update(&bytes).finalize(), Bytes::from(bytes))
        };
        let blobs = sizes.into_iter().enumerate().map(blob).collect();
        Self { blobs, is_list: false, downlink: UNLIMITED }
    }

    /// Fetches it, and checks that each blob that comes is right and comes once.
    pub fn fetch(&self, mirrors: &[Mirror]) -> Outcome {
        let wanted = self.blobs.iter().map(|(hash, bytes)| Wanted {
            checksum: None,
            hash: *hash,
            size: (!self.is_list).then_some(bytes.len() as u64),
            mirrors: if self.is_list { (0..mirrors.len()).collect() } else { Vec::new() },
        });
        let limits = Limits { size: u64::MAX, requests: 256, requests_per_mirror: 128 };
        let standings = vec![Standing::default(); mirrors.len()];
        let mut many = Many::new(wanted.collect(), &standings, limits, Policy::default());
        let mut has_come = vec![false; self.blobs.len()];
        let mut outcome = Outcome::default();
        let mut open: Vec<Connection> = Vec::new();
        let mut now = Duration::ZERO;
        loop {
            while let Some(action) = many.poll(now) {
                match action {
                    Action::Send { id, mirror, ask } => {
                        outcome.requests += 1;
                        let is_taken = open.iter().any(|it| it.mirror == mirror);
                        open.push(self.answer(id, mirror, mirrors[mirror], &ask, is_taken, now));
                    }
                    Action::Close(id) => open.retain(|it| it.id != id),
                    Action::Blob { blob, bytes, .. } => {
                        assert!(bytes == self.blobs[blob].1 && !has_come[blob]);
                        has_come[blob] = true;
                    }
                    Action::WrongFile { mirror, is_proved: true, .. } => outcome.liars.push(mirror),
                    Action::WrongFile { .. } => {}
                }
            }
            if many.deadline().is_none() {
                break;
            }
            now += STEP;
            assert!(now.as_secs() < 5000, "it hangs: {mirrors:?}");
            outcome.received += self.carry(&mut open, mirrors, &mut many, now);
        }
        let missing = many.missing();
        assert!(missing.iter().copied().eq((0..has_come.len()).filter(|blob| !has_come[*blob])));
        Outcome { seconds: now.as_secs_f64(), missing: missing.len(), ..outcome }
    }

    /// Lets a step pass on all connections, and gives the bytes that they carried.
    fn carry(
        &self,
        open: &mut [Connection],
        mirrors: &[Mirror],
        many: &mut Many,
        now: Duration,
    ) -> u64 {
        let mut sending = Vec::new();
        for connection in open.iter_mut().filter(|it| now >= it.answers_at) {
            if let Some(reply) = connection.first.take() {
                many.reply(now, connection.id, reply);
            }
            if connection.sent < connection.limit {
                sending.push(connection);
            } else if mirrors[connection.mirror].conduct == Conduct::Cuts {
                many.reply(now, connection.id, Reply::Failed("reset".into()));
            }
        }
        let paths = Vec::from_iter(mirrors.iter().map(|mirror| mirror.path));
        let users = Vec::from_iter(sending.iter().map(|it| it.mirror));
        let mut total = 0;
        for (connection, share) in sending.into_iter().zip(shares(&users, &paths, self.downlink)) {
            let count = connection.body.len().min(connection.limit - connection.sent);
            let part = connection.body.split_to(count.min(share as usize));
            connection.sent += part.len();
            total += part.len() as u64;
            many.reply(now, connection.id, Reply::Body(part));
            if connection.body.is_empty() {
                many.reply(now, connection.id, Reply::End);
            }
        }
        total
    }

    fn answer(
        &self,
        id: RequestId,
        mirror: usize,
        Mirror { conduct, has_batches, path }: Mirror,
        ask: &Ask,
        is_taken: bool,
        now: Duration,
    ) -> Connection {
        let file = |blob: usize, may_be_cached: bool| match conduct {
            Conduct::Empty => None,
            Conduct::Half if blob.is_multiple_of(2) => None,
            Conduct::StaleCache if !may_be_cached => Some(self.blobs[blob].1.clone()),
            Conduct::WrongFiles | Conduct::StaleCache => {
                Some(vec![0xff; self.blobs[blob].1.len()].into())
            }
            _ => Some(self.blobs[blob].1.clone()),
        };
        let (status, body) = match ask {
            _ if conduct == Conduct::Busy && now.as_secs() < 7 => (429, Bytes::new()),
            _ if conduct == Conduct::OneAtATime && is_taken => (503, Bytes::new()),
            Ask::Plain { blob, fresh } => {
                file(*blob, !fresh).map_or((404, Bytes::new()), |bytes| (200, bytes))
            }
            Ask::Batch(_) if !has_batches => (405, Bytes::new()),
            Ask::Batch(blobs) => {
                let mut records = Vec::new();
                for blob in blobs {
                    let bytes = file(*blob, false);
                    let len = bytes.as_ref().map(|bytes| bytes.len() as u64);
                    records.extend_from_slice(&batch::header(self.blobs[*blob].0, len));
                    records.extend_from_slice(&bytes.unwrap_or_default());
                }
                (200, records.into())
            }
        };
        let head = Head::new(status, None, |name| match name {
            "content-length" => Some(body.len().to_string()),
            "retry-after" if status == 429 => Some("7".into()),
            "age" if conduct == Conduct::StaleCache => Some("9".into()),
            _ => None,
        });
        let first = match conduct {
            Conduct::Silent => None,
            Conduct::Down => Some(Reply::Failed("refused".into())),
            Conduct::Late if now.as_millis() < 1600 => Some(Reply::Failed("refused".into())),
            _ => Some(Reply::Head(head)),
        };
        let limit = match conduct {
            Conduct::Silent => 0,
            Conduct::Stalls => body.len() / 2,
            Conduct::Cuts => 100_000,
            _ => usize::MAX,
        };
        Connection { id, mirror, answers_at: now + path.latency(), first, body, sent: 0, limit }
    }
}

fn any_mirror(choose: &mut impl FnMut(u64) -> u64) -> Mirror {
    use Conduct::*;
    let conducts =
        [Late, Busy, OneAtATime, StaleCache, WrongFiles, Half, Empty, Silent, Stalls, Cuts, Down];
    let conduct = conducts.get(choose(16) as usize).copied().unwrap_or(Honest);
    Mirror { conduct, has_batches: choose(2) == 0, path: Path::any(choose) }
}

fn any_folder(choose: &mut impl FnMut(u64) -> u64) -> Folder {
    let (count, most) = [(1, 20), (5, 20), (40, 19), (300, 15), (1000, 10)][choose(5) as usize];
    let sizes = Vec::from_iter((0..=choose(count)).map(|_| 1 << (most - choose(4))));
    Folder { is_list: choose(4) == 0, ..Folder::new(sizes) }
}

/// Fetches a folder that `choose` makes up. It must end, blame only liars, and bring all blobs if
/// one honest mirror remains.
pub fn check_any(mut choose: impl FnMut(u64) -> u64) {
    use Conduct::*;
    let mirrors = Vec::from_iter((0..=choose(4)).map(|_| any_mirror(&mut choose)));
    let outcome = any_folder(&mut choose).fetch(&mirrors);
    let is_enough =
        |it: &Mirror| matches!(it.conduct, Honest | Late | Busy | OneAtATime | StaleCache);
    assert!(outcome.missing == 0 || !mirrors.iter().any(is_enough), "{mirrors:?}: {outcome:?}");
    let is_liar = |mirror: &usize| mirrors[*mirror].conduct == WrongFiles;
    assert!(outcome.liars.iter().all(is_liar), "{mirrors:?}: {outcome:?}");
}

/// Fetches such a folder from honest mirrors, and then with any other among them.
pub fn check_one_more(mut choose: impl FnMut(u64) -> u64) {
    let mut mirrors = Vec::new();
    for _ in 0..=choose(2) {
        mirrors.push(Mirror { conduct: Conduct::Honest, ..any_mirror(&mut choose) });
    }
    let mut folder = any_folder(&mut choose);
    let added = any_mirror(&mut choose);
    // Wrong bytes take their share of the client's own link before they can be known as wrong.
    if added.conduct == Conduct::Honest && choose(2) == 0 {
        folder.downlink = 1 << (18 + choose(6));
    }
    let without = folder.fetch(&mirrors);
    mirrors.insert(choose(mirrors.len() as u64 + 1) as usize, added);
    let with = folder.fetch(&mirrors);
    assert!(
        with.missing == 0 && is_no_slower(with.seconds, without.seconds),
        "{} s against {} s for {} blobs at {} with {added:?} in {mirrors:?}",
        with.seconds,
        without.seconds,
        folder.blobs.len(),
        folder.downlink,
    );
}
