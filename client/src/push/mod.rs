//! Uploads a file or a folder to a baostream server.

mod feed;
mod members;
pub(crate) mod request;
mod resumable;

use crate::{Blob, Error, Event, Remote};
use baostream_encoding::{Hash, VerifiedLen};
use baostream_protocol::UPLOAD_LENGTH;
use baostream_protocol::upload::{METADATA, Metadata};
use baostream_store::{Files, Filter, Pack, Packer, Skipped, Source, unblock};
use members::{Members, bytes_of};
use request::{Outgoing, Server};
use reqwest::Method;
use std::collections::HashSet;
use std::{path::Path, sync::Arc, time::Duration};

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
    /// What the folder had that a directory cannot hold.
    pub skipped: Vec<Skipped>,
    /// The size of the pack, if one was sent.
    pub pack_size: Option<u64>,
    /// Whether the server lacked the blob `hash`.
    is_new: bool,
}

/// The options of a push.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PushOptions {
    /// Also send the blobs that the server has, which repairs any that have rotted there.
    pub force: bool,
    /// What to take of a folder.
    pub filter: Filter,
    /// Also make a pack with this, and have the server keep it in place of any other. It reads
    /// with the push's filter, and works in the system's temporary folder.
    pub packer: Option<Packer>,
}

impl Remote {
    /// Uploads a file, or a folder as a directory, to the first mirror, skipping the
    /// blobs that it has. When this returns, the server has made them all durable.
    ///
    /// A blob of more than 8 MiB goes on from where it was cut, also in a later push.
    pub async fn push(&self, path: impl AsRef<Path>) -> Result<Pushed, Error> {
        self.push_with(path, PushOptions::default()).await
    }

    /// As [`Remote::push`], but also sends the blobs that the server has, which repairs
    /// any that have rotted there.
    pub async fn push_all(&self, path: impl AsRef<Path>) -> Result<Pushed, Error> {
        self.push_with(path, PushOptions { force: true, ..PushOptions::default() }).await
    }

    /// As [`Remote::push`], with options.
    pub async fn push_with(
        &self,
        path: impl AsRef<Path>,
        options: PushOptions,
    ) -> Result<Pushed, Error> {
        let (path, PushOptions { force, filter, packer }) = (path.as_ref(), options);
        let server = Server::first_of(&self.mirrors)?;
        self.mirrors.tell(Event::Hashing(path));
        let (mut files, owned) = (Files::new().with_filter(filter.clone()), path.to_owned());
        let (added, files) = unblock(move || (files.add(&owned, &|_| {}), files)).await;
        let added = added?;
        let pack = match packer {
            Some(packer) => Some(packer.filter(filter).make(path, added.hash).await?),
            None => None,
        };
        let (top, mut seen) = (files.open(added.hash).await?, HashSet::new());
        let members = added.directory.iter().flat_map(|directory| directory.members());
        let members = members.filter(|member| seen.insert(member.hash));
        let members = Vec::from_iter(members.map(|it| (it.hash, it.size.unverified())));
        let (count, pack_size) = (members.len() + 1, pack.as_ref().map(Pack::size));
        let len = top.verified_len();
        let total = bytes_of(&members) + len.get() + pack_size.unwrap_or(0);
        self.mirrors.tell(Event::Total(total));

        let name = top.name().filter(|name| Metadata::is_name(name)).map(str::to_owned);
        let metadata = Metadata { name, ..Metadata::default() };
        let mut is_new = false;
        let top = async {
            let is_sent = server.push_blob(top, &metadata, force).await?;
            is_new = is_sent && !force;
            Ok(is_sent)
        };
        let sent = Members { server, files: Arc::new(files), force }.push(members, top).await?;
        if let Some(pack) = pack {
            server.push_pack(added.hash, pack).await?;
        }
        let (hash, skipped) = (added.hash, added.skipped);
        Ok(Pushed { hash, len, sent, present: count - sent, skipped, pack_size, is_new })
    }
}

impl Server<'_> {
    /// Says whether the blob had to be sent.
    async fn push_blob(&self, blob: Blob, metadata: &Metadata, force: bool) -> Result<bool, Error> {
        let (hash, len) = (blob.hash(), blob.verified_len().get());
        let url = self.url.base().data_url(hash);
        let request =
            |method| self.request(method, url.clone()).header(METADATA, metadata.to_string());
        // Asking for the blob to be kept, not merely whether it is there, keeps GC off it.
        // The size lets the server refuse at once what would be over its limit.
        let keep = || request(Method::POST).header(UPLOAD_LENGTH, len);
        match self.ask(keep, Duration::ZERO).await {
            Ok(answer) if !force => {
                answer.expect("hash", hash.to_string())?;
                self.mirrors.tell(Event::Reused(len));
                return Ok(false);
            }
            Ok(_) | Err(Error::Refused { status: 404, .. }) => {}
            Err(error) => return Err(error),
        }
        if len > resumable::MAX_PLAIN && self.send_resumably(&blob, metadata).await? {
            return Ok(true);
        }
        let body = || Outgoing::whole(blob.bytes(0..len), len);
        match self.send(|| request(Method::PUT), body).await {
            Ok(answer) => answer.expect("hash", hash.to_string()).map(|()| true),
            // The server has agreed to the size, so this limit is a proxy's.
            Err(Error::Refused { status: 413, .. })
                if self.send_resumably(&blob, metadata).await? =>
            {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    async fn push_pack(&self, hash: Hash, pack: Pack) -> Result<(), Error> {
        let len = pack.size();
        let body = || Outgoing::whole(pack.bytes(0..len), len);
        match self.send(|| self.request(Method::PUT, self.url.base().pack_url(hash)), body).await {
            Ok(answer) => answer.expect("hash", hash.to_string()),
            Err(Error::Refused { status, detail }) => {
                let detail = match status {
                    // An older server takes the name for a malformed hash.
                    400 => {
                        "the server is too old for packs; upgrade it, or leave out --pack".into()
                    }
                    _ => detail,
                };
                let detail = format!("blob {hash} is stored, but not its pack: {detail}");
                Err(Error::Refused { status, detail })
            }
            Err(error) => Err(error),
        }
    }
}
