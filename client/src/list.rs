//! Reads a list of files from a file, or from a URL where nobody can have changed it on the way.

use crate::http::read;
use crate::{Client, Error, Fault, List, Mirror, Remote};
use baostream_blob::unblock;
use baostream_protocol::fetch::{Head, Policy, Reply, Request};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use tokio::time::{Instant, sleep, timeout_at};
use url::Origin;

/// How much is read between two looks at the limits.
const STEP: u64 = 256 << 10;

/// Where a list or a Metalink is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListPlace {
    /// In this file.
    File(PathBuf),
    /// On standard input.
    Stdin,
    /// At this URL, whose host is then trusted for its hashes.
    Url(Box<Mirror>),
}

impl ListPlace {
    /// Reads what a user gave: a URL, `-`, or a path.
    pub fn from_user(text: &Path) -> Result<Self, Error> {
        match text.to_str() {
            Some("-") => Ok(Self::Stdin),
            Some(url) if url.contains("://") => match Mirror::from_user(url) {
                Ok(url) => Ok(Self::Url(url.into())),
                Err(error) => Err(Error::Options(format!("the list's URL: {error}"))),
            },
            _ => Ok(Self::File(text.to_owned())),
        }
    }

    /// Whether its name is that of a Metalink, of version 4 or before.
    pub fn is_metalink(&self) -> bool {
        let name = match self {
            Self::File(path) => path.as_path(),
            Self::Url(url) => url.file_name().unwrap_or_default().as_ref(),
            Self::Stdin => return false,
        };
        let ending = name.extension().unwrap_or_default();
        ending.eq_ignore_ascii_case("meta4") || ending.eq_ignore_ascii_case("metalink")
    }
}

impl Remote {
    /// Reads a list.
    ///
    /// The hashes of one at a URL are believed on that host's word. So it fails with
    /// [`Error::Unauthenticated`] unless each hop is on this machine or over HTTPS with a checked
    /// certificate, and none leads from HTTPS to HTTP. If this remote has no URL of its own, the
    /// client's credentials are for that list's origin, and not for any that it names.
    pub async fn read_list(&mut self, place: &ListPlace) -> Result<List, Error> {
        match place.clone() {
            ListPlace::Stdin => unblock(|| read_all("-".as_ref(), io::stdin())).await,
            ListPlace::File(path) => {
                unblock(move || read_all(&path, File::open(&path).map_err(Error::at(&path))?)).await
            }
            ListPlace::Url(url) => {
                if self.mirrors.urls.is_empty() {
                    self.mirrors.trusted = Some(url.origin());
                }
                let bytes = self.read_believed(&url, List::is_over_limit).await?;
                Ok(List::new(&url.to_string(), &bytes)?)
            }
        }
    }
}

fn read_all(name: &Path, mut input: impl Read) -> Result<List, Error> {
    let mut bytes = Vec::new();
    loop {
        let count = input.by_ref().take(STEP).read_to_end(&mut bytes).map_err(Error::at(name))?;
        if count == 0 || List::is_over_limit(&bytes, count) {
            return Ok(List::new(&name.to_string_lossy(), &bytes)?);
        }
    }
}

impl Remote {
    /// Reads a file that is to be believed, until it ends or `is_enough`. That is given the bytes so
    /// far, and how many of them are new.
    pub(crate) async fn read_believed(
        &self,
        url: &Mirror,
        is_enough: fn(&[u8], usize) -> bool,
    ) -> Result<Vec<u8>, Error> {
        let client = &self.mirrors.client;
        let mut failures = 0;
        loop {
            let mut head = Head::default();
            let fault = match client
                .try_believed(url, &self.mirrors.trusted(), &mut head, is_enough)
                .await
            {
                Ok(bytes) => return Ok(bytes),
                Err(Fault::Unauthenticated(origin)) => return Err(Error::Unauthenticated(origin)),
                Err(fault) => fault,
            };
            failures += 1;
            match client.policy().retry(&fault, &head, failures) {
                Some(wait) => sleep(wait).await,
                None => return Err(Error::of_list(url, fault)),
            }
        }
    }
}

impl Client {
    async fn try_believed(
        &self,
        url: &Mirror,
        trusted: &Origin,
        head: &mut Head,
        is_enough: fn(&[u8], usize) -> bool,
    ) -> Result<Vec<u8>, Fault> {
        let patience = self.policy().timeout;
        let mut deadline = Instant::now() + patience;
        let request = self.fetch_authentic(Request::plain(0, url.url().clone()), trusted);
        let mut response;
        (*head, response) = timeout_at(deadline, request).await.map_err(|_| Fault::Stalled)??;
        if head.status != 200 {
            return Err(Fault::Status(head.status));
        }
        if head.is_compressed {
            return Err(Fault::Compressed);
        }
        let mut bytes = Vec::new();
        let mut looked_at = 0;
        loop {
            match timeout_at(deadline, read(&mut response)).await.map_err(|_| Fault::Stalled)? {
                Reply::Body(more) => {
                    if Policy::is_progress(bytes.len() as u64, more.len() as u64) {
                        deadline = Instant::now() + patience;
                    }
                    bytes.extend_from_slice(&more);
                }
                Reply::Failed(why) => return Err(Fault::Connection(why)),
                _ => return Ok(bytes),
            }
            let new = bytes.len() - looked_at;
            if new as u64 >= STEP {
                if is_enough(&bytes, new) {
                    return Ok(bytes);
                }
                looked_at = bytes.len();
            }
        }
    }
}
