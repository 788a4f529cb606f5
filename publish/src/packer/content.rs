//! A version of a file or a folder, as runs of bytes that are read from its files.

use super::len;
use baostream_blob::Error;
use baostream_encoding::{Format, GroupSize, Hash, Mode, Params, ReadAt};
use baostream_files::local::in_place::{InPlace, changed, open_regular, read_steady};
use baostream_files::{Counted, Filter, Scan};
use baostream_protocol::pack::listing_parts;
use bytes::Bytes;
use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file's outboard has no more groups than this, unless even the largest are too small.
const GROUPS: u64 = 64;

/// A file or a folder that has been found, but not read.
pub(super) struct Input<'a> {
    path: &'a Path,
    scan: Option<Scan>,
    pub size: u64,
}

/// One that has been hashed.
pub(super) struct Version {
    pub hash: Hash,
    pub outboard: Bytes,
    /// A folder's listing. A file has none.
    pub listing: Option<Bytes>,
    /// The file, or the folder's members in their order.
    pub files: Content,
}

/// Blobs, one after the other.
#[derive(Default)]
pub(super) struct Content {
    /// Empty blobs are left out.
    pub parts: Vec<Part>,
}

pub(super) struct Part {
    pub hash: Hash,
    /// Where it lies in the content.
    pub range: Range<u64>,
    /// A member's path.
    pub name: Option<String>,
    origin: Origin,
}

pub(super) enum Origin {
    File(InPlace),
    /// From this offset of a file with no name, in this folder.
    Temporary(Arc<File>, u64, PathBuf),
    Memory(Bytes),
}

impl<'a> Input<'a> {
    pub fn find(path: &'a Path, filter: &Filter) -> Result<Self, Error> {
        let scan = path.is_dir().then(|| Scan::filtered(path, filter)).transpose()?;
        let size = match &scan {
            Some(scan) => scan.size(),
            None => path.metadata().map_err(Error::at(path))?.len(),
        };
        Ok(Self { path, scan, size })
    }

    /// Its own path, and those of its files.
    pub fn paths(&self) -> Vec<&Path> {
        let files = self.scan.iter().flat_map(|scan| &scan.files);
        std::iter::once(self.path).chain(files.map(|file| file.path.as_path())).collect()
    }

    pub fn read(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<Version, Error> {
        let mut files = Content::default();
        let Some(scan) = &self.scan else {
            let is_enough = |group: &GroupSize| {
                *group >= GroupSize::DEFAULT && group.bytes() * GROUPS >= self.size
            };
            let params = Params::new(GroupSize::all().find(is_enough).unwrap_or(GroupSize::MAX));
            let mut outboard = Vec::new();
            let (root, file) = read_steady(self.path, |file| {
                params.encode_file(Format::Outboard, Counted(file, progress), &mut outboard)
            })
            .map_err(Error::at(self.path))?;
            files.push(root.hash(), root.verified_len().get(), None, Origin::File(file));
            let outboard = outboard.into();
            return Ok(Version { hash: root.hash(), outboard, listing: None, files });
        };
        let (directory, mut hashed) = scan.read(|file| {
            let (member, read) = file.hash(progress)?;
            Ok((member.clone(), (member, read)))
        })?;
        hashed.sort_unstable_by(|a, b| a.0.path.cmp(&b.0.path));
        let listing = directory.to_bytes();
        for (member, file) in hashed {
            files.push(member.hash, file.stamp.len, Some(member.path), Origin::File(file));
        }
        let (outboard, root) = Params::default().outboard(&listing);
        let outboard = outboard.into();
        let listing = Some(listing.into());
        Ok(Version { hash: root.hash(), outboard, listing, files })
    }
}

impl Content {
    /// A listing as the one blob that it is.
    pub fn of_listing(hash: Hash, listing: &Bytes) -> Self {
        let mut content = Self::default();
        content.push(hash, listing.len() as u64, None, Origin::Memory(listing.clone()));
        content
    }

    /// A listing as the parts that a client rebuilds from its disk.
    pub fn of_listing_parts(listing: &Bytes) -> Self {
        let mut content = Self::default();
        for part in listing_parts(listing) {
            let hash = Mode::PLAIN.hasher().update(part).finalize();
            content.push(hash, part.len() as u64, None, Origin::Memory(listing.slice_ref(part)));
        }
        content
    }

    /// The same with each blob only once.
    pub fn distinct(self) -> Self {
        let mut content = Self::default();
        let mut seen = HashSet::new();
        for part in self.parts.into_iter().filter(|part| seen.insert(part.hash)) {
            content.push(part.hash, len(&part.range), part.name, part.origin);
        }
        content
    }

    pub fn push(&mut self, hash: Hash, size: u64, name: Option<String>, origin: Origin) {
        let range = self.len()..self.len() + size;
        self.parts.extend((size > 0).then_some(Part { hash, range, name, origin }));
    }

    pub fn len(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.range.end)
    }

    /// The parts that `range` touches, each with what it has of `range`.
    pub fn within(
        &self,
        range: &Range<u64>,
    ) -> impl Iterator<Item = (&Part, Range<u64>)> + use<'_> {
        let Range { start, end } = *range;
        let first = self.parts.partition_point(|part| part.range.end <= start);
        let parts = self.parts[first..].iter().take_while(move |part| part.range.start < end);
        parts.map(move |part| (part, part.range.start.max(start)..part.range.end.min(end)))
    }

    /// Appends `range` to `bytes`. A file that has changed since it was hashed is an error.
    pub fn read(&self, range: &Range<u64>, bytes: &mut Vec<u8>) -> Result<(), Error> {
        let mut at = bytes.len();
        bytes.resize(at + len(range) as usize, 0);
        for (part, range) in self.within(range) {
            let offset = range.start - part.range.start;
            let buffer = &mut bytes[at..][..len(&range) as usize];
            at += buffer.len();
            match &part.origin {
                Origin::Memory(all) => {
                    buffer.copy_from_slice(&all[offset as usize..][..buffer.len()])
                }
                Origin::Temporary(file, start, folder) => {
                    file.read_exact_at(start + offset, buffer).map_err(Error::at(folder))?;
                }
                Origin::File(InPlace { path, stamp, .. }) => {
                    let read = open_regular(path).and_then(|(file, _)| {
                        let read = file.read_exact_at(offset, buffer);
                        if stamp.still_fits(&file) { read } else { Err(changed()) }
                    });
                    read.map_err(Error::at(path))?;
                }
            }
        }
        Ok(())
    }
}
