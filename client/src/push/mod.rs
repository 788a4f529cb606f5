//! Uploads a file or a folder to a baostream server.

mod contents;
mod destination;
mod frames;
mod members;
mod older;
mod payload;
mod requests;
mod resumable;
mod update;

use crate::server::Server;
use crate::{Error, Remote};
use baostream_blob::{Naming, Replaces};
use baostream_encoding::{Hash, VerifiedLen};
use baostream_files::{Filter, Skipped};
use baostream_publish::{Outlet, Packer, Sent};
use contents::ServerContents;
use destination::ServerDestination;
use std::sync::atomic::Ordering::Relaxed;
use std::{path::Path, sync::Arc};

/// A push that has succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pushed {
    /// The hash of the file, or of the folder's directory.
    pub hash: Hash,
    /// The length of that blob.
    pub len: VerifiedLen,
    /// How many blobs were sent.
    pub sent: usize,
    /// How many were not, since the server had them.
    pub present: usize,
    /// The bytes that were uploaded for them. Pushes that run at once through one remote share this.
    pub bytes_sent: u64,
    /// What the folder had that a directory cannot hold.
    pub skipped: Vec<Skipped>,
    /// The size of the pack, if one was sent.
    pub pack_size: Option<u64>,
}

/// The options of a push.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PushOptions {
    /// Also send the blobs that the server has.
    pub force: bool,
    /// What to take of a folder.
    pub filter: Filter,
    /// Also make a pack with this, and have the server keep it in place of any other. It reads
    /// with the push's filter, and works in the system's temporary folder.
    pub packer: Option<Packer>,
    /// Point this name at it, once all is there. Of a large file, only what differs from the name's
    /// present version is sent.
    pub name: Option<String>,
    /// What that name must point at. Otherwise the push is [`Error::NameMoved`].
    pub replaces: Replaces,
}

impl Remote {
    /// Uploads a file, or a folder as a directory, to the first mirror, skipping the
    /// blobs that it has and finds undamaged. When this returns, the server has made them all durable.
    ///
    /// A blob of more than 8 MiB goes on from where it was cut, also in a later push.
    pub async fn push(&self, path: impl AsRef<Path>) -> Result<Pushed, Error> {
        self.push_with(path, PushOptions::default()).await
    }

    /// As [`Remote::push`], with options.
    pub async fn push_with(
        &self,
        path: impl AsRef<Path>,
        options: PushOptions,
    ) -> Result<Pushed, Error> {
        let name = options.name.clone();
        let replaces = options.replaces;
        let uploaded = || self.mirrors.uploaded.load(Relaxed);
        let uploaded_before = uploaded();
        let outlet = self.outlet(options);
        let check = async |hash| match &name {
            Some(name) => {
                Server::first_of(&self.mirrors)?.put_name(name, hash, replaces, true).await
            }
            None => Ok(()),
        };
        if let Some(name) = &name {
            Naming::check_for_url(name)?;
        }
        let Sent { added, copied, pack_size, .. } = outlet.send_if(path.as_ref(), check).await?;
        if let Some(name) = &name {
            self.set_name(name, added.hash, replaces).await?;
        }
        Ok(Pushed {
            hash: added.hash,
            len: added.len,
            sent: copied.sent,
            present: copied.present,
            bytes_sent: uploaded() - uploaded_before,
            skipped: added.skipped,
            pack_size,
        })
    }

    /// Points a name of the first mirror at a blob that it has, if the name now points at what it
    /// `replaces`.
    pub async fn set_name(&self, name: &str, hash: Hash, replaces: Replaces) -> Result<(), Error> {
        Naming::check_for_url(name)?;
        Server::first_of(&self.mirrors)?.put_name(name, hash, replaces, false).await
    }

    /// Its first mirror as the place for a [`FeedWriter`](baostream_publish::FeedWriter), which
    /// then pushes with `options`.
    pub fn outlet(&self, options: PushOptions) -> Outlet {
        // What is read back is no part of the upload's progress.
        let contents = Self::new(self.mirrors.aside());
        let url = self.mirrors.urls.first().map(ToString::to_string).unwrap_or_default();
        let destination = ServerDestination::new(self.mirrors.clone(), options.name, options.force);
        Outlet::new(Arc::new(destination))
            .read_back(Arc::new(ServerContents(contents)), url)
            .filter(options.filter)
            .pack(options.packer)
            .resend(options.force)
            .listener(self.mirrors.as_listener())
    }
}
