//! Block devices as what a download builds on: its output, and its base.
//!
//! A device is longer than its image, and nothing says where that ends. So it is hashed only once
//! the new image's length is known, and the old image is found by trying likely lengths.

use super::compare::Local;
use super::pipeline::{Pipeline, Source};
use crate::pack::Pack;
use crate::{Error, Event};
use baostream_blob::unblock;
use baostream_encoding::Hash;
use baostream_files::filesystem::device;
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

/// Most images are whole MiB long.
const USUAL_STEP: u64 = 1 << 20;

pub(super) fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| device::is_block_device(&metadata))
}

impl Pipeline<'_> {
    /// The output and the base, as far as they are devices, for a blob of `len` bytes.
    pub(super) async fn devices(
        &self,
        len: u64,
        pack: Option<&Pack>,
    ) -> Result<Vec<Source>, Error> {
        let mut sources = Vec::new();
        let output = self.sink.as_device()?.zip(self.sink.path.as_deref());
        let base = self.download.base.as_deref().filter(|base| is_device(base));
        if let (Some((_, output)), Some(base)) = (&output, base)
            && same_file::is_same_file(output, base).unwrap_or(false)
        {
            return Err(Error::Options(format!(
                "{base:?} is both the base and the output; name the other partition as the output, \
                 or give no base to overwrite this one"
            )));
        }
        if let Some((device, path)) = output {
            sources.push((self.hash_device(device, path, len, HashMap::new()).await?, true));
        }
        if let Some(path) = base {
            let device = File::open(path).map_err(Error::at(path))?;
            let olds = pack.map(named_blobs).unwrap_or_default();
            sources.push((self.hash_device(device, path, len, olds).await?, false));
        }
        Ok(sources)
    }

    /// `olds` are the images that it may hold, each with the least that it can be long.
    async fn hash_device(
        &self,
        device: File,
        path: &Path,
        len: u64,
        olds: HashMap<Hash, u64>,
    ) -> Result<Arc<Local>, Error> {
        self.tell(Event::Hashing(path));
        let owned = path.to_owned();
        let hash = move || {
            let capacity = device::capacity(&device)?.unwrap_or(0);
            // An old image is taken to be at most twice as long as the new one.
            let end = capacity.min(if olds.is_empty() { len } else { len.saturating_mul(2) });
            let mut local = Local::of_device(device, end, owned)?;
            if let Some(least) = olds.values().min() {
                let usual =
                    (least.div_ceil(USUAL_STEP)..=end / USUAL_STEP).map(|it| it * USUAL_STEP);
                let lengths = [len, end].into_iter().chain(olds.values().copied()).chain(usual);
                let mut hashes = lengths.filter_map(|len| local.hash_of_first(len));
                local.image = hashes.find(|hash| olds.contains_key(hash));
            }
            Ok(Arc::new(local))
        };
        unblock(hash).await.map_err(Error::at(path))
    }
}

/// The blobs that the frames of `pack` build on, each with the end of the last range that they use.
fn named_blobs(pack: &Pack) -> HashMap<Hash, u64> {
    let mut ends = HashMap::new();
    for (hash, range) in pack.contents.frames().iter().flat_map(|frame| &frame.prefix) {
        let end: &mut u64 = ends.entry(*hash).or_default();
        *end = range.end.max(*end);
    }
    ends
}
