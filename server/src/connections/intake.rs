//! Stops reading from a connection while its uploads have too much waiting.
//!
//! An HTTP/2 window that fills a long link is many MiB, and hyper buffers whatever
//! arrives within it. So the window is left wide, and TCP holds the sender back, as
//! it does for HTTP/1.1.

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

/// How far a connection is read ahead of its slowest upload.
pub(crate) const ALLOWANCE: u64 = 256 << 10;

/// What one connection has read, and how much of that its bodies have taken.
#[derive(Clone, Default)]
pub(crate) struct Intake(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    read: u64,
    bodies: HashMap<u64, Place>,
    next_id: u64,
    /// The connection, while it is held back.
    reader: Option<Waker>,
}

struct Place {
    /// At most `read - caught_up` bytes are waiting for the body. hyper does not say which stream a
    /// byte belongs to, so this is corrected whenever the body finds nothing waiting.
    caught_up: u64,
    waker: Option<Waker>,
}

impl State {
    fn has_room(&self) -> bool {
        self.bodies.values().all(|place| self.read.saturating_sub(place.caught_up) < ALLOWANCE)
    }

    fn resume(&mut self) {
        if self.reader.is_some()
            && self.has_room()
            && let Some(reader) = self.reader.take()
        {
            reader.wake();
        }
    }
}

impl Intake {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ready when the connection may be read.
    pub fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if state.has_room() {
            return Poll::Ready(());
        }
        state.reader = Some(cx.waker().clone());
        // A body whose sender has paused is not behind, and says so when it looks again.
        state.bodies.values_mut().filter_map(|place| place.waker.take()).for_each(Waker::wake);
        Poll::Pending
    }

    pub fn note_read(&self, count: usize) {
        self.state().read += count as u64;
    }

    /// Lets `body` hold the connection back until it is dropped.
    pub fn pace(&self, body: Incoming) -> Paced {
        let mut state = self.state();
        let id = state.next_id;
        let place = Place { caught_up: state.read, waker: None };
        state.next_id += 1;
        state.bodies.insert(id, place);
        Paced { body, intake: self.clone(), id }
    }
}

/// A request's body, which tells its connection how far it has been read.
pub(crate) struct Paced {
    body: Incoming,
    intake: Intake,
    id: u64,
}

impl Body for Paced {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        let mut state = self.intake.state();
        let read = state.read;
        match (&frame, state.bodies.get_mut(&self.id)) {
            (Poll::Pending, Some(place)) => {
                *place = Place { caught_up: read, waker: Some(cx.waker().clone()) };
            }
            (Poll::Ready(Some(Ok(frame))), Some(place)) => {
                place.caught_up += frame.data_ref().map_or(0, Bytes::len) as u64;
            }
            _ => _ = state.bodies.remove(&self.id),
        }
        state.resume();
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        let mut state = self.intake.state();
        state.bodies.remove(&self.id);
        state.resume();
    }
}
