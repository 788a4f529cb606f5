//! The table of routes, and what all of them share.

use crate::problem::{Answer, Refusal};
use crate::uploads::{self, tus};
use crate::{App, State, batch, blobs, feeds, front, index, memory, mount, names, observe, web};
use axum::Router;
use axum::extract::{FromRequest, Path, Request, rejection::PathRejection};
use axum::handler::HandlerWithoutStateExt;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, get_service, post};
use std::{convert::Infallible, sync::Arc};
use tower::util::MapResponseLayer;
use tower_http::services::ServeDir;

/// A route's parameters. Handlers unwrap them, so that a failure is a problem too.
pub(crate) type Segments<T> = Result<Path<T>, PathRejection>;

/// A request without its body. axum's own `Parts` would be a copy of that.
pub(crate) struct Head(pub Parts);

impl<S: Sync> FromRequest<S> for Head {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request.into_parts().0))
    }
}

const OPENAPI: &str = include_str!("../openapi.json");

type Routes = Vec<(&'static str, MethodRouter<Arc<App>>)>;

/// The routes of content, which any origin may read.
fn content() -> Routes {
    vec![
        (blobs::SLICE_ROUTE, get(blobs::slice)),
        (
            blobs::BLOB_ROUTE,
            get(blobs::blob).put(uploads::put).post(uploads::keep).delete(uploads::delete),
        ),
        (blobs::NAMED_ROUTE, get(blobs::named).delete(uploads::delete)),
        ("/dirs/{hash}", get(index::folder::top)),
        ("/dirs/{hash}/", get(index::folder::top)),
        ("/dirs/{hash}/{*path}", get(blobs::member)),
        ("/.well-known/rasl/{cid}", get(blobs::rasl)),
        (
            "/feeds/{name}",
            get(feeds::get)
                .put(feeds::write::put)
                .patch(feeds::write::append)
                .delete(feeds::write::delete),
        ),
        ("/feeds/{name}/", get(index::feed::page)),
        ("/feeds/{name}/{*path}", get(feeds::member)),
        ("/batch/get", post(batch::get)),
    ]
}

fn service(app: &Arc<App>) -> Routes {
    vec![
        ("/", get(index::page).route_layer(from_fn_with_state(app.clone(), memory::reserve))),
        ("/index.js", get(index::script)),
        ("/blobs", post(uploads::post)),
        ("/uploads", of_tus(post(tus::create))),
        (
            "/uploads/{id}",
            of_tus(post(tus::post).head(tus::head).patch(tus::patch).delete(tus::delete)),
        ),
        ("/batch/absent", post(batch::absent)),
        ("/batch/keep", post(batch::keep)),
        ("/batch/put", post(batch::put)),
        ("/names", get(names::list).route_layer(from_fn_with_state(app.clone(), memory::reserve))),
        ("/names/{*name}", get(names::get).put(names::put).delete(names::delete)),
        ("/feeds", get(feeds::list)),
        ("/healthz", get(health)),
        ("/metrics", get(observe::metrics)),
        ("/openapi.json", get(openapi)),
    ]
}

fn of_tus(route: MethodRouter<Arc<App>>) -> MethodRouter<Arc<App>> {
    route.options(tus::options).layer(MapResponseLayer::new(tus::stamp))
}

pub(crate) fn router(app: Arc<App>) -> Router {
    let with_cors = |(path, route): (&'static str, MethodRouter<Arc<App>>)| {
        (path, route.options(preflight).layer(MapResponseLayer::new(allow_any_origin)))
    };
    let routes: Routes = match app.options.for_player {
        true => content(),
        false => content().into_iter().map(with_cors).chain(service(&app)).collect(),
    };
    let mut router =
        routes.into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route));
    if !app.options.for_player {
        // Most examples of tus end its URL with a slash.
        router = router.route("/uploads/", of_tus(post(tus::create)));
    }
    if let Some(folder) = &app.options.web
        && web::check(folder, &app.options.withheld).is_ok()
    {
        let files = ServeDir::new(folder)
            .append_index_html_on_directories(true)
            .fallback(no_route.into_service());
        let files = get_service(files)
            .route_layer(from_fn_with_state(Arc::from(folder.as_path()), web::guard))
            .route_layer(from_fn_with_state(app.clone(), memory::reserve));
        router =
            router.route("/web", get(web::add_slash)).nest_service("/web/", files.with_state(()));
    }
    let router = (router.fallback(no_route))
        .method_not_allowed_fallback(async || {
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route does not accept this HTTP method",
            )
        })
        .layer(from_fn_with_state(app.clone(), front::around_route))
        .with_state(app.clone());
    mount::around(router, &app.options.prefix)
}

pub(crate) async fn no_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such route; blobs are under /blobs/{hash}")
}

/// Errors get these too, or a page could not tell a 404 from a dead host.
pub(crate) fn allow_any_origin(mut response: Response) -> Response {
    let exposed = "accept-ranges, content-range, content-encoding, etag, retry-after";
    response
        .headers_mut()
        .insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
        .headers_mut()
        .insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(exposed));
    response
}

async fn preflight() -> impl IntoResponse {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"),
        (header::ACCESS_CONTROL_MAX_AGE, "86400"),
    ];
    (StatusCode::NO_CONTENT, headers)
}

/// Open to all, so that a load balancer needs no token.
async fn health(app: State) -> Answer {
    app.options.source.check().await?;
    Ok(([(header::CACHE_CONTROL, "no-store")], "ok\n").into_response())
}

async fn openapi(app: State, request: Parts) -> Answer {
    app.options.check_read(&request, None)?;
    Ok(([(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")], OPENAPI)
        .into_response())
}

#[cfg(test)]
mod tests {
    use super::*;
    use axum::body::Body;
    use std::collections::BTreeSet;
    use tower::ServiceExt;

    #[tokio::test]
    async fn the_openapi_description_has_exactly_the_routes_and_their_methods() {
        let description: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let described = description["paths"].as_object().unwrap();
        let server = crate::Server::new(Arc::new(baostream_store::Files::new()));
        let app = Arc::new(App::new(server));
        let routed =
            content().into_iter().chain(service(&app)).map(|(path, _)| path.replace('*', ""));
        // One route serves a blob, its outboard and its pack.
        let beside = ["/blobs/{hash}.obao".into(), "/blobs/{hash}.pack".into()];
        let routed: BTreeSet<_> = routed.chain(beside).collect();
        assert_eq!(described.keys().cloned().collect::<BTreeSet<_>>(), routed);

        let router = router(app);
        for (path, operations) in described {
            for method in ["get", "head", "put", "post", "delete", "patch"] {
                let uri = path.replace("{hash}", &"0".repeat(64)).replace(['{', '}'], "");
                let request = Request::builder().method(method.to_uppercase().as_str()).uri(uri);
                let status = router
                    .clone()
                    .oneshot(request.body(Body::empty()).unwrap())
                    .await
                    .unwrap()
                    .status();
                match operations.get(method) {
                    Some(operation) => assert!(
                        operation["responses"].get(status.as_str()).is_some(),
                        "{method} {path}: {status}"
                    ),
                    None if path.contains("}.") => assert!(status.is_client_error()),
                    None => assert_eq!(status, 405, "{method} {path}"),
                }
            }
        }
    }
}
