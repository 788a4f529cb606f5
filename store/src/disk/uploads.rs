//! Unfinished uploads, as files in `uploads/`: `ID` has the bytes so far, `ID.json` says what
//! they are for, and `ID.lock` is held for each change to those.

use super::Disk;
use crate::Error;
use crate::store::batch::{Batch, lock_file};
use crate::store::private::{adopt, open_or_create};
use async_trait::async_trait;
use baostream_blob::resumable::{Continuation, Resumable, Swept, Upload, UploadId};
use baostream_blob::unblock;
use baostream_encoding::WriteAt;
use baostream_files::filesystem::temporary::Temporary;
use baostream_files::filesystem::{self, lock_is_needed, sync_data, sync_folder};
use same_file::Handle;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

const UPLOADS: &str = "uploads";
/// An upload that has grown within this time may be taking the rest of a request.
const ACTIVE: Duration = Duration::from_millis(100);

/// The files of one upload.
struct UploadFiles {
    data: PathBuf,
}

/// The right to change them, in every process.
struct Locked<'a> {
    place: &'a UploadFiles,
    _lock: Handle,
}

#[async_trait]
impl Resumable for Disk {
    async fn create_upload(self: Arc<Self>, id: UploadId, upload: Upload) -> Result<Upload, Error> {
        let place = self.place(id);
        unblock(move || place.create(upload).map_err(Error::at(&place.data))).await
    }

    async fn find_upload(self: Arc<Self>, id: UploadId) -> Result<Upload, Error> {
        let place = self.place(id);
        let upload = unblock(move || place.read().map_err(Error::at(&place.data))).await?;
        upload.filter(Upload::is_live).ok_or(Error::NoUpload)
    }

    async fn continue_upload(
        self: Arc<Self>,
        id: UploadId,
        mut content: Continuation,
    ) -> Result<Upload, Error> {
        loop {
            let (disk, (offset, bytes)) = (self.clone(), content.next().await?);
            let is_acknowledged = content.has_ended_well();
            let upload =
                unblock(move || disk.add_step(id, offset, &bytes, is_acknowledged)).await?;
            if content.has_ended() {
                return content.outcome(upload);
            }
        }
    }

    async fn remove_upload(self: Arc<Self>, id: UploadId) -> Result<(), Error> {
        let place = self.place(id);
        unblock(move || place.lock().and_then(|it| it.remove()).map_err(Error::at(&place.data)))
            .await
    }

    async fn sweep_uploads(self: Arc<Self>, dry_run: bool) -> Result<Swept, Error> {
        unblock(move || self.sweep_expired(dry_run)).await
    }
}

impl Disk {
    fn place(&self, id: UploadId) -> UploadFiles {
        UploadFiles { data: self.root.join(UPLOADS).join(id.to_hex().as_str()) }
    }

    fn add_step(
        &self,
        id: UploadId,
        offset: u64,
        bytes: &[u8],
        is_acknowledged: bool,
    ) -> Result<Upload, Error> {
        let place = self.place(id);
        let failed = Error::at(&place.data);
        let locked = place.lock().map_err(&failed)?;
        let upload = place.read().map_err(&failed)?.ok_or(Error::NoUpload)?;
        upload.check_offset(offset)?;
        let mut file = open_or_create(&place.data).map_err(&failed)?;
        // A file that is whole is left from a crash, and may be a stored blob's by now.
        if file.metadata().map_err(&failed)?.len() < upload.len {
            file.write_all_at(offset, bytes).map_err(&failed)?;
        }
        if offset + bytes.len() as u64 == upload.len {
            return self.finish(&locked, &file, upload);
        }
        if !is_acknowledged {
            return Ok(Upload { offset: offset + bytes.len() as u64, ..upload });
        }
        sync_data(&file).and_then(|()| sync_folder(place.folder())).map_err(&failed)?;
        place.read().map_err(&failed)?.ok_or(Error::NoUpload)
    }

    /// The blob takes the file under a second name, so that a crash on the way loses none of it.
    /// Where there are no hard links, it takes the file itself.
    fn finish(&self, locked: &Locked, file: &File, upload: Upload) -> Result<Upload, Error> {
        let path = &locked.place.data;
        let mut batch = Batch::new(Some(&self.root), Arc::new(|_| {}), upload.terms.clone());
        let workspace = batch.workspace().map_err(Error::at(&self.root))?;
        let link = Temporary::make_in(&workspace, |to| fs::hard_link(path, to));
        let staged = link.map_or_else(|_| Temporary::lasting(path.clone()), |((), link)| link);
        let item = batch.hash_spool(file, Some(staged));
        let hash = batch.push_received(item.map_err(Error::at(path))?, upload.expected)?.hash;
        self.commit_batch(batch)?;
        let upload = upload.stored_as(hash);
        locked.write(&upload).and_then(|()| remove(path)).map_err(Error::at(path))?;
        Ok(upload)
    }

    fn sweep_expired(&self, dry_run: bool) -> Result<Swept, Error> {
        let folder = self.root.join(UPLOADS);
        let sweep = || {
            let files = optional(fs::read_dir(&folder))?.into_iter().flatten().flatten();
            let id =
                |file: fs::DirEntry| UploadId::from_hex(file.path().file_stem()?.to_str()?).ok();
            let mut swept = Swept::default();
            for id in files.filter_map(id).collect::<HashSet<_>>() {
                let place = self.place(id);
                let size = optional(place.data.metadata())?.map_or(0, |file| file.len());
                let is_live = || io::Result::Ok(place.read()?.is_some_and(|it| it.is_live()));
                if is_live()? {
                    swept.waiting += size;
                    continue;
                }
                swept.expired += size;
                if !dry_run {
                    // It may have been made anew meanwhile.
                    let locked = place.lock()?;
                    if !is_live()? {
                        locked.remove()?;
                    }
                }
            }
            Ok(swept)
        };
        sweep().map_err(Error::at(&folder))
    }
}

impl UploadFiles {
    fn folder(&self) -> &Path {
        filesystem::folder_of(&self.data)
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.data.with_extension(extension)
    }

    fn create(&self, upload: Upload) -> io::Result<Upload> {
        if !self.folder().is_dir() {
            filesystem::create_folder(self.folder()).and_then(|()| adopt(self.folder()))?;
        }
        let locked = self.lock()?;
        if let Some(open) = self.read()?.filter(Upload::is_open) {
            return Ok(open);
        }
        locked.remove()?;
        locked.write(&upload).map(|()| upload)
    }

    /// A damaged note counts as none, so that its sender starts again.
    fn read(&self) -> io::Result<Option<Upload>> {
        let note = optional(fs::read(self.path("json")))?;
        let upload = note.and_then(|note| serde_json::from_slice::<Upload>(&note).ok());
        let Some(mut upload) = upload else { return Ok(None) };
        if let (None, Some(data)) = (upload.stored, optional(self.data.metadata())?) {
            upload.offset = data.len().min(upload.len.saturating_sub(1));
            upload.touched = data.modified()?;
            upload.is_active = upload.touched.elapsed().is_ok_and(|age| age < ACTIVE);
        }
        Ok(Some(upload))
    }

    fn lock(&self) -> io::Result<Locked<'_>> {
        let path = self.path("lock");
        loop {
            let file = lock_file(&path)?;
            file.lock().map_err(lock_is_needed)?;
            // The last holder may have removed the file.
            let lock = Handle::from_file(file)?;
            if optional(Handle::from_path(&path))?.as_ref() == Some(&lock) {
                return Ok(Locked { place: self, _lock: lock });
            }
        }
    }
}

impl Locked<'_> {
    fn write(&self, upload: &Upload) -> io::Result<()> {
        let new = self.place.path("new");
        let mut file = open_or_create(&new)?;
        let note = serde_json::to_vec(upload)?;
        file.write_all_at(0, &note)?;
        file.set_len(note.len() as u64)?;
        sync_data(&file)?;
        filesystem::rename(&new, &self.place.path("json"))?;
        sync_folder(self.place.folder())
    }

    fn remove(&self) -> io::Result<()> {
        ["json", "new", ""].iter().try_for_each(|extension| remove(&self.place.path(extension)))
    }
}

/// The lock's file goes with the upload, and before the lock itself does.
impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if !self.place.path("json").exists() {
            // One that stays is removed by the next sweep.
            let _ = fs::remove_file(self.place.path("lock"));
        }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    optional(fs::remove_file(path)).map(drop)
}

/// `None` if there is no such file.
fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
