//! The URLs of a server's names: `PREFIX/names/NAME`.

use super::{ESCAPED_IN_PATH, Mirror};
use crate::blob_path;
use baostream_encoding::Hash;
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use url::Url;

const ROUTE: &str = "names/";

impl Mirror {
    /// The name in a `PREFIX/names/NAME` URL, and that server.
    pub fn store_name(&self) -> Option<(String, Self)> {
        let (prefix, name) = self.url.path().split_once(&format!("/{ROUTE}"))?;
        if name.is_empty() || self.is_bucket() || self.is_local() {
            return None;
        }
        let name = percent_decode_str(name).decode_utf8().ok()?.into_owned();
        Some((name, self.at_path(&format!("{prefix}/"))))
    }

    /// If it is the URL of a name: that of the blob `hash` on the same server, with the end of the
    /// name for its file's.
    pub fn named_blob(&self, hash: Hash) -> Option<Self> {
        let (name, server) = self.store_name()?;
        let path = server.prefix.clone() + &blob_path(hash, name.rsplit('/').next());
        Self::from_url(server.with_path(&path)).ok()
    }

    /// The URL of a name on this server.
    pub fn name_url(&self, name: &str) -> Url {
        let mut escaped = utf8_percent_encode(name, ESCAPED_IN_PATH).to_string();
        // Clients and proxies would drop such segments.
        if name.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            escaped = escaped.replace('/', "%2F");
        }
        self.with_path(&format!("{}{ROUTE}{escaped}", self.prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_comes_back_from_its_url() {
        let server: Mirror = "https://example.net/files/".parse().unwrap();
        for name in ["v1.2", "ci/main", "a b?#%41+ü", "a/../b", "/a//", "names/x"] {
            let url: Mirror = server.name_url(name).as_str().parse().unwrap();
            assert_eq!(url.store_name(), Some((name.into(), server.clone())));
        }
        let url: Mirror = server.name_url("ci/main").as_str().parse().unwrap();
        let blob = url.named_blob([7; 32].into()).unwrap();
        assert_eq!((blob.hash(), blob.file_name()), (Some([7; 32].into()), Some("main")));
        assert_eq!(blob.base(), server);
    }
}
