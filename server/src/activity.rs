//! Tells a connection that waits for its peer from one that waits for us.
//!
//! hyper has no timeout for a silent socket, a peer that stops reading or an idle
//! HTTP/2 connection. One watchdog for each connection covers them all.

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

/// Smaller writes are HTTP/2's housekeeping, which a peer can provoke at will.
const PROGRESS: usize = 256;

#[derive(Clone)]
pub(crate) struct Activity(Arc<Mutex<State>>);

struct State {
    last_progress: Instant,
    /// The requests under way, and how many of them wait for the server.
    open: usize,
    busy: usize,
    is_blocked: bool,
}

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            last_progress: Instant::now(),
            open: 0,
            busy: 0,
            is_blocked: false,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Completes once the peer has kept us waiting too long: for a request, or to
    /// take a response.
    pub async fn expired(&self, idle: Duration, stall: Duration) {
        loop {
            let left = {
                let state = self.state();
                let limit = if state.open > 0 || state.is_blocked { stall } else { idle };
                let waits_for_us = state.busy > 0 && !state.is_blocked;
                limit.saturating_sub(if waits_for_us {
                    Duration::ZERO
                } else {
                    state.last_progress.elapsed()
                })
            };
            if left.is_zero() {
                return;
            }
            sleep(left.min(idle).min(stall)).await;
        }
    }

    /// Notes a request, which the server is now working on.
    pub fn begin(&self) -> Exchange {
        self.state().open += 1;
        let mut exchange = Exchange { activity: self.clone(), is_busy: false, body: Body::empty() };
        exchange.set_busy(true);
        exchange
    }
}

/// One request, until its response's body is dropped.
pub(crate) struct Exchange {
    activity: Activity,
    is_busy: bool,
    body: Body,
}

impl Exchange {
    pub fn with_body(mut self, body: Body) -> Self {
        self.body = body;
        self.set_busy(false);
        self
    }

    fn set_busy(&mut self, is_busy: bool) {
        let mut state = self.activity.state();
        state.busy = state.busy + usize::from(is_busy) - usize::from(self.is_busy);
        state.last_progress = Instant::now();
        self.is_busy = is_busy;
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.set_busy(false);
        self.activity.state().open -= 1;
    }
}

impl http_body::Body for Exchange {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        self.set_busy(frame.is_pending());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A socket that notes how its writes go.
pub(crate) struct Watched(pub TcpStream, pub Activity);

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write_vectored(cx, parts);
        let mut state = self.1.state();
        state.is_blocked = written.is_pending();
        if let Poll::Ready(Ok(PROGRESS..)) = written {
            state.last_progress = Instant::now();
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
