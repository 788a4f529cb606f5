//! Mirror URLs: the hash that they carry, and where a blob and its proof are.

mod feeds;
mod names;
mod pinned;

pub(crate) use pinned::Role;

use crate::feed::Part;
use crate::{DirectoryLink, Feed, ParseFeedError, ParseHashError, Signer, SliceQuery, parse_hash};
use baostream_encoding::Hash;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pinned::Pinned;
use std::{fmt, str::FromStr};
use url::{Host, Origin, Url};

/// A host that may have a blob: a baostream server, or a static host with `FILE`
/// and `FILE.obao` side by side.
///
/// It displays without credentials, query or signature, so it is safe to log.
///
/// ```
/// use baostream_protocol::Mirror;
///
/// let hash = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262";
/// let mirror: Mirror = format!("https://cdn.example/a.iso?key=1#blake3={hash}").parse()?;
/// let hash = mirror.hash().unwrap();
/// assert_eq!(mirror.outboard_url(hash).as_str(), "https://cdn.example/a.iso.obao?key=1");
/// assert_eq!(mirror.to_string(), "https://cdn.example/a.iso");
/// # Ok::<(), baostream_protocol::MirrorError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Mirror {
    url: Url,
    /// The path before `blobs/`, ending in `/`. For a plain file, its folder.
    prefix: String,
    form: Form,
    hash: Option<Hash>,
    checksum: Option<String>,
    signer: Option<Signer>,
    /// The checkpoint, if the blob is a file that still grows.
    growing: Option<Feed>,
    pinned: Option<Pinned>,
}

#[derive(Clone, PartialEq, Eq)]
enum Form {
    /// `PREFIX/`
    Base,
    /// `PREFIX/blobs/{hash}`, perhaps with a name
    Blob(Option<String>),
    /// `PREFIX/dirs/{hash}/{path}`
    Member(String),
    /// Any other path, with its last segment
    File(String),
}

impl Mirror {
    /// Reads a URL that the user gave, which may also be `s3://BUCKET/KEY`. That is read with the
    /// user's keys, so [`str::parse`] refuses it, and is the one to use for text from anyone else.
    pub fn from_user(text: &str) -> Result<Self, MirrorError> {
        match Url::parse(text) {
            Ok(mut url) if url.scheme() == "s3" => {
                let has_more =
                    url.port().is_some() || url.query().is_some() || url.authority().contains('@');
                if has_more || url.host_str().is_none_or(str::is_empty) {
                    return Err(MirrorError::Bucket);
                }
                if url.path().is_empty() {
                    url.set_path("/");
                }
                Self::from_url(url)
            }
            _ => text.parse(),
        }
    }

    /// The hash in its path or its `#blake3=` fragment.
    pub fn hash(&self) -> Option<Hash> {
        self.hash
    }

    /// Another digest in its fragment, as pip writes them: `sha256=HEX`.
    pub fn checksum(&self) -> Option<&str> {
        self.checksum.as_deref()
    }

    /// The one hash that `given` and `mirrors` name, if they name any. A URL that names a
    /// member of a directory must name the same one as the first URL.
    pub fn agreed_hash(given: Option<Hash>, mirrors: &[Self]) -> Result<Option<Hash>, MirrorError> {
        let first = mirrors.first().and_then(Self::member);
        if let Some(other) = mirrors.iter().filter_map(Self::member).find(|it| Some(*it) != first) {
            return Err(MirrorError::OtherMember(other.into()));
        }
        mirrors.iter().try_fold(given, |hash, mirror| agree(hash, mirror.hash))
    }

    /// The path that a `/dirs/{hash}/{path}` URL names in its directory.
    pub fn member(&self) -> Option<&str> {
        match &self.form {
            Form::Member(path) => Some(path.as_str()).filter(|path| !path.is_empty()),
            _ => None,
        }
    }

    /// The name in the URL, if it is safe as the name of a file in any folder.
    pub fn file_name(&self) -> Option<&str> {
        let name = match &self.form {
            Form::Blob(Some(name)) | Form::File(name) => name,
            _ => self.member()?.rsplit('/').next()?,
        };
        Some(name).filter(|name| is_safe_name(name))
    }

    /// The same for a folder, whose URL may end in a slash after its name.
    pub fn folder_name(&self) -> Option<&str> {
        match self.member() {
            Some(path) => {
                path.trim_end_matches('/').rsplit('/').next().filter(|it| is_safe_name(it))
            }
            None => self.file_name(),
        }
    }

    /// Whether it is an `s3://` location.
    pub fn is_bucket(&self) -> bool {
        self.url.scheme() == "s3"
    }

    /// Its host, which for an `s3://` location is the bucket.
    pub fn origin(&self) -> Origin {
        if self.is_bucket() || self.is_local() {
            let host = Host::Domain(self.url.authority().into());
            return Origin::Tuple(self.url.scheme().into(), host, 0);
        }
        self.url.origin()
    }

    /// Whether it finds a blob by its hash, and is not the URL of a plain file.
    pub fn is_by_hash(&self) -> bool {
        !matches!(self.form, Form::File(_)) && !self.is_place() && !self.is_pin()
    }

    /// The plain file at `path` in the folder that it names, with or without a final slash.
    pub fn below(&self, path: &str) -> Self {
        let folder = self.url.path().strip_suffix('/').unwrap_or(self.url.path());
        // A bucket takes a bare `+` for a space, so all but letters and digits are escaped.
        self.at_path(&format!("{folder}/{}", utf8_percent_encode(path, ESCAPED_IN_PATH)))
    }

    /// The plain file at this escaped path on the same host.
    pub(crate) fn at_path(&self, path: &str) -> Self {
        let url = self.with_path(path);
        let (prefix, form) = read_plain_path(url.path());
        Self { prefix: prefix.into(), form, url, pinned: None, ..self.base() }
    }

    /// The same host as a base for any blob, such as a directory's members.
    pub fn base(&self) -> Self {
        let keeps_url = self.is_place() || self.is_pin();
        Self {
            url: if keeps_url { self.url.clone() } else { self.with_path(&self.prefix) },
            form: Form::Base,
            hash: None,
            checksum: None,
            signer: None,
            growing: None,
            prefix: self.prefix.clone(),
            pinned: self.pinned.clone(),
        }
    }

    /// The URL as it was given, without its fragment.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Where the blob's plain bytes are.
    pub fn data_url(&self, hash: Hash) -> Url {
        if let Some(url) = self.place_url(hash, None) {
            return url;
        }
        match (&self.form, self.growing(Part::Data)) {
            (_, Some((_, url))) => url,
            (Form::File(_), _) => self.url.clone(),
            _ => self.with_path(&format!("{}blobs/{hash}", self.prefix)),
        }
    }

    /// Where its outboard may be.
    pub fn outboard_url(&self, hash: Hash) -> Url {
        outboard_beside(&self.data_url(hash))
    }

    /// Where its pack may be.
    pub fn pack_url(&self, hash: Hash) -> Url {
        self.with_path(&format!("{}.pack", self.data_url(hash).path()))
    }

    /// Whether the host might serve slices.
    pub(crate) fn may_have_slices(&self) -> bool {
        self.is_by_hash() && !self.is_growing() && !self.is_bucket()
    }

    pub(crate) fn slice_url(&self, hash: Hash, slice: &SliceQuery) -> Url {
        let mut url = self.with_path(&format!("{}slices/{hash}", self.prefix));
        let kept = self.url.query().map(|query| format!("{query}&")).unwrap_or_default();
        url.set_query(Some(&format!("{kept}{slice}")));
        url
    }

    fn with_path(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(path);
        url
    }
}

impl FromStr for Mirror {
    type Err = MirrorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Self::from_url(url),
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => Err(MirrorError::Scheme),
            Err(error) => Err(MirrorError::Url(error)),
        }
    }
}

impl Mirror {
    fn from_url(mut url: Url) -> Result<Self, MirrorError> {
        let fragment = url.fragment().unwrap_or_default().split('&');
        let is_digest = |part: &&str| {
            let name = part.split_once('=').map(|(name, _)| name.to_ascii_lowercase());
            name.is_some_and(|name| {
                name.starts_with("sha") && name.ends_with(char::is_numeric)
                    || name.starts_with("blake2")
                    || name == "md5"
            })
        };
        let checksum = fragment.clone().find(is_digest).map(str::to_owned);
        let signer = fragment.clone().find_map(|part| part.strip_prefix("signer="));
        let signer = signer.map(|text| percent_decode_str(text).decode_utf8_lossy().parse());
        let signer = signer.transpose().map_err(MirrorError::Signer)?;
        let mut stated = fragment.filter_map(|part| part.strip_prefix("blake3="));
        let stated = stated.try_fold(None, |hash, text| agree(hash, Some(parse_hash(text)?)))?;
        url.set_fragment(None);
        let (prefix, form, in_path) = read_path(url.path());
        let hash = agree(stated, in_path)?;
        let prefix = prefix.to_owned();
        Ok(Self { hash, checksum, signer, growing: None, pinned: None, prefix, form, url })
    }
}

/// Whether `name` is safe as that of a file in any folder.
pub(crate) fn is_safe_name(name: &str) -> bool {
    let is_unsafe = |c: char| c.is_control() || c == '/' || c == '\\';
    let is_reserved = cfg!(windows) && crate::is_reserved_on_windows(name);
    !matches!(name, "" | "." | ".." | "-") && !name.contains(is_unsafe) && !is_reserved
}

/// Where the outboard of the file at `url` would be.
pub(crate) fn outboard_beside(url: &Url) -> Url {
    let mut outboard = url.clone();
    outboard.set_path(&format!("{}.obao", url.path()));
    outboard
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn read_path(path: &str) -> (&str, Form, Option<Hash>) {
    for (slash, _) in path.match_indices('/') {
        let (prefix, rest) = path.split_at(slash + 1);
        let mut segments = rest.splitn(3, '/');
        let route = segments.next();
        let hash = segments.next().map(|text| parse_hash(&decode(text)));
        let form = match (route, segments.next()) {
            (Some("blobs"), name) if name.is_none_or(|name| !name.contains('/')) => {
                Form::Blob(name.map(decode))
            }
            (Some("dirs"), member) => Form::Member(decode(member.unwrap_or_default())),
            _ => continue,
        };
        if let Some(Ok(hash)) = hash {
            return (prefix, form, Some(hash));
        }
    }
    let (prefix, form) = read_plain_path(path);
    (prefix, form, None)
}

/// Reads a path in which no segment has a meaning of its own.
fn read_plain_path(path: &str) -> (&str, Form) {
    match path.split_at(path.rfind('/').map_or(0, |slash| slash + 1)) {
        (prefix, "") => (prefix, Form::Base),
        (prefix, name) => (prefix, Form::File(decode(name))),
    }
}

fn agree(a: Option<Hash>, b: Option<Hash>) -> Result<Option<Hash>, MirrorError> {
    match a.zip(b) {
        Some((a, b)) if a != b => Err(MirrorError::Conflict(a, b)),
        _ => Ok(a.or(b)),
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = DirectoryLink::redact(self.url.path());
        if self.is_bucket() || self.is_local() {
            return write!(f, "{}://{}{path}", self.url.scheme(), self.url.authority());
        }
        write!(f, "{}{path}", self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// All but the characters that mean nothing to URLs, HTML or shells.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

/// `blobs/{hash}/{name}`, with the last segment of `name` escaped.
pub fn blob_path(hash: Hash, name: Option<&str>) -> String {
    match name.and_then(|name| name.rsplit('/').next()) {
        None | Some("" | "." | "..") => format!("blobs/{hash}"),
        Some(name) => format!("blobs/{hash}/{}", utf8_percent_encode(name, ESCAPED)),
    }
}

/// `dirs/{hash}/{path}`, with each segment of `path` escaped.
pub fn member_path(directory: Hash, path: &str) -> String {
    format!("dirs/{directory}/{}", utf8_percent_encode(path, ESCAPED_IN_PATH))
}

/// `feeds/{name}/{path}`, with each segment of `path` escaped.
pub fn feed_path(name: &crate::FeedName, path: &str) -> String {
    format!("feeds/{name}/{}", utf8_percent_encode(path, ESCAPED_IN_PATH))
}

/// Why text is not a mirror's URL.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MirrorError {
    /// It is not an HTTP URL.
    #[error("a URL starts with http:// or https://")]
    Scheme,
    /// It starts with `s3://`, and goes on otherwise than it should.
    #[error(
        "a bucket's URL is s3://BUCKET/KEY, with %3F for a ? in the key; its keys and endpoint come from the environment"
    )]
    Bucket,
    /// It is malformed.
    #[error("the URL is malformed: {0}")]
    Url(url::ParseError),
    /// Its `#blake3=` fragment is no hash.
    #[error("#blake3=: {0}")]
    Hash(#[from] ParseHashError),
    /// Two different hashes were given.
    #[error("two hashes were given, {0} and {1}; give one")]
    Conflict(Hash, Hash),
    /// A URL names this member of a directory, and the first URL does not.
    #[error(
        "a URL names the file {0:?} and the first URL does not; further URLs are mirrors of the first, so fetch each other file in a separate run"
    )]
    OtherMember(String),
    /// Its `#signer=` fragment is no fingerprint.
    #[error("#signer=: {0}")]
    Signer(ParseFeedError),
    /// Two different signers were given.
    #[error("two signers were given, {0} and {1}; give one")]
    OtherSigner(Signer, Signer),
    /// Both a signer and a hash were given.
    #[error("a feed says which hash is current; give its signer or a hash, not both")]
    SignerAndHash,
}

#[cfg(test)]
mod tests {
    use super::*;
    use baostream_encoding::{GroupSize, Ranges};

    const HASH: Hash = Hash::from_bytes([0xab; 32]);

    fn mirror(text: &str) -> Mirror {
        text.replace("HASH", &HASH.to_hex()).parse().unwrap()
    }

    #[test]
    fn every_form_of_url_leads_to_data_and_proof() {
        for (url, data, has_hash) in [
            ("http://h", "http://h/blobs/HASH", false),
            ("http://h/p/?q=1", "http://h/p/blobs/HASH?q=1", false),
            ("http://h/p/blobs/HASH", "http://h/p/blobs/HASH", true),
            ("http://h/blobs/blake3:HASH/a%20b.mp4", "http://h/blobs/HASH", true),
            ("http://h/dirs/HASH/a/b.m3u8", "http://h/blobs/HASH", true),
            ("http://h/blobs/x.iso#blake3=HASH", "http://h/blobs/x.iso", true),
        ] {
            let mirror = mirror(url);
            let data = data.replace("HASH", &HASH.to_hex());
            assert_eq!(mirror.data_url(HASH).as_str(), data);
            assert_eq!(mirror.outboard_url(HASH).as_str().replace(".obao", ""), data);
            assert_eq!(mirror.hash(), has_hash.then_some(HASH));
        }
        let slice = SliceQuery::new(&Ranges::from(0..10), GroupSize::BAO);
        let url = mirror("http://h/p/blobs/HASH/name?q=1").slice_url(HASH, &slice);
        assert_eq!(url.as_str(), format!("http://h/p/slices/{HASH}?q=1&bytes=0-9&group=1k"));
    }

    #[test]
    fn hashes_that_disagree_are_refused() {
        let other = Hash::from([1; 32]);
        let conflict = MirrorError::Conflict(other, HASH);
        assert_eq!(
            format!("http://h/blobs/{HASH}#blake3={other}").parse::<Mirror>(),
            Err(conflict.clone())
        );
        assert_eq!(
            Mirror::agreed_hash(Some(other), &[mirror("http://h/blobs/HASH")]),
            Err(conflict)
        );
    }

    #[test]
    fn a_hostile_name_is_no_file_name() {
        for name in ["..%2Fx", "%2Fetc%2Fpasswd", "a%5Cb", "a%00", "a%1b[0m", "-"] {
            assert_eq!(mirror(&format!("http://h/blobs/HASH/{name}")).file_name(), None, "{name}");
        }
        let url = format!("http://h/{}", blob_path(HASH, Some("dir/a b'é#?.mp4")));
        // Windows allows no `?` in a name.
        let expected = if cfg!(windows) { None } else { Some("a b'é#?.mp4") };
        assert_eq!(mirror(&url).file_name(), expected);
    }

    #[test]
    fn credentials_and_queries_are_not_displayed() {
        assert_eq!(
            mirror("https://user:secret@h:8443/a?signature=1").to_string(),
            "https://h:8443/a"
        );
    }
}
