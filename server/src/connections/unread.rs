//! Tells an HTTP/1.1 client when its connection will not take another request.
//!
//! hyper closes a connection whose request was answered before all of its body was read, but does
//! not say so. The client would send its next request into the closing connection, and lose it.

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::Response;
use hyper::header::{CONNECTION, HeaderValue};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

/// Whether some of a request's body is still to be read.
#[derive(Clone)]
pub(super) struct Unread(Arc<AtomicBool>);

struct Watched {
    body: Body,
    unread: Unread,
}

impl Unread {
    /// Starts to watch `body`, which has bytes.
    pub fn watch(body: &mut Body) -> Self {
        let unread = Self(Arc::new(AtomicBool::new(true)));
        *body = Body::new(Watched { body: std::mem::take(body), unread: unread.clone() });
        unread
    }

    /// Has `response` announce the close, if there will be one.
    pub fn announce(&self, response: &mut Response<Body>) {
        if self.0.load(Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if frame.is_none() || self.body.is_end_stream() {
            self.unread.0.store(false, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
