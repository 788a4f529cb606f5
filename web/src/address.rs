//! A blob's URL inside the worker: `/.baostream/{options}/{member}`. It holds all
//! that the worker needs to know, since a browser may stop the worker at any time.

use crate::pin::Expected;
use baostream_encoding::Hash;
use baostream_protocol::pin::PinLocation;
use baostream_protocol::{
    Feed, MediaType, Mirror, MirrorError, ParseFeedError, ParseHashError, member_path, parse_hash,
};
use data_encoding::BASE64URL_NOPAD;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

pub const PREFIX: &str = "/.baostream/";
/// A `POST` here is a question about a feed.
pub const FEED: &str = "/.baostream/feed";

/// What a page has opened.
#[derive(Debug)]
pub struct Address {
    /// The options as they stand in the URL.
    pub key: String,
    /// What is opened from a folder or a feed has the same nonce, and the same mirrors.
    pub nonce: String,
    pub hash: Hash,
    /// Whether a feed has given the hash.
    pub is_signed: bool,
    pub mirrors: Vec<Mirror>,
    /// If the hash is a directory's, the member that was opened. A folder's path is empty or
    /// ends in `/`.
    pub member: Option<String>,
    /// The type that the page has given, if it has given one.
    pub media_type: Option<MediaType>,
    /// The name of the file or member, for its type.
    pub name: String,
    /// The pin that says where the data is, if the first URL is one.
    pub pin: Option<(PinLocation, Expected)>,
    /// The hash and the length of what the blob must start with.
    pub extends: Option<(Hash, u64)>,
}

/// The arguments of `open`.
#[derive(Deserialize)]
struct Options {
    mirrors: Vec<String>,
    hash: Option<String>,
    r#type: Option<String>,
    #[serde(default)]
    nonce: String,
    /// With this the URLs name a folder, and this is the path under it that is opened.
    under: Option<String>,
    /// With this the URLs name a feed, and this is its text, which the page has had checked.
    feed: Option<String>,
    extends: Option<(String, u64)>,
}

/// The answer to `open`.
#[derive(Serialize)]
pub struct Opened {
    path: String,
    key: String,
    hash: String,
    mirrors: Vec<String>,
}

impl Address {
    pub fn from_options(json: &[u8]) -> Result<Self, AddressError> {
        let options: Options = serde_json::from_slice(json).map_err(|_| AddressError::Malformed)?;
        let mut mirrors = read_mirrors(&options.mirrors)?;
        let mut pin = None;
        if let Some(text) = &options.feed {
            let feed = Feed::parse(text.as_bytes()).map_err(|_| AddressError::Malformed)?;
            mirrors = mirrors.iter().map(|mirror| mirror.for_feed(&feed)).collect();
            pin = PinLocation::of_feed(&feed, &mirrors).map(|it| (it, Expected::File(feed.hash())));
        }
        let extends = match options.extends {
            Some((hash, len @ 1..)) => Some((parse_hash(&hash)?, len)),
            _ => None,
        };
        let given = options.hash.filter(|text| !text.trim().is_empty());
        let given = given.as_deref().map(parse_hash).transpose()?;
        let hash = Mirror::agreed_hash(given, &mirrors)?.ok_or(AddressError::NoHash)?;

        if options.feed.is_none() {
            pin = PinLocation::of(&mirrors[0]).map(|it| (it, Expected::Content(hash)));
        }
        let named = pin.as_ref().map_or(mirrors[0].member(), |(location, _)| location.member());
        let member = match (named, options.under) {
            (Some(folder), Some(path)) => Some(format!("{}/{path}", folder.trim_end_matches('/'))),
            (member, under) => member.map(str::to_owned).or(under),
        };
        let name = member.as_deref().or_else(|| mirrors.iter().find_map(Mirror::file_name));
        let name = name.unwrap_or_default().to_owned();
        let media_type = match options.r#type {
            Some(name) => Some(MediaType::named(&name).ok_or(AddressError::Type(name))?),
            None => None,
        };
        if member.is_some() && pin.is_none() {
            mirrors = mirrors.iter().map(Mirror::base).collect();
        }
        let key = BASE64URL_NOPAD.encode(json);
        let nonce = options.nonce;
        let is_signed = options.feed.is_some();
        Ok(Self { key, nonce, hash, is_signed, mirrors, member, media_type, name, pin, extends })
    }

    /// Reads a URL's path, and gives the member that it names too.
    pub fn from_path(path: &str) -> Result<(Self, String), AddressError> {
        let parts = path.strip_prefix(PREFIX).and_then(|rest| rest.split_once('/'));
        let (key, member) = parts.ok_or(AddressError::Malformed)?;
        let json = BASE64URL_NOPAD.decode(key.as_bytes()).map_err(|_| AddressError::Malformed)?;
        let member = percent_decode_str(member).decode_utf8_lossy().into_owned();
        Ok((Self::from_options(&json)?, member))
    }

    pub fn opened(&self) -> Opened {
        let in_directory = member_path(self.hash, self.member.as_deref().unwrap_or_default());
        let member = in_directory.splitn(3, '/').last().unwrap_or_default();
        Opened {
            path: format!("{PREFIX}{}/{member}", self.key),
            key: self.key.clone(),
            hash: self.hash.to_string(),
            mirrors: self.mirrors.iter().map(Mirror::to_string).collect(),
        }
    }
}

/// There is at least one.
pub fn read_mirrors(urls: &[String]) -> Result<Vec<Mirror>, AddressError> {
    if urls.is_empty() {
        return Err(AddressError::NoMirror);
    }
    urls.iter().zip(1..).map(|(url, place)| read_mirror(url, place)).collect()
}

fn read_mirror(url: &str, place: usize) -> Result<Mirror, AddressError> {
    let mirror: Mirror = url.parse().map_err(|error| AddressError::Mirror(place, error))?;
    match (mirror.url().username(), mirror.url().password()) {
        ("", None) => Ok(mirror),
        _ => Err(AddressError::Password(place)),
    }
}

/// Why options name no blob.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("mirrors must be URLs, and a hash and a type must be text")]
    Malformed,
    #[error("give the URL of at least one mirror")]
    NoMirror,
    #[error("mirror {0}: {1}")]
    Mirror(usize, MirrorError),
    #[error("mirror {0}: a browser does not fetch a URL with a password; use a signed link")]
    Password(usize),
    #[error(
        "no hash was given, and no URL has one in /blobs/HASH or #blake3=HASH; a server's page at / has each file's hash"
    )]
    NoHash,
    #[error(transparent)]
    Hash(#[from] ParseHashError),
    #[error(transparent)]
    Conflict(#[from] MirrorError),
    #[error("a blob may have a common video, audio or image type, but not {0:?}")]
    Type(String),
    #[error("the first URL names no feed; that of a feed ends in /feeds/NAME")]
    NoFeed,
    #[error("a feed needs its signer's public key, and no URL has one in #signer=SHA256:…")]
    NoSigner,
    #[error("two signers were given; give one")]
    TwoSigners,
    #[error(transparent)]
    Signer(#[from] ParseFeedError),
}
