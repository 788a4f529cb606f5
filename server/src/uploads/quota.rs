//! Holds each uploader to a quota.
//!
//! Counting what an uploader has in the store takes long. So the server adds up what it has let in
//! since the last count, and counts again only before it would refuse, or after a while.

use crate::App;
use crate::content::header_list;
use crate::problem::Refusal;
use axum::http::{StatusCode, request::Parts};
use baostream_blob::resumable::{Upload, UploadId};
use baostream_blob::{Error, Terms, Uploader, Uploads};
use baostream_encoding::Hash;
use baostream_protocol::UPLOAD_LENGTH;
use bytesize::ByteSize;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A count serves for this long. Other servers of the same store may be taking uploads too.
const FRESH: Duration = Duration::from_mins(10);
/// An upload that has taken no bytes for this long gives way to one that would not fit beside it.
const IDLE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<String, Arc<Account>>>);

/// One writer's quota.
struct Quota<'a> {
    bytes: u64,
    writer: &'a str,
    uploads: &'a dyn Uploads,
    account: Arc<Account>,
}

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
    /// Makes room for an upload in its sender's quota, or refuses it.
    pub(crate) async fn reserve(
        &self,
        terms: &Terms,
        asking: Asking<'_>,
    ) -> Result<Reserved, Refusal> {
        let Some(quota) = self.quota_of(terms) else { return Ok(Reserved::default()) };
        let account = &quota.account;
        let mut counted = account.counted.lock().await;
        let fits = || Ok::<_, Refusal>(account.tally().with(asking)? <= quota.bytes);
        if !fits()? || is_stale(*counted) {
            quota.count().await?;
            *counted = Some(Instant::now());
        }
        if !fits()? {
            quota.discard_abandoned(asking).await?;
        }
        if !fits()? {
            let wanted = account.tally().with(asking)?;
            return Err(quota.refusal(wanted));
        }
        match asking {
            Asking::Body(size) => {
                let size = size.unwrap_or(0);
                account.tally().under_way += size;
                return Ok(Reserved(Some((account.clone(), size))));
            }
            Asking::Resumable(id, upload) => _ = account.tally().unfinished.insert(id, upload.len),
            Asking::Whether(_) => {}
        }
        Ok(Reserved::default())
    }

    /// Refuses holds or names for blobs that are here, if those would take their sender past its
    /// quota. It may always renew what it has.
    pub(crate) async fn check_holding(&self, terms: &Terms, blobs: &[Hash]) -> Result<(), Refusal> {
        if terms.is_member {
            return Ok(());
        }
        let Some(quota) = self.quota_of(terms) else { return Ok(()) };
        let mut most = 0u64;
        let theirs = quota.uploads.with_terms(terms.clone());
        for hash in blobs {
            if !theirs.still_keeps(*hash).await? {
                most = most.saturating_add(self.most_room_of(*hash).await);
            }
        }
        let account = &quota.account;
        let mut counted = account.counted.lock().await;
        let with = |bytes| account.tally().with(Asking::Body(Some(bytes)));
        if most > 0 && (with(most)? > quota.bytes || is_stale(*counted)) {
            let before = quota.count().await?;
            *counted = Some(Instant::now());
            let wanted = Uploader { wanted: blobs.to_vec(), ..quota.uploader() };
            most = quota.uploads.room_of(wanted).await?.bytes.saturating_sub(before);
            if most > 0 && with(most)? > quota.bytes {
                return Err(quota.refusal(with(most)?));
            }
        }
        account.tally().stored += most;
        Ok(())
    }

    /// Nothing for a blob that is not here.
    async fn most_room_of(&self, hash: Hash) -> u64 {
        let Ok(blob) = self.options.source.open(hash).await else { return 0 };
        // What a folder's files take is not known without a count, which this brings about.
        let is_directory = blob.is_directory().await.unwrap_or(false);
        if is_directory { u64::MAX } else { blob.verified_len().get() }
    }

    /// Admins have no quota.
    fn quota_of<'a>(&'a self, terms: &'a Terms) -> Option<Quota<'a>> {
        let bytes = self.options.limits.uploader_bytes?;
        let writer = terms.writer()?;
        let uploads = self.options.uploads.as_deref()?;
        Some(Quota { bytes, writer, uploads, account: self.quotas.account(writer) })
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
        if terms.is_member
            && let Some(quota) = self.quota_of(terms)
        {
            quota.account.tally().members.extend(blobs);
        }
    }
}

fn is_stale(counted: Option<Instant>) -> bool {
    counted.is_none_or(|at| at.elapsed() > FRESH)
}

impl Quotas {
    fn account(&self, writer: &str) -> Arc<Account> {
        let mut accounts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        accounts.entry(writer.to_owned()).or_default().clone()
    }
}

impl Quota<'_> {
    /// Returns what the store has. What ends meanwhile may count twice until the next time, but is
    /// never missed.
    async fn count(&self) -> Result<u64, Error> {
        let account = &self.account;
        for id in self.unfinished() {
            if self.open_upload(id).await?.is_none() {
                account.tally().unfinished.remove(&id);
            }
        }
        let before = account.tally().stored;
        let uploader = self.uploader();
        let members = uploader.members.clone();
        let room = self.uploads.room_of(uploader).await?;
        let mut tally = account.tally();
        tally.stored = room.bytes + (tally.stored - before);
        for member in &members {
            tally.members.remove(member);
        }
        tally.members.extend(room.loose);
        Ok(room.bytes)
    }

    /// Gives up the writer's other uploads that nobody is adding to, since it cannot remove them.
    async fn discard_abandoned(&self, asking: Asking<'_>) -> Result<(), Error> {
        for id in self.unfinished() {
            let is_asking = matches!(asking, Asking::Resumable(own, _) if own == id);
            let upload = self.open_upload(id).await?;
            if !is_asking && upload.is_some_and(|it| it.touched.elapsed().is_ok_and(|it| it > IDLE))
            {
                self.uploads.resumable().remove_upload(id).await?;
                self.account.tally().unfinished.remove(&id);
            }
        }
        Ok(())
    }

    fn unfinished(&self) -> Vec<UploadId> {
        self.account.tally().unfinished.keys().copied().collect()
    }

    async fn open_upload(&self, id: UploadId) -> Result<Option<Upload>, Error> {
        match self.uploads.resumable().find_upload(id).await {
            Ok(upload) => Ok(Some(upload).filter(Upload::is_open)),
            Err(Error::NoUpload) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn uploader(&self) -> Uploader {
        let members = self.account.tally().members.iter().copied().collect();
        Uploader { name: self.writer.to_owned(), wanted: Vec::new(), members }
    }

    fn refusal(&self, wanted: u64) -> Refusal {
        let mut detail = format!(
            "{} would have {} here, and the quota is {}; delete uploads and names that are no \
             longer needed, or ask an admin",
            self.writer,
            ByteSize(wanted),
            ByteSize(self.bytes)
        );
        let tally = self.account.tally();
        if !tally.unfinished.is_empty() {
            detail +=
                ". Uploads that are under way count too; if one was cut, try again in 10 seconds";
        }
        if !tally.members.is_empty() {
            detail += ". The files of a folder that was not finished count until `store gc` runs";
        }
        Refusal::new(StatusCode::INSUFFICIENT_STORAGE, detail)
    }
}

impl Account {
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
