//! Removes what has expired, for as long as a server runs.

use crate::{App, Limits};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

/// The longest that what has expired goes on taking room.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

pub(crate) async fn run(app: Arc<App>) {
    let Some(uploads) = &app.options.uploads else { return };
    let Limits { upload_expiry, keep_for, uploader_bytes, .. } = app.options.limits;
    if let Some(age) = keep_for {
        let age = humantime::format_duration(age);
        tracing::info!("uploads that no name or feed keeps are deleted after {age}");
    }
    if let Some(bytes) = uploader_bytes {
        tracing::info!("each writer may keep {}", bytesize::ByteSize(bytes));
    }
    let shortest = keep_for.map_or(upload_expiry, |age| age.min(upload_expiry));
    loop {
        let swept = match keep_for {
            // The files of a folder that is still being pushed have as long as any unfinished upload.
            Some(age) => uploads.expire_uploads(age, upload_expiry).await,
            None => uploads.resumable().sweep_uploads(false).await.map(|swept| swept.expired),
        };
        match swept {
            Ok(0) => {}
            Ok(bytes) => {
                app.index_pages.forget();
                tracing::info!(bytes, "removed expired uploads");
            }
            Err(error) => {
                let error = &error as &dyn std::error::Error;
                tracing::warn!(error, "cannot remove the uploads that have expired");
            }
        }
        sleep(shortest.clamp(Duration::from_secs(1), LONGEST_PAUSE)).await;
    }
}
