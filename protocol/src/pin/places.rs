//! A pin's places, and the mirrors that they make.
//!
//! A pin that is not on the user's disk may come from anyone. So its places get no credentials,
//! and none of them is a bucket or a local file.

use super::{Kind, Pin};
use crate::mirror::{Role, is_safe_name};
use crate::{DirectoryLink, Feed, Mirror};
use percent_encoding::percent_decode_str;
use std::fmt;
use std::sync::Arc;
use url::Url;

/// Where a pin's data lies. It holds no login, query or signature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// At this HTTP or `s3://` URL.
    Url(Url),
    /// Beside the pin, under this name.
    Beside(String),
}

/// Where a pin's own file is, and what is wanted of its data.
#[derive(Debug, Clone)]
pub struct PinLocation {
    /// At least one.
    copies: Vec<Mirror>,
    /// The folders in which a place [beside](Place::Beside) the pin lies.
    folders: Vec<Mirror>,
    /// The pin's name without its extension.
    stem: String,
    member: Option<String>,
    /// Whether the user or a signer, and not a host, has chosen the name in its head.
    may_name: bool,
}

impl Place {
    /// The place that `mirror` is, without what may be secret in its URL. A link that is signed in
    /// its path has none.
    pub fn of(mirror: &Mirror) -> Option<Self> {
        let mut url = mirror.url().clone();
        if mirror.is_local() || DirectoryLink::redact(url.path()) != url.path() {
            return None;
        }
        url.set_query(None);
        url.set_username("").ok()?;
        url.set_password(None).ok()?;
        Some(Self::Url(url))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("./") {
            Some(name) if is_safe_name(name) => Some(Self::Beside(name.into())),
            Some(_) => None,
            None => Self::of(&Mirror::from_user(text).ok()?),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::Beside(name) => write!(f, "./{name}"),
        }
    }
}

impl PinLocation {
    /// The pin that `url` may name: `…/NAME.pin`, or `…/NAME.pin/PATH` for a part of its folder.
    pub fn of(url: &Mirror) -> Option<Self> {
        if url.pin().is_some() || url.base_by_hash().is_some() {
            return None;
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let segments = Vec::from_iter(url.url().path().split('/'));
        let index = match url.is_local() {
            true => segments.len() - 1,
            false => segments.iter().position(|segment| Pin::is_name(segment))?,
        };
        let (to_pin, inside) = segments.split_at(index + 1);
        let member = match url.is_local() {
            true => url.member().map(str::to_owned),
            false => Some(decode(&inside.join("/"))).filter(|path| !path.is_empty()),
        };
        let copy = url.at_path(&to_pin.join("/"));
        Some(Self {
            folders: vec![copy.base()],
            copies: vec![copy],
            stem: stem_of(&decode(segments[index])),
            member,
            may_name: url.is_local(),
        })
    }

    /// The pin that `feed` may name on `sites`, which were [made for it](Mirror::for_feed). A place
    /// beside that pin is at the top of a site.
    pub fn of_feed(feed: &Feed, sites: &[Mirror]) -> Option<Self> {
        if feed.is_directory() || feed.is_growing() || !Pin::is_name(feed.file_name()) {
            return None;
        }
        let copy = |site: &Mirror| site.at_path(site.data_url(feed.hash()).path());
        Some(Self {
            copies: sites.iter().map(copy).collect(),
            folders: sites.iter().map(Mirror::base).collect(),
            stem: feed.name().to_string(),
            member: sites.first()?.member().map(str::to_owned),
            may_name: true,
        })
    }

    /// The pin's file.
    pub fn file(&self) -> &Mirror {
        &self.copies[0]
    }

    /// The path in its folder that is wanted, if not all is.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// What to call the data of `pin` when it is saved or played.
    fn name_of(&self, pin: &Pin) -> String {
        let name = &pin.head.name;
        if pin.head.kind == Kind::Directory || !is_safe_name(name) {
            return self.stem.clone();
        }
        if self.may_name {
            return name.clone();
        }
        // A host does not get to choose the name, but a player goes by the extension.
        match name.rsplit_once('.') {
            Some((stem, extension)) if !stem.is_empty() && !self.stem.contains('.') => {
                format!("{}.{extension}", self.stem)
            }
            _ => self.stem.clone(),
        }
    }
}

fn stem_of(name: &str) -> String {
    name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_owned()
}

impl Pin {
    /// The mirrors to read its data from: those that the user has `given`, its places, and last its
    /// own file.
    ///
    /// A given URL with a hash in its path is a server or a site. Any other has the files under
    /// their own names, as a place does.
    pub fn mirrors(self: &Arc<Self>, location: &PinLocation, given: &[Mirror]) -> Vec<Mirror> {
        let mut found = Vec::new();
        for mirror in given {
            if let Some(base) = mirror.base_by_hash() {
                found.push((base, Role::Server));
            } else {
                found.push((self.as_place(mirror), Role::Place));
            }
        }
        let is_local = location.file().is_local();
        for place in self.places(location) {
            let is_given = found.iter().any(|(known, _)| known.to_string() == place.to_string());
            if !is_given {
                found.push((place, if is_local { Role::Place } else { Role::StrangersPlace }));
            }
        }
        found.extend(location.copies.iter().map(|copy| (copy.clone(), Role::Proofs)));
        let name = location.name_of(self);
        let pinned = |(mirror, role): (Mirror, Role)| {
            mirror.pinned(self.clone(), role, &name, location.member())
        };
        found.into_iter().map(pinned).collect()
    }

    /// Its places that may be asked, if it lies at `location`.
    pub fn places(&self, location: &PinLocation) -> Vec<Mirror> {
        let mut places = Vec::new();
        for place in &self.head.places {
            match place {
                Place::Url(url) => places.extend(Mirror::from_user(url.as_str())),
                Place::Beside(name) => {
                    let beside = location.folders.iter().map(|folder| folder.below(name));
                    places.extend(beside.map(|place| place.without_secrets()));
                }
            }
        }
        places.retain(|place| location.file().is_local() || !place.is_bucket());
        places.iter().map(|place| self.as_place(place)).collect()
    }

    /// `mirror` as the URL of the file, or of the folder with a final slash.
    fn as_place(&self, mirror: &Mirror) -> Mirror {
        let is_folder = mirror.url().path().ends_with('/');
        match self.head.kind {
            Kind::File if is_folder => mirror.below(&self.head.name),
            Kind::Directory if !is_folder => mirror.below(""),
            _ => mirror.clone(),
        }
    }
}
