//! A blob's URL inside the worker: `/.baostream/{options}/{member}`. It holds all
//! that the worker needs to know, since a browser may stop the worker at any time.

use baostream_encoding::Hash;
use baostream_protocol::{MediaType, Mirror, MirrorError, ParseHashError, member_path, parse_hash};
use data_encoding::BASE64URL_NOPAD;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

pub const PREFIX: &str = "/.baostream/";

/// What a page has opened.
#[derive(Debug)]
pub struct Address {
    /// The options as they stand in the URL.
    pub key: String,
    pub hash: Hash,
    pub mirrors: Vec<Mirror>,
    /// If the hash is a directory's, the member that was opened.
    pub member: Option<String>,
    pub media_type: MediaType,
}

/// The arguments of `open`. A nonce among them keeps each opening apart.
#[derive(Deserialize)]
struct Options {
    mirrors: Vec<String>,
    hash: Option<String>,
    r#type: Option<String>,
}

/// The answer to `open`.
#[derive(Serialize)]
pub struct Opened {
    path: String,
    channel: String,
    hash: String,
    mirrors: Vec<String>,
}

impl Address {
    pub fn from_options(json: &[u8]) -> Result<Self, AddressError> {
        let options: Options = serde_json::from_slice(json).map_err(|_| AddressError::Malformed)?;
        let mirrors = options.mirrors.iter().zip(1..).map(|(url, place)| read_mirror(url, place));
        let mut mirrors = mirrors.collect::<Result<Vec<_>, _>>()?;
        if mirrors.is_empty() {
            return Err(AddressError::NoMirror);
        }
        let given = options.hash.filter(|text| !text.trim().is_empty());
        let given = given.as_deref().map(parse_hash).transpose()?;
        let hash = Mirror::agreed_hash(given, &mirrors)?.ok_or(AddressError::NoHash)?;

        let member = mirrors.iter().find_map(Mirror::member).map(str::to_owned);
        if mirrors.iter().filter_map(Mirror::member).any(|path| Some(path) != member.as_deref()) {
            return Err(AddressError::Members);
        }
        let name = member.as_deref().or_else(|| mirrors.iter().find_map(Mirror::file_name));
        let media_type = match options.r#type {
            Some(name) => MediaType::named(&name).ok_or(AddressError::Type(name))?,
            None => MediaType::of_file(name.unwrap_or_default()),
        };
        if member.is_some() {
            mirrors = mirrors.iter().map(Mirror::base).collect();
        }
        Ok(Self { key: BASE64URL_NOPAD.encode(json), hash, mirrors, member, media_type })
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
            channel: self.key.clone(),
            hash: self.hash.to_string(),
            mirrors: self.mirrors.iter().map(Mirror::to_string).collect(),
        }
    }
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
    #[error("no hash was given, and no URL has one in /blobs/HASH or #blake3=HASH")]
    NoHash,
    #[error(transparent)]
    Hash(#[from] ParseHashError),
    #[error(transparent)]
    Conflict(#[from] MirrorError),
    #[error("the URLs name different members of the directory")]
    Members,
    #[error("a blob may have a common video, audio or image type, but not {0:?}")]
    Type(String),
}
