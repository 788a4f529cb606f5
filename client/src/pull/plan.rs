//! Decides, without IO, how a replica must change to be as its source is.
//!
//! A replica remembers a *mark* for each hold, name and feed that it has copied. What has a mark
//! follows the source. All else was made in the replica, and is left alone.

use super::Left;
use crate::{Error, Feed, Hash, ListedBlob};
use baostream_blob::{Hold, HoldChange, Listing, Naming, Replaces, Terms, to_micros};
use baostream_encoding::{Mode, VerifiedLen};
use baostream_protocol::FeedName;
use std::collections::{HashMap, HashSet};

/// A source may lose so many blobs, whatever their share, before the guard stops a pull. They can
/// be recovered, which names and feeds cannot.
const FEW_BLOBS: usize = 10;
const FEW_NAMES: usize = 1;

/// What a server or a store has, with `B` for a blob.
pub(super) struct Contents<B> {
    pub blobs: Vec<B>,
    pub names: Vec<Naming>,
    pub feeds: Vec<Feed>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// For blobs of the source. These end only the holds that they renew.
    pub additions: HashMap<Hash, HoldChange>,
    /// For blobs that lose holds, names or feeds, or that were withdrawn.
    pub endings: Vec<HoldChange>,
    pub names: Vec<(Naming, Replaces)>,
    pub dropped_names: Vec<Naming>,
    /// Each with whether it takes the place of a feed that is no copy, or is newer.
    pub feeds: Vec<(Feed, bool)>,
    pub dropped_feeds: Vec<Feed>,
    pub left: Vec<Left>,
    /// How many names and feeds need no change.
    pub unchanged: usize,
    /// The marks of all that the source has.
    pub marks: HashSet<Hash>,
    blob_losses: Losses,
    name_losses: Losses,
}

/// How many things the replica has from the source, and how many of those the source no longer has.
#[derive(Default)]
struct Losses {
    copied: usize,
    gone: usize,
}

impl Losses {
    fn count(&mut self, is_gone: bool) {
        self.copied += 1;
        self.gone += usize::from(is_gone);
    }

    fn are_most(&self, few: usize) -> bool {
        self.gone > few && self.gone > self.copied / 2
    }
}

/// What a plan is made from.
pub(super) struct Sides<'a> {
    pub theirs: &'a Contents<ListedBlob>,
    pub ours: &'a Contents<Listing>,
    /// The marks that the replica remembers.
    pub marks: &'a HashSet<Hash>,
    pub forces: bool,
}

impl Sides<'_> {
    fn copied_holds(&self, blob: &Listing) -> Vec<Hold> {
        let is_copied = |hold: &&Hold| self.marks.contains(&mark_of_hold(blob.hash, hold));
        blob.holds.iter().filter(is_copied).cloned().collect()
    }
}

impl Plan {
    /// `members` are the blobs that the source's directories list.
    pub fn new(sides: &Sides, members: &HashSet<Hash>) -> Self {
        let mut plan = Self::default();
        plan.plan_holds(sides, members);
        plan.plan_withdrawals(sides);
        plan.plan_names(sides);
        plan.plan_feeds(sides);
        plan
    }

    /// Refuses if most of what was copied is gone, as when the source has been set up anew.
    pub fn check_losses(&self) -> Result<(), Error> {
        let Self { blob_losses: blobs, name_losses: names, .. } = self;
        let gone = blobs.gone + names.gone;
        if blobs.are_most(FEW_BLOBS)
            || names.are_most(FEW_NAMES)
            || gone > 0 && self.marks.is_empty()
        {
            return Err(Error::SourceEmptied { gone, copied: blobs.copied + names.copied });
        }
        Ok(())
    }

    fn plan_holds(&mut self, sides: &Sides, members: &HashSet<Hash>) {
        let Sides { theirs, ours, .. } = sides;
        let here: HashMap<Hash, &Listing> = ours.blobs.iter().map(|it| (it.hash, it)).collect();
        let named: HashSet<Hash> = theirs.names.iter().map(|naming| naming.hash).collect();
        for blob in &theirs.blobs {
            let unknown = Listing::new(blob.hash, VerifiedLen::from_record(0));
            let here = here.get(&blob.hash).copied().unwrap_or(&unknown);
            let copied = sides.copied_holds(here);
            let mut holds = blob.holds.clone();
            if holds.is_empty() && !named.contains(&blob.hash) && !members.contains(&blob.hash) {
                // The source serves it from a path or a cache, and a store needs a hold to do so.
                holds.push(copied.first().cloned().unwrap_or(Hold::on(&Terms::default())));
            }
            self.plan_blob(blob, holds, here, copied);
        }
    }

    /// Gives the source's `blob` its `holds`. The replica has it as `here`, with `copied` holds.
    fn plan_blob(
        &mut self,
        blob: &ListedBlob,
        holds: Vec<Hold>,
        here: &Listing,
        copied: Vec<Hold>,
    ) {
        let hash = blob.hash;
        self.marks.extend(holds.iter().map(|hold| mark_of_hold(hash, hold)));
        let mut addition = HoldChange::of(hash);
        let mut ending = HoldChange::of(hash);
        for old in copied.into_iter().filter(|hold| !holds.contains(hold)) {
            let is_renewed = holds.iter().any(|hold| hold.has_place_of(&old));
            let change = if is_renewed { &mut addition } else { &mut ending };
            change.end.push(old);
        }
        if !ending.end.is_empty() || here.holds.iter().any(Hold::is_withdrawn) {
            self.endings.push(ending);
        }
        addition.add = holds.into_iter().filter(|hold| !here.holds.contains(hold)).collect();
        if blob.name != here.name {
            addition.label.clone_from(&blob.name);
        }
        if blob.first_holder != here.first_holder {
            addition.first_holder.clone_from(&blob.first_holder);
        }
        if !addition.add.is_empty() || addition.label.is_some() || addition.first_holder.is_some() {
            self.additions.insert(hash, addition);
        }
    }

    /// Withdraws the blobs that were copied, and that the source no longer lists.
    fn plan_withdrawals(&mut self, sides: &Sides) {
        let Sides { theirs, ours, marks, .. } = sides;
        let listed: HashSet<Hash> = theirs.blobs.iter().map(|blob| blob.hash).collect();
        let copied_names = ours.names.iter().filter(|it| marks.contains(&mark_of_name(it)));
        let copied_feeds = ours.feeds.iter().filter(|it| marks.contains(&mark_of_feed(it)));
        let pointed_at: HashSet<Hash> =
            copied_names.map(|naming| naming.hash).chain(copied_feeds.map(Feed::hash)).collect();
        for blob in &ours.blobs {
            let end = sides.copied_holds(blob);
            let is_gone = !listed.contains(&blob.hash);
            if !end.is_empty() {
                self.blob_losses.count(is_gone);
            }
            if is_gone && (!end.is_empty() || pointed_at.contains(&blob.hash)) {
                self.endings.push(HoldChange {
                    end,
                    is_withdrawn: true,
                    ..HoldChange::of(blob.hash)
                });
            }
        }
    }

    fn plan_names(&mut self, Sides { theirs, ours, marks, forces }: &Sides) {
        let mut here: HashMap<&str, &Naming> =
            ours.names.iter().map(|naming| (naming.name.as_str(), naming)).collect();
        let is_copied = |naming: &Naming| marks.contains(&mark_of_name(naming));
        let feeds = theirs.feeds.iter().chain(&ours.feeds);
        let of_feeds: HashSet<String> = feeds.map(|it| format!("feeds/{}", it.name())).collect();
        // These come and go with their feeds.
        let is_of_feed = |name: &str| of_feeds.contains(name.strip_suffix("~old").unwrap_or(name));
        for naming in theirs.names.iter().filter(|naming| !is_of_feed(&naming.name)) {
            self.marks.insert(mark_of_name(naming));
            let here = here.remove(naming.name.as_str());
            if here.is_some_and(is_copied) {
                self.name_losses.count(false);
            }
            match here {
                None => self.names.push((naming.clone(), Replaces::Nothing)),
                Some(here) if here == naming => self.unchanged += 1,
                Some(here) if *forces || here.hash == naming.hash || is_copied(here) => {
                    self.names.push((naming.clone(), Replaces::Only(here.hash)));
                }
                Some(_) => self.left.push(Left::Name(naming.name.clone())),
            }
        }
        for naming in here.into_values().filter(|it| is_copied(it) && !is_of_feed(&it.name)) {
            self.name_losses.count(true);
            self.dropped_names.push(naming.clone());
        }
    }

    fn plan_feeds(&mut self, Sides { theirs, ours, marks, forces }: &Sides) {
        let mut here: HashMap<&FeedName, &Feed> =
            ours.feeds.iter().map(|it| (it.name(), it)).collect();
        let is_copied = |feed: &Feed| marks.contains(&mark_of_feed(feed));
        for feed in &theirs.feeds {
            self.marks.insert(mark_of_feed(feed));
            let here = here.remove(feed.name());
            if here.is_some_and(is_copied) {
                self.name_losses.count(false);
            }
            let follows = here.is_none_or(|here| {
                if here.signer() == feed.signer() {
                    here.mark() == feed.mark() || feed.check_order(here.mark()).is_ok()
                } else {
                    is_copied(here)
                }
            });
            if follows || *forces {
                self.feeds.push((feed.clone(), !follows));
            } else {
                self.left.push(Left::Feed(feed.name().clone()));
                self.marks.extend(here.filter(|here| is_copied(here)).map(mark_of_feed));
            }
        }
        for feed in here.into_values().filter(|feed| is_copied(feed)) {
            self.name_losses.count(true);
            self.dropped_feeds.push(feed.clone());
        }
    }
}

fn mark_of_hold(hash: Hash, hold: &Hold) -> Hash {
    let made_with = hold.made_with.map(|digest| digest.to_string()).unwrap_or_default();
    mark(&format!("hold\n{hash}\n{}\n{made_with}\n{}", hold.holder(), to_micros(hold.since)))
}

fn mark_of_name(naming: &Naming) -> Hash {
    mark(&format!("name\n{}\n{}\n{}", naming.name, naming.hash, to_micros(naming.since)))
}

fn mark_of_feed(feed: &Feed) -> Hash {
    mark(&format!("feed\n{}", feed.mark().digest))
}

fn mark(text: &str) -> Hash {
    Mode::PLAIN.hasher().update(text.as_bytes()).finalize()
}
