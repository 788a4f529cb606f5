//! Errors as pages that a person can read.

use super::site::Site;
use super::view;
use crate::App;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use baostream_protocol::Problem;
use maud::html;

/// Gives a browser a page in place of a problem's JSON, with the same status.
pub(crate) async fn for_browsers<F: Future<Output = Response>>(
    app: &App,
    request: Request,
    answer: impl FnOnce(Request) -> F,
) -> Response {
    if !super::is_browser(request.headers()) {
        return answer(request).await;
    }
    let (request, body) = request.into_parts();
    let site = Site::new(app, &request);
    let mut response = answer(Request::from_parts(request, body)).await;
    let Some(problem) = response.extensions_mut().remove::<Problem>() else { return response };
    let (title, advice) = explain(response.status()).unwrap_or((&problem.title, ""));
    let is_locked = response.status() == StatusCode::UNAUTHORIZED;
    let content = html! {
        main.problem {
            p.status { (problem.status) " " (problem.title) }
            h1 { (title) }
            p { (advice) }
            @if is_locked { pre { "baostream get --token-file FILE URL" } }
            p.detail { "The server says: " (problem.detail) "." }
            @if let Some(home) = site.home().filter(|_| !is_locked) { a.button href=(home) { "All files" } }
        }
    };
    let (mut head, _) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::CONTENT_TYPE);
    (head, view::page(&site, title, &content)).into_response()
}

/// What has happened in plain words, and what to do.
fn explain(status: StatusCode) -> Option<(&'static str, &'static str)> {
    Some(match status.as_u16() {
        400 => ("This address is malformed", "Check that all of it was copied."),
        401 => (
            "This server is private",
            "A browser needs a signed link: ask whoever runs the server for one. With a token, use the command line.",
        ),
        403 => ("Access is refused", "If you followed a signed link, ask for a new one."),
        404 => (
            "Nothing is here",
            "Check that all of the address was copied. The file may also have been removed.",
        ),
        503 => ("The server cannot answer now", "Try again in a moment."),
        500.. => ("The server has failed", "Tell whoever runs it. Its log has the cause."),
        _ => return None,
    })
}
