//! The HTML of the server's pages. Names and queries go in only as escaped text.

use super::rows::{Kind, Page, Row, short};
use super::{PAGE, PageRequest};
use crate::access::authority;
use crate::{App, mount};
use axum::http::{HeaderName, header, request::Parts};
use axum::response::{Html, IntoResponse, Response};
use baostream_encoding::Hash;
use baostream_protocol::{MediaType, member_path};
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

/// The server as the visitor knows it.
pub(super) struct Site {
    origin: String,
    /// The path of the index.
    root: String,
    /// The segment of the signed link that the visitor came by, with its slash, or nothing.
    signed: String,
    /// A gateway for a player has no index, and no script for its pages.
    is_gateway: bool,
    has_player: bool,
}

/// A folder of a directory. Its path is empty or ends in `/`.
pub(super) struct Place {
    pub hash: Hash,
    pub name: Option<String>,
    pub path: String,
}

impl Site {
    /// What goes into a shell command is left out or escaped, unless it has only the usual characters.
    pub fn new(app: &App, request: &Parts) -> Self {
        let is_plain = |text: &String| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:[]".contains(c))
        };
        let host = authority(request).map(|host| host.to_string()).filter(is_plain);
        let is_secure = app.options.has_tls()
            || request.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let scheme = if is_secure { "https" } else { "http" };
        let signed = request.extensions.get::<mount::Signed>().map(|signed| signed.0.clone());
        let signed = signed.map(|it| if is_plain(&it) { it + "/" } else { String::new() });
        let root = mount::root(request);
        let signed = signed.unwrap_or_default();
        Self {
            origin: format!("{scheme}://{}", host.as_deref().unwrap_or("localhost")),
            root: root.strip_suffix(&signed).unwrap_or(&root).replace('\'', "%27"),
            signed,
            is_gateway: app.options.for_player,
            has_player: app.options.web.is_some(),
        }
    }

    /// The index, if the visitor may have one.
    pub fn home(&self) -> Option<&str> {
        (!self.is_gateway && self.signed.is_empty()).then_some(&self.root)
    }

    pub fn link(&self, route: &str) -> String {
        format!("{}{}{route}", self.root, self.signed)
    }

    fn url(&self, route: &str) -> String {
        format!("{}{}", self.origin, self.link(route))
    }

    fn watch(&self, route: &str) -> String {
        let url = format!("../{}{route}", self.signed);
        format!("{}web/?{}", self.root, query([("url", url)]))
    }
}

pub(super) fn page(site: &Site, title: &str, content: &Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · baostream" }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("index.css"))) }
                @if !site.is_gateway { script src={ (site.root) "index.js" } defer {} }
            }
            body { (content) }
        }
    };
    (HEADERS, Html(page.into_string())).into_response()
}

/// The page of a folder, or with no `place` the top one.
pub(super) fn listing(
    site: &Site,
    place: Option<&Place>,
    rows: &Page,
    asked: &PageRequest,
) -> Response {
    let mut trail = Vec::new();
    trail.extend(site.home().map(|home| ("All files".to_owned(), home.to_owned())));
    if let Some(Place { hash, name, path }) = place {
        let name = name.clone().filter(|name| !name.is_empty());
        trail.push((name.unwrap_or(short(*hash)), site.link(&member_path(*hash, ""))));
        for (name, (slash, _)) in path.split('/').zip(path.match_indices('/')) {
            trail.push((name.into(), site.link(&member_path(*hash, &path[..=slash]))));
        }
    }
    let (title, here) = trail.pop().unwrap_or(("All files".into(), site.link("")));
    let is_search = !asked.q.trim().is_empty();
    let content = html! {
        header {
            nav.trail aria-label="Folders above" {
                @if trail.is_empty() { span { "baostream" } }
                @for (name, link) in &trail { a href=(link) { bdi { (name) } } }
            }
            h1 { bdi { (title) } }
            @if let Some(Place { hash, path, .. }) = place {
                (buttons(site, &title, &member_path(*hash, path), path.is_empty().then_some(*hash)))
            }
            form role="search" action=(here) {
                input type="search" name="q" value=(asked.q) aria-label="Search"
                    placeholder="Search by name or hash, at any depth";
                button { "Search" }
            }
        }
        main {
            p.count {
                (rows.total) " "
                @match (is_search, rows.total) {
                    (true, 1) => "match", (true, _) => "matches", (false, 1) => "item", _ => "items",
                }
                @if is_search { " · " a href=(here) { "Show all" } }
            }
            @if rows.is_partial {
                p.note { "There is more here than a page can go through, so this list is not complete." }
            }
            @if !site.has_player && rows.rows.iter().any(is_playable) {
                p.note {
                    "To watch verified in this browser, start the server with "
                    code { "--web web/dist" } ", which " code { "npm run build" } " makes in "
                    code { "web/" } ". Or give a video's link to " code { "baostream play" } "."
                }
            }
            ul {
                @if let Some((name, link)) = trail.last().filter(|_| !is_search) {
                    li.up { a.name href=(link) rel="up" { "Up to " bdi { (name) } } }
                }
                @for it in rows.rows { (row(site, it)) }
                @if rows.rows.is_empty() {
                    li.empty { @if is_search { "Nothing matches." } @else { "Nothing is here." } }
                }
            }
            (pager(rows, asked))
        }
        footer {
            "A link trusts this server. A command checks every byte against the hash"
            @if site.has_player { ", and so does the " a href={ (site.root) "web/" } { "player" } }
            "."
            span role="status" {}
        }
    };
    page(site, &title, &content)
}

fn row(site: &Site, row: &Row) -> Markup {
    let title = row.title();
    let route = row.route();
    html! {
        li.folder[row.is_folder()] {
            @match (&route, &row.kind) {
                (_, Kind::Symlink(target)) => span.name { bdi { (title) } " → " bdi { (target) } },
                (route, _) => a.name href=[route.as_ref().map(|it| site.link(it))] { bdi { (title) } },
            }
            span.kind { (kind(row)) }
            span.size title=[row.size.map(|size| format!("{size} bytes"))] {
                @if let Some(size) = row.size { (bytesize::ByteSize(size)) }
            }
            @if let Some(route) = &route {
                @if site.has_player && is_playable(row) {
                    a.button.watch href=(site.watch(route)) aria-label={ "Play " (title) ", verified" } { "Play verified" }
                }
                (buttons(site, &title, route, row.hash))
            }
        }
    }
}

/// The script shows them.
fn buttons(site: &Site, title: &str, route: &str, hash: Option<Hash>) -> Markup {
    let url = site.url(route);
    let command = format!("baostream get {}'{url}'", if route.ends_with('/') { "-r " } else { "" });
    let hash = hash.map(|hash| ("Hash", hash.to_string()));
    html! {
        span.copy hidden {
            span aria-hidden="true" { "Copy" }
            @for (label, text) in hash.into_iter().chain([("Link", url), ("Command", command)]) {
                button type="button" title=(text) aria-label={ "Copy " (label) " of " (title) } { (label) }
            }
        }
    }
}

fn pager(page: &Page, asked: &PageRequest) -> Markup {
    let link = |number: usize| {
        let search = (!asked.q.is_empty()).then(|| ("q", asked.q.clone()));
        let limit = (asked.limit != PAGE).then(|| ("limit", asked.limit.to_string()));
        format!(
            "?{}",
            query([search, limit, Some(("page", number.to_string()))].into_iter().flatten())
        )
    };
    let back = page.number > 1;
    let on = page.number < page.last;
    html! {
        @if page.last > 1 {
            nav.pager aria-label="Pages" {
                a.button href=[back.then(|| link(1))] { "First" }
                a.button href=[back.then(|| link(page.number - 1))] rel=[back.then_some("prev")] { "Previous" }
                span { "Page " (page.number) " of " (page.last) }
                a.button href=[on.then(|| link(page.number + 1))] rel=[on.then_some("next")] { "Next" }
                a.button href=[on.then(|| link(page.last))] { "Last" }
            }
        }
    }
}

fn query(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

const PLAYLIST: &str = "application/vnd.apple.mpegurl";

/// A playlist plays only in the directory that has its segments.
fn is_playable(row: &Row) -> bool {
    let media_type = MediaType::of_file(&row.path);
    let is_playlist = media_type.as_str() == PLAYLIST && row.within.is_some();
    row.kind == Kind::File && (media_type.is_playable() || is_playlist)
}

/// Such as "MP4 video".
fn kind(row: &Row) -> String {
    let extension = row.path.rsplit_once('.').map(|(_, extension)| extension);
    let is_usual = |it: &&str| (1..=5).contains(&it.len()) && it.chars().all(char::is_alphanumeric);
    let media_type = MediaType::of_file(&row.path).as_str();
    let class = match media_type.split_once('/') {
        _ if media_type == PLAYLIST => "playlist",
        Some((class, _)) if class != "application" => class,
        _ => "file",
    };
    match (&row.kind, extension.filter(is_usual)) {
        (Kind::Folder, _) => "Folder".into(),
        (Kind::Symlink(_), _) => "Symlink".into(),
        (Kind::File, Some(extension)) => format!("{} {class}", extension.to_uppercase()),
        (Kind::File, None) => "File".into(),
    }
}
