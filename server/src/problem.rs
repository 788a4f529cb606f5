//! Error responses.

use axum::extract::rejection::PathRejection;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use baostream_blob::Error;
use baostream_protocol::{ParseHashError, ParseRangeError, Problem, SliceQueryError};
use std::{fmt::Display, io};

/// A request that is not served, with the reason for its sender.
#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    status: StatusCode,
    detail: String,
    header: Option<(HeaderName, HeaderValue)>,
}

pub(crate) type Answer = Result<Response, Refusal>;

impl Refusal {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: detail.to_string(), header: None }
    }

    pub fn with_header(self, name: HeaderName, value: impl Display) -> Self {
        Self { header: Some((name, text(value))), ..self }
    }

    /// This refusal, for a file that is known to exist. Programs take a 404 to mean that there
    /// is no such file, and go on without it.
    pub fn of_known_file(self) -> Self {
        if self.status != StatusCode::NOT_FOUND {
            return self;
        }
        let detail = format!("this file exists, but cannot be supplied: {}", self.detail);
        Self::new(StatusCode::BAD_GATEWAY, detail)
    }

    /// This refusal, from a server whose source is other hosts.
    pub fn of_relay(self) -> Self {
        // With `Retry-After`, it is this server that is busy.
        if self.status != StatusCode::SERVICE_UNAVAILABLE || self.header.is_some() {
            return self;
        }
        Self { status: StatusCode::BAD_GATEWAY, ..self }
    }
}

/// A header's value from text that we wrote, or have escaped.
pub(crate) fn text(value: impl Display) -> HeaderValue {
    HeaderValue::try_from(value.to_string()).expect("the text has no control characters")
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let problem = Problem::new(
            self.status.as_u16(),
            // Of our statuses, only the 460 of tus has no standard name.
            self.status.canonical_reason().unwrap_or("Checksum Mismatch"),
            self.detail,
        );
        let headers = [
            (header::CONTENT_TYPE, Problem::MEDIA_TYPE),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        let mut response = (self.status, headers, axum::Json(&problem)).into_response();
        // For a browser, `index::for_browsers` makes a page of it.
        response.extensions_mut().insert(problem);
        response.headers_mut().extend(self.header);
        response
    }
}

macro_rules! bad_request {
    ($($error:ty),*) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self::new(StatusCode::BAD_REQUEST, error)
            }
        }
    )*};
}

bad_request!(ParseHashError, ParseRangeError, SliceQueryError, PathRejection);

/// The server's own faults go to its log. They may name paths and upstreams, which
/// are none of the sender's business.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        use io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, TimedOut};
        let (status, detail) = match &error {
            Error::NotFound(_) | Error::Changed(_) | Error::Directory(_) => {
                return Self::new(StatusCode::NOT_FOUND, error);
            }
            Error::NoUpload | Error::UnknownName(_) => {
                return Self::new(StatusCode::NOT_FOUND, error);
            }
            Error::OthersPack(_) | Error::OthersName { .. } => {
                return Self::new(StatusCode::FORBIDDEN, error);
            }
            Error::NameMoved { .. } => return Self::new(StatusCode::PRECONDITION_FAILED, error),
            Error::FeedsName(_) => return Self::new(StatusCode::CONFLICT, error),
            Error::UploadOffset(_) => return Self::new(StatusCode::CONFLICT, error),
            Error::UploadTooLong(_) => return Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            Error::Mismatch { .. } => return Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
            Error::Input(cause) => {
                return match cause.kind() {
                    FileTooLarge => Self::new(StatusCode::PAYLOAD_TOO_LARGE, cause),
                    InvalidData => Self::new(StatusCode::UNPROCESSABLE_ENTITY, cause),
                    TimedOut => Self::new(StatusCode::REQUEST_TIMEOUT, cause),
                    // A proxy may pass this answer on, and a client tries again after a 408.
                    _ => Self::new(StatusCode::REQUEST_TIMEOUT, "the upload broke off"),
                };
            }
            Error::Damaged { source, .. } => (
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("the server's copy is damaged: {source}"),
            ),
            Error::Unreachable(_)
            | Error::Unavailable(_)
            | Error::Verification(_)
            | Error::NoProof(_)
            | Error::Stopped
            | Error::PlaylistLeadsOut(_)
            | Error::BadPlaylist(_) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "the blob's source cannot supply it at present".into(),
            ),
            Error::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded) => {
                (StatusCode::INSUFFICIENT_STORAGE, "the server's disk is full".into())
            }
            _ => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "the server has failed; its log says why".into(),
            ),
        };
        log_fault(&error);
        Self::new(status, detail)
    }
}

pub(crate) fn log_fault(error: &Error) {
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    tracing::error!(
        cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
        "a request failed"
    );
}
