//! The HTML of the server's pages. Names and queries go in only as escaped text.

mod feed;
mod folder;
mod list;
mod row;

pub(super) use feed::feed;
pub(super) use folder::{folder, top};

use super::site::Site;
use axum::http::{HeaderName, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, PreEscaped, html};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub(super) const HEADERS: [(HeaderName, &str); 5] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::VARY, "accept"),
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // The page's address may hold a signed link.
    (header::REFERRER_POLICY, "no-referrer"),
];

pub(super) fn page(site: &Site, title: &str, content: &Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · baostream" }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("../index.css"))) }
                @if !site.is_gateway { script src={ (site.root) "index.js" } defer {} }
            }
            body { (content) }
        }
    };
    (HEADERS, Html(page.into_string())).into_response()
}

/// Sends a browser to the page at `route`.
pub(super) fn redirect(site: &Site, route: &str) -> Response {
    (HEADERS, Redirect::temporary(&site.link(route))).into_response()
}

/// `/index.js`
pub(crate) async fn script() -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "text/javascript"), (header::CACHE_CONTROL, "no-cache")],
        include_str!("../index.js"),
    )
}

/// A page above this one.
struct Step {
    name: String,
    link: String,
}

impl Step {
    /// The index, if the visitor may have one.
    fn home(site: &Site) -> Option<Self> {
        Some(Self { name: "All files".into(), link: site.home()?.into() })
    }
}

fn trail(steps: &[Step]) -> Markup {
    html! {
        nav.trail aria-label="Folders above" {
            @if steps.is_empty() { span { "baostream" } }
            @for step in steps { a href=(step.link) { bdi { (step.name) } } }
        }
    }
}

/// It says what a command checks the bytes `against`.
fn footer(site: &Site, against: &str) -> Markup {
    html! {
        footer {
            "A link trusts this server. A command checks every byte against " (against)
            @if site.has_player { ", and so does the " a href={ (site.root) "web/" } { "player" } }
            "."
            span role="status" {}
        }
    }
}
