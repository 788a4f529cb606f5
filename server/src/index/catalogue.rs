//! The top of the file browser: its rows, which are kept for a while if they were slow to read,
//! and a search through all of them.

use super::PATIENCE;
use super::inventory::Inventory;
use super::request::PageRequest;
use super::row::{Row, Target};
use super::rows::{Page, Rows};
use super::tree::Tree;
use super::walk::Walk;
use crate::App;
use crate::problem::Refusal;
use baostream_blob::unblock;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A catalogue that took so long to read, as a bucket's may, is kept for a while.
const SLOW: Duration = Duration::from_secs(2);
const KEPT: Duration = Duration::from_secs(60);

/// One page is made at a time, which bounds their memory. It holds the catalogue that is kept.
#[derive(Default)]
pub(crate) struct IndexPages {
    pub turn: tokio::sync::Mutex<Option<(Instant, Arc<Catalogue>)>>,
    is_outdated: AtomicBool,
}

impl IndexPages {
    /// Call this after a removal, so that the next page does not show what has gone.
    pub fn forget(&self) {
        self.is_outdated.store(true, Ordering::Relaxed);
    }
}

pub(crate) struct Catalogue {
    rows: Vec<Row>,
    is_partial: bool,
}

/// The top's rows or, with a search, whatever matches at any depth.
pub(super) async fn page(app: &App, asked: &PageRequest) -> Result<Page, Refusal> {
    let mut kept = app.index_pages.turn.lock().await;
    if app.index_pages.is_outdated.swap(false, Ordering::Relaxed) {
        *kept = None;
    }
    let catalogue = match &*kept {
        Some((made, catalogue)) if made.elapsed() < KEPT => catalogue.clone(),
        _ => {
            *kept = None;
            let started = Instant::now();
            let catalogue = Arc::new(Catalogue::read(app).await?);
            if started.elapsed() > SLOW {
                *kept = Some((Instant::now(), catalogue.clone()));
            }
            catalogue
        }
    };
    let mut rows = Rows::new(asked);
    rows.is_partial = catalogue.is_partial;
    if rows.is_search() {
        rows = catalogue.search_folders(app, rows).await;
    }
    let page = unblock(move || {
        for row in &catalogue.rows {
            rows.add(row.clone());
        }
        rows.into_page()
    });
    Ok(page.await)
}

impl Catalogue {
    async fn read(app: &App) -> Result<Self, Refusal> {
        let inventory = Inventory::read(app).await?;
        let is_partial = inventory.is_partial;
        Ok(Self { rows: unblock(move || inventory.into_rows()).await, is_partial })
    }

    async fn search_folders(&self, app: &App, mut rows: Rows) -> Rows {
        let deadline = Instant::now() + PATIENCE;
        for row in &self.rows {
            let tree = match &row.target {
                Target::Folder { tree, .. } => tree.clone(),
                Target::Feed { feed, .. } if feed.is_directory() => Arc::new(Tree::of_feed(feed)),
                _ => continue,
            };
            if Instant::now() >= deadline {
                rows.is_partial = true;
                break;
            }
            if let Ok(directory) = app.directory(tree.hash).await {
                rows = Walk::below(row, tree).run(&directory, rows, deadline).await;
            }
        }
        rows
    }
}
