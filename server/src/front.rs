//! What every request passes through, and the short way to the routes that read a blob.
//!
//! Those are nearly all of a busy server's requests, and axum's router would take a seventh of
//! their time. So [`Front`] answers them itself, and hands the rest to the router. The router has
//! the same handlers, for an application that nests it, and for paths with a signed segment.

use crate::blobs::Read;
use crate::observe::Record;
use crate::{App, index, mount, routes};
use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use std::borrow::Cow;
use std::sync::Arc;
use tower::ServiceExt;

/// Answers the requests of the server's own connections.
pub(crate) struct Front {
    app: Arc<App>,
    router: Router,
}

impl Front {
    pub fn new(app: Arc<App>) -> Self {
        Self { router: routes::router(app.clone()), app }
    }

    pub async fn answer(&self, mut request: Request) -> Response {
        let prefix = &self.app.options.prefix;
        let read = match *request.method() {
            Method::GET | Method::HEAD => Read::of(prefix.strip(request.uri().path())),
            _ => None,
        };
        let Some(read) = read else {
            let Ok(response) = self.router.clone().oneshot(request).await;
            return response;
        };
        mount::enter(&mut request, prefix);
        let app = &self.app;
        let route = read.route();
        let answer = |request: Request| async move {
            let (head, _) = request.into_parts();
            let response = read.answer(app, &head).await.into_response();
            if app.options.for_player { response } else { routes::allow_any_origin(response) }
        };
        around(app, route.into(), request, answer).await
    }
}

/// The router's one layer. Each further one would cost a dozen allocations.
pub(crate) async fn around_route(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    let route = match request.extensions().get::<MatchedPath>() {
        Some(path) => path.as_str().to_owned().into(),
        None => "other".into(),
    };
    around(&app, route, request, |request| next.run(request)).await
}

/// Counts and logs a request to `route`, and words an error for a browser.
async fn around<F: Future<Output = Response>>(
    app: &Arc<App>,
    route: Cow<'static, str>,
    request: Request,
    answer: impl FnOnce(Request) -> F,
) -> Response {
    let record = Record::begin(app.clone(), route, &request);
    record.follow(index::for_browsers(app, request, answer).await)
}
