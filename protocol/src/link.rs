//! Tokens, and the expiring links that they sign.

use baostream_encoding::{Hash, Mode};
use std::{borrow::Cow, fmt, str::FromStr};
use url::{Url, form_urlencoded};

const CONTEXT: &str = "baostream 2026-12-25 signed link v1";

/// A bearer token. It compares in constant time, and `Debug` does not show it.
#[derive(Clone, Eq)]
pub struct Token {
    text: String,
    /// Derived from the text. It signs links, and stands in for it in comparisons.
    key: Hash,
}

impl Token {
    /// The secret, for an `Authorization` header.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Whether `offered` is this token.
    pub fn matches(&self, offered: &[u8]) -> bool {
        derive(offered) == self.key
    }

    /// Adds to `url` the query that opens the blob `hash` until `expires`, in
    /// seconds since 1970. An earlier signature is replaced.
    pub fn sign(&self, url: &mut Url, hash: Hash, expires: u64) {
        let is_kept = |key: &str| key != "expires" && key != "signature";
        let kept: Vec<_> = url.query_pairs().into_owned().filter(|(key, _)| is_kept(key)).collect();
        (url.query_pairs_mut().clear().extend_pairs(kept))
            .append_pair("expires", &expires.to_string())
            .append_pair("signature", &self.signature(hash, expires).to_hex());
    }

    /// Checks that a URL's `query` opens the blob `hash` at the time `now`.
    pub fn check_link(&self, query: &str, hash: Hash, now: u64) -> Result<(), LinkError> {
        let value = |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
        let (_, signature) = value("signature").ok_or(LinkError::Unsigned)?;
        let expires = value("expires").and_then(|(_, text)| text.parse().ok());
        match expires.zip(Hash::from_hex(&*signature).ok()) {
            Some((expires, signature)) if signature == self.signature(hash, expires) => {
                if now < expires { Ok(()) } else { Err(LinkError::Expired) }
            }
            _ => Err(LinkError::Invalid),
        }
    }

    fn signature(&self, hash: Hash, expires: u64) -> Hash {
        let mut hasher = Mode::keyed(self.key.as_bytes()).hasher();
        hasher.update(hash.as_bytes()).update(&expires.to_le_bytes()).finalize()
    }
}

fn derive(token: &[u8]) -> Hash {
    Mode::derive_key(CONTEXT).hasher().update(token).finalize()
}

/// Reads a token as editors save it: a byte order mark, and white space around it,
/// are not part of it.
impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(TokenError::Empty),
            text if !text.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(TokenError::Characters)
            }
            text => Ok(Self { text: text.to_owned(), key: derive(text.as_bytes()) }),
        }
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl std::hash::Hash for Token {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Opens a directory and its members for a time. It is a segment of a URL's path, before the
/// routes, so that a playlist's relative URLs carry it too.
///
/// `Display` gives that segment, which is a secret. `Debug` does not show it.
///
/// ```
/// use baostream_protocol::{DirectoryLink, Token};
///
/// let (token, directory): (Token, _) = ("secret".parse()?, [7; 32].into());
/// let link = DirectoryLink::new(&token, directory, 2_000_000_000);
/// let path = format!("/{link}/dirs/{directory}/index.m3u8");
/// assert_eq!(DirectoryLink::redact(&path), format!("/signed~.../dirs/{directory}/index.m3u8"));
/// assert_eq!(link.check(&token, 1_900_000_000), Ok(directory));
/// # Ok::<(), baostream_protocol::TokenError>(())
/// ```
#[derive(Clone, Copy)]
pub struct DirectoryLink {
    expires: u64,
    directory: Hash,
    signature: Hash,
}

impl DirectoryLink {
    /// What the segment starts with.
    pub const MARK: &str = "signed~";

    /// A link that works until `expires`, in seconds since 1970.
    pub fn new(token: &Token, directory: Hash, expires: u64) -> Self {
        let mut hasher = Mode::keyed(token.key.as_bytes()).hasher();
        // The word at the end keeps the signature of a link to a blob from being valid here.
        hasher.update(directory.as_bytes()).update(&expires.to_le_bytes()).update(b"directory");
        Self { expires, directory, signature: hasher.finalize() }
    }

    /// The directory, if `token` has signed this and it is valid at the time `now`.
    pub fn check(&self, token: &Token, now: u64) -> Result<Hash, LinkError> {
        if Self::new(token, self.directory, self.expires).signature != self.signature {
            return Err(LinkError::Invalid);
        }
        if now < self.expires { Ok(self.directory) } else { Err(LinkError::Expired) }
    }

    /// What follows the mark, if `segment` is meant as a link. Some programs escape its tilde.
    pub fn secret_in(segment: &str) -> Option<&str> {
        [Self::MARK, "signed%7E", "signed%7e"].iter().find_map(|mark| segment.strip_prefix(mark))
    }

    /// A path or a URL, with `...` for the secret of each link in it, even a malformed one.
    pub fn redact(path: &str) -> Cow<'_, str> {
        if !path.contains("signed") {
            return path.into();
        }
        let shown = |segment| Self::secret_in(segment).map_or(segment, |_| "signed~...");
        Vec::from_iter(path.split('/').map(shown)).join("/").into()
    }
}

impl FromStr for DirectoryLink {
    type Err = LinkError;

    fn from_str(segment: &str) -> Result<Self, Self::Err> {
        let read = || {
            let mut parts = Self::secret_in(segment)?.splitn(3, '.');
            let expires = parts.next()?.parse().ok()?;
            let mut hash = || Hash::from_hex(parts.next()?).ok();
            Some(Self { expires, directory: hash()?, signature: hash()? })
        };
        read().ok_or(LinkError::Invalid)
    }
}

impl fmt::Display for DirectoryLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}.{}.{}", Self::MARK, self.expires, self.directory, self.signature)
    }
}

impl fmt::Debug for DirectoryLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DirectoryLink(..)")
    }
}

/// Why text is not a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// There is nothing but white space.
    #[error("the token is empty")]
    Empty,
    /// It cannot stand in a header.
    #[error("a token is one line of printable ASCII, without spaces")]
    Characters,
}

/// Why a link opens nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LinkError {
    /// It has no signature.
    #[error("the link is not signed")]
    Unsigned,
    /// It was altered, is for another blob, or was signed with another token.
    #[error("the link's signature is not valid for this blob")]
    Invalid,
    /// Its time has passed.
    #[error("the link has expired")]
    Expired,
}
