//! Makes a pack's runs of frames: that of a trace, the plain one, and one against each old version.

use super::content::{Content, Version};
use super::prefix::{Old, Prefix};
use super::spool::{Spool, Spooled};
use super::{compress, len, spans};
use baostream_blob::Error;
use baostream_protocol::pack::Frame;
use baostream_protocol::{Directory, Trace, batch};
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// What the frames that are being made may take together. It limits the cores that are used.
const MEMORY: u64 = 384 << 20;

pub(super) struct Runs<'a> {
    pub new: &'a Version,
    pub level: u8,
    pub spool: &'a Spool,
    pub progress: &'a (dyn Fn(u64) + Sync),
}

/// The sizes of the plain frames, by their spans.
pub(super) type Plain = HashMap<Range<u64>, u64>;

/// The listing or the files, and where that starts in a pack's content.
#[derive(Clone, Copy)]
struct Section<'a> {
    content: &'a Content,
    start: u64,
}

impl Runs<'_> {
    /// For progress: how many bytes are hashed in the time that one is compressed.
    pub const WEIGHT: u64 = 16;

    /// Gives each small file of `trace` a frame. A large one is read in parts, with their proofs.
    pub fn traced(&self, trace: &Trace) -> Result<(), Error> {
        let Some(listing) = &self.new.listing else {
            return Err(Error::Unsupported("a trace is for a folder, and this is one file"));
        };
        let directory = Directory::parse(listing)?;
        let files = &self.new.files;
        let start = listing.len() as u64;
        let mut ranges = Vec::new();
        let mut small = Vec::new();
        let mut seen = HashSet::new();
        for (index, range) in trace.within(&directory) {
            let path = Some(&directory.members()[index].path);
            let found = files.parts.binary_search_by(|part| part.name.as_ref().cmp(&path));
            let Ok(part) = found.map(|index| &files.parts[index]) else { continue };
            let offset = start + part.range.start;
            ranges.push(offset + range.start..offset + range.end);
            if len(&part.range) <= batch::MAX_BLOB && seen.insert(part.hash) {
                small.push(&part.range);
            }
        }
        let frame = |span: &&Range<u64>| {
            let mut bytes = Vec::new();
            files.read(span, &mut bytes)?;
            let frame = compress::frame(&bytes, 0, self.level, false);
            let frame = frame.map_err(Error::at(&self.spool.folder))?;
            let span = start + span.start..start + span.end;
            self.spool.add(Frame { span, size: frame.len() as u64, prefix: Vec::new() }, &frame)
        };
        self.spool.keep(small.par_iter().map(frame).collect::<Result<_, _>>()?);
        self.spool.set_trace(ranges);
        Ok(())
    }

    pub fn plain(&self) -> Result<Plain, Error> {
        let listing = self.listing();
        let mut frames = Vec::new();
        for section in self.sections(&listing) {
            frames.extend(self.make(section, &spans::all(section.content), None, None)?);
        }
        let sizes = frames.iter().map(|made| (made.frame.span.clone(), made.frame.size)).collect();
        self.spool.keep(frames);
        Ok(sizes)
    }

    pub fn against(&self, old: Version, plain: Option<&Plain>) -> Result<(), Error> {
        let listing = self.listing();
        let old_listing = old.listing.as_ref().map(Content::of_listing_parts).unwrap_or_default();
        for (section, old) in self.sections(&listing).into_iter().zip([old_listing, old.files]) {
            let content = section.content;
            let old = old.distinct();
            let old = Old::new(&old, self.progress)?;
            let changed = |span| spans::changed(content, span, |part| old.has(part));
            let spans = match section.start < listing.len() {
                true => spans::short(content),
                false => Vec::from_iter(spans::all(content).iter().flat_map(changed)),
            };
            (self.progress)(Self::WEIGHT * (content.len() - spans.iter().map(len).sum::<u64>()));
            self.spool.keep(self.make(section, &spans, Some(&old), plain)?);
        }
        Ok(())
    }

    fn listing(&self) -> Content {
        let listing = self.new.listing.as_ref();
        listing.map(|listing| Content::of_listing(self.new.hash, listing)).unwrap_or_default()
    }

    fn sections<'a>(&'a self, listing: &'a Content) -> [Section<'a>; 2] {
        let files = Section { content: &self.new.files, start: listing.len() };
        [Section { content: listing, start: 0 }, files]
    }

    /// The frames of those `spans` that are worth one, in their order.
    fn make(
        &self,
        section: Section,
        spans: &[Range<u64>],
        old: Option<&Old>,
        plain: Option<&Plain>,
    ) -> Result<Vec<Spooled>, Error> {
        let room = (MEMORY / compress::memory(self.level, old.is_some())) as usize;
        let next = AtomicUsize::new(0);
        let work = |_| {
            let mut frames = Vec::new();
            let mut bytes = Vec::new();
            while let Some(span) = spans.get(next.fetch_add(1, Relaxed)) {
                let frame = self.frame(section, span, old, plain, &mut bytes);
                frames.extend(frame.inspect_err(|_| next.store(spans.len(), Relaxed))?);
                (self.progress)(Self::WEIGHT * len(span));
            }
            Ok(frames)
        };
        let workers = (0..room.min(rayon::current_num_threads())).into_par_iter();
        let frames = workers.with_max_len(1).map(work).collect::<Result<Vec<_>, Error>>()?;
        let mut frames = Vec::from_iter(frames.into_iter().flatten());
        frames.sort_unstable_by_key(|made: &Spooled| made.frame.span.start);
        Ok(frames)
    }

    /// The frame of `span`, if it beats the raw bytes and the plain frame. `bytes` is scratch.
    fn frame(
        &self,
        Section { content, start }: Section,
        span: &Range<u64>,
        old: Option<&Old>,
        plain: Option<&Plain>,
        bytes: &mut Vec<u8>,
    ) -> Result<Option<Spooled>, Error> {
        let in_pack = start + span.start..start + span.end;
        bytes.clear();
        content.read(span, bytes)?;
        let mut prefix = Prefix::default();
        let mut names = Vec::new();
        if let Some(old) = old {
            prefix = old.prefix(content, span, bytes);
            names = old.name(&prefix);
            let was_tried =
                |plain: &Plain| plain.contains_key(&in_pack) || len(span) == spans::SPAN;
            if names.is_empty() && plain.is_some_and(was_tried) {
                return Ok(None);
            }
            prefix.ranges.iter().try_for_each(|range| old.content.read(&range, bytes))?;
            // zstd is quicker when the prefix lies right in front of the span.
            bytes.rotate_left(len(span) as usize);
        }
        let frame = compress::frame(bytes, prefix.size as usize, self.level, prefix.is_copy);
        let frame = frame.map_err(Error::at(&self.spool.folder))?;
        let size = frame.len() as u64;
        let is_worth_it = match plain.and_then(|plain| plain.get(&in_pack)) {
            Some(plain) => size < plain - plain / 32,
            None => size < len(span) - len(span) / 32 || spans::saves_requests(content, span),
        };
        let entry = Frame { span: in_pack, size, prefix: names };
        is_worth_it.then(|| self.spool.add(entry, &frame)).transpose()
    }
}
