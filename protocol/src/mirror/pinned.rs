//! The mirrors of a pin's data, and the pin itself as a mirror that has only the proofs.

use super::{Form, Mirror, read_path};
use crate::pin::{Pin, PinnedOutboard};
use baostream_encoding::Hash;
use std::sync::Arc;
use url::Url;

/// What a mirror has to do with a pin.
#[derive(Clone)]
pub(super) struct Pinned {
    pin: Arc<Pin>,
    role: Role,
    /// The one blob that the mirror stands for. A place's URL is then that file's.
    blob: Option<Hash>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It has the files under their own names.
    Place,
    /// The same, by the word of a pin that may come from anyone.
    StrangersPlace,
    /// It has them under their hashes.
    Server,
    /// It is the pin's file.
    Proofs,
}

impl Mirror {
    /// The pin at the `file:` URL `url`, or with a `member` that part of its folder. No text is ever
    /// read as such a mirror, so only the caller can name a local file.
    pub fn local_pin(url: Url, member: &str) -> Option<Self> {
        if url.scheme() != "file" {
            return None;
        }
        let mirror = Self::from_url(url).ok()?;
        let folder = mirror.url.path().rsplit_once('/')?.0;
        let prefix = format!("{folder}/");
        Some(Self { prefix, form: Form::Member(member.into()), hash: None, ..mirror })
    }

    /// Whether it is on this machine's disk: a pin, or a place beside one.
    pub fn is_local(&self) -> bool {
        self.url.scheme() == "file"
    }

    /// The pin whose data it is a mirror of, if there is one.
    pub fn pin(&self) -> Option<&Arc<Pin>> {
        Some(&self.pinned.as_ref()?.pin)
    }

    /// Whether it is a pin's own file, which has proofs and no data.
    pub fn is_pin(&self) -> bool {
        self.role() == Some(Role::Proofs)
    }

    /// Whether it has a pin's files under their own names, and so is asked for nothing else.
    pub fn is_place(&self) -> bool {
        matches!(self.role(), Some(Role::Place | Role::StrangersPlace))
    }

    /// Whether no credentials at all may go to it, since a pin from a URL has named it.
    pub fn is_anonymous(&self) -> bool {
        self.role() == Some(Role::StrangersPlace)
    }

    /// The same as a mirror of only the blob `hash`. A place of a folder then displays as that
    /// file's URL: the one at `path`, or else the first that has this content.
    pub fn for_blob(&self, hash: Hash, path: Option<&str>) -> Self {
        let mut mirror = self.clone();
        if let Some(pinned) = &mut mirror.pinned
            && pinned.blob.is_none()
        {
            pinned.blob = Some(hash);
            if let Some(url) = self.place_url(hash, path) {
                mirror.url = url;
            }
        }
        mirror
    }

    /// If it is a place, where it has the blob `hash`.
    pub(super) fn place_url(&self, hash: Hash, path: Option<&str>) -> Option<Url> {
        let Pinned { pin, blob, .. } = self.pinned.as_ref().filter(|_| self.is_place())?;
        if blob.is_some() || pin.directory().is_none() {
            return Some(self.url.clone());
        }
        Some(self.below(path.or_else(|| pin.paths(hash).next())?).url)
    }

    /// If it is a pin's file that was made [for a blob](Mirror::for_blob), that blob's outboard.
    pub(crate) fn pinned_outboard(&self) -> Option<&PinnedOutboard> {
        let Pinned { pin, blob, .. } = self.pinned.as_ref().filter(|_| self.is_pin())?;
        pin.outboard((*blob)?)
    }

    /// The same host as a mirror of the data of `pin`, which goes by `name`, or of its `member`.
    pub(crate) fn pinned(
        &self,
        pin: Arc<Pin>,
        role: Role,
        name: &str,
        member: Option<&str>,
    ) -> Self {
        let form = match member {
            Some(path) => Form::Member(path.into()),
            None => Form::Blob(Some(name.into())),
        };
        let hash = Some(pin.hash());
        Self { form, hash, pinned: Some(Pinned { pin, role, blob: None }), ..self.clone() }
    }

    /// If its URL is of the form `PREFIX/blobs/HASH` or `PREFIX/dirs/HASH`, that prefix as a base.
    pub(crate) fn base_by_hash(&self) -> Option<Self> {
        match read_path(self.url.path()) {
            (prefix, _, Some(_)) if !self.is_local() => Some(self.at_path(prefix)),
            _ => None,
        }
    }

    /// The same without a login or a query.
    pub(crate) fn without_secrets(mut self) -> Self {
        self.url.set_query(None);
        // These fail only for a URL that can have no login.
        self.url.set_username("").ok();
        self.url.set_password(None).ok();
        self
    }

    fn role(&self) -> Option<Role> {
        Some(self.pinned.as_ref()?.role)
    }
}

impl PartialEq for Pinned {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pin, &other.pin) && self.role == other.role && self.blob == other.blob
    }
}

impl Eq for Pinned {}
