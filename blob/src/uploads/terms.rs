//! For whom, and as what, an upload is kept.

use serde::{Deserialize, Serialize};

/// How a store keeps what it is sent. The default is the admins' hold, with no label.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Who holds it. Each uploader has a hold of their own, and `None` is the admins.
    pub uploader: Option<String>,
    /// Whether it gets no hold at all, since a directory is to keep it.
    pub is_member: bool,
    /// The name of its file.
    pub label: Option<String>,
    /// A name to point at it in the same commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether the uploader is an admin, who may replace any blob's label and pack.
    #[serde(default)]
    pub is_admin: bool,
    /// Whether it came through a server, as all does that has an uploader.
    #[serde(default)]
    pub is_upload: bool,
    /// Whether only the cache keeps it, and its name lasts only as long as it does.
    #[serde(skip)]
    pub is_evictable: bool,
}

impl Terms {
    /// The uploader, unless that is an admin.
    pub fn writer(&self) -> Option<&str> {
        if self.is_admin { None } else { self.uploader.as_deref() }
    }
}
