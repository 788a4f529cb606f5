//! Holds each uploader to a quota.
//!
//! Counting what an uploader has in the store takes long. So the server adds up what it has let in
//! since the last count, and counts again only before it would refuse, or after a while.

use crate::App;
use crate::content::header_list;
use crate::problem::Refusal;
use axum::http::{StatusCode, request::Parts};
use baostream_blob::resumable::{Upload, UploadId};
use baostream_blob::{Error, Terms, Uploads};
use baostream_encoding::Hash;
use baostream_protocol::UPLOAD_LENGTH;
use bytesize::ByteSize;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A count serves for this long. Other servers of the same store may be taking uploads too.
const FRESH: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<String, Arc<Account>>>);

#[derive(Default)]
struct Account {
    /// When the store was last counted. Whoever holds this may count it, or let an upload in.
    counted: tokio::sync::Mutex<Option<Instant>>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// What the store had at the last count, and what has been let in since.
    stored: u64,
    under_way: u64,
    /// The resumable uploads that may be open, with their lengths.
    unfinished: HashMap<UploadId, u64>,
    /// Files of folders. The store knows whose they are only once their directory has come.
    members: HashSet<Hash>,
}

/// What asks for room.
#[derive(Clone, Copy)]
pub(crate) enum Asking<'a> {
    /// One request's body, with its size if that is known.
    Body(Option<u64>),
    Resumable(UploadId, &'a Upload),
    /// Only whether so many bytes would fit, of which the unfinished uploads may be a part.
    Whether(u64),
}

/// The room of a body that is under way.
#[derive(Default)]
pub(crate) struct Reserved(Option<(Arc<Account>, u64)>);

impl App {
    /// Makes room for an upload in its sender's quota, or refuses it. Admins have no quota.
    pub(crate) async fn reserve(
        &self,
        terms: &Terms,
        asking: Asking<'_>,
    ) -> Result<Reserved, Refusal> {
        let (Some(quota), Some(writer), Some(uploads)) =
            (self.options.limits.uploader_bytes, terms.writer(), &self.options.uploads)
        else {
            return Ok(Reserved::default());
        };
        let account = self.quotas.account(writer);
        let mut counted = account.counted.lock().await;
        let fits = || Ok::<_, Refusal>(account.tally().with(asking)? <= quota);
        if !fits()? || counted.is_none_or(|at| at.elapsed() > FRESH) {
            account.count(&**uploads, writer).await?;
            *counted = Some(Instant::now());
        }
        if !fits()? {
            let tally = account.tally();
            let mut detail = format!(
                "{writer} would have {} here, and the quota is {}; delete uploads and names that \
                 are no longer needed, or ask an admin",
                ByteSize(tally.with(asking)?),
                ByteSize(quota)
            );
            if !tally.unfinished.is_empty() || !tally.members.is_empty() {
                detail +=
                    ". Pushes that did not finish count too, until they expire and `store gc` runs";
            }
            return Err(Refusal::new(StatusCode::INSUFFICIENT_STORAGE, detail));
        }
        match asking {
            Asking::Body(size) => {
                let size = size.unwrap_or(0);
                account.tally().under_way += size;
                return Ok(Reserved(Some((account.clone(), size))));
            }
            Asking::Resumable(id, upload) => {
                account.tally().unfinished.insert(id, upload.len);
            }
            Asking::Whether(_) => {}
        }
        Ok(Reserved::default())
    }

    /// Refuses a request whose `Upload-Length` says that more is to come than there is room for.
    pub(crate) async fn check_room(&self, terms: &Terms, request: &Parts) -> Result<(), Refusal> {
        match header_list(request, UPLOAD_LENGTH).map(|text| text.parse()) {
            Some(Ok(size)) => self.reserve(terms, Asking::Whether(size)).await.map(drop),
            _ => Ok(()),
        }
    }

    /// Notes that these blobs have been stored on `terms`.
    pub(crate) fn note_stored(&self, terms: &Terms, blobs: impl IntoIterator<Item = Hash>) {
        if self.options.limits.uploader_bytes.is_some()
            && terms.is_member
            && let Some(writer) = terms.writer()
        {
            self.quotas.account(writer).tally().members.extend(blobs);
        }
    }
}

impl Quotas {
    fn account(&self, writer: &str) -> Arc<Account> {
        let mut accounts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        accounts.entry(writer.to_owned()).or_default().clone()
    }
}

impl Account {
    /// What ends while this runs may count twice until the next time, but is never missed.
    async fn count(&self, uploads: &dyn Uploads, writer: &str) -> Result<(), Error> {
        let unfinished = Vec::from_iter(self.tally().unfinished.keys().copied());
        for id in unfinished {
            match uploads.resumable().find_upload(id).await {
                Ok(upload) if upload.is_open() => {}
                Ok(_) | Err(Error::NoUpload) => _ = self.tally().unfinished.remove(&id),
                Err(error) => return Err(error),
            }
        }
        let before = self.tally().stored;
        let members = Vec::from_iter(self.tally().members.iter().copied());
        let room = uploads.room_of(writer, members.clone()).await?;
        let mut tally = self.tally();
        tally.stored = room.bytes + (tally.stored - before);
        for member in &members {
            tally.members.remove(member);
        }
        tally.members.extend(room.loose);
        Ok(())
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tally {
    /// What the uploader would take, if it got what it is `asking`.
    fn with(&self, asking: Asking) -> Result<u64, Refusal> {
        let more = match asking {
            Asking::Body(Some(size)) => size,
            Asking::Body(None) => {
                let detail = "this server has quotas, so an upload needs a Content-Length";
                return Err(Refusal::new(StatusCode::LENGTH_REQUIRED, detail));
            }
            Asking::Resumable(id, _) if self.unfinished.contains_key(&id) => 0,
            Asking::Resumable(_, upload) => upload.len,
            Asking::Whether(size) => size.saturating_sub(self.unfinished_bytes()),
        };
        Ok((self.stored + self.under_way + self.unfinished_bytes()).saturating_add(more))
    }

    fn unfinished_bytes(&self) -> u64 {
        self.unfinished.values().sum()
    }
}

/// One that has failed counts too, until the next count.
impl Drop for Reserved {
    fn drop(&mut self) {
        if let Some((account, size)) = &self.0 {
            let mut tally = account.tally();
            tally.under_way -= size;
            tally.stored += size;
        }
    }
}
