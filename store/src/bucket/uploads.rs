//! Unfinished uploads, as objects under `uploads/ID/`: parts, and a state that lists those
//! that count. The state changes only under a lease, so any replica can go on with any upload.
//!
//! A request's bytes also go to a temporary file. The request that brings the last of them adds
//! the earlier parts to its file, and stores that as any other upload is.

use super::Bucket;
use super::objects::{Serving, UPLOADS};
use crate::Error;
use crate::store::{backend::Backend, batch::Batch};
use async_trait::async_trait;
use baostream_blob::resumable::{Continuation, Resumable, Swept, Upload, UploadId};
use baostream_blob::unblock;
use baostream_encoding::WriteAt;
use baostream_files::local::in_place::Stamp;
use bytes::Bytes;
use futures_util::future::join;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::{env::temp_dir, fs::File, future::ready, ops::Range, sync::Arc, time::SystemTime};

/// A part ends with the step that reaches this, and so still fits one request to the bucket.
const PART: u64 = 7 << 20;
/// How many parts are read back at once.
const READ_AHEAD: usize = 4;
const STATE: &str = "state.json";

#[derive(Serialize, Deserialize)]
struct State {
    upload: Upload,
    /// In order. Each is the object whose name is its number.
    parts: Vec<Part>,
}

/// A random number, and the bytes of the upload that the part holds.
type Part = (u64, Range<u64>);

#[async_trait]
impl Resumable for Bucket {
    async fn create_upload(self: Arc<Self>, id: UploadId, upload: Upload) -> Result<Upload, Error> {
        let create = async {
            if let Some(open) = self.state(id).await?.filter(|it| it.upload.is_open()) {
                return Ok(open.upload);
            }
            self.delete_upload(id).await?;
            self.put_state(id, State { upload, parts: Vec::new() }).await
        };
        self.objects.exclusively(id, create).await
    }

    async fn find_upload(self: Arc<Self>, id: UploadId) -> Result<Upload, Error> {
        match self.state(id).await?.filter(|state| state.upload.is_live()) {
            Some(state) => Ok(state.upload),
            None => self.objects.check().await.and(Err(Error::NoUpload)),
        }
    }

    async fn continue_upload(
        self: Arc<Self>,
        id: UploadId,
        mut content: Continuation,
    ) -> Result<Upload, Error> {
        let spool = unblock(tempfile::tempfile).await.map_err(Error::at(&temp_dir()))?;
        let spool = Arc::new(spool);
        let first = content.offset;
        let mut unsaved = receive_part(&mut content, &spool).await?;
        while !content.has_ended() {
            let save = self.add_part(id, &spool, unsaved, true);
            let (saved, next) = join(save, receive_part(&mut content, &spool)).await;
            unsaved = saved.and(next)?;
        }
        let upload = match content.is_whole() {
            // Under the lease, a sender that asks again waits, and starts no second copy.
            true => {
                self.objects.exclusively(id, self.finish(id, spool, first..unsaved.start)).await?
            }
            false => self.add_part(id, &spool, unsaved, false).await?,
        };
        content.outcome(upload)
    }

    async fn remove_upload(self: Arc<Self>, id: UploadId) -> Result<(), Error> {
        self.objects.exclusively(id, self.delete_upload(id)).await
    }

    async fn sweep_uploads(self: Arc<Self>, dry_run: bool) -> Result<Swept, Error> {
        self.sweep_expired(dry_run).await
    }
}

impl Bucket {
    fn upload_key(&self, id: UploadId, name: impl ToString) -> Path {
        self.objects.key(UPLOADS, id).join(name.to_string())
    }

    /// A damaged one counts as none, so that its sender starts again.
    async fn state(&self, id: UploadId) -> Result<Option<State>, Error> {
        let bytes = self.objects.get(&self.upload_key(id, STATE)).await?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// Its state, if it ends at `offset`.
    async fn state_at(&self, id: UploadId, offset: u64) -> Result<State, Error> {
        let state = self.state(id).await?.ok_or(Error::NoUpload)?;
        state.upload.check_offset(offset).map(|()| state)
    }

    async fn put_state(&self, id: UploadId, state: State) -> Result<Upload, Error> {
        self.objects.put_json(&self.upload_key(id, STATE), &state).await.map(|()| state.upload)
    }

    async fn add_part(
        &self,
        id: UploadId,
        spool: &Arc<File>,
        range: Range<u64>,
        is_active: bool,
    ) -> Result<Upload, Error> {
        let number = fastrand::u64(..);
        let key = self.upload_key(id, number);
        if !range.is_empty() {
            let stamp = Stamp { len: range.end, ..Stamp::default() };
            let bytes =
                baostream_files::local::packs::pack_in_file(spool.clone(), stamp, temp_dir())
                    .bytes(range.clone());
            self.send(&key, range.end - range.start, bytes, Serving::Plain).await?;
        }
        let add = async {
            let State { upload, mut parts } = self.state_at(id, range.start).await?;
            parts.extend((!range.is_empty()).then_some((number, range.clone())));
            let upload =
                Upload { offset: range.end, touched: SystemTime::now(), is_active, ..upload };
            self.put_state(id, State { upload, parts }).await
        };
        let result = self.objects.exclusively(id, add).await;
        if let Err(Error::UploadOffset(_) | Error::NoUpload) = result {
            self.objects.delete(vec![key]).await?;
        }
        result
    }

    /// Stores the blob. `spool` has all of it from `saved.start` on, of which `saved` is in parts.
    async fn finish(
        self: &Arc<Self>,
        id: UploadId,
        spool: Arc<File>,
        saved: Range<u64>,
    ) -> Result<Upload, Error> {
        let State { upload, parts } = self.state_at(id, saved.end).await?;
        let earlier = parts.into_iter().take_while(|(_, range)| range.start < saved.start);
        let reads = Vec::from_iter(earlier.map(|part| self.read_part(id, part, &spool)));
        let read = stream::iter(reads).buffer_unordered(READ_AHEAD).try_collect::<()>().await;
        if let Err(Error::NoUpload) = read {
            self.delete_upload(id).await?;
        }
        read?;
        let batch = Batch::new(None, Arc::new(|_| {}), upload.terms.clone());
        let hash = move || batch.hash_spool(&spool, None).map(|item| (batch, item));
        let (mut batch, item) = unblock(hash).await.map_err(Error::at(&temp_dir()))?;
        let hash = batch.push_received(item, upload.expected)?.hash;
        self.clone().commit(batch).await?;
        let state = State { upload: upload.stored_as(hash), parts: Vec::new() };
        let upload = self.put_state(id, state).await?;
        if let Err(error) = self.delete_parts(id).await {
            tracing::warn!(%error, "cannot delete an upload's parts, which are left to expire");
        }
        Ok(upload)
    }

    /// It is [`Error::NoUpload`] if the part is lost.
    async fn read_part(&self, id: UploadId, part: Part, spool: &Arc<File>) -> Result<(), Error> {
        let (number, Range { start, end }) = part;
        let _memory = self.reserve(end - start).await?;
        let bytes = self.sending.get(&self.upload_key(id, number)).await?;
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == end - start);
        write(spool, start, bytes.ok_or(Error::NoUpload)?).await
    }

    async fn delete_upload(&self, id: UploadId) -> Result<(), Error> {
        self.objects.delete(vec![self.upload_key(id, STATE)]).await?;
        self.delete_parts(id).await
    }

    /// These include any that a killed writer never listed.
    async fn delete_parts(&self, id: UploadId) -> Result<(), Error> {
        let objects = self.objects.list_under(&self.objects.key(UPLOADS, id), None);
        let keys = objects.map_ok(|object| object.location);
        let parts = keys.try_filter(|key| ready(key.filename() != Some(STATE)));
        self.objects.delete(parts.try_collect().await?).await
    }

    async fn sweep_expired(&self, dry_run: bool) -> Result<Swept, Error> {
        let (mut objects, mut sizes) = (self.objects.list(UPLOADS, None), HashMap::<_, u64>::new());
        while let Some(object) = objects.try_next().await? {
            let mut names = object.location.as_ref().rsplit('/');
            if let (Some(name), Some(Ok(id))) = (names.next(), names.next().map(UploadId::from_hex))
            {
                *sizes.entry(id).or_default() += if name == STATE { 0 } else { object.size };
            }
        }
        let is_live = |id| async move {
            Ok::<_, Error>(self.state(id).await?.is_some_and(|state| state.upload.is_live()))
        };
        let mut swept = Swept::default();
        for (id, size) in sizes {
            if is_live(id).await? {
                swept.waiting += size;
                continue;
            }
            swept.expired += size;
            // It may have been made anew meanwhile.
            let delete =
                async { if is_live(id).await? { Ok(()) } else { self.delete_upload(id).await } };
            if !dry_run {
                self.objects.exclusively(id, delete).await?;
            }
        }
        Ok(swept)
    }
}

/// Writes about a part's worth of `content` to its place in `spool`, and says where that is.
async fn receive_part(content: &mut Continuation, spool: &Arc<File>) -> Result<Range<u64>, Error> {
    let start = content.offset;
    while !content.has_ended() && content.offset - start < PART {
        let (offset, bytes) = content.next().await?;
        write(spool, offset, bytes.into()).await?;
    }
    Ok(start..content.offset)
}

async fn write(spool: &Arc<File>, offset: u64, bytes: Bytes) -> Result<(), Error> {
    let spool = spool.clone();
    let write = move || spool.try_clone()?.write_all_at(offset, &bytes);
    unblock(write).await.map_err(Error::at(&temp_dir()))
}
