//! Holds: each add, put or upload keeps its blob by itself, until it is undone or too old.

use crate::Terms;
use baostream_encoding::{Hash, Mode};
use baostream_protocol::json::HoldRow;
use std::time::{Duration, SystemTime};

/// The holders that are no uploaders. No uploader's name has these characters.
const ADDS: &str = "";
const NAMELESS_UPLOADS: &str = "*";
const WITHDRAWN: &str = "!";

/// What an add, a put or an upload leaves on its blob. Doing the same again renews it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// What has made it.
    pub kind: HoldKind,
    /// Whose it is. `None` is the admins, who hold what a program or `store add` has stored.
    pub uploader: Option<String>,
    /// When it was made, or last renewed.
    pub since: SystemTime,
    /// The [digest](Hold::digest_of_name) of the name that was set with it.
    pub made_with: Option<Hash>,
}

/// What has made a hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HoldKind {
    /// A program, or a command of the store.
    Add,
    /// An upload to a server.
    Upload,
    /// A replica whose source has deleted the blob. It is not served, but can still be read.
    Withdrawn,
}

impl Hold {
    /// The hold that `terms` ask for, as of now.
    pub fn on(terms: &Terms) -> Self {
        let is_upload = terms.is_upload || terms.uploader.is_some();
        Self {
            kind: if is_upload { HoldKind::Upload } else { HoldKind::Add },
            uploader: terms.uploader.clone(),
            since: SystemTime::now(),
            made_with: terms.name.as_deref().map(Self::digest_of_name),
        }
    }

    /// The hold on a blob that a replica's source has just been found to lack.
    pub fn withdrawn() -> Self {
        Self::of_holder(WITHDRAWN, None, SystemTime::now())
    }

    /// A hold as it was stored or listed, by the text of [`Hold::holder`].
    pub fn of_holder(holder: &str, made_with: Option<Hash>, since: SystemTime) -> Self {
        let (kind, uploader) = match holder {
            ADDS => (HoldKind::Add, None),
            NAMELESS_UPLOADS => (HoldKind::Upload, None),
            WITHDRAWN => (HoldKind::Withdrawn, None),
            uploader => (HoldKind::Upload, Some(uploader.to_owned())),
        };
        Self { kind, uploader, since, made_with }
    }

    /// Its kind and its uploader, as one text.
    pub fn holder(&self) -> &str {
        match (self.kind, &self.uploader) {
            (HoldKind::Add, _) => ADDS,
            (HoldKind::Upload, None) => NAMELESS_UPLOADS,
            (HoldKind::Upload, Some(uploader)) => uploader,
            (HoldKind::Withdrawn, _) => WITHDRAWN,
        }
    }

    /// Whether it keeps its blob only from deletion, and not for readers from outside.
    pub fn is_withdrawn(&self) -> bool {
        self.kind == HoldKind::Withdrawn
    }

    /// Whether it differs from `other` at most in its time, so that one would renew the other.
    pub fn has_place_of(&self, other: &Self) -> bool {
        self.holder() == other.holder() && self.made_with == other.made_with
    }

    /// Whether removing `name` ends it, while that points at its blob.
    pub fn goes_with(&self, name: &str) -> bool {
        self.uploader.is_none() && self.made_with == Some(Self::digest_of_name(name))
    }

    /// Stands for a name where its text would not fit, as in an object's key.
    pub fn digest_of_name(name: &str) -> Hash {
        Mode::PLAIN.hasher().update(name.as_bytes()).finalize()
    }

    /// The named uploaders among `holds`, sorted, and each once.
    pub fn uploaders(holds: &[Self]) -> Vec<String> {
        let mut uploaders = Vec::from_iter(holds.iter().filter_map(|hold| hold.uploader.clone()));
        uploaders.sort_unstable();
        uploaders.dedup();
        uploaders
    }
}

impl From<&Hold> for HoldRow {
    fn from(hold: &Hold) -> Self {
        Self {
            holder: hold.holder().to_owned(),
            made_with: hold.made_with.map(|digest| digest.to_string()),
            since: to_micros(hold.since),
        }
    }
}

impl From<HoldRow> for Hold {
    fn from(row: HoldRow) -> Self {
        let made_with = row.made_with.and_then(|digest| Hash::from_hex(digest).ok());
        Self::of_holder(&row.holder, made_with, from_micros(row.since))
    }
}

/// A time as stores keep it and servers list it: in microseconds since 1970.
pub fn to_micros(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// The time of so many microseconds since 1970. One past the year 9999 is taken for that year.
pub fn from_micros(micros: u64) -> SystemTime {
    const LATEST: u64 = 253_402_300_799_000_000;
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros.min(LATEST))
}
