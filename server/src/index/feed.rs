//! The page of a feed: what it names now, and what it has named.

use super::request::{PageRequest, is_browser};
use super::row::{Added, Row, Target};
use super::rows::{Page, Paging};
use super::site::Site;
use super::summary::Summary;
use super::tree::Tree;
use super::{PATIENCE, folder, view};
use crate::feeds::{no_feed, parse_name};
use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::{App, State};
use axum::http::{StatusCode, request::Parts};
use axum::response::Response;
use baostream_blob::{Error, unblock};
use baostream_protocol::{Feed, FeedName, feed_path};
use futures_util::future::join_all;
use std::sync::Arc;
use std::time::Instant;

/// How many releases a page of the history has.
const RELEASES: usize = 20;
/// The pages go back no further, since each release that is passed over has its signature checked.
pub(super) const MAX_RELEASES: usize = 1000;

pub(super) struct FeedPage {
    pub feed: Feed,
    /// The feed as `/` has it.
    pub row: Row,
    pub files: Files,
    /// It is `None` if it cannot be read.
    pub history: Option<Releases>,
}

pub(super) enum Files {
    NotAFolder,
    Listed(Page),
    Unreadable,
}

/// One page of a feed's history, the newest first.
pub(super) struct Releases {
    pub releases: Vec<Release>,
    pub paging: Paging,
    pub total: usize,
    /// How many entries of this page are left out, as they are not rightly signed for this feed.
    pub unsound: usize,
}

pub(super) struct Release {
    pub feed: Feed,
    /// What it has named, by hash.
    pub row: Row,
    pub is_gone: bool,
}

/// `/feeds/{name}/`
pub(crate) async fn page(app: State, name: Segments<String>, request: Parts) -> Answer {
    app.options.check_read(&request, None)?;
    let name = parse_name(&name?)?;
    if !is_browser(&request.headers) {
        let detail = format!("this is a page for browsers; the feed is at /feeds/{name}");
        return Err(Refusal::new(StatusCode::NOT_FOUND, detail));
    }
    let asked = PageRequest::of(&request)?;
    let feed = app.feed(&name).await?.ok_or_else(|| no_feed(&name))?;
    let share = app.memory.for_response(u64::MAX).await?;
    let mut row = Row::of_feed(&feed);
    let mut files = Files::NotAFolder;
    if feed.is_directory() {
        files = Files::Unreadable;
        if let Ok(directory) = app.directory(feed.hash()).await {
            let deadline = Instant::now() + PATIENCE;
            if let Some(summary) = Summary::read(&directory, deadline, |_| {}).await {
                summary.describe(&mut row);
            }
            let tree = Arc::new(Tree::of_feed(&feed));
            files = Files::Listed(folder::rows(&app, tree, &directory, "", &asked).await);
        }
    }
    let history = releases(&app, &name, asked.history).await.ok();
    let page = FeedPage { feed, row, files, history };
    Ok(view::feed(&Site::new(&app, &request), &page, &asked).map(|body| share.cover(body)))
}

/// Sends a browser from the URL of a feed itself to its page.
pub(crate) fn instead_of_feed(app: &App, request: &Parts, name: &FeedName) -> Response {
    view::redirect(&Site::new(app, request), &feed_path(name, ""))
}

/// The page of the folder at `path` of the directory that `feed` names.
pub(crate) async fn inner_folder(app: &App, request: &Parts, feed: &Feed, path: &str) -> Answer {
    let directory = app.directory(feed.hash()).await?;
    folder::page_in(app, request, Tree::of_feed(feed), &directory, path).await
}

async fn releases(app: &App, name: &FeedName, number: usize) -> Result<Releases, Refusal> {
    // A history may take as much memory as the rows of a page.
    let turn = app.index_pages.turn.lock().await;
    let history = app.options.source.feed_history(name).await?.unwrap_or_default();
    let (total, paging, entries) = unblock(move || {
        let total = history.statements().count();
        let paging = Paging::nearest(number, total.min(MAX_RELEASES), RELEASES);
        let entries = history.feeds().rev().skip(paging.rows_before(RELEASES)).take(RELEASES);
        (total, paging, Vec::from_iter(entries))
    })
    .await;
    drop(turn);
    let on_page = entries.len();
    let sound = entries.into_iter().flatten().filter(|feed| feed.name() == name);
    let releases = join_all(sound.map(|feed| Release::look_up(app, feed))).await;
    Ok(Releases { unsound: on_page - releases.len(), releases, paging, total })
}

impl Release {
    async fn look_up(app: &App, feed: Feed) -> Self {
        let hash = feed.hash();
        let opened = tokio::time::timeout(PATIENCE, app.options.source.open(hash)).await;
        let name = feed.file_name().to_owned();
        let (target, size) = if feed.is_directory() {
            let own_name = match &opened {
                Ok(Ok(blob)) => blob.name(),
                _ => None,
            };
            let tree = Arc::new(Tree::named(hash, own_name, Some(&name)));
            (Target::Folder { tree, path: String::new() }, None)
        } else {
            (Target::Blob { hash, file_name: name.clone() }, Some(feed.size().unverified()))
        };
        let row = Row { name, target, size, added: Added::at_signing(&feed) };
        Self { feed, row, is_gone: matches!(opened, Ok(Err(Error::NotFound(_)))) }
    }
}
