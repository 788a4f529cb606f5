//! Makes a store the replica of a server.
//!
//! The marks of what is to be copied are noted first, and those of what has gone are forgotten last.
//! So after a kill at any step, the next pull still knows all that came from the source.

use super::plan::{Contents, Plan, Sides};
use super::{Pull, Pulled};
use crate::many::MirrorSource;
use crate::{Error, Event, Feed, Hash, ListedBlob};
use baostream_blob::{FeedCopy, HoldChange, Listing, Naming, Replaces, Role, Wanted};
use baostream_protocol::batch;
use futures_util::stream::{self, StreamExt};
use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

/// How many of a server's large files, or of its packs, are under way.
const AT_ONCE: usize = 8;
/// How many blobs are listed, or get their holds, in one step.
const STEP: usize = 8192;

impl Pull {
    /// Makes the store a replica of the first mirror, as of now: its blobs, packs, holds, names, feeds
    /// and growing files, with their owners and times. Which those are is that server's word.
    ///
    /// What an earlier pull has copied follows the server. A blob that it has deleted is
    /// [withdrawn](baostream_blob::HoldKind::Withdrawn), and never deleted. The replica is whole only
    /// if [`Pulled::failures`] and [`Pulled::left`] are empty; the rest is finished in any case.
    pub async fn all(self) -> Result<Pulled, Error> {
        let ours = self.our_contents().await?;
        let theirs = self.their_contents().await?;
        let sizes = theirs.blobs.iter().map(|blob| blob.size.unverified());
        self.tell(Event::Total(sizes.fold(0, u64::saturating_add)));

        let members = self.members_of(&theirs.blobs).await;
        let plan_with = |marks: &HashSet<Hash>| {
            Plan::new(&Sides { theirs: &theirs, ours: &ours, marks, forces: self.forces }, &members)
        };
        let (source, marks) = self.source_marks(|| plan_with(&HashSet::new()).marks).await?;
        let mut plan = plan_with(&marks);
        if !self.allows_mass_delete {
            plan.check_losses()?;
        }
        let has_new_marks = !plan.marks.is_subset(&marks);
        if has_new_marks {
            self.store.note_copied(source, &marks | &plan.marks).await?;
        }
        let copied = self.copy_blobs(&theirs.blobs, &mut plan).await?;
        self.copy_packs(&theirs.blobs, &ours.blobs, &copied).await;
        self.follow(&theirs, &mut plan).await?;
        if self.done().failures.is_empty() && !marks.is_subset(&plan.marks) {
            // Another pull may have noted marks meanwhile.
            let mut now = self.store.copied_from(source).await?;
            now.retain(|mark| plan.marks.contains(mark) || !marks.contains(mark));
            self.store.note_copied(source, now).await?;
        }
        let mut done = std::mem::take(&mut *self.done());
        done.names += plan.unchanged;
        done.left = plan.left;
        Ok(done)
    }

    async fn our_contents(&self) -> Result<Contents<Listing>, Error> {
        let mut blobs: Vec<Listing> = Vec::new();
        loop {
            let page = self.store.list(blobs.last().map(|blob| blob.hash), STEP).await?;
            if page.is_empty() {
                break;
            }
            blobs.extend(page);
        }
        let names = self.store.list_names(None, usize::MAX).await?;
        let names = names.into_iter().map(|(name, blob)| Naming::listed(name, &blob)).collect();
        let mut feeds = Vec::new();
        for name in self.store.feed_names().await? {
            feeds.extend(self.store.feed(&name).await?);
        }
        Ok(Contents { blobs, names, feeds })
    }

    /// Names and feeds are listed first, so that the list of blobs has all that they point at.
    async fn their_contents(&self) -> Result<Contents<ListedBlob>, Error> {
        let mut names = Vec::new();
        let mut pointed_at = Vec::new();
        for mut blob in self.remote.names().await? {
            let name = blob.name.take().unwrap_or_default();
            let since = blob.time.unwrap_or(SystemTime::UNIX_EPOCH);
            names.push(Naming { name, hash: blob.hash, owner: blob.uploaders.pop(), since });
            pointed_at.push(blob);
        }
        let mut feeds = Vec::new();
        for name in self.remote.feed_names().await? {
            // One that cannot be read must not pass for deleted.
            let feed = self.remote.mirrors.relay_feed(&name).await;
            feeds.extend(feed.map_err(|error| error.of_member(format!("feeds/{name}")))?);
        }
        let mut blobs = self.remote.blobs().await?;
        // What a name has left meanwhile is no longer listed, and can still be read for a while.
        let mut listed: HashSet<Hash> = blobs.iter().map(|blob| blob.hash).collect();
        blobs.extend(pointed_at.into_iter().filter(|blob| listed.insert(blob.hash)));
        Ok(Contents { blobs, names, feeds })
    }

    /// What the directories among `blobs` list. One that fails is met again when it is copied.
    async fn members_of(&self, blobs: &[ListedBlob]) -> HashSet<Hash> {
        let mut members = HashSet::new();
        if blobs.iter().all(|blob| blob.is_added) {
            return members;
        }
        for blob in blobs.iter().filter(|blob| blob.is_directory) {
            if let Ok((_, Some(directory))) = self.source_of(blob.hash).await {
                members.extend(directory.members().iter().map(|member| member.hash));
            }
        }
        members
    }

    /// Returns the blobs that the store now has. Each gets its holds soon after it has come, since
    /// nothing keeps it until then.
    async fn copy_blobs(
        &self,
        blobs: &[ListedBlob],
        plan: &mut Plan,
    ) -> Result<HashSet<Hash>, Error> {
        let mut copied = HashSet::new();
        for listed in blobs.iter().filter(|blob| blob.is_directory) {
            let copy = async {
                let (source, directory) = self.source_of(listed.hash).await?;
                let mut members =
                    directory.map(|it| Wanted::members(&it, None)).unwrap_or_default();
                members.retain(|member| !copied.contains(&member.hash));
                let mut hashes = Vec::from_iter(members.iter().map(|member| member.hash));
                hashes.push(listed.hash);
                self.copy(source, wanted(listed), members).await.map(|()| hashes)
            };
            if let Some(hashes) = self.note(listed.hash, copy.await) {
                self.add_holds(&hashes, plan).await?;
                copied.extend(hashes);
            }
        }
        let is_left = |blob: &&ListedBlob| !blob.is_directory && !copied.contains(&blob.hash);
        let (small, mut singly): (Vec<_>, Vec<_>) =
            blobs.iter().filter(is_left).partition(|it| it.size.unverified() <= batch::MAX_BLOB);
        for some in small.chunks(STEP) {
            let copier = self.copier(MirrorSource::new(&self.remote, None));
            match copier.blobs(some.iter().copied().map(wanted).collect()).await {
                Ok(counts) => {
                    self.count(counts);
                    let hashes = Vec::from_iter(some.iter().map(|file| file.hash));
                    self.add_holds(&hashes, plan).await?;
                    copied.extend(hashes);
                }
                // A copy ends at its first failure. Taken singly, only the files at fault are left.
                Err(_) => singly.extend(some),
            }
        }
        let copy = |listed: ListedBlob| async move {
            let source = MirrorSource::new(&self.remote, None);
            (listed.hash, self.copy(source, wanted(&listed), Vec::new()).await)
        };
        let singly = Vec::from_iter(singly.into_iter().cloned());
        let mut results = stream::iter(singly).map(copy).buffer_unordered(AT_ONCE);
        while let Some((hash, result)) = results.next().await {
            if self.note(hash, result).is_some() {
                self.add_holds(&[hash], plan).await?;
                copied.insert(hash);
            }
        }
        Ok(copied)
    }

    async fn add_holds(&self, hashes: &[Hash], plan: &mut Plan) -> Result<(), Error> {
        let changes = Vec::from_iter(hashes.iter().filter_map(|hash| plan.additions.remove(hash)));
        for hash in self.change_holds(&changes).await? {
            self.note(hash, Err::<(), _>(Error::NotFound(hash)));
        }
        Ok(())
    }

    /// Returns the blobs that the store does not have.
    async fn change_holds(&self, changes: &[HoldChange]) -> Result<Vec<Hash>, Error> {
        let mut absent = Vec::new();
        for some in changes.chunks(STEP) {
            absent.extend(self.store.change_holds(some.to_vec()).await?);
        }
        Ok(absent)
    }

    async fn copy_packs(&self, theirs: &[ListedBlob], ours: &[Listing], copied: &HashSet<Hash>) {
        let here: HashMap<_, _> = ours.iter().map(|blob| (blob.hash, blob.pack_size)).collect();
        let mut wanted = Vec::new();
        for blob in theirs.iter().filter(|it| it.pack_size.is_some() && copied.contains(&it.hash)) {
            if here.get(&blob.hash) != Some(&blob.pack_size) {
                wanted.push(blob.hash);
            }
        }
        let packs = &self.remote.clone().into_edge_source();
        let copy = |hash: Hash| async move {
            let copy = async {
                let pack = baostream_blob::Source::pack(packs, hash).await?;
                self.store.take_pack(hash, pack.ok_or(Error::NotFound(hash))?).await
            };
            if self.note(format!("{hash}.pack"), copy.await).is_some() {
                self.done().packs += 1;
            }
        };
        stream::iter(wanted).for_each_concurrent(AT_ONCE, copy).await;
    }

    /// Ends what the source has ended, and sets its names and feeds.
    async fn follow(&self, theirs: &Contents<ListedBlob>, plan: &mut Plan) -> Result<(), Error> {
        // Until all is in place, no blob loses a hold or a name without being left recoverable.
        let (withdrawn, mut others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut plan.endings).into_iter().partition(|it| it.is_withdrawn);
        self.done().withdrawn = withdrawn.len() - self.change_holds(&withdrawn).await?.len();
        for (feed, replaces) in &plan.feeds {
            let name = format!("feeds/{}", feed.name());
            let naming = theirs.names.iter().find(|it| it.name == name && it.hash == feed.hash());
            if self.note(&name, self.copy_feed(feed, *replaces, naming).await).is_some() {
                self.done().names += 1;
            }
        }
        for feed in &plan.dropped_feeds {
            let dropped = self.store.release_feed(feed.name()).await;
            self.note_dropped(format!("feeds/{}", feed.name()), feed.hash(), dropped);
        }
        for (naming, replaces) in &plan.names {
            if self
                .note(&naming.name, self.store.copy_name(naming.clone(), *replaces).await)
                .is_some()
            {
                self.done().names += 1;
            }
        }
        for naming in &plan.dropped_names {
            self.note_dropped(
                naming.name.clone(),
                naming.hash,
                self.store.drop_copied_name(naming).await,
            );
        }
        if !self.done().failures.is_empty() {
            others.iter_mut().for_each(|change| change.is_withdrawn = true);
        }
        self.change_holds(&others).await.map(drop)
    }

    /// `naming` is the name that keeps the feed's blob at the source.
    async fn copy_feed(
        &self,
        feed: &Feed,
        replaces: bool,
        naming: Option<&Naming>,
    ) -> Result<(), Error> {
        let history = self.remote.mirrors.relay_history(feed.name()).await?;
        let mut growing = None;
        if feed.is_growing() {
            growing = Some(self.remote.for_feed(feed).blob(feed.hash()).await?);
        } else {
            // A live feed may have named a state that was gone again before the blobs were listed.
            let top = Wanted::new(feed.hash(), None, Role::Member);
            if !self.store.lost(vec![top.clone()]).await?.is_empty() {
                let (source, directory) = self.source_of(top.hash).await?;
                let members = directory.map(|it| Wanted::members(&it, None)).unwrap_or_default();
                self.copy(source, top, members).await?;
            }
        }
        if replaces {
            self.store.release_feed(feed.name()).await?;
        }
        self.store
            .copy_feed(FeedCopy { feed: feed.clone(), history, growing, takes_over: true })
            .await?;
        match naming {
            Some(naming) => self.store.copy_name(naming.clone(), Replaces::Only(naming.hash)).await,
            None => Ok(()),
        }
    }

    fn note_dropped(&self, name: String, hash: Hash, result: Result<(), Error>) {
        // Another pull may have been quicker.
        if matches!(result, Err(Error::UnknownName(_))) || self.note(&name, result).is_some() {
            self.done().dropped.push((name, hash));
        }
    }
}

/// Its holds come apart from it.
fn wanted(listed: &ListedBlob) -> Wanted {
    Wanted::new(listed.hash, Some(listed.size.unverified()), Role::Member)
}
