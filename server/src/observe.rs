//! Metrics and the access log.

use crate::edge::Edge;
use crate::problem::Answer;
use crate::{App, State};
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Uri, header};
use axum::response::{IntoResponse, Response};
use baostream_blob::Cache;
use baostream_protocol::DirectoryLink;
use http_body_util::BodyExt;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::{encoding::EncodeLabelSet, registry::Registry};
use std::{borrow::Cow, net::SocketAddr, sync::Arc, time::Instant};

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    in_flight: Gauge,
    latency: Histogram,
    sent: Counter,
    cut_short: Counter,
    pub memory: Gauge,
    pub connections: Gauge,
    pub refused: Counter,
    pub timed_out: Counter,
    pub edge: Option<Arc<Edge>>,
}

/// All from small sets, so that no sender can grow the registry.
#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    method: &'static str,
    route: Cow<'static, str>,
    status: u16,
}

impl Metrics {
    pub fn new(cache: Option<Arc<dyn Cache>>) -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("baostream");
        let all = &mut registry;
        let seconds = Histogram::new(exponential_buckets(0.0001, 4.0, 10));
        Self {
            requests: add(all, "http_requests", "Requests answered", Family::default()),
            in_flight: add(all, "http_requests_in_flight", "Requests under way", Gauge::default()),
            latency: add(
                all,
                "http_first_byte_seconds",
                "Time until a response's headers",
                seconds,
            ),
            sent: add(all, "http_sent_bytes", "Bytes of response bodies", Counter::default()),
            cut_short: add(
                all,
                "http_responses_cut_short",
                "Bodies ended by damage or a failed source",
                Counter::default(),
            ),
            memory: add(
                all,
                "memory_reserved_bytes",
                "Memory that responses and uploads have reserved",
                Gauge::default(),
            ),
            connections: add(all, "connections", "Open connections", Gauge::default()),
            refused: add(
                all,
                "connections_refused",
                "Connections over the limit",
                Counter::default(),
            ),
            timed_out: add(
                all,
                "connections_timed_out",
                "Connections closed as idle or stalled",
                Counter::default(),
            ),
            edge: cache.map(|cache| Edge::new(cache, all)),
            registry,
        }
    }
}

/// `/metrics`
pub(crate) async fn metrics(app: State, request: Parts) -> Answer {
    app.options.check_overview(&request)?;
    if let Some(edge) = &app.metrics.edge {
        edge.refresh().await;
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &app.metrics.registry)
        .expect("a string takes any text");
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "no-store")], text)
        .into_response())
}

/// Counts and logs a request when its response ends, however that happens.
pub(crate) struct Record {
    app: Arc<App>,
    started: Instant,
    peer: Option<SocketAddr>,
    user: Option<String>,
    method: Method,
    uri: Uri,
    route: Cow<'static, str>,
    range: Option<HeaderValue>,
    status: u16,
    bytes: u64,
}

impl Record {
    pub fn begin(app: Arc<App>, route: Cow<'static, str>, request: &Request) -> Self {
        app.metrics.in_flight.inc();
        Self {
            started: Instant::now(),
            peer: request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0),
            user: app.options.sender(request.headers()).and_then(|sender| sender.name),
            method: request.method().clone(),
            uri: request.uri().clone(),
            route,
            range: request.headers().get(header::RANGE).cloned(),
            // As nginx has it: the peer left before the answer.
            status: 499,
            bytes: 0,
            app,
        }
    }

    /// Stays with `response` until its body is dropped.
    pub fn follow(mut self, response: Response) -> Response {
        let app = self.app.clone();
        self.status = response.status().as_u16();
        app.metrics.latency.observe(self.started.elapsed().as_secs_f64());
        response.map(|body| {
            let body = body.inspect_frame(move |frame| {
                self.count(frame.data_ref().map_or(0, |data| data.len()))
            });
            Body::new(body.inspect_err(move |_| _ = app.metrics.cut_short.inc()))
        })
    }

    fn count(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.app.metrics.sent.inc_by(bytes as u64);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let known = ["GET", "HEAD", "PUT", "POST", "PATCH", "DELETE", "OPTIONS"];
        let method = known.into_iter().find(|name| self.method == *name).unwrap_or("other");
        let route = std::mem::take(&mut self.route);
        self.app
            .metrics
            .requests
            .get_or_create(&Labels { method, route, status: self.status })
            .inc();
        self.app.metrics.in_flight.dec();
        // The query is left out, as it may hold a link's signature.
        tracing::info!(
            target: "access",
            peer = self.peer.map(tracing::field::display),
            user = self.user,
            method = %self.method,
            path = &*DirectoryLink::redact(self.uri.path()),
            range = self.range.as_ref().and_then(|range| range.to_str().ok()),
            status = self.status,
            bytes = self.bytes,
            ms = self.started.elapsed().as_micros() as f64 / 1000.0,
        );
    }
}
