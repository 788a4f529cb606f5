//! The one way from a path to a destination: scan it, hash it, copy what is missing, add its pack.

use crate::Packer;
use baostream_blob::{
    Copied, Copier, Destination, Error, Event, Listener, Pack, Role, Wanted, unblock,
};
use baostream_encoding::Hash;
use baostream_files::{Added, Files, Filter, Selection, TwoPasses, create_folder};
use std::path::{Path, PathBuf};
use std::{fmt, sync::Arc};

/// A site or a server, with what to send to it of a file or a folder. Clones share the destination.
#[derive(Clone)]
#[must_use]
pub struct Outlet {
    pub(crate) destination: Arc<dyn Destination>,
    pub(crate) filter: Filter,
    packer: Option<Packer>,
    /// Where a pack is made, if not in the system's temporary folder.
    pub(crate) scratch: Option<PathBuf>,
    resends: bool,
    listener: Listener,
    pub(crate) progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

/// What an outlet has sent from a path.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sent {
    /// What the path held.
    pub added: Added,
    /// How many of those blobs had to be sent.
    pub copied: Copied,
    /// The size of the pack, if one was sent.
    pub pack_size: Option<u64>,
}

impl Outlet {
    /// One that sends all of a folder but its secrets, and makes no packs.
    pub fn new(destination: Arc<dyn Destination>) -> Self {
        Self {
            destination,
            filter: Filter::default().for_sharing(),
            packer: None,
            scratch: None,
            resends: false,
            listener: Listener::default(),
            progress: Arc::new(|_, _| {}),
        }
    }

    /// What to take of a folder.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter: filter.for_sharing(), ..self }
    }

    /// Also sends a pack from `packer`, if that is given. It reads with this outlet's filter.
    pub fn pack(self, packer: Option<Packer>) -> Self {
        Self { packer, ..self }
    }

    /// Whether to send even the blobs that the destination has.
    pub fn resend(self, resends: bool) -> Self {
        Self { resends, ..self }
    }

    /// Tells `listener` of its progress.
    pub fn listener(self, listener: Listener) -> Self {
        Self { listener, ..self }
    }

    /// The site or the server, for a copy from another source.
    pub fn destination(&self) -> Arc<dyn Destination> {
        self.destination.clone()
    }

    /// Sends a file, or a folder and all in it. All is durable when this returns, and a directory
    /// never names a blob that is missing.
    pub async fn send(&self, path: &Path) -> Result<Sent, Error> {
        self.listener.tell(Event::Hashing(path));
        let mut files = self.files();
        let outlet = self.clone();
        let owned = path.to_owned();
        let (files, added, passes) = unblock(move || {
            let selection = Selection::new(&owned, &outlet.filter)?;
            let size = selection.size();
            let passes = TwoPasses::new(size, move |_, done| (outlet.progress)(done, size));
            let added = files.add_selection(selection, &|count| passes.advance(count))?;
            Ok::<_, Error>((files, added, passes))
        })
        .await?;
        let pack = self.make_pack(path, added.hash).await?;
        let pack_size = pack.as_ref().map(Pack::size);
        let (top, members) = added.wanted(Role::Own);
        let outlet = self.clone().listener(passes.listener(self.listener.clone()));
        let copied = outlet.copy(files, top, members, pack).await?;
        passes.finish();
        Ok(Sent { added, copied, pack_size })
    }

    /// An empty source for [`Outlet::copy`].
    pub(crate) fn files(&self) -> Files {
        Files::for_copy_to(&*self.destination)
    }

    /// The pack of `path`, which must still have `hash`, if it makes packs.
    pub(crate) async fn make_pack(&self, path: &Path, hash: Hash) -> Result<Option<Pack>, Error> {
        let Some(packer) = self.packer.clone() else { return Ok(None) };
        let scratch = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
        let folder = scratch.clone();
        unblock(move || create_folder(&folder).map_err(Error::at(&folder))).await?;
        packer.filter(self.filter.clone()).make(path, hash, &scratch).await.map(Some)
    }

    pub(crate) async fn copy(
        &self,
        files: Files,
        top: Wanted,
        members: Vec<Wanted>,
        pack: Option<Pack>,
    ) -> Result<Copied, Error> {
        let hash = top.hash;
        let members = Copier::distinct(members);
        let total = Wanted::total(members.iter().chain([&top]));
        self.listener.tell(Event::Total(total + pack.as_ref().map_or(0, Pack::size)));
        let copier = Copier::new(Arc::new(files), self.destination.clone());
        let copier = copier.listener(self.listener.clone()).resend(self.resends);
        let copied = copier.tree(top, members).await?;
        if let Some(pack) = pack {
            self.destination.take_pack(hash, pack).await?;
        }
        Ok(copied)
    }
}

impl fmt::Debug for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outlet").field("filter", &self.filter).finish_non_exhaustive()
    }
}
