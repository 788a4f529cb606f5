//! The top of the file browser. A source lists its blobs by hash, so all of them are read,
//! and those that lie in a folder are left to that folder's page.

use super::rows::{Kind, MAX_ROWS, Row, Rows, Search};
use crate::App;
use crate::problem::Refusal;
use baostream_blob::{Listing, unblock};
use baostream_encoding::Hash;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How many blobs are asked for at a time.
const BATCH: usize = 1000;
/// Reading the list stops after this time, and so do reading its folders and a search.
const PATIENCE: Duration = Duration::from_secs(5);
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
pub(super) async fn rows(app: &App, search: Option<Search>) -> Result<Rows, Refusal> {
    let mut kept = app.index_pages.turn.lock().await;
    if app.index_pages.is_outdated.swap(false, Ordering::Relaxed) {
        *kept = None;
    }
    let catalogue = match &*kept {
        Some((made, catalogue)) if made.elapsed() < KEPT => catalogue.clone(),
        _ => {
            let started = Instant::now();
            let catalogue = Arc::new(Catalogue::read(app).await?);
            *kept = (started.elapsed() > SLOW).then(|| (Instant::now(), catalogue.clone()));
            catalogue
        }
    };
    let goes_down = search.is_some();
    let started = Instant::now();
    let mut rows = Rows::new(search);
    rows.is_partial = catalogue.is_partial;
    for row in catalogue.rows.iter().filter(|row| goes_down && row.is_folder()) {
        if started.elapsed() > PATIENCE {
            rows.is_partial = true;
            break;
        }
        let Some(hash) = row.hash else { continue };
        let Ok(directory) = app.directory(hash).await else { continue };
        rows = rows.with_folder(hash, &directory, "", &format!("{}/", row.title())).await;
    }
    Ok(unblock(move || {
        catalogue.rows.iter().for_each(|row| rows.add(row.clone()));
        rows.sorted()
    })
    .await)
}

impl Catalogue {
    async fn read(app: &App) -> Result<Self, Refusal> {
        let source = &app.options.source;
        let started = Instant::now();
        let mut after = None;
        let mut blobs: HashMap<Hash, Named> = HashMap::new();
        let mut is_partial = loop {
            let batch = source.list(after, BATCH).await?;
            let is_last = batch.len() < BATCH;
            after = batch.last().map(|blob| blob.hash);
            blobs.extend(batch.into_iter().map(|blob| (blob.hash, Named::new(blob))));
            if is_last || blobs.len() >= MAX_ROWS || started.elapsed() > PATIENCE {
                break !is_last;
            }
        };
        for (name, blob) in source.list_names(None, MAX_ROWS).await? {
            blobs.entry(blob.hash).or_insert_with(|| Named::new(blob)).given.push(name);
        }

        let directories = blobs.values().filter(|named| named.blob.is_directory);
        let directories = Vec::from_iter(directories.map(|named| named.blob.hash));
        let started = Instant::now();
        let mut sizes = HashMap::new();
        for hash in directories {
            if started.elapsed() > PATIENCE {
                is_partial = true;
                break;
            }
            // One that cannot be read is still listed, and its own page says why.
            let Ok(directory) = app.directory(hash).await else { continue };
            let size = sizes.entry(hash).or_insert(0u64);
            for number in directory.pages_under("") {
                let Ok(page) = directory.page(number).await else { break };
                for member in page.members() {
                    *size = size.saturating_add(member.size.unverified());
                    blobs.entry(member.hash).and_modify(|named| named.is_member = true);
                }
            }
        }
        let rows = unblock(move || blobs.into_values().flat_map(|it| it.rows(&sizes)).collect());
        Ok(Self { rows: rows.await, is_partial })
    }
}

/// A blob, and the names that a store has been given for it.
struct Named {
    blob: Listing,
    given: Vec<String>,
    is_member: bool,
}

impl Named {
    fn new(blob: Listing) -> Self {
        Self { blob, given: Vec::new(), is_member: false }
    }

    /// One for each name. A name that a member has from its folder has a slash, and gets none.
    fn rows(self, folder_sizes: &HashMap<Hash, u64>) -> Vec<Row> {
        let Listing { hash, len, name, other_names, is_directory, .. } = self.blob;
        let own =
            name.iter().chain(&other_names).filter(|it| !(self.is_member && it.contains('/')));
        let mut names: BTreeSet<String> = own.cloned().chain(self.given).collect();
        if names.is_empty() && !self.is_member {
            names.insert(String::new());
        }
        let row = |shown: String| {
            // A store's name, such as `latest`, may not say what kind of file it is.
            let file_name = name.clone().filter(|_| !shown.contains('.')).unwrap_or(shown.clone());
            let (kind, size) = match is_directory {
                true => (Kind::Folder, folder_sizes.get(&hash).copied()),
                false => (Kind::File, Some(len.get())),
            };
            let (within, path) =
                if is_directory { (Some(hash), "".into()) } else { (None, file_name) };
            Row { name: shown, kind, size, hash: Some(hash), within, path }
        };
        names.into_iter().map(row).collect()
    }
}
