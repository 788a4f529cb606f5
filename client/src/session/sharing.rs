//! Divides a blob's ranges among the processes that fill one cache, so that each is fetched once.
//!
//! A session claims what it is about to fetch, until that is in the cache. What others have claimed
//! it expects to find there. If they give up or take too long, its readers notice, and it fetches
//! that itself.

use baostream_blob::{Cache, Claim, Held};
use baostream_encoding::{Hash, Ranges};
use std::ops::Range;

pub(super) struct Sharing {
    claim: Box<dyn Claim>,
    /// What it has set out to fetch.
    own: Ranges,
    /// What has come, and is on its way into the cache.
    pub unsaved: Ranges,
    /// What it fetches whatever the cache or others say.
    given_up: Ranges,
}

impl Sharing {
    pub fn new(claim: Box<dyn Claim>) -> Self {
        Self { claim, own: Ranges::new(), unsaved: Ranges::new(), given_up: Ranges::new() }
    }

    pub fn give_up(&mut self, range: Range<u64>) {
        self.given_up.insert(range);
    }

    /// Claims what it can of `lacking`. Gives what the cache has by now, or will get from others.
    pub async fn divide(&mut self, lacking: &Ranges, cache: &dyn Cache, hash: Hash) -> Held {
        let new = lacking.without(&self.own);
        let mut wanted = lacking.clone();
        wanted.extend(self.unsaved.iter());
        let taken = self.claim.set(&wanted);
        let mut theirs = Held::default();
        if !new.is_empty() {
            // Only now, since another's claim ends after its bytes are in the cache.
            theirs = cache.held(hash).await.unwrap_or_default();
            theirs.ranges.extend(new.iter().flat_map(|range| taken.within(range)));
            theirs.ranges.subtract(&self.given_up);
        }
        self.own = lacking.without(&theirs.ranges);
        if self.own != *lacking {
            self.claim.set(&wanted.without(&theirs.ranges));
        }
        theirs
    }
}
