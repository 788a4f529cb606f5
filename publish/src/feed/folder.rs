//! The folder `feeds`, of a static site or a store on disk. Its files have their names in URLs.

use super::storage::{FeedStorage, Work};
use async_trait::async_trait;
use baostream_blob::{Append, Error, unblock};
use baostream_encoding::{ReadAt, WriteAt};
use baostream_files::StagedFile;
use baostream_files::filesystem::{self, Lock};
use baostream_protocol::feed::{Part, Run};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::{ops::Range, sync::Arc, time::Duration};

/// Feeds in a folder.
pub struct FeedFolder(PathBuf);

impl FeedFolder {
    /// Those in the folder `feeds` of `top`.
    pub fn under(top: &Path) -> Arc<dyn FeedStorage> {
        Arc::new(Self(top.join("feeds")))
    }

    /// Runs `work` on the path of one of its files, which may be missing.
    async fn at<T: Send + 'static>(
        &self,
        file: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let path = self.0.join(file);
        unblock(move || match work(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(Error::at(&path)),
        })
        .await
    }

    async fn files(&self) -> Result<Vec<String>, Error> {
        let list = |folder: &Path| {
            let names =
                fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
            names.filter_map(Result::transpose).collect()
        };
        Ok(self.at("", list).await?.unwrap_or_default())
    }
}

#[async_trait]
impl FeedStorage for FeedFolder {
    async fn names(&self) -> Result<Vec<FeedName>, Error> {
        Ok(self.files().await?.iter().filter_map(|file| file.parse().ok()).collect())
    }

    async fn get(&self, name: &FeedName) -> Result<Option<Bytes>, Error> {
        self.at(name.as_str(), |path| {
            let mut text = Vec::new();
            File::open(path)?.take(Feed::MAX_LEN as u64 + 1).read_to_end(&mut text)?;
            Ok(text.into())
        })
        .await
    }

    async fn put(&self, name: &FeedName, text: Option<Bytes>) -> Result<(), Error> {
        let put = move |path: &Path| {
            let Some(text) = text else {
                return fs::remove_file(path).and_then(|()| sync_above(path));
            };
            make_folder_of(path)?;
            let mut staged = StagedFile::create_clearing(path)?;
            staged.file().write_all(&text)?;
            staged.commit().and_then(|()| filesystem::hand_over(path))
        };
        self.at(name.as_str(), put).await.map(drop)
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
        Ok(self.at(&name.file_of(run, part), read).await?.flatten())
    }

    async fn write(&self, append: Append) -> Result<bool, Error> {
        let Append { name, key, part, offset, bytes } = append;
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
        Ok(self.at(&name.file_of(key.run(), part), write).await? == Some(true))
    }

    async fn clear(&self, name: &FeedName, kept: Option<Run>) -> Result<(), Error> {
        for file in self.files().await? {
            if FeedName::of_file(&file).is_some_and(|it| it.0 == *name && Some(it.1) != kept) {
                self.at(&file, |path| fs::remove_file(path)).await?;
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
