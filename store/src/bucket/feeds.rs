//! Feeds in a bucket. An object cannot be appended to, so a run's files are cut into pages,
//! of which only the last is ever written again.

use super::Bucket;
use super::objects::Serving;
use crate::Error;
use crate::store::feeds::RunFile;
use async_trait::async_trait;
use baostream_encoding::Mode;
use baostream_protocol::feed::{FeedFile, PAGE, Part, Run};
use baostream_protocol::{FeedName, MediaType};
use baostream_publish::feed::{FeedStorage, Work};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, future::ready};
use object_store::path::Path;
use std::ops::Range;

/// `NAME` and `NAME~history`. A site has its pages here too, as readers ask for them.
const FEEDS: &str = "feeds";
/// Followed by a feed's name, a store's folder of `RUN.data.PAGE` and `RUN.tree.PAGE`.
const RUNS: &str = "runs-";

impl Bucket {
    fn key_of(&self, name: &FeedName, file: FeedFile) -> Path {
        self.objects.verbatim_key(FEEDS, &name.file(file))
    }

    /// The pages of all the runs in a store.
    pub(super) async fn run_pages(&self) -> Result<Vec<RunFile>, Error> {
        let start = self.objects.folder(RUNS);
        let mut objects = self.objects.list_from(&start);
        let mut pages = Vec::new();
        while let Some(object) = objects.try_next().await?
            && let Some(rest) = object.location.as_ref().strip_prefix(start.as_ref())
        {
            let file = rest.replacen('/', "~", 1);
            let Some((name, file)) = FeedName::of_file(&file) else { continue };
            let Some(run) = file.run() else { continue };
            let modified = object.last_modified.into();
            pages.push(RunFile { name, run, bytes: object.size, modified });
        }
        Ok(pages)
    }

    fn page_key(&self, name: &FeedName, run: Run, part: Part, page: u64) -> Path {
        if self.is_site {
            return self.key_of(name, FeedFile::Page(run, part, page));
        }
        let part = part.as_str();
        self.objects.key(&format!("{RUNS}{name}"), format_args!("{run}.{part}.{page}"))
    }
}

fn file_of(key: &Path) -> Option<(FeedName, FeedFile)> {
    FeedName::of_file(key.filename()?)
}

/// Each page that `range` touches, with the part of it that it does.
fn pages(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    (range.start / PAGE..range.end.div_ceil(PAGE)).map(move |page| {
        let inside = |offset: u64| offset.saturating_sub(page * PAGE).min(PAGE) as usize;
        (page, inside(range.start)..inside(range.end))
    })
}

#[async_trait]
impl FeedStorage for Bucket {
    async fn files(&self) -> Result<Vec<(FeedName, FeedFile)>, Error> {
        let files = self.objects.list(FEEDS, None).map_ok(|it| file_of(&it.location));
        files.try_filter_map(|file| ready(Ok(file))).try_collect().await
    }

    async fn get(&self, name: &FeedName, file: FeedFile) -> Result<Option<Bytes>, Error> {
        self.objects.get(&self.key_of(name, file)).await
    }

    async fn put(&self, name: &FeedName, file: FeedFile, text: Option<Bytes>) -> Result<(), Error> {
        let key = self.key_of(name, file);
        match text {
            Some(text) => {
                self.objects
                    .put_as(&key, text, Serving::Replaceable("text/plain; charset=utf-8"))
                    .await
            }
            None => self.objects.delete(vec![key]).await,
        }
    }

    async fn read(
        &self,
        name: &FeedName,
        run: Run,
        part: Part,
        range: Range<u64>,
    ) -> Result<Option<Bytes>, Error> {
        let read = |(page, inside): (u64, Range<usize>)| async move {
            let page = self.objects.get(&self.page_key(name, run, part, page)).await?;
            Ok::<_, Error>(page.filter(|it| it.len() >= inside.end).map(|it| it.slice(inside)))
        };
        let parts: Option<Vec<Bytes>> =
            try_join_all(pages(range).map(read)).await?.into_iter().collect();
        Ok(parts.map(|parts| parts.concat().into()))
    }

    fn reads_at_once(&self) -> usize {
        8
    }

    async fn write(
        &self,
        name: &FeedName,
        run: Run,
        part: Part,
        offset: u64,
        mut bytes: Bytes,
    ) -> Result<bool, Error> {
        // Reads what the page has already. At the start of a page this reads the one before, which
        // must be full.
        let kept = offset.saturating_sub(1) / PAGE * PAGE..offset;
        let Some(kept) = self.read(name, run, part, kept).await? else { return Ok(false) };
        let mut puts = Vec::new();
        for (page, inside) in pages(offset..offset + bytes.len() as u64) {
            let page_bytes = [&kept[..inside.start], &bytes.split_to(inside.len())].concat();
            let key = self.page_key(name, run, part, page);
            let serving = Serving::Replaceable(MediaType::BYTES.as_str());
            puts.push(async move { self.objects.put_as(&key, page_bytes.into(), serving).await });
        }
        try_join_all(puts).await.map(|_| true)
    }

    async fn clear(&self, name: &FeedName, kept: Option<Run>) -> Result<(), Error> {
        if self.is_site {
            let mut files = self.files().await?;
            files.retain(|(owner, file)| {
                owner == name && file.run().is_some() && file.run() != kept
            });
            let keys = files.into_iter().map(|(_, file)| self.key_of(name, file));
            return self.objects.delete(keys.collect()).await;
        }
        let kept = kept.map(|run| run.to_string());
        let is_kept = |key: &Path| {
            key.filename().zip(kept.as_deref()).is_some_and(|(it, run)| it.starts_with(run))
        };
        let keys = self.objects.list(&format!("{RUNS}{name}"), None).map_ok(|it| it.location);
        self.objects.delete(keys.try_filter(|key| ready(!is_kept(key))).try_collect().await?).await
    }

    async fn exclusively(&self, name: &FeedName, work: Work<'_>) -> Result<(), Error> {
        self.objects
            .exclusively(Mode::PLAIN.hasher().update(name.as_str().as_bytes()).finalize(), work)
            .await
    }
}
