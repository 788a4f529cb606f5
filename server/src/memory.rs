//! The memory that all responses and uploads share.
//!
//! A request reserves the most that it will ever hold before it starts. So none
//! waits for more while it holds some, and they cannot block each other for good.

use crate::problem::{Answer, Refusal};
use crate::{Server, State};
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, Version, header, request::Parts};
use axum::middleware::Next;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use prometheus_client::metrics::gauge::Gauge;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const KIB: u64 = 1 << 10;
/// The data that a source hands over at a time.
const PIECE: u64 = 256 * KIB;
/// A piece's parents, and the rest of the groups at the ends of a range.
const MARGIN: u64 = 32 * KIB;
/// Well under the time after which clients give a silent server up.
const WAIT: Duration = Duration::from_secs(10);
const RETRY_AFTER_SECONDS: u32 = 5;

pub(crate) struct Memory {
    all: Pool,
    /// The part of it that uploads and responses of more than a piece may take. Their peers can
    /// stall for a minute, and small reads would otherwise wait behind them.
    large: Pool,
    /// The part of that which uploads may take. They hold far more than readers do,
    /// and would otherwise crowd them out.
    uploads: Pool,
    /// A place for each request that may wait, since waiting takes memory too.
    queue: Semaphore,
    read_ahead: u64,
    reserved: Gauge,
}

/// A permit for each KiB.
struct Pool {
    permits: Arc<Semaphore>,
    size: u32,
}

/// Reserved memory, which is free again when this is dropped.
pub(crate) struct Share {
    all: OwnedSemaphorePermit,
    _of_large: Option<OwnedSemaphorePermit>,
    _of_uploads: Option<OwnedSemaphorePermit>,
    reserved: Gauge,
}

/// Whether a request may wait for its share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Yes,
    No,
}

impl Wait {
    /// An HTTP/2 body that waited would hold up every other stream of its connection.
    pub fn with_body(request: &Parts) -> Self {
        if request.version == Version::HTTP_2 { Self::No } else { Self::Yes }
    }
}

impl Memory {
    pub fn new(options: &Server, reserved: Gauge) -> Self {
        let limits = options.limits;
        Self {
            all: Pool::new(limits.memory_bytes),
            large: Pool::new(limits.memory_bytes - limits.memory_bytes / 16),
            uploads: Pool::new(limits.memory_bytes / 4),
            queue: Semaphore::new(limits.connections.min(Semaphore::MAX_PERMITS)),
            read_ahead: options.read_ahead,
            reserved,
        }
    }

    /// Reserves for a response of `size` bytes from the source.
    pub async fn for_response(&self, size: u64) -> Result<Share, Refusal> {
        let bytes = size.min(PIECE.saturating_add(self.read_ahead)).saturating_add(MARGIN);
        self.admit(Wait::Yes, self.take_for(size, bytes)).await
    }

    /// Reserves for a batch that holds `bytes`, beside a piece on its way from the source.
    pub async fn for_batch(&self, bytes: u64, wait: Wait) -> Result<Share, Refusal> {
        self.admit(wait, self.take_for(bytes, bytes + bytes.min(PIECE) + MARGIN)).await
    }

    /// Reserves for an upload that gathers `held` bytes, and half as much again for what its
    /// buffers discard as they grow.
    pub async fn for_upload(&self, held: u64, wait: Wait) -> Result<Share, Refusal> {
        let bytes = held.min(crate::connections::intake::ALLOWANCE) + MARGIN + held * 3 / 2;
        let reserve = async {
            let of_uploads = self.uploads.take(bytes).await;
            self.take_large(of_uploads.num_permits() as u64 * KIB, Some(of_uploads)).await
        };
        self.admit(wait, reserve).await
    }

    async fn admit(
        &self,
        wait: Wait,
        reserve: impl Future<Output = Share>,
    ) -> Result<Share, Refusal> {
        let patience = async {
            if let (Wait::Yes, Ok(_place)) = (wait, self.queue.try_acquire()) {
                tokio::time::sleep(WAIT).await;
            }
        };
        tokio::select! {
            biased;
            // tokio may yield to be fair to other tasks, which would look like a lack of memory
            // here.
            share = tokio::task::coop::unconstrained(reserve) => Ok(share),
            () = patience => {
                let detail = "the server has no memory to spare; try again soon, or raise its --max-memory";
                let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, detail);
                Err(refusal.with_header(header::RETRY_AFTER, RETRY_AFTER_SECONDS))
            }
        }
    }

    /// Takes `bytes` for a response of `size`.
    async fn take_for(&self, size: u64, bytes: u64) -> Share {
        if size > PIECE {
            return self.take_large(bytes, None).await;
        }
        self.share(self.all.take(bytes).await, None, None)
    }

    async fn take_large(&self, bytes: u64, of_uploads: Option<OwnedSemaphorePermit>) -> Share {
        let of_large = self.large.take(bytes).await;
        let all = self.all.take(of_large.num_permits() as u64 * KIB).await;
        self.share(all, Some(of_large), of_uploads)
    }

    fn share(
        &self,
        all: OwnedSemaphorePermit,
        of_large: Option<OwnedSemaphorePermit>,
        of_uploads: Option<OwnedSemaphorePermit>,
    ) -> Share {
        let reserved = self.reserved.clone();
        let share = Share { all, _of_large: of_large, _of_uploads: of_uploads, reserved };
        self.reserved.inc_by(share.bytes());
        share
    }
}

impl Pool {
    fn new(bytes: u64) -> Self {
        let most = Semaphore::MAX_PERMITS.try_into().unwrap_or(u32::MAX);
        let size = (bytes / KIB).clamp(1, most.into()) as u32;
        Self { permits: Arc::new(Semaphore::new(size as usize)), size }
    }

    /// What is larger than the pool takes all of it.
    async fn take(&self, bytes: u64) -> OwnedSemaphorePermit {
        let count = bytes.div_ceil(KIB).min(self.size.into()) as u32;
        self.permits.clone().acquire_many_owned(count).await.expect("a pool is never closed")
    }
}

impl Share {
    fn bytes(&self) -> i64 {
        self.all.num_permits() as i64 * KIB as i64
    }

    /// Keeps the share until the last of `body` has been sent, which can be long
    /// after the body itself has ended.
    pub fn cover(self, body: Body) -> Body {
        Body::new(Covered { body, share: Arc::new(self) })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.reserved.dec_by(self.bytes());
    }
}

/// Reserves for a route that does not know the size of its answer beforehand.
pub(crate) async fn reserve(app: State, request: Request, next: Next) -> Answer {
    let share = app.memory.for_response(PIECE).await?;
    Ok(next.run(request).await.map(|body| share.cover(body)))
}

/// The same bytes, which keep `guard` for as long as any of them is held.
pub(crate) fn tie(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Tied<G>(Bytes, G);
    impl<G> AsRef<[u8]> for Tied<G> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Tied(bytes, guard))
}

struct Covered {
    body: Body,
    share: Arc<Share>,
}

impl http_body::Body for Covered {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        frame.map_ok(|frame| frame.map_data(|bytes| tie(bytes, self.share.clone())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
