//! The top page, and the page of a folder.

use super::{Step, feed, footer, list, page, row, trail};
use crate::index::request::PageRequest;
use crate::index::row::{Added, Row, Target};
use crate::index::rows::Page;
use crate::index::site::Site;
use crate::index::tree::Tree;
use axum::response::Response;
use maud::html;
use std::sync::Arc;

pub(in crate::index) fn top(site: &Site, rows: &Page, asked: &PageRequest) -> Response {
    let title = "All files";
    let content = html! {
        header {
            (trail(&[]))
            h1 { (title) }
        }
        main { (list::searchable(site, rows, asked, None)) }
        (footer(site, "the hash or the signer"))
    };
    page(site, title, &content)
}

/// `path` is empty or ends in `/`.
pub(in crate::index) fn folder(
    site: &Site,
    tree: Arc<Tree>,
    path: &str,
    rows: &Page,
    asked: &PageRequest,
) -> Response {
    let mut above = Vec::from_iter(Step::home(site));
    let mut here = Step { name: tree.title(), link: site.link(&tree.page_route("")) };
    for (name, (slash, _)) in path.split('/').zip(path.match_indices('/')) {
        above.push(here);
        here = Step { name: name.into(), link: site.link(&tree.page_route(&path[..=slash])) };
    }
    let target = Target::Folder { tree, path: path.into() };
    let folder = Row { name: here.name, target, size: None, added: Added::default() };
    let content = html! {
        header {
            (trail(&above))
            h1 { bdi { (folder.name) } }
            (row::copy_buttons(site, &folder))
        }
        main {
            @if let Some(feed) = folder.feed() { (feed::warnings(feed)) }
            (list::searchable(site, rows, asked, above.last()))
        }
        (footer(site, if folder.feed().is_some() { "the signer" } else { "the hash" }))
    };
    page(site, &folder.name, &content)
}
