//! What a row says of a whole directory.

use super::row::{Row, Target, is_playable_member};
use crate::directories::OpenDirectory;
use baostream_encoding::Hash;
use std::time::Instant;

#[derive(Default)]
pub(super) struct Summary {
    size: u64,
    has_media: bool,
}

impl Summary {
    /// Goes through `directory`, and tells `on_member` of each file. It gives nothing unless it
    /// has read all of it by the `deadline`.
    pub async fn read(
        directory: &OpenDirectory,
        deadline: Instant,
        mut on_member: impl FnMut(Hash),
    ) -> Option<Self> {
        let mut summary = Self::default();
        for number in directory.pages_under("") {
            if Instant::now() >= deadline {
                return None;
            }
            for member in directory.page(number).await.ok()?.members() {
                summary.size = summary.size.saturating_add(member.size.unverified());
                summary.has_media = summary.has_media || is_playable_member(&member.path);
                on_member(member.hash);
            }
        }
        Some(summary)
    }

    /// Completes the row of the directory, or of a feed that names it.
    pub fn describe(&self, row: &mut Row) {
        row.size = Some(self.size);
        if let Target::Feed { is_playable, .. } = &mut row.target {
            *is_playable = self.has_media;
        }
    }
}
