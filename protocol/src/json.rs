//! The JSON that a server answers with, for the server to write and its clients to read.

use crate::FeedName;
use baostream_encoding::Hash;
use serde::{Deserialize, Serialize};

/// A blob or a pack has been stored, or kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// The blob.
    #[serde(with = "as_text")]
    pub hash: Hash,
    /// Its bytes, or its pack's.
    pub size: u64,
}

/// A batch has been stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchStored {
    /// How many blobs it had.
    pub stored: usize,
}

/// A feed has been stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedStored {
    /// What it names.
    #[serde(with = "as_text")]
    pub hash: Hash,
    /// Its sequence.
    pub sequence: u64,
}

/// Bytes have been added to a file of a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended {
    /// Where they end.
    pub size: u64,
}

/// `GET /feeds`
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedList {
    /// Their names, sorted.
    pub feeds: Vec<ListedFeed>,
}

/// A feed's name in a list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedFeed(#[serde(with = "as_text")] pub FeedName);

/// `GET /`: a page of blobs, in the order of their hashes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobPage {
    /// The blobs.
    pub blobs: Vec<BlobRow>,
    /// The URL of the next page, if there is one.
    pub next: Option<String>,
}

/// A blob on such a page.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobRow {
    /// Its hash.
    #[serde(with = "as_text")]
    pub hash: Hash,
    /// Its bytes.
    pub size: u64,
    /// Its label.
    pub name: Option<String>,
    /// Whether it is a directory.
    pub directory: bool,
    /// Whether it is kept even if no directory lists it.
    pub added: bool,
    /// The names of those who hold it.
    pub uploaders: Vec<String>,
    /// The adds and uploads that keep it.
    pub holds: Vec<HoldRow>,
    /// The uploader that held it when nobody else did.
    pub first_holder: Option<String>,
    /// The bytes of its pack, if it has one.
    pub pack: Option<u64>,
    /// Where to read it.
    pub url: String,
}

/// An add or an upload that keeps a blob.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldRow {
    /// The uploader. It is empty for an add, and `*` for an admin that has no name.
    pub holder: String,
    /// The BLAKE3 hash of the name that was set with it, in hex.
    pub made_with: Option<String>,
    /// When it was made or renewed, in microseconds since 1970.
    pub since: u64,
}

/// `GET /names`: a page of names, in their order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamePage {
    /// The names.
    pub names: Vec<NameRow>,
    /// The URL of the next page, if there is one.
    pub next: Option<String>,
}

/// A name on such a page, or by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameRow {
    /// The name.
    pub name: String,
    /// The blob that it points at.
    #[serde(with = "as_text")]
    pub hash: Hash,
    /// That blob's bytes.
    pub size: u64,
    /// Whether that is a directory.
    pub directory: bool,
    /// The uploader that may move it, beside the admins.
    pub owner: Option<String>,
    /// When it was last set, in microseconds since 1970.
    pub since: u64,
    /// Where to read it.
    pub url: String,
}

/// The body of `PUT /names/{name}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NameTarget {
    /// The blob that the name is to point at.
    #[serde(with = "as_text")]
    pub hash: Hash,
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use std::{fmt::Display, str::FromStr};

    pub fn serialize<S: Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub fn deserialize<'a, T, D>(from: D) -> Result<T, D::Error>
    where
        T: FromStr<Err: Display>,
        D: Deserializer<'a>,
    {
        String::deserialize(from)?.parse().map_err(Error::custom)
    }
}
