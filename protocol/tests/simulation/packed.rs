//! A blob whose simulated mirrors may have its pack. The tests and the fuzzer share it.
//!
//! A frame takes its size on the link and then yields its span, with no real compression. Raw bytes
//! come from all mirrors at once, as they do in `world.rs`.

use super::net::{Path, STEP, UNLIMITED, is_no_slower, shares};
use baostream_encoding::{Hash, Params, Ranges};
use baostream_protocol::fetch::Standing;
use baostream_protocol::fetch::pack::{
    Contents, FIRST_READ, MAX_FAULTS, Race, Rival, Search, Step,
};
use baostream_protocol::pack::{Frame, Index};
use std::time::Duration;

const SPAN: u64 = 2 << 20;

/// What a mirror does when it is asked for the pack.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pack {
    Absent,
    Sound,
    /// Its frames yield wrong bytes.
    Wrong,
    Silent,
    /// It stops after so many bytes of the frames.
    StallsAfter(u64),
}

#[derive(Debug, Clone, Copy)]
pub struct Mirror {
    pub pack: Pack,
    pub path: Path,
}

pub struct Packed {
    blob: Vec<u8>,
    hash: Hash,
    index: Vec<u8>,
    pub downlink: u64,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub seconds: f64,
    /// The verified bytes that came out of frames.
    pub unpacked: u64,
    /// The bytes of trials.
    pub wasted: u64,
    /// The mirrors whose frames were found wrong.
    pub blamed: Vec<usize>,
}

struct Run<'a> {
    packed: &'a Packed,
    mirrors: &'a [Mirror],
    paths: Vec<Path>,
    now: Duration,
    outcome: Outcome,
}

impl Packed {
    /// A blob of so many `frames`, each of which shrinks to `percent` of its span.
    pub fn new(frames: u64, percent: u64) -> Self {
        let blob = vec![7; (frames * SPAN) as usize];
        let (outboard, root) = Params::new("1m".parse().unwrap()).outboard(&blob);
        let size = SPAN * percent / 100;
        let frame =
            |number| Frame { span: number * SPAN..(number + 1) * SPAN, size, prefix: vec![] };
        let frames = (0..frames).map(frame).collect();
        let index =
            Index { hash: root.hash(), outboard: outboard.into(), frames, trace: Vec::new() };
        Self { blob, hash: root.hash(), index: index.to_bytes().unwrap(), downlink: UNLIMITED }
    }

    /// Fetches it, and checks that all that comes out of frames is right.
    pub fn fetch(&self, mirrors: &[Mirror]) -> Outcome {
        let paths = mirrors.iter().map(|mirror| mirror.path).collect();
        let outcome = Outcome::default();
        let mut run = Run { packed: self, mirrors, paths, now: Duration::ZERO, outcome };
        if let Some(mirror) = run.search() {
            run.read_frames(mirror);
        }
        run.read_raw(self.blob.len() as u64 - run.outcome.unpacked);
        Outcome { seconds: run.now.as_secs_f64(), ..run.outcome }
    }
}

impl Run<'_> {
    /// Lets a step pass, and gives the bytes of a connection to each of `mirrors`.
    fn step(&mut self, mirrors: &[usize]) -> Vec<u64> {
        self.now += STEP;
        assert!(self.now.as_secs() < 5000, "it hangs: {:?}", self.mirrors);
        shares(mirrors, &self.paths, self.packed.downlink)
    }

    /// The mirrors that have answered what they were asked at `asked_at`.
    fn answering(&self, asked_at: Duration) -> Vec<usize> {
        (0..self.paths.len())
            .filter(|it| self.now >= asked_at + self.paths[*it].latency())
            .collect()
    }

    fn search(&mut self) -> Option<usize> {
        let mut search = Search::new(self.mirrors.len());
        let mut received = vec![0; self.mirrors.len()];
        while !search.is_over(self.now) {
            let answering = self.answering(Duration::ZERO);
            for (mirror, count) in answering.iter().copied().zip(self.step(&answering)) {
                search.note_ready(self.now);
                match self.mirrors[mirror].pack {
                    Pack::Absent => search.note_absent(mirror),
                    Pack::Silent => {}
                    _ => {
                        search.note_bytes(self.now, mirror, count);
                        received[mirror] += count;
                    }
                }
                if received[mirror] >= FIRST_READ {
                    return Some(mirror);
                }
            }
        }
        None
    }

    fn read_frames(&mut self, mut source: usize) {
        let contents = Contents::parse(&self.packed.index, self.packed.hash).unwrap();
        let frames = contents.choose(&Ranges::all(), |_| false);
        let standings = vec![Standing::default(); self.mirrors.len()];
        let mut race = Race::new(&frames, 1, source, self.paths[source].latency(), &standings);
        let start = self.now;
        let mut asked_at = start;
        let mut trial = None;
        let mut received = 0;
        let mut frames = frames.iter().peekable();
        while let Some(frame) = frames.peek() {
            let offset = contents.place(frame.frame).start - contents.place(0).start + received;
            let sends = |mirror: usize| match self.mirrors[mirror].pack {
                Pack::Sound | Pack::Wrong => true,
                Pack::StallsAfter(limit) => offset < limit,
                Pack::Absent | Pack::Silent => false,
            };
            // Each connection's mirror, and the rival that it is for.
            let mut connections = Vec::new();
            if sends(source) && self.answering(asked_at).contains(&source) {
                connections.push((source, None));
            }
            for mirror in trial.map_or(Vec::new(), |since| self.answering(since)) {
                connections.extend([(mirror, Some(Rival::Raw)); 2]);
                if mirror != source && sends(mirror) {
                    connections.push((mirror, Some(Rival::Copy(mirror))));
                }
            }
            let counts = self.step(&Vec::from_iter(connections.iter().map(|it| it.0)));
            let clock = self.now - start;
            for ((_, rival), count) in connections.into_iter().zip(counts) {
                if let Some(rival) = rival {
                    race.note_trial(clock, rival, count);
                    self.outcome.wasted += count;
                } else {
                    race.note_bytes(clock, count);
                    received += count;
                }
            }
            while let Some(frame) = frames.next_if(|frame| frame.size <= received) {
                received -= frame.size;
                self.inflate(&contents, frame.frame, source);
            }
            match race.poll(clock) {
                _ if self.outcome.blamed.len() >= MAX_FAULTS => return,
                Some(Step::GiveUp) => return,
                Some(Step::StartTrial) => trial = Some(self.now),
                Some(Step::EndTrial) => trial = None,
                Some(Step::Switch(mirror)) => {
                    source = mirror;
                    asked_at = self.now;
                    trial = None;
                }
                None => {}
            }
        }
    }

    fn inflate(&mut self, contents: &Contents, frame: usize, source: usize) {
        let span = contents.frames()[frame].span.clone();
        let mut bytes = self.packed.blob[span.start as usize..span.end as usize].to_vec();
        bytes[99] ^= u8::from(self.mirrors[source].pack == Pack::Wrong);
        let (pieces, is_right) = contents.verify(span.start, &bytes);
        for piece in pieces {
            let range = piece.range().start as usize..piece.range().end as usize;
            self.outcome.unpacked += range.len() as u64;
            assert!(piece.verify(self.packed.hash).unwrap() == self.packed.blob[range]);
        }
        if !is_right {
            self.outcome.blamed.push(source);
        }
    }

    fn read_raw(&mut self, mut left: u64) {
        let asked_at = self.now;
        while left > 0 {
            let connections = self.answering(asked_at).repeat(2);
            left = left.saturating_sub(self.step(&connections).iter().sum());
        }
    }
}

/// Fetches a blob that `choose` makes up. It must end, and blame only wrong packs. It must be no
/// slower than without the packs, nor than without one of the mirrors, unless a pack is wrong.
pub fn check_any(mut choose: impl FnMut(u64) -> u64) {
    let mut packed = Packed::new(1 + choose(6), [1, 10, 35, 70, 98][choose(5) as usize]);
    if choose(3) == 0 {
        packed.downlink = 1 << (18 + choose(6));
    }
    let mut mirrors = Vec::new();
    for _ in 0..=choose(3) {
        let pack = match choose(8) {
            0 | 1 => Pack::Absent,
            2 => Pack::Wrong,
            3 => Pack::Silent,
            4 => Pack::StallsAfter(choose(2) * SPAN),
            _ => Pack::Sound,
        };
        mirrors.push(Mirror { pack, path: Path::any(&mut choose) });
    }
    let with = packed.fetch(&mirrors);
    assert!(with.blamed.iter().all(|it| mirrors[*it].pack == Pack::Wrong), "{mirrors:?}: {with:?}");
    // A frame is known to be wrong only when it has come, and by then its time is spent.
    if !with.blamed.is_empty() {
        return;
    }
    let bare = Vec::from_iter(mirrors.iter().map(|it| Mirror { pack: Pack::Absent, ..*it }));
    let mut others = vec![bare];
    if mirrors.len() > 1 {
        let mut fewer = mirrors.clone();
        fewer.remove(choose(mirrors.len() as u64) as usize);
        others.push(fewer);
    }
    for other in others {
        let without = packed.fetch(&other);
        assert!(
            is_no_slower(with.seconds, without.seconds),
            "{with:?} against {without:?} for {} bytes at {} from {mirrors:?} against {other:?}",
            packed.blob.len(),
            packed.downlink,
        );
    }
}
