//! The one way from a path to a destination: scan it, hash it, copy what is missing, add its pack.

use crate::Packer;
use crate::site::{Outgoing, SiteContents, SiteStorage};
use baostream_blob::{
    Copied, Copier, Destination, Error, Event, Listener, Pack, Role, Source, Update, Wanted,
    unblock,
};
use baostream_encoding::Hash;
use baostream_files::{Added, Files, Filter, Selection, TwoPasses, create_folder};
use baostream_protocol::{Directory, FeedName};
use futures_util::FutureExt;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fmt, future::ready, sync::Arc};

/// A site or a server, with what to send to it of a file or a folder. Clones share the destination.
#[derive(Clone)]
#[must_use]
pub struct Outlet {
    pub(crate) destination: Arc<dyn Destination>,
    /// The destination once more, if it is a static site.
    pub(crate) site: Option<Arc<dyn SiteStorage>>,
    /// Any other destination as a source, and its URL.
    read_back: Option<(Arc<dyn Source>, String)>,
    pub(crate) filter: Filter,
    pub(crate) packer: Option<Packer>,
    /// Where a pack is made, if not in the system's temporary folder.
    pub(crate) scratch: Option<PathBuf>,
    resends: bool,
    pub(crate) listener: Listener,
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

/// A path that has been read once.
pub(crate) struct Hashed {
    pub added: Added,
    files: Files,
    passes: TwoPasses,
}

/// All that is to be sent for a path.
pub(crate) struct Parcel {
    pub source: Files,
    pub top: Wanted,
    pub directory: Option<Arc<Directory>>,
    pub members: Vec<Wanted>,
    pub pack: Option<Pack>,
    pub passes: Option<TwoPasses>,
}

/// Why blobs are sent, which on a site decides whether they may ever be pruned.
pub(crate) enum Purpose {
    /// For their own sake.
    Own,
    /// For a feed. Only a live one has an `outgoing` state.
    Feed { name: FeedName, outgoing: Option<Outgoing> },
}

impl Parcel {
    pub fn hashes(&self) -> HashSet<Hash> {
        self.members.iter().chain([&self.top]).map(|wanted| wanted.hash).collect()
    }
}

impl Outlet {
    /// One that sends all of a folder but its secrets, and makes no packs.
    pub fn new(destination: Arc<dyn Destination>) -> Self {
        Self {
            destination,
            site: None,
            read_back: None,
            filter: Filter::default().for_sharing(),
            packer: None,
            scratch: None,
            resends: false,
            listener: Listener::default(),
            progress: Arc::new(|_, _| {}),
        }
    }

    /// The same for a static site.
    pub fn for_site(site: Arc<dyn SiteStorage>) -> Self {
        Self { site: Some(site.clone()), ..Self::new(site) }
    }

    /// Says that the destination is at `url`, and can be read as `contents`. Without that, it makes
    /// no update from a hash, and cannot set a feed to one.
    pub fn read_back(self, contents: Arc<dyn Source>, url: String) -> Self {
        Self { read_back: Some((contents, url)), ..self }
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
        self.send_if(path, |_| ready(Ok(()))).await
    }

    /// As [`Outlet::send`], unless `check` fails. That gets the hash before anything is sent.
    pub async fn send_if<F: Future<Output = Result<(), Error>>>(
        &self,
        path: &Path,
        check: impl FnOnce(Hash) -> F,
    ) -> Result<Sent, Error> {
        let hashed = self.hash(path).await?;
        check(hashed.added.hash).await?;
        let (parcel, added) = self.wrap(path, hashed).await?;
        let pack_size = parcel.pack.as_ref().map(Pack::size);
        let hashes = parcel.hashes();
        let work = self.deliver(parcel, &Purpose::Own);
        let copied = match &self.site {
            Some(site) if site.has_records().await? => self.unpruned(hashes, work).await?,
            _ => work.await?,
        };
        Ok(Sent { added, copied, pack_size })
    }

    pub(crate) async fn hash(&self, path: &Path) -> Result<Hashed, Error> {
        self.listener.tell(Event::Hashing(path));
        let mut files = self.files();
        let outlet = self.clone();
        let owned = path.to_owned();
        unblock(move || {
            let selection = Selection::new(&owned, &outlet.filter)?;
            let size = selection.size();
            let passes = TwoPasses::new(size, move |_, done| (outlet.progress)(done, size));
            let added = files.add_selection(selection, &|count| passes.advance(count))?;
            Ok(Hashed { added, files, passes })
        })
        .await
    }

    /// Adds the pack to what was `hashed` at `path`.
    pub(crate) async fn wrap(&self, path: &Path, hashed: Hashed) -> Result<(Parcel, Added), Error> {
        let Hashed { added, files, passes } = hashed;
        let pack = self.make_pack(path, added.hash).await?;
        let (top, members) = added.wanted(Role::Own);
        let directory = added.directory.clone().map(Arc::new);
        Ok((Parcel { source: files, top, directory, members, pack, passes: Some(passes) }, added))
    }

    /// An empty source for a [`Parcel`].
    pub(crate) fn files(&self) -> Files {
        Files::for_copy_to(&*self.destination)
    }

    /// The pack of `path`, which must still have `hash`, if it makes packs.
    pub(crate) async fn make_pack(&self, path: &Path, hash: Hash) -> Result<Option<Pack>, Error> {
        let Some(packer) = self.packer.clone() else { return Ok(None) };
        let scratch = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
        let folder = scratch.clone();
        unblock(move || create_folder(&folder).map_err(Error::at(&folder))).await?;
        let mut packer = packer.filter(self.filter.clone());
        if self.site.is_none() && packer.needs_contents() {
            // A server's retention may have removed it, which must not stop the next build.
            let tell = |hash| self.listener.tell(Event::NoOldVersion(hash));
            packer = packer.without_lost_olds(&*self.contents()?, tell).await?;
        }
        if packer.needs_contents() {
            packer = packer.fetch_olds(self.contents()?, &scratch).await?;
        }
        packer.make(path, hash, &scratch).await.map(Some)
    }

    pub(crate) async fn deliver(&self, parcel: Parcel, purpose: &Purpose) -> Result<Copied, Error> {
        let hashes = Vec::from_iter(parcel.hashes());
        self.record(purpose, &hashes).await?;
        let Parcel { source, top, directory, members, pack, passes } = parcel;
        let listener = match &passes {
            Some(passes) => passes.listener(self.listener.clone()),
            None => self.listener.clone(),
        };
        let hash = top.hash;
        let members = Copier::distinct(members);
        let total = Wanted::total(members.iter().chain([&top]));
        listener.tell(Event::Total(total + pack.as_ref().map_or(0, Pack::size)));
        let feed = match purpose {
            Purpose::Own => None,
            Purpose::Feed { name, .. } => Some(name.clone()),
        };
        let is_directory = directory.is_some();
        let update = Update { hash, directory, pack: pack.clone(), feed };
        let destination = self.destination.for_update(update).unwrap_or(self.destination.clone());
        let copier = Copier::new(Arc::new(source), destination.clone());
        let copied = copier.listener(listener).resend(self.resends).tree(top, members).await?;
        if let Some(pack) = pack {
            destination.take_pack(hash, pack).await?;
        }
        if let (Some(site), Purpose::Own) = (&self.site, purpose) {
            site.record_own(hash, is_directory).await?;
        }
        if let Some(passes) = passes {
            passes.finish();
        }
        Ok(copied)
    }

    /// On a site, notes which of `hashes` are about to be written for a feed.
    pub(crate) async fn record(&self, purpose: &Purpose, hashes: &[Hash]) -> Result<(), Error> {
        match (&self.site, purpose) {
            (Some(site), Purpose::Feed { name, outgoing }) => {
                site.record_for_feed(name, *outgoing, hashes).await
            }
            _ => Ok(()),
        }
    }

    /// Runs `work` while none of `hashes` can be pruned.
    pub(crate) async fn unpruned<T: Send>(
        &self,
        hashes: HashSet<Hash>,
        work: impl Future<Output = Result<T, Error>> + Send,
    ) -> Result<T, Error> {
        let Some(site) = &self.site else { return work.await };
        let mut output = None;
        let work = async {
            output = Some(work.await?);
            Ok(())
        };
        site.writing(&hashes, work.boxed()).await?;
        output.ok_or(Error::Stopped)
    }

    /// Those of `wanted` that the destination does not have whole.
    pub(crate) async fn lacking(&self, wanted: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        match &self.site {
            Some(site) => site.unreadable(wanted).await,
            None => self.destination.missing(wanted, &Listener::default()).await,
        }
    }

    /// What the destination holds.
    pub(crate) fn contents(&self) -> Result<Arc<dyn Source>, Error> {
        match (&self.site, &self.read_back) {
            (Some(site), _) => Ok(Arc::new(SiteContents(site.clone()))),
            (None, Some((contents, _))) => Ok(contents.clone()),
            (None, None) => Err(Error::Unsupported("what this place holds cannot be read back")),
        }
    }

    /// The destination's URL, or the real path of its folder.
    pub(crate) fn location(&self) -> Option<String> {
        match &self.site {
            Some(site) => Some(site.location()),
            None => self.read_back.as_ref().map(|(_, url)| url.clone()),
        }
    }

    pub(crate) fn has_paged_runs(&self) -> bool {
        self.site.as_ref().is_some_and(|site| site.has_paged_runs())
    }
}

impl fmt::Debug for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outlet").field("filter", &self.filter).finish_non_exhaustive()
    }
}
