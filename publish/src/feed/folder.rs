//! The folder `feeds`, of a static site or a store on disk. Its files have their names in URLs.

use super::storage::{FeedStorage, Work};
use async_trait::async_trait;
use baostream_blob::{Error, unblock};
use baostream_encoding::{ReadAt, WriteAt};
use baostream_files::StagedFile;
use baostream_files::filesystem::{self, Lock};
use baostream_protocol::feed::{FeedFile, History, Part, Run};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::{ops::Range, sync::Arc, time::Duration};

/// So many feeds in a row get different sizes, which is more than a second's worth.
const SIZES: u64 = 64;

/// Feeds in a folder.
pub struct FeedFolder {
    path: PathBuf,
    is_static: bool,
}

impl FeedFolder {
    /// Those in the folder `feeds` of `top`.
    pub fn under(top: &Path) -> Arc<dyn FeedStorage> {
        Arc::new(Self { path: top.join("feeds"), is_static: false })
    }

    /// The same, where another program serves or copies the files.
    pub(crate) fn of_site(top: &Path) -> Arc<dyn FeedStorage> {
        Arc::new(Self { path: top.join("feeds"), is_static: true })
    }

    /// Runs `work` on the path of one of its files, which may be missing.
    async fn at<T: Send + 'static>(
        &self,
        file: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let path = self.path.join(file);
        unblock(move || match work(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(Error::at(&path)),
        })
        .await
    }
}

#[async_trait]
impl FeedStorage for FeedFolder {
    async fn files(&self) -> Result<Vec<(FeedName, FeedFile)>, Error> {
        let list = |folder: &Path| {
            let mut files = Vec::new();
            for entry in fs::read_dir(folder)? {
                files.extend(entry?.file_name().to_str().and_then(FeedName::of_file));
            }
            Ok(files)
        };
        Ok(self.at("", list).await?.unwrap_or_default())
    }

    async fn get(&self, name: &FeedName, file: FeedFile) -> Result<Option<Bytes>, Error> {
        let most = if file == FeedFile::History { History::MAX_LEN } else { Feed::MAX_LEN };
        self.at(&name.file(file), move |path| {
            let mut text = Vec::new();
            File::open(path)?.take(most as u64 + 1).read_to_end(&mut text)?;
            Ok(text.into())
        })
        .await
    }

    async fn put(&self, name: &FeedName, file: FeedFile, text: Option<Bytes>) -> Result<(), Error> {
        let is_padded = self.is_static && file == FeedFile::Feed;
        let put = move |path: &Path| {
            let Some(text) = text else {
                return fs::remove_file(path).and_then(|()| sync_above(path));
            };
            make_folder_of(path)?;
            let mut text = Vec::from(text);
            if is_padded {
                pad(&mut text, path);
            }
            let mut staged = StagedFile::create_clearing(path)?;
            staged.file().write_all(&text)?;
            staged.commit().and_then(|()| filesystem::hand_over(path))
        };
        self.at(&name.file(file), put).await.map(drop)
    }

    async fn read(
        &self,
        name: &FeedName,
        run: Run,
        part: Part,
        range: Range<u64>,
    ) -> Result<Option<Bytes>, Error> {
        let read = move |path: &Path| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            match File::open(path)?.read_exact_at(range.start, &mut bytes) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
                result => result.map(|()| Some(bytes.into())),
            }
        };
        Ok(self.at(&name.file(FeedFile::Run(run, part)), read).await?.flatten())
    }

    async fn write(
        &self,
        name: &FeedName,
        run: Run,
        part: Part,
        offset: u64,
        bytes: Bytes,
    ) -> Result<bool, Error> {
        let write = move |path: &Path| {
            if offset == 0 {
                make_folder_of(path)?;
                filesystem::open_or_create(path).and_then(|_| sync_above(path))?;
            }
            let mut file = File::options().write(true).open(path)?;
            if file.metadata()?.len() < offset {
                return Ok(false);
            }
            file.write_all_at(offset, &bytes)?;
            filesystem::sync_data(&file).map(|()| true)
        };
        Ok(self.at(&name.file(FeedFile::Run(run, part)), write).await? == Some(true))
    }

    async fn clear(&self, name: &FeedName, kept: Option<Run>) -> Result<(), Error> {
        for (owner, file) in self.files().await? {
            if owner == *name && file.run().is_some() && file.run() != kept {
                self.at(&name.file(file), |path| fs::remove_file(path)).await?;
            }
        }
        Ok(())
    }

    async fn exclusively(&self, name: &FeedName, work: Work<'_>) -> Result<(), Error> {
        // Waiting for the lock on a thread would take the threads that its holder needs.
        let try_lock = |path: &Path| {
            make_folder_of(path)?;
            let file = filesystem::open_or_create(path)?;
            Ok((filesystem::try_lock(&file, path)? != Lock::Busy).then_some(file))
        };
        loop {
            if let Some(Some(_lock)) = self.at(&format!(".{name}.lock"), try_lock).await? {
                return work.await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Adds line feeds to a feed that closely follows the one at `path`, until it has another size than
/// those before it. nginx's ETag, and rsync, tell files apart only by their size and their time in
/// seconds, so a cache or a copy could keep the earlier feed for good.
fn pad(text: &mut Vec<u8>, path: &Path) {
    let Ok(old) = path.metadata() else { return };
    let age = old.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    if age > Duration::from_secs(2) {
        return;
    }
    while text.len() as u64 % SIZES != (old.len() + 1) % SIZES && text.len() < Feed::MAX_LEN {
        text.push(b'\n');
    }
}

fn make_folder_of(file: &Path) -> io::Result<()> {
    let folder = filesystem::folder_of(file);
    if folder.is_dir() {
        return Ok(());
    }
    filesystem::create_folder(folder).and_then(|()| filesystem::hand_over(folder))
}

fn sync_above(file: &Path) -> io::Result<()> {
    filesystem::sync_folder(filesystem::folder_of(file))
}
