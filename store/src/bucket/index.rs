//! Finds the names and directories that keep a blob, without reading all of them.
//!
//! A *link* is an empty object under the blob's hash. It is put before the name or the directory
//! that it stands for, and deleted after that. So no link is ever missing, but one may be left over,
//! and each is checked before it counts. `gc` does not rely on links, and puts those that are missing.

use super::Bucket;
use super::kept::{Members, lists};
use super::objects::{AT_ONCE, DIRECTORIES, FORMAT, KEEPERS, ORDER};
use crate::{Error, Hold};
use baostream_blob::{Naming, run_all};
use baostream_encoding::Hash;
use bytes::Bytes;
use futures_util::future::try_join;
use futures_util::stream::TryStreamExt;
use object_store::path::Path;
use std::collections::{HashMap, HashSet};
use std::future::ready;

/// What a link stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Link {
    /// The name with this digest.
    Name(Hash),
    Directory(Hash),
}

impl Link {
    pub fn name(name: &str) -> Self {
        Self::Name(Hold::digest_of_name(name))
    }

    fn of_key(key: &Path) -> Option<(Hash, Self)> {
        let mut parts = key.as_ref().rsplit('/');
        let link = match parts.next()?.split_once('-')? {
            ("name", digest) => Self::Name(Hash::from_hex(digest).ok()?),
            ("in", directory) => Self::Directory(Hash::from_hex(directory).ok()?),
            _ => return None,
        };
        Some((Hash::from_hex(parts.next()?).ok()?, link))
    }
}

/// Every name and every directory.
pub(super) struct Scan {
    pub names: HashMap<Hash, Vec<Naming>>,
    pub directories: Vec<(Hash, Members)>,
}

/// How one operation finds what is above its blobs.
pub(super) enum Lookup {
    Index,
    Scan(Scan),
}

/// What is directly above a blob.
pub(super) struct Above {
    /// The key of one name that points at it.
    pub name: Option<Path>,
    /// The directories that list it. Some may have left the store.
    pub directories: Vec<Hash>,
}

impl Bucket {
    pub(super) fn link_key(&self, hash: Hash, link: Link) -> Path {
        self.objects.key(KEEPERS, hash).join(match link {
            Link::Name(digest) => format!("name-{digest}"),
            Link::Directory(directory) => format!("in-{directory}"),
        })
    }

    pub(super) async fn lookup(&self) -> Result<Lookup, Error> {
        if self.objects.is_indexed().await? {
            Ok(Lookup::Index)
        } else {
            Ok(Lookup::Scan(self.scan().await?))
        }
    }

    pub(super) async fn scan(&self) -> Result<Scan, Error> {
        let mut names: HashMap<Hash, Vec<Naming>> = HashMap::new();
        for naming in self.all_names().await? {
            names.entry(naming.hash).or_default().push(naming);
        }
        let read = |(hash, _)| async move { Ok((hash, self.members_of(hash).await?)) };
        let directories = self.objects.hashes(DIRECTORIES, None).map_ok(read);
        Ok(Scan { names, directories: directories.try_buffered(AT_ONCE).try_collect().await? })
    }

    pub(super) async fn above(&self, lookup: &Lookup, hash: Hash) -> Result<Above, Error> {
        let mut above = Above { name: None, directories: Vec::new() };
        if let Lookup::Scan(Scan { names, directories }) = lookup {
            above.name = names.get(&hash).map(|names| self.name_key(&names[0].name));
            let listing = directories.iter().filter(|(_, members)| lists(members, hash));
            above.directories.extend(listing.map(|(directory, _)| *directory));
            return Ok(above);
        }
        for (_, link) in self.links_under(self.objects.key(KEEPERS, hash)).await? {
            match link {
                Link::Directory(directory) => above.directories.push(directory),
                Link::Name(digest) if above.name.is_none() => {
                    let key = self.objects.key(super::objects::NAMES, digest);
                    if self.naming_at(key.clone()).await?.is_some_and(|it| it.hash == hash) {
                        above.name = Some(key);
                    }
                }
                Link::Name(_) => {}
            }
        }
        Ok(above)
    }

    /// Links a directory's members to it, unless that was done when it came before.
    pub(super) async fn link_members(
        &self,
        directory: Hash,
        members: &HashSet<Hash>,
    ) -> Result<(), Error> {
        if self.has_directory(directory).await? {
            return Ok(());
        }
        let keys = members.iter().map(|member| self.link_key(*member, Link::Directory(directory)));
        self.put_empty(keys.collect()).await
    }

    pub(super) async fn has_directory(&self, directory: Hash) -> Result<bool, Error> {
        Ok(self.objects.size(&self.objects.key(DIRECTORIES, directory)).await?.is_some())
    }

    /// Deletes keys of the index that stand for nothing now. One that stays does no harm.
    pub(super) async fn forget_hints(&self, keys: Vec<Path>) {
        if let Err(error) = self.objects.delete(keys).await {
            tracing::debug!(%error, "cannot delete keys of the index");
        }
    }

    /// Puts what the index lacks. After a kill, the next call goes on from there.
    pub(super) async fn complete_index(&self) -> Result<(), Error> {
        // From now on, a release that would not keep it up refuses the store.
        self.patient.raise_format(FORMAT).await?;
        let Scan { names, directories } = self.scan().await?;
        let ordered = self.objects.list(ORDER, None).map_ok(|object| object.location);
        let links = self.links_under(self.objects.folder(KEEPERS));
        let (links, ordered) = try_join(links, ordered.try_collect::<HashSet<Path>>()).await?;
        let mut missing = Vec::new();
        for Naming { name, hash, .. } in names.values().flatten() {
            if !links.contains(&(*hash, Link::name(name))) {
                missing.push(self.link_key(*hash, Link::name(name)));
            }
            if !ordered.contains(&self.order_key(name)) {
                missing.push(self.order_key(name));
            }
        }
        self.put_empty(missing).await?;
        for (directory, members) in directories {
            let link = Link::Directory(directory);
            let members = members.iter().map(|member| Hash::from(*member));
            let missing = members.filter(|member| !links.contains(&(*member, link)));
            self.put_empty(missing.map(|member| self.link_key(member, link)).collect()).await?;
        }
        self.patient.note_indexed().await
    }

    async fn links_under(&self, folder: Path) -> Result<HashSet<(Hash, Link)>, Error> {
        let objects = self.objects.list_under(&folder, None);
        objects
            .try_filter_map(|object| ready(Ok(Link::of_key(&object.location))))
            .try_collect()
            .await
    }

    async fn put_empty(&self, keys: Vec<Path>) -> Result<(), Error> {
        let put = |key: Path| async move { self.patient.put(&key, Bytes::new()).await };
        run_all(keys, 2 * AT_ONCE, put).await
    }
}
