//! The routes that read a blob.

use crate::content::{Content, Life};
use crate::directories::OpenDirectory;
use crate::problem::{Answer, Refusal};
use crate::routes::{Head, Segments};
use crate::{App, State, index, packs};
use axum::extract::Path;
use axum::http::{StatusCode, request::Parts};
use baostream_blob::{Blob, Error};
use baostream_encoding::{GroupSize, Hash, Layout, Slicer};
use baostream_protocol::{DirectoryError, MediaType, Member, SliceQuery, parse_hash};
use percent_encoding::percent_decode_str;

pub(crate) const SLICE_ROUTE: &str = "/slices/{hash}";
pub(crate) const BLOB_ROUTE: &str = "/blobs/{hash}";
pub(crate) const NAMED_ROUTE: &str = "/blobs/{hash}/{name}";

/// A request to one of those routes, with its decoded segments.
pub(crate) enum Read {
    Slice {
        hash: String,
    },
    /// A hash, perhaps with `.obao` or `.pack` after it.
    Blob {
        segment: String,
    },
    Named {
        hash: String,
        name: String,
    },
}

impl Read {
    /// What `path` asks for. The router words the refusal of one that is not well formed.
    pub fn of(path: &str) -> Option<Self> {
        let decode = |segment: &str| match percent_decode_str(segment).decode_utf8() {
            Ok(decoded) if !segment.is_empty() && !segment.contains('/') => Some(decoded.into()),
            _ => None,
        };
        if let Some(hash) = path.strip_prefix("/slices/") {
            return Some(Self::Slice { hash: decode(hash)? });
        }
        let rest = path.strip_prefix("/blobs/")?;
        Some(match rest.split_once('/') {
            Some((hash, name)) => Self::Named { hash: decode(hash)?, name: decode(name)? },
            None => Self::Blob { segment: decode(rest)? },
        })
    }

    pub fn route(&self) -> &'static str {
        match self {
            Self::Slice { .. } => SLICE_ROUTE,
            Self::Blob { .. } => BLOB_ROUTE,
            Self::Named { .. } => NAMED_ROUTE,
        }
    }

    pub async fn answer(&self, app: &App, request: &Parts) -> Answer {
        match self {
            Self::Slice { hash } => slice_of(app, request, hash).await,
            Self::Named { hash, name } => bytes_or_page(app, request, hash, Some(name)).await,
            Self::Blob { segment } => {
                if let Some(hash) = segment.strip_suffix(packs::SUFFIX) {
                    packs::get(app, request, app.allow(request, hash).await?).await
                } else if let Some(hash) = segment.strip_suffix(".obao") {
                    outboard(app, request, hash).await
                } else {
                    bytes_or_page(app, request, segment, None).await
                }
            }
        }
    }
}

/// The router's way to [`Read::Slice`].
pub(crate) async fn slice(app: State, hash: Segments<String>, Head(request): Head) -> Answer {
    let Path(hash) = hash?;
    Read::Slice { hash }.answer(&app, &request).await
}

/// The router's way to [`Read::Blob`].
pub(crate) async fn blob(app: State, segment: Segments<String>, Head(request): Head) -> Answer {
    let Path(segment) = segment?;
    Read::Blob { segment }.answer(&app, &request).await
}

/// The router's way to [`Read::Named`].
pub(crate) async fn named(
    app: State,
    segments: Segments<(String, String)>,
    Head(request): Head,
) -> Answer {
    let Path((hash, name)) = segments?;
    Read::Named { hash, name }.answer(&app, &request).await
}

async fn outboard(app: &App, request: &Parts, hash: &str) -> Answer {
    let blob = app.open(request, hash).await?;
    let content = Content {
        etag: format!("\"{}.obao\"", blob.hash()),
        life: Life::Immutable,
        media_type: MediaType::BYTES.as_str(),
        is_playable: false,
        size: Layout::new(blob.verified_len(), GroupSize::DEFAULT).size(),
        takes_ranges: true,
        read: move |range| blob.outboard(range),
    };
    content.respond(app, request).await.map_err(|refusal| app.of_open_blob(refusal))
}

/// A blob's bytes. A browser that opens a directory's is sent to its page.
async fn bytes_or_page(app: &App, request: &Parts, hash: &str, name: Option<&str>) -> Answer {
    let blob = app.open(request, hash).await?;
    match index::folder::instead_of_blob(app, request, &blob, name).await {
        Some(redirect) => Ok(redirect),
        None => bytes(app, request, blob, name).await,
    }
}

async fn slice_of(app: &App, request: &Parts, hash: &str) -> Answer {
    let hash = app.allow(request, hash).await?;
    let query =
        SliceQuery::parse(request.uri.query().unwrap_or_default(), app.options.limits.ranges)?;
    let blob = app.blob(hash).await.map_err(|error| app.refusal(error))?;
    let ranges = query.ranges(blob.verified_len());
    let group = query.group();
    let content = Content {
        etag: query.etag(hash),
        life: Life::Immutable,
        media_type: SliceQuery::MEDIA_TYPE,
        is_playable: false,
        size: Slicer::new(blob.verified_len(), &ranges, group).size(),
        takes_ranges: false,
        read: move |_| blob.slice(&ranges, group),
    };
    content.respond(app, request).await.map_err(|refusal| app.of_open_blob(refusal))
}

/// `/.well-known/rasl/{cid}`, which is untyped bytes whatever the blob's name.
pub(crate) async fn rasl(app: State, cid: Segments<String>, Head(request): Head) -> Answer {
    app.options.check_read(&request, None)?;
    let blob = app.blob(parse_hash(&cid?)?).await.map_err(|error| app.refusal(error))?;
    bytes(&app, &request, blob, Some("")).await
}

/// `/dirs/{hash}/{path}`
pub(crate) async fn member(
    app: State,
    segments: Segments<(String, String)>,
    Head(request): Head,
) -> Answer {
    let scope = app.scope(&request, None).await?;
    let Path((hash, path)) = segments?;
    let hash = parse_hash(&hash)?;
    scope.check_directory(hash)?;
    if index::is_browser(&request.headers) && app.member(hash, &path).await? == Ok(None) {
        return index::folder::page(&app, &request, hash, &path).await;
    }
    member_for(Life::Immutable, &app, &request, hash, &path).await
}

/// The file at `path` in the directory `hash`, at a URL that has it for `life`.
pub(crate) async fn member_for(
    life: Life,
    app: &App,
    request: &Parts,
    hash: Hash,
    path: &str,
) -> Answer {
    let member = app.member(hash, path).await?;
    let member = member.map_err(|error| Refusal::new(StatusCode::BAD_GATEWAY, error))?;
    let missing = || Refusal::new(StatusCode::NOT_FOUND, "the directory has no file at this path");
    let member = member.ok_or_else(missing)?;
    known_for(life, app, request, member.hash, path).await
}

/// A file that a directory lists or a feed names, and which is therefore never "not found".
pub(crate) async fn known_for(
    life: Life,
    app: &App,
    request: &Parts,
    hash: Hash,
    name: &str,
) -> Answer {
    let answer = match app.blob(hash).await {
        Ok(blob) => bytes_for(life, app, request, blob, Some(name)).await,
        Err(error) => Err(app.refusal(error)),
    };
    let is_edge = app.options.cache.is_some();
    answer.map_err(|refusal| if is_edge { refusal.of_relay() } else { refusal }.of_known_file())
}

async fn bytes(app: &App, request: &Parts, blob: Blob, name: Option<&str>) -> Answer {
    bytes_for(Life::Immutable, app, request, blob, name).await
}

/// A blob's plain bytes, at a URL that has them for `life`.
async fn bytes_for(
    life: Life,
    app: &App,
    request: &Parts,
    blob: Blob,
    name: Option<&str>,
) -> Answer {
    let media_type = MediaType::of_file(name.or(blob.name()).unwrap_or_default());
    let content = Content {
        etag: format!("\"{}\"", blob.hash()),
        life,
        media_type: media_type.as_str(),
        is_playable: media_type.is_playable(),
        size: blob.verified_len().get(),
        takes_ranges: true,
        read: move |range| blob.bytes(range),
    };
    content.respond(app, request).await.map_err(|refusal| app.of_open_blob(refusal))
}

impl App {
    /// The hash, if the sender may read that blob.
    async fn allow(&self, request: &Parts, hash: &str) -> Result<Hash, Refusal> {
        let hash = parse_hash(hash);
        let scope = self.scope(request, hash.clone().ok()).await?;
        let hash = hash?;
        scope.check_blob(hash).await.map(|()| hash)
    }

    async fn open(&self, request: &Parts, hash: &str) -> Result<Blob, Refusal> {
        self.blob(self.allow(request, hash).await?).await.map_err(|error| self.refusal(error))
    }

    /// The answer to a failure of the source.
    fn refusal(&self, error: Error) -> Refusal {
        let refusal = Refusal::from(error);
        if self.options.for_player { refusal.of_relay() } else { refusal }
    }

    /// The answer to a failure after the blob was found.
    fn of_open_blob(&self, refusal: Refusal) -> Refusal {
        if self.options.for_player { refusal.of_relay().of_known_file() } else { refusal }
    }

    /// Opens a blob to send some of it.
    pub(crate) async fn blob(&self, hash: Hash) -> Result<Blob, Error> {
        match &self.metrics.edge {
            Some(edge) => edge.open(&*self.options.source, hash).await,
            None => self.options.source.open(hash).await,
        }
    }

    /// A directory that the source has now.
    pub(crate) async fn directory(&self, hash: Hash) -> Result<OpenDirectory, Refusal> {
        let open = async { self.directories.open(self.options.source.open(hash).await?).await };
        open.await.map_err(|error| self.refusal(error))
    }

    /// The file at `path` in the directory `hash`. The inner error is a link's.
    pub(crate) async fn member(
        &self,
        hash: Hash,
        path: &str,
    ) -> Result<Result<Option<Member>, DirectoryError>, Refusal> {
        let found = self.directory(hash).await?.resolve_file(path).await;
        found.map_err(|error| self.refusal(error).of_known_file())
    }
}
