//! Pins: one small file that makes data verifiable where it already lies.
//!
//! A pin has a [head](PinHead), a directory's listing, the outboards of the files, and a
//! [record](Note) of what they were read against. Only the hash in its head is ever believed. The
//! listing is checked against that, and the outboards as they are used.
//!
//! A fetch needs no path of its own for a pin. [`Pin::mirrors`] gives it the places as mirrors that
//! have data and no proofs, and the pin's file as one that has proofs and no data.

mod changes;
mod head;
mod note;
mod places;

pub use changes::{Change, ChangeKind};
pub use head::{Kind, PinHead};
pub use note::{Note, Stamp};
pub use places::{PinLocation, Place};

use crate::{Directory, DirectoryError};
use baostream_encoding::{ClaimedLen, GroupSize, Hash, Layout, VerifiedLen};
use bytes::Bytes;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

/// A file gets larger groups rather than an outboard of more than this.
const OUTBOARD_LEN: u64 = 1 << 20;

/// A pin's head and listing, from which follows where each outboard lies.
#[derive(Debug)]
pub struct Pin {
    head: PinHead,
    listing: Bytes,
    directory: Option<Directory>,
    blobs: HashMap<Hash, Blob>,
    is_believed: bool,
}

/// One of the contents that a pin covers.
#[derive(Debug)]
struct Blob {
    outboard: PinnedOutboard,
    /// The members of the directory that have it.
    members: Vec<usize>,
}

/// Where a blob's outboard lies in a pin.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PinnedOutboard {
    /// Its shape.
    pub layout: Layout,
    /// Its bytes in the pin's file. A blob of one group has none.
    pub range: Range<u64>,
}

/// Why a file is of no use as a pin. It displays after the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PinError {
    /// It does not start as a pin does.
    #[error("is not a pin")]
    NotAPin,
    /// Git LFS has left its pointer in the pin's place.
    #[error("is a Git LFS pointer in place of the pin; run `git lfs pull`")]
    LfsPointer,
    /// A later release wrote it.
    #[error("has a format that is newer than this release reads; upgrade baostream")]
    NewerFormat,
    /// It is longer than [`Pin::MAX_LEN`], or its head is longer than [`PinHead::MAX_LEN`].
    #[error("is over the limit of 1 GiB for a pin, or of 64 KiB for its places")]
    TooLarge,
    /// It has been cut or changed.
    #[error("is damaged, since {0}; get an undamaged copy")]
    Damaged(&'static str),
    /// Its listing matches its hash, and is no directory.
    #[error("has a listing that cannot be used: {0}")]
    Directory(DirectoryError),
    /// It is sound, and was made for the content with this hash.
    #[error(
        "is for the hash {0}, which is not the hash that was given; check that the pin and the hash belong together"
    )]
    OtherContent(Hash),
}

impl Pin {
    /// What the name of a pin ends with, after a dot.
    pub const EXTENSION: &str = "pin";
    /// The most bytes in a pin. With the largest groups that is enough for 16 TiB.
    pub const MAX_LEN: u64 = 1 << 30;

    /// The pin with this head, and the bytes at [`PinHead::listing`].
    pub fn new(head: PinHead, listing: Bytes) -> Result<Self, PinError> {
        let mut directory = None;
        if head.kind == Kind::Directory {
            if blake3::hash(&listing) != head.hash {
                return Err(PinError::Damaged("its list of files does not match its hash"));
            }
            directory = Some(Directory::parse(&listing).map_err(PinError::Directory)?);
        }
        let files = match &directory {
            Some(directory) => directory.members().iter().map(|it| (it.hash, it.size)).collect(),
            None => vec![(head.hash, head.size)],
        };
        let mut blobs = HashMap::with_capacity(files.len());
        let mut end = head.outboards().start;
        for (member, (hash, size)) in files.into_iter().enumerate() {
            match blobs.entry(hash) {
                Entry::Vacant(free) => {
                    let layout = Self::layout(size, head.group);
                    let start = end;
                    end = end.saturating_add(Self::stored_len(&layout));
                    let outboard = PinnedOutboard { layout, range: start..end };
                    free.insert(Blob { outboard, members: vec![member] });
                }
                Entry::Occupied(known) => known.into_mut().members.push(member),
            }
        }
        if end != head.outboards().end {
            return Err(PinError::Damaged("its outboards do not fit its files"));
        }
        Ok(Self { head, listing, directory, blobs, is_believed: false })
    }

    /// Takes its word for the sizes of the files too, which saves a round trip for each. That is for
    /// a pin that the user gave in place of a hash.
    #[must_use]
    pub fn believed(self) -> Self {
        Self { is_believed: true, ..self }
    }

    /// The outboard's layout for a file of `size` bytes, in a pin with this `group` or with none.
    pub fn layout(size: ClaimedLen, group: Option<GroupSize>) -> Layout {
        let fits = |group: &GroupSize| {
            *group >= GroupSize::DEFAULT && Layout::new(size, *group).size() <= OUTBOARD_LEN
        };
        let group = group.or_else(|| GroupSize::all().find(fits));
        Layout::new(size, group.unwrap_or(GroupSize::MAX))
    }

    /// How many bytes of a pin such an outboard takes. One without parents is left out.
    pub fn stored_len(layout: &Layout) -> u64 {
        if layout.size() > Layout::HEADER_LEN as u64 { layout.size() } else { 0 }
    }

    /// Whether a file of this name is taken for a pin.
    pub fn is_name(name: &str) -> bool {
        name.rsplit_once('.').is_some_and(|(stem, end)| !stem.is_empty() && end == Self::EXTENSION)
    }

    /// Its head.
    pub fn head(&self) -> &PinHead {
        &self.head
    }

    /// The hash of its file or directory.
    pub fn hash(&self) -> Hash {
        self.head.hash
    }

    /// Its directory, unless it is the pin of one file.
    pub fn directory(&self) -> Option<&Directory> {
        self.directory.as_ref()
    }

    /// The verified bytes of the directory `hash`, if that is its own.
    pub fn listing(&self, hash: Hash) -> Option<&Bytes> {
        if self.directory.is_some() && hash == self.hash() { Some(&self.listing) } else { None }
    }

    /// The outboard of the file `hash`, if it has such a file.
    pub fn outboard(&self, hash: Hash) -> Option<&PinnedOutboard> {
        Some(&self.blobs.get(&hash)?.outboard)
    }

    /// The paths at which its directory has the file `hash`.
    pub fn paths(&self, hash: Hash) -> impl Iterator<Item = &str> {
        let members = self.directory().map(Directory::members).unwrap_or_default();
        let indexes = self.blobs.get(&hash).map_or(&[][..], |blob| &blob.members);
        indexes.iter().filter_map(|index| Some(members.get(*index)?.path.as_str()))
    }

    /// The length of the file `hash`, if the pin is [believed](Pin::believed).
    pub fn believed_len(&self, hash: Hash) -> Option<VerifiedLen> {
        let len = self.outboard(hash)?.layout.claimed_len().unverified();
        // An empty file has no byte that would be verified later.
        if self.is_believed && len > 0 { Some(VerifiedLen::from_record(len)) } else { None }
    }
}
