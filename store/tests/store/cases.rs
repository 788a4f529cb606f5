//! Places for a store, and inputs that several tests use.

use baostream_blob::block_on;
use baostream_encoding::{Assembler, ClaimedLen, Encoding, Params, Piece};
use baostream_harness::{data, hash, s3::S3};
use baostream_protocol::pack::{Frame, Index};
use baostream_protocol::{Directory, Member};
use baostream_store::object_store::{ObjectStore, ObjectStoreExt, memory::InMemory};
use baostream_store::{GroupSize, Hash, Ranges, Store};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, ops::Range, sync::Arc};

pub const GROUP: u64 = 16 * 1024;

/// A folder or a bucket, and a scratch folder beside it.
pub struct Site {
    scratch: tempfile::TempDir,
    bucket: Option<(Arc<S3>, String)>,
    memory: Option<Arc<InMemory>>,
}

impl Site {
    pub fn on_disk() -> Self {
        Self { scratch: tempfile::tempdir().unwrap(), bucket: None, memory: None }
    }

    /// A bucket in this process.
    pub fn in_memory() -> Self {
        Self { memory: Some(Arc::new(InMemory::new())), ..Self::on_disk() }
    }

    pub fn in_bucket(s3: &Arc<S3>, name: &str) -> Self {
        let name = name.replace('_', "-").chars().take(50).chain(['x']).collect::<String>();
        s3.make_bucket(&name);
        Self { bucket: Some((s3.clone(), name)), ..Self::on_disk() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub fn location(&self) -> PathBuf {
        if self.memory.is_some() {
            return "s3://memory/store".into();
        }
        self.bucket
            .as_ref()
            .map_or(self.path("store"), |(_, name)| format!("s3://{name}/store").into())
    }

    pub fn builder(&self) -> baostream_store::Builder {
        if let Some(memory) = &self.memory {
            return Store::builder().object_store(memory.clone());
        }
        builder(self.bucket.as_ref().map_or(Vec::new(), |(s3, _)| s3.env()))
    }

    /// A handle of its own, as another process would have.
    pub async fn open(&self) -> Store {
        self.builder().open(self.location()).await.unwrap()
    }

    pub fn open_blocking(&self) -> baostream_store::blocking::Store {
        self.builder().open_blocking(self.location()).unwrap()
    }

    /// Reads one of the store's own files or objects.
    pub fn stored(&self, key: &str) -> Vec<u8> {
        if let Some(memory) = &self.memory {
            let read = async { memory.get(&format!("store/{key}").into()).await?.bytes().await };
            return block_on(read).unwrap().into();
        }
        match &self.bucket {
            Some((s3, name)) => s3.request("GET", &format!("{name}/store/{key}"), b""),
            None => fs::read(self.location().join(key)).unwrap(),
        }
    }

    /// Replaces or deletes one of them behind the store's back.
    pub fn tamper(&self, key: &str, bytes: Option<&[u8]>) {
        if let Some(memory) = &self.memory {
            let key = format!("store/{key}").into();
            match bytes {
                Some(bytes) => drop(block_on(memory.put(&key, bytes.to_vec().into())).unwrap()),
                None => block_on(memory.delete(&key)).unwrap(),
            }
            return;
        }
        match (&self.bucket, bytes) {
            (Some((s3, name)), _) => {
                let method = if bytes.is_some() { "PUT" } else { "DELETE" };
                s3.request(method, &format!("{name}/store/{key}"), bytes.unwrap_or_default());
            }
            (None, Some(bytes)) => drop(self.write(&format!("store/{key}"), bytes)),
            (None, None) => fs::remove_file(self.location().join(key)).unwrap(),
        }
    }

    pub fn flip(&self, key: &str, offset: u64) {
        let mut bytes = self.stored(key);
        bytes[offset as usize] ^= 1;
        self.tamper(key, Some(&bytes));
    }

    /// Its files or objects, but for those that an empty store has.
    pub fn contents(&self) -> Vec<String> {
        let keys = match (&self.bucket, &self.memory) {
            (_, Some(memory)) => {
                let keys = memory.list(None).map(|it| it.unwrap().location.to_string());
                block_on(keys.map(|key| key.replacen("store/", "", 1)).collect())
            }
            (Some((s3, name)), _) => {
                s3.keys(name).iter().map(|key| key.replacen("store/", "", 1)).collect()
            }
            (None, None) => Vec::from_iter(
                tree(&self.location().join("blobs"))
                    .into_keys()
                    .chain(tree(&self.location().join("tmp")).into_keys()),
            ),
        };
        keys.into_iter().filter(|key| key != "baostream.json" && key != "lock").collect()
    }
}

pub fn builder(env: Vec<(&str, String)>) -> baostream_store::Builder {
    env.iter().fold(Store::builder(), |builder, (name, value)| builder.bucket_option(name, value))
}

/// The files under a folder.
pub fn tree(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = baostream_files::Scan::new(folder).unwrap().files.into_iter();
    files.map(|file| (file.member, fs::read(file.path).unwrap())).collect()
}

pub fn upload(bytes: &[u8]) -> BoxStream<'static, Result<Bytes, baostream_store::Error>> {
    stream::iter(Vec::from_iter(bytes.chunks(70_001).map(Bytes::copy_from_slice))).map(Ok).boxed()
}

/// The blob of a directory with these files.
pub fn directory(files: &[(&str, &[u8])]) -> Vec<u8> {
    let member = |(path, bytes): &(&str, &[u8])| {
        Member::new(*path, hash(bytes), ClaimedLen::new(bytes.len() as u64), false)
    };
    Directory::new(files.iter().map(member).collect()).unwrap().to_bytes()
}

/// A pack of `blob` that a store takes, with one frame of `size` bytes of noise.
pub fn pack(blob: &[u8], size: usize) -> Vec<u8> {
    let frame = Frame { span: 0..blob.len() as u64, size: size as u64, prefix: Vec::new() };
    let outboard = Params::default().outboard(blob).0.into();
    let index = Index { hash: hash(blob), outboard, frames: vec![frame], trace: Vec::new() };
    [index.to_bytes().unwrap(), data(size)].concat()
}

pub fn slice(blob: &[u8], ranges: &Ranges, group: GroupSize) -> Vec<u8> {
    let (outboard, mut slice) = (Params::default().outboard(blob).0, Vec::new());
    Encoding::outboard(Params::default(), blob, outboard)
        .unwrap()
        .slice(ranges, group, &mut slice)
        .unwrap();
    slice
}

pub fn pieces(blob: &[u8], range: Range<u64>) -> Vec<Piece> {
    let (ranges, mut pieces) = (Ranges::span(range.start, range.end - range.start), Vec::new());
    let mut assembler = Assembler::slice(Params::default(), hash(blob), &ranges);
    assembler.feed(&slice(blob, &ranges, GroupSize::DEFAULT), &mut pieces).unwrap();
    pieces
}

pub fn sorted<const N: usize>(mut hashes: [Hash; N]) -> Vec<Hash> {
    hashes.sort_by_key(|hash| *hash.as_bytes());
    hashes.into()
}
