//! Accepts connections, holds them to the limits, and drains them at shutdown.

mod activity;
mod cores;
pub(crate) mod intake;
mod socket;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod unread;

use self::{activity::Activity, intake::Intake, socket::Socket, unread::Unread};
use crate::front::Front;
use crate::problem::Refusal;
use crate::{App, Server};
use axum::{body::Body, extract::ConnectInfo, response::IntoResponse};
use http_body::Body as _;
use hyper::{Request, StatusCode, Version, body::Incoming, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// The requests that one HTTP/2 connection may have under way.
const STREAMS: u32 = 32;
/// So wide that only TCP limits an upload. The intake bounds what is buffered.
const WINDOW: u32 = 64 << 20;

struct Shared {
    app: Arc<App>,
    front: Front,
    http: Builder<TokioExecutor>,
}

impl Server {
    /// Serves HTTP/1.1 and HTTP/2 on `listener` until `shutdown` completes. It then
    /// accepts no more, and gives the responses under way [`Limits::drain`] to end.
    ///
    /// It fails at once if [`Server::check`] does.
    ///
    /// [`Limits::drain`]: crate::Limits::drain
    pub async fn run(
        mut self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        self.check().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        if listener.local_addr()?.ip().to_canonical().is_loopback() {
            self.hosts.get_or_insert_default();
        }
        self.limits.header_bytes = self.limits.header_bytes.max(8192);
        let limits = self.limits;
        let header_bytes = self.limits.header_bytes;
        // Listening again lengthens the queue of connections to accept. A peer that
        // finds it full tries again only after a second or more.
        let backlog = limits.connections.max(1024).try_into().unwrap_or(i32::MAX);
        if let Err(error) = socket2::SockRef::from(&listener).listen(backlog) {
            tracing::warn!(%error, "cannot lengthen the listen queue");
        }
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(header_bytes);
        http.http2()
            .max_header_list_size(header_bytes.try_into().unwrap_or(u32::MAX))
            .max_concurrent_streams(STREAMS)
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW);
        let mut cores = cores::Cores::start(self.has_own_threads)?;
        let app = Arc::new(App::new(self));
        // Dropping the set ends its task.
        let mut upkeep = JoinSet::new();
        upkeep.spawn(crate::uploads::upkeep::run(app.clone()));
        let shared = Arc::new(Shared { front: Front::new(app.clone()), app, http });

        let mut connections = JoinSet::new();
        let mut shutdown = pin!(shutdown);
        loop {
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                Some(_) = connections.join_next() => {}
                accepted = accept(&listener) => match accepted {
                    Ok((socket, _)) if connections.len() >= limits.connections => shared.refuse(socket),
                    Ok((socket, peer)) => _ = connections.spawn_on(shared.clone().serve(socket, peer), cores.next()),
                    Err(error) => {
                        // Mostly a lack of descriptors, which passes when a connection ends.
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
            shared.app.metrics.connections.set(connections.len() as i64);
        }
        drop(listener);
        shared.app.draining.cancel();
        if timeout(limits.drain, async { while connections.join_next().await.is_some() {} })
            .await
            .is_err()
        {
            tracing::info!(
                connections = connections.len(),
                "closing the connections that did not finish in time"
            );
        }
        connections.shutdown().await;
        cores.stop().await;
        Ok(())
    }
}

/// The next connection, which belongs to no runtime yet.
async fn accept(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (socket, peer) = listener.accept().await?;
    Ok((socket.into_std()?, peer))
}

impl Shared {
    fn refuse(&self, mut socket: TcpStream) {
        self.app.metrics.refused.inc();
        if !self.app.options.has_tls() {
            let answer = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncache-control: no-store\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
            // A courtesy: the peer may see only that the connection has closed.
            let _ = socket.write_all(answer.as_bytes());
        }
    }

    /// A peer that leaves, stalls or speaks nonsense is no fault of the server's, so
    /// none of that is logged as an error.
    async fn serve(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let options = &self.app.options;
        let activity = Activity::new();
        let intake = Intake::default();
        let conversation = async {
            let socket = tokio::net::TcpStream::from_std(socket)?;
            let socket =
                Socket::new(socket, activity.clone(), intake.clone(), self.app.draining.clone())?;
            #[cfg(feature = "tls")]
            if let Some(tls) = &options.tls {
                let mut stream = tls.acceptor().accept(socket).await?;
                stream.get_mut().1.set_buffer_limit(Some(tls::BUFFER));
                return self.speak_http(stream, peer, &activity, &intake).await;
            }
            self.speak_http(socket, peer, &activity, &intake).await
        };
        let stall = if options.for_player { Duration::MAX } else { options.limits.stall };
        tokio::select! {
            biased;
            result = conversation => {
                if let Err(error) = result {
                    tracing::debug!(%peer, %error, "a connection broke");
                }
            }
            () = activity.expired(options.limits.idle, stall) => {
                self.app.metrics.timed_out.inc();
            }
        }
    }

    async fn speak_http(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: SocketAddr,
        activity: &Activity,
        intake: &Intake,
    ) -> io::Result<()> {
        let service = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            let is_http2 = request.version() == Version::HTTP_2;
            let mut request = request.map(|body| match is_http2 && !body.is_end_stream() {
                true => Body::new(intake.pace(body)),
                false => Body::new(body),
            });
            let mut unread = None;
            if !is_http2 && !request.body().is_end_stream() {
                unread = Some(Unread::watch(request.body_mut()));
            }
            let checked = check_head(&request, self.app.options.limits.header_bytes);
            let exchange = activity.begin();
            let shared = self.clone();
            async move {
                let mut response = match checked {
                    Ok(()) => shared.front.answer(request).await,
                    Err(refusal) => refusal.into_response(),
                };
                if let Some(unread) = unread {
                    unread.announce(&mut response);
                }
                Ok::<_, Infallible>(response.map(|body| exchange.with_body(body)))
            }
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let result = tokio::select! {
            biased;
            result = connection.as_mut() => result,
            () = self.app.draining.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        result.map_err(io::Error::other)
    }
}

/// hyper's limit for HTTP/1.1 is on its buffer, which one read can overfill.
fn check_head(request: &Request<Body>, limit: usize) -> Result<(), Refusal> {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let line = request.method().as_str().len() + target + "  HTTP/1.1\r\n".len();
    let headers = request.headers().iter();
    let headers = headers.map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    if line + headers.sum::<usize>() + "\r\n".len() > limit {
        let detail = format!("a request's line and headers may have at most {limit} bytes");
        return Err(Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, detail));
    }
    Ok(())
}
