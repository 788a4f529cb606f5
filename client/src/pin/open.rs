//! Opens a pin, and makes the mirrors of its data.

use crate::cache::{self, Note};
use crate::http::local;
use crate::mirrors::Mirrors;
use crate::session::unverified::UnverifiedFile;
use crate::{Error, Fault, Feed, Hash, Mirror, Remote};
use baostream_blob::{Blob, unblock};
use baostream_encoding::{Mode, Ranges};
use baostream_protocol::fetch::{Failure, Request};
use baostream_protocol::pin::{PinHead, PinLocation};
use baostream_protocol::{Pin, PinError, blob_path};
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use url::{Origin, Url};

/// How long a mirror gets to say whether it has the data under its hash.
const PATIENCE: Duration = Duration::from_secs(3);

/// Why the hash in a pin at a URL would be believed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Trust {
    /// The user has given this hash, or none.
    Hash(Option<Hash>),
    /// The user takes the host's word.
    Host,
}

/// Reads where a user says that data is: at a URL, as for [`Mirror::from_user`], or in a pin on the
/// disk, as `NAME.pin` or `NAME.pin/PATH`.
pub fn read_location(text: &Path) -> Result<Mirror, Error> {
    let spelled = text.to_string_lossy();
    let is_named =
        |path: &&Path| path.file_name().is_some_and(|it| Pin::is_name(&it.to_string_lossy()));
    let pins = Vec::from_iter(text.ancestors().filter(is_named));
    let pin = pins.iter().find(|path| path.is_file()).or(pins.first());
    let Some(pin) = pin.filter(|_| !spelled.contains("://")) else {
        return Mirror::from_user(&spelled).map_err(|error| Error::Options(error.to_string()));
    };
    let inside = text.strip_prefix(pin).unwrap_or(text);
    let member = Vec::from_iter(inside.iter().map(|segment| segment.to_string_lossy())).join("/");
    // A place beside the pin is beside the name that was given, though that may be a link.
    let folder = pin.with_file_name(".").canonicalize().map_err(Error::at(pin))?;
    let url = Url::from_file_path(folder.join(pin.file_name().unwrap_or_default()));
    let mirror = url.ok().and_then(|url| Mirror::local_pin(url, &member));
    mirror.ok_or_else(|| Error::Options(format!("{pin:?} cannot be opened as a pin")))
}

impl Remote {
    /// The pin that it reads through, if it does.
    pub fn pin(&self) -> Option<&Arc<Pin>> {
        self.mirrors.pin()
    }

    /// If its first URL is a pin of the wanted data, the mirrors of that data.
    pub(crate) async fn open_pin(&self, trust: Trust) -> Result<Option<Self>, Error> {
        if self.mirrors.urls.iter().skip(1).any(|url| url.is_local() && url.pin().is_none()) {
            return Err(Error::Options("give the pin first, and then any mirrors".into()));
        }
        let Some(location) = self.mirrors.urls.first().and_then(PinLocation::of) else {
            return Ok(None);
        };
        let url = location.file();
        let mut file = PinFile(self.mirrors.with_urls(vec![url.clone()]));
        let expected = match trust {
            Trust::Hash(hash) if url.is_local() => hash,
            Trust::Host if url.is_local() => None,
            Trust::Host if self.client().0.is_offline => {
                let believed = self.mirrors.recall(Note::believed_pin(url)).await;
                let hash = believed.and_then(|it| Hash::from_slice(&it).ok());
                Some(hash.ok_or_else(|| file.0.error(Failure::new(0, vec![Fault::Offline])))?)
            }
            Trust::Hash(None) => return Err(Error::UntrustedPin(url.to_string())),
            Trust::Hash(hash) => hash,
            Trust::Host => {
                let start = self.read_believed(url, |bytes, _| is_whole_head(bytes)).await?;
                let hash = PinHead::parse(&start).map_err(|why| file.error(why))?.hash;
                self.mirrors.note(Note::believed_pin(url), Some(hash), hash.as_bytes()).await;
                Some(hash)
            }
        };
        if url.is_local() {
            let opened = local::open(url.url()).await;
            file.0.pin_file = Some(opened.map_err(Error::at(&path_of(url)))?);
        }
        // What only has a pin's name may be any file, which is then fetched as one.
        let may_be_plain = !url.is_local() && matches!(trust, Trust::Hash(_));
        let head = match file.head().await {
            Err(Error::Pin { why: PinError::NotAPin, .. }) if may_be_plain => return Ok(None),
            Err(error)
                if may_be_plain && self.mirrors.urls.len() > 1 && error.report().is_some() =>
            {
                return Ok(None);
            }
            head => head?,
        };
        if let Some(expected) = expected.filter(|hash| *hash != head.hash) {
            if may_be_plain && file.own_hash().await? == expected {
                return Ok(None);
            }
            return Err(file.error(PinError::OtherContent(head.hash)));
        }
        let listing = file.listing(&head).await?;
        let pin = unblock(move || Pin::new(head, listing)).await.map_err(|why| file.error(why))?;
        file.remember(&pin).await;
        let pin = if expected.is_none() { pin.believed() } else { pin };
        let given = &self.mirrors.urls[1..];
        file.0.trusted = Some(match url.is_local() {
            true => first_origin(pin.places(&location).iter().chain(given)),
            false => self.mirrors.trusted(),
        });
        Self::of_pin(&file.0, pin, &location, given).await.map(Some)
    }

    /// If `feed` names a pin on these mirrors, which were made for it, the mirrors of its data.
    pub(crate) async fn open_feeds_pin(&self, feed: &Feed) -> Result<Option<Self>, Error> {
        let Some(location) = PinLocation::of_feed(feed, &self.mirrors.urls) else {
            return Ok(None);
        };
        let failed = |why| Error::Pin { name: format!("the feed's {:?}", feed.file_name()), why };
        let blob = self.blob(feed.hash()).await?;
        let head = match PinHead::parse(&blob.read(0..PinHead::MAX_LEN).await?) {
            Err(PinError::NotAPin) => return Ok(None),
            head => head.map_err(failed)?,
        };
        head.check_size(blob.verified_len().get()).map_err(failed)?;
        let listing = blob.read(head.listing()).await?;
        let pin = unblock(move || Pin::new(head, listing)).await.map_err(failed)?;
        let mut mirrors = self.mirrors.clone();
        mirrors.trusted = Some(mirrors.trusted());
        Self::of_pin(&mirrors, pin.believed(), &location, &[]).await.map(Some)
    }

    async fn of_pin(
        like: &Mirrors,
        pin: Pin,
        location: &PinLocation,
        given: &[Mirror],
    ) -> Result<Self, Error> {
        let given = join_all(given.iter().map(|url| by_hash_if_so(like, url, pin.hash()))).await;
        let mut urls = Arc::new(pin).mirrors(location, &given);
        // A pin is often handed on without the folder that lay beside it.
        urls.retain(|url| !url.is_local() || url.is_pin() || path_of(url).exists());
        let remote = Self::new(like.with_urls(urls));
        remote.check_credentials()?;
        Ok(remote)
    }

    /// Fails if it is of a pin, and has nothing to read the data from.
    pub(crate) fn check_places(&self) -> Result<(), Error> {
        let Some(pin) = self.pin().filter(|_| self.mirrors.with_data().is_empty()) else {
            return Ok(());
        };
        let is_local = self.mirrors.urls.iter().any(Mirror::is_local);
        Err(Error::NoPlace(match (pin.head().places.is_empty(), is_local) {
            (true, _) => "the pin names no place for its data",
            (false, true) => "the pin's data should be beside the pin, but is not there",
            (false, false) => {
                "the pin's data is in a bucket, and your access keys are not used for a remote pin"
            }
        }))
    }
}

/// The origin for the user's credentials. Adding a mirror must not draw them away from a place.
fn first_origin<'a>(mut mirrors: impl Iterator<Item = &'a Mirror>) -> Origin {
    mirrors.find(|mirror| !mirror.is_local()).map_or_else(Origin::new_opaque, Mirror::origin)
}

fn is_whole_head(start: &[u8]) -> bool {
    start.len() as u64 >= PinHead::MAX_LEN
}

fn path_of(local: &Mirror) -> PathBuf {
    local.url().to_file_path().unwrap_or_default()
}

/// A URL that ends in a slash may be a server or a site, or have the files under their own names.
/// If it has the blob `hash`, this gives that blob's URL.
async fn by_hash_if_so(like: &Mirrors, url: &Mirror, hash: Hash) -> Mirror {
    if *url != url.base() {
        return url.clone();
    }
    let mut request = Request::plain(0, url.data_url(hash));
    request.method = "HEAD";
    let mirrors = like.with_urls(vec![url.clone()]);
    match tokio::time::timeout(PATIENCE, mirrors.fetch(request)).await {
        // Some hosts have a page for every path.
        Ok(Ok((head, _))) if head.status == 200 && !head.has_type("text/html") => {
            url.below(&blob_path(hash, None))
        }
        _ => url.clone(),
    }
}

/// A pin's file, as its one mirror has it.
struct PinFile(Mirrors);

impl PinFile {
    /// Its head, or if its host cannot be reached the one that it had last.
    async fn head(&self) -> Result<PinHead, Error> {
        let (start, size) = match self.read((0..PinHead::MAX_LEN).into()).await {
            Err(error) if error.is_transient() => {
                (self.0.recall(Note::pin(&self.0.urls[0])).await.ok_or(error)?, None)
            }
            read => read?,
        };
        let head = PinHead::parse(&start).map_err(|why| self.error(why))?;
        if let Some(size) = size {
            head.check_size(size).map_err(|why| self.error(why))?;
        }
        Ok(head)
    }

    async fn listing(&self, head: &PinHead) -> Result<Bytes, Error> {
        let place = head.listing();
        if let Some(cache) = self.0.cache.as_ref().filter(|_| !self.0.urls[0].is_local())
            && let Some(bytes) = cache::read(&**cache, head.hash, 0..place.end - place.start).await
        {
            return Ok(bytes);
        }
        Ok(self.read(place.into()).await?.0)
    }

    /// Leaves in the cache what it takes to open the pin without its host.
    async fn remember(&self, pin: &Pin) {
        let url = &self.0.urls[0];
        let Some(cache) = self.0.cache.as_ref().filter(|_| !url.is_local()) else { return };
        if let Some(listing) = pin.listing(pin.hash())
            && !self.0.is_cached(pin.hash()).await
            && let Ok(pieces) =
                Blob::from_bytes(listing.clone()).pieces(0..u64::MAX).try_collect().await
        {
            self.0.note_caching(cache.put(pin.hash(), pieces).await);
        }
        if let Ok(head) = pin.head().to_bytes() {
            self.0.note(Note::pin(url), Some(pin.hash()), &head).await;
        }
    }

    /// As much of `ranges` as it has, and the size that is claimed for all of it.
    async fn read(&self, ranges: Ranges) -> Result<(Bytes, Option<u64>), Error> {
        let count = ranges.bytes();
        let mut file = self.reader(ranges);
        let bytes = file.read(count).await;
        match file.failure {
            Some(failure) => Err(self.0.error(failure)),
            None => Ok((bytes.into(), file.head.size())),
        }
    }

    async fn own_hash(&self) -> Result<Hash, Error> {
        let mut file = self.reader((0..Pin::MAX_LEN).into());
        let mut hasher = Mode::PLAIN.hasher();
        while let Some(bytes) = file.next_part(u64::MAX).await {
            hasher.update(&bytes);
        }
        file.failure.map_or(Ok(hasher.finalize()), |failure| Err(self.0.error(failure)))
    }

    fn reader(&self, ranges: Ranges) -> UnverifiedFile {
        let retries = self.0.client.policy().retries;
        UnverifiedFile::new(&self.0, 0, self.0.urls[0].url().clone(), retries, ranges)
    }

    fn error(&self, why: PinError) -> Error {
        let url = &self.0.urls[0];
        let name = if url.is_local() { format!("{:?}", path_of(url)) } else { url.to_string() };
        Error::Pin { name, why }
    }
}
