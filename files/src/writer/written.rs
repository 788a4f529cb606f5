//! What a series of downloads has written, and may therefore replace.

use baostream_encoding::Hash;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// The files that a series of downloads has written or found right, such as those of a follower
/// of a feed. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Written(Arc<Mutex<HashMap<PathBuf, [Hash; 2]>>>);

impl Written {
    /// Whether `path` may come to have the content `new`, and if so notes that. It has the content
    /// `present`, if it exists, and still does if the download fails.
    pub fn claim(&self, path: &Path, present: Option<Hash>, new: Hash) -> bool {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let present = present.unwrap_or(new);
        if present != new && !known.get(path).is_some_and(|ours| ours.contains(&present)) {
            return false;
        }
        known.insert(path.to_owned(), [present, new]);
        true
    }
}
