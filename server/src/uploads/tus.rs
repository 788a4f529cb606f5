//! `/uploads`: resumable uploads by tus 1.0, with creation, expiration and termination.

use super::body::{Content, check_size};
use super::quota::Asking;
use super::{GATHERED, metadata, note_upload, terms};
use crate::access::Sender;
use crate::content::header_list;
use crate::memory::Wait;
use crate::problem::{Answer, Refusal, log_fault, text};
use crate::routes::Segments;
use crate::{App, Role, State, mount};
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use baostream_blob::Error;
use baostream_blob::resumable::{Continuation, Resumable, Upload, UploadId};
use baostream_encoding::Mode;
use baostream_protocol::upload::{self, METADATA, OFFSET, RESUMABLE, VERSION};
use baostream_protocol::{UPLOAD_LENGTH, blob_path};
use futures_util::stream::{self, StreamExt};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// How long a request for the offset waits while an interrupted one saves its last bytes.
const SETTLING: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// `POST /uploads`
pub(crate) async fn create(app: State, request: Parts) -> Answer {
    let ((place, sender), limits) = (app.admit_to_tus(&request)?, app.options.limits);
    // Each part would be stored as a blob, and the request that joins them would then fail.
    if request.headers.contains_key("upload-concat") {
        let detail = "this server does not join partial uploads; send the file as one upload, without parallelUploads";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, detail));
    }
    let len = number(&request, UPLOAD_LENGTH)?;
    check_size(len, limits.upload_bytes)?;
    let metadata_sent = metadata(&request)?;
    let mut upload = Upload::new(len, limits.upload_expiry);
    (upload.expected, upload.terms) = (metadata_sent.hash, terms(sender, &metadata_sent));
    upload.metadata = header_list(&request, METADATA).unwrap_or_default();

    // Without a hash, nothing would show that the bytes so far are of the same file.
    let id = match metadata_sent.resume.and(metadata_sent.hash) {
        Some(_) => {
            let identity = format!("{:?} {len} {}", upload.terms.uploader, upload.metadata);
            Mode::PLAIN.hasher().update(identity.as_bytes()).finalize()
        }
        None => random_id()?,
    };
    app.reserve(&upload.terms, Asking::Resumable(id, &upload)).await?;
    let empty = upload;
    let mut upload = place.clone().create_upload(id, empty.clone()).await?;
    if len == 0 {
        let nothing = Continuation::of(&upload, stream::empty().boxed());
        upload = add(app.0.clone(), place, id, nothing).await?;
    } else if upload.is_active {
        upload = match settled(&place, id, upload).await {
            // Another sender has finished it meanwhile, and it did not match its hash.
            Err(Error::NoUpload) => place.clone().create_upload(id, empty).await?,
            settled => settled?,
        };
    }
    let location = format!("{}{}/{id}", mount::root(&request), upload::PATH);
    Ok((StatusCode::CREATED, progress(&request, &upload), [(header::LOCATION, location)])
        .into_response())
}

/// `HEAD /uploads/{id}`
pub(crate) async fn head(app: State, id: Segments<String>, request: Parts) -> Answer {
    let (place, id, upload) = app.own_upload(&request, id).await?;
    let upload = settled(&place, id, upload).await?;
    let mut headers = progress(&request, &upload);
    headers.insert(UPLOAD_LENGTH, upload.len.into());
    if let (false, Ok(metadata_sent)) = (upload.metadata.is_empty(), upload.metadata.try_into()) {
        headers.insert(METADATA, metadata_sent);
    }
    Ok(headers.into_response())
}

/// `PATCH /uploads/{id}`
pub(crate) async fn patch(app: State, id: Segments<String>, request: Parts, body: Body) -> Answer {
    let (place, id, mut upload) = app.own_upload(&request, id).await?;
    if header_list(&request, "content-type").as_deref() != Some(upload::MEDIA_TYPE) {
        let detail = format!("the Content-Type must be {}", upload::MEDIA_TYPE);
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    }
    let offset = number(&request, OFFSET)?;
    let content = Content::of(&request, body)?;
    if offset != upload.offset {
        return Err(Error::UploadOffset(upload.offset).into());
    } else if content.size().unwrap_or(0) > upload.len - offset {
        return Err(Error::UploadTooLong(upload.len).into());
    }
    if upload.stored.is_none() {
        app.reserve(&upload.terms, Asking::Resumable(id, &upload)).await?;
        let held = content.held(&app, GATHERED);
        let share = app.memory.for_upload(held, Wait::with_body(&request)).await?;
        let content = Continuation::of(&upload, content.bytes(&app, u64::MAX));
        let adding = add(app.0.clone(), place, id, content);
        // A broken connection drops this handler. A task outlives it, and saves what has arrived.
        let task = tokio::spawn(async move { (adding.await, share).0 });
        upload = task.await.map_err(|error| Error::Unreachable(error.into()))??;
    }
    Ok((StatusCode::NO_CONTENT, progress(&request, &upload)).into_response())
}

/// `DELETE /uploads/{id}`
pub(crate) async fn delete(app: State, id: Segments<String>, request: Parts) -> Answer {
    let (place, id, _) = app.own_upload(&request, id).await?;
    place.remove_upload(id).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// `POST /uploads/{id}`, for senders that cannot use the other methods.
pub(crate) async fn post(app: State, id: Segments<String>, request: Parts, body: Body) -> Answer {
    app.admit_to_tus(&request)?;
    match header_list(&request, "x-http-method-override").as_deref() {
        Some("HEAD") => head(app, id, request).await,
        Some("PATCH") => patch(app, id, request, body).await,
        Some("DELETE") => delete(app, id, request).await,
        _ => {
            let detail = "a POST here needs X-HTTP-Method-Override: HEAD, PATCH or DELETE";
            Err(Refusal::new(StatusCode::BAD_REQUEST, detail))
        }
    }
}

/// `OPTIONS` on both routes, which is also a browser's preflight and so has no token.
pub(crate) async fn options(app: State) -> impl IntoResponse {
    let headers = [
        ("tus-version", VERSION),
        ("tus-extension", "creation,expiration,termination"),
        ("access-control-allow-methods", "POST, HEAD, PATCH, DELETE"),
        ("access-control-allow-headers", "authorization, *"),
        ("access-control-max-age", "86400"),
    ];
    (StatusCode::NO_CONTENT, headers, [("tus-max-size", app.options.limits.upload_bytes)])
}

/// Adds what every answer has. Any page may upload, since it must bring a token of its own.
pub(crate) fn stamp(mut response: Response) -> Response {
    for (name, value) in [
        (RESUMABLE, VERSION),
        ("access-control-allow-origin", "*"),
        ("access-control-expose-headers", "*"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl App {
    fn admit_to_tus(&self, request: &Parts) -> Result<(Arc<dyn Resumable>, Sender), Refusal> {
        let (uploads, sender) = self.options.check_role(request, Role::Write)?;
        if header_list(request, RESUMABLE).as_deref() != Some(VERSION) {
            let detail = format!("this route speaks tus, and needs Tus-Resumable: {VERSION}");
            let refusal = Refusal::new(StatusCode::PRECONDITION_FAILED, detail);
            return Err(
                refusal.with_header(header::HeaderName::from_static("tus-version"), VERSION)
            );
        }
        Ok((uploads.resumable(), sender))
    }

    /// The upload that a request names, if the sender began it or is an admin.
    async fn own_upload(
        &self,
        request: &Parts,
        id: Segments<String>,
    ) -> Result<(Arc<dyn Resumable>, UploadId, Upload), Refusal> {
        let (place, sender) = self.admit_to_tus(request)?;
        let id = UploadId::from_hex(id?.0).map_err(|_| Error::NoUpload)?;
        let upload = place.clone().find_upload(id).await?;
        if sender.role < Role::Admin && sender.name != upload.terms.uploader {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "this is another uploader's upload"));
        }
        // A client that is told that all has arrived sends nothing, and reports success.
        if let Some(hash) = upload.stored
            && let Some(uploads) = &self.options.uploads
            && !uploads.with_terms(upload.terms.clone()).still_keeps(hash).await?
        {
            return Err(Error::NoUpload.into());
        }
        Ok((place, id, upload))
    }
}

async fn add(
    app: Arc<App>,
    place: Arc<dyn Resumable>,
    id: UploadId,
    content: Continuation,
) -> Result<Upload, Refusal> {
    let error = match place.clone().continue_upload(id, content).await {
        Ok(upload) => {
            if let Some(hash) = upload.stored {
                note_upload(&app, &upload.terms, hash, upload.len);
            }
            return Ok(upload);
        }
        Err(error) => error,
    };
    // Such an upload cannot end well, and on a full disk it would be in the way of all others.
    if (matches!(error, Error::Mismatch { .. } | Error::UploadTooLong(_)) || error.is_full())
        && let Err(error) = place.remove_upload(id).await
    {
        log_fault(&error);
    }
    Err(match error {
        Error::Mismatch { .. } => {
            let status = StatusCode::from_u16(upload::MISMATCH).expect("it has three digits");
            Refusal::new(status, format!("{error}; the upload is discarded"))
        }
        error => error.into(),
    })
}

async fn settled(
    place: &Arc<dyn Resumable>,
    id: UploadId,
    mut upload: Upload,
) -> Result<Upload, Error> {
    let deadline = Instant::now() + SETTLING;
    while upload.is_active && Instant::now() < deadline {
        sleep(LOOK_AGAIN).await;
        upload = place.clone().find_upload(id).await?;
    }
    Ok(upload)
}

fn progress(request: &Parts, upload: &Upload) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(OFFSET, upload.offset.into());
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert("upload-expires", text(httpdate::fmt_http_date(upload.expires())));
    if let Some(hash) = upload.stored {
        let path = mount::root(request) + &blob_path(hash, upload.terms.label.as_deref());
        headers.insert(header::CONTENT_LOCATION, text(path));
    }
    headers
}

fn number(request: &Parts, name: &str) -> Result<u64, Refusal> {
    header_list(request, name).and_then(|text| text.parse().ok()).ok_or_else(|| {
        let detail = format!("this needs the header {name}, with a number of bytes");
        Refusal::new(StatusCode::BAD_REQUEST, detail)
    })
}

fn random_id() -> Result<UploadId, Error> {
    let mut id = [0; 32];
    getrandom::fill(&mut id).map_err(|error| Error::Unreachable(error.to_string().into()))?;
    Ok(id.into())
}
