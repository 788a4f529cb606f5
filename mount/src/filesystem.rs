//! Answers the kernel. Names and attributes come from the listing, and never wait for a host.

use crate::lock;
use crate::reads::Reads;
use crate::tree::{BLOCK, Tree, join};
use baostream_client::OpenFile;
use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, Request,
};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{io, time::Duration};

/// How many reads the kernel may have under way for reading ahead and for mapped files.
const BACKGROUND_READS: u16 = 256;

/// The state that is shown, and how long the kernel may remember what it is told of it.
#[derive(Clone)]
pub(crate) struct Shown {
    pub tree: Arc<Tree>,
    pub lifetime: Duration,
}

pub(crate) struct Answers {
    shown: Arc<Mutex<Shown>>,
    /// Whether no other state will follow.
    is_fixed: bool,
    /// Whether the kernel reads files without opening them, which saves two of three requests for a
    /// small one. Only an open file can keep its bytes from one state to the next.
    skips_opening: bool,
    reads: Arc<Reads>,
    /// The nodes that the kernel knows of.
    nodes: Mutex<HashMap<INodeNo, Node>>,
    files: Mutex<HashMap<FileHandle, Arc<OpenFile>>>,
    listings: Mutex<HashMap<FileHandle, Arc<Listing>>>,
    last_handle: AtomicU64,
}

struct Node {
    path: Arc<str>,
    /// As it was first found. An open file keeps this when its state has gone.
    attributes: FileAttr,
    lookups: u64,
    /// Where opening is skipped, the file once it has been read.
    file: Option<Arc<OpenFile>>,
}

/// A folder that is being listed, which stays as it was when it was opened.
struct Listing {
    tree: Arc<Tree>,
    path: Arc<str>,
    names: Vec<String>,
}

impl Answers {
    pub fn new(shown: Arc<Mutex<Shown>>, is_fixed: bool, reads: Arc<Reads>) -> Self {
        let attributes = lock(&shown).tree.describe("", None);
        let top = Node { path: "".into(), attributes, lookups: 1, file: None };
        Self {
            shown,
            is_fixed,
            skips_opening: false,
            reads,
            nodes: Mutex::new([(INodeNo::ROOT, top)].into()),
            files: Mutex::default(),
            listings: Mutex::default(),
            last_handle: AtomicU64::new(0),
        }
    }

    fn shown(&self) -> Shown {
        lock(&self.shown).clone()
    }

    fn node(&self, number: INodeNo) -> Option<(Arc<str>, FileAttr)> {
        lock(&self.nodes).get(&number).map(|node| (node.path.clone(), node.attributes))
    }

    /// The tree that is shown and the node's path, if that tree has the node. If it has not, the
    /// kernel looks the path up again.
    fn present(&self, number: INodeNo) -> Result<(Arc<Tree>, Arc<str>), Errno> {
        let tree = self.shown().tree;
        let (path, _) = self.node(number).ok_or(Errno::ESTALE)?;
        tree.find(&path).filter(|found| found.ino == number).ok_or(Errno::ESTALE)?;
        Ok((tree, path))
    }

    /// What to say of a node that has been found. A file keeps its time from state to state, and a
    /// folder's changes, since its names may have.
    fn attributes(&self, found: FileAttr) -> FileAttr {
        let known = self.node(found.ino).filter(|_| found.kind != FileType::Directory);
        known.map_or(found, |(_, attributes)| attributes)
    }

    /// Notes that the kernel has been told of a node once more.
    fn count_lookup(&self, path: &str, attributes: FileAttr) {
        let new = || Node { path: path.into(), attributes, lookups: 0, file: None };
        lock(&self.nodes).entry(attributes.ino).or_insert_with(new).lookups += 1;
    }

    fn open_node(&self, number: INodeNo) -> Result<Arc<OpenFile>, Errno> {
        let (tree, path) = self.present(number)?;
        tree.folder.open(&path).map(Arc::new).map_err(|error| self.reads.fail(error))
    }

    /// The file that a read is for.
    fn file(&self, number: INodeNo, handle: FileHandle) -> Result<Arc<OpenFile>, Errno> {
        if !self.skips_opening {
            return lock(&self.files).get(&handle).cloned().ok_or(Errno::EBADF);
        }
        if let Some(file) = lock(&self.nodes).get(&number).and_then(|node| node.file.clone()) {
            return Ok(file);
        }
        let file = self.open_node(number)?;
        let mut nodes = lock(&self.nodes);
        Ok(nodes.get_mut(&number).ok_or(Errno::ESTALE)?.file.get_or_insert(file).clone())
    }

    fn new_handle(&self) -> FileHandle {
        FileHandle(self.last_handle.fetch_add(1, Relaxed) + 1)
    }

    fn listing(&self, handle: FileHandle) -> Option<Arc<Listing>> {
        lock(&self.listings).get(&handle).cloned()
    }
}

impl Listing {
    /// Its entries from `offset` on, each with the offset of the next, its name and its path.
    fn from(&self, offset: u64) -> impl Iterator<Item = (u64, &str, String, FileAttr)> {
        let rest = self.names.get(offset as usize..).unwrap_or_default();
        rest.iter().zip(offset + 1..).map(|(name, next)| {
            let path = match name.as_str() {
                "." => self.path.to_string(),
                ".." => self.path.rsplit_once('/').unwrap_or_default().0.to_owned(),
                name => join(&self.path, name),
            };
            let found = self.tree.describe(&path, self.tree.folder.directory().entry(&path));
            (next, name.as_str(), path, found)
        })
    }
}

impl Filesystem for Answers {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // A kernel that lacks any of these is only slower.
        for capability in [
            InitFlags::FUSE_DO_READDIRPLUS,
            InitFlags::FUSE_PARALLEL_DIROPS,
            InitFlags::FUSE_CACHE_SYMLINKS,
        ] {
            config.add_capabilities(capability).ok();
        }
        self.skips_opening =
            self.is_fixed && config.capabilities().contains(InitFlags::FUSE_NO_OPEN_SUPPORT);
        config.set_max_background(BACKGROUND_READS).ok();
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let Shown { tree, lifetime } = self.shown();
        let Some((folder, of_folder)) = self.node(parent) else {
            return reply.error(Errno::ESTALE);
        };
        let path = name.to_str().map(|name| join(&folder, name));
        let Some((found, path)) = path.and_then(|path| Some((tree.find(&path)?, path))) else {
            // The number 0 lets the kernel remember that there is nothing.
            return reply.entry(
                &lifetime,
                &FileAttr { ino: INodeNo(0), ..of_folder },
                Generation(0),
            );
        };
        let attributes = self.attributes(found);
        self.count_lookup(&path, attributes);
        reply.entry(&lifetime, &attributes, Generation(0));
    }

    fn forget(&self, _: &Request, number: INodeNo, lookups: u64) {
        let mut nodes = lock(&self.nodes);
        let Some(node) = nodes.get_mut(&number).filter(|_| number != INodeNo::ROOT) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            nodes.remove(&number);
        }
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let Shown { tree, lifetime } = self.shown();
        match self.node(number) {
            Some((path, known)) if known.kind == FileType::Directory => {
                reply.attr(&lifetime, &tree.describe(&path, None));
            }
            Some((_, known)) => reply.attr(&lifetime, &known),
            None => reply.error(Errno::ESTALE),
        }
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        let (tree, path) = match self.present(number) {
            Ok(found) => found,
            Err(errno) => return reply.error(errno),
        };
        match tree.target(&path) {
            Ok(target) => reply.data(target.as_bytes()),
            Err(error) => reply.error(self.reads.fail(error)),
        }
    }

    fn open(&self, _: &Request, number: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        if self.skips_opening {
            return reply.error(Errno::ENOSYS);
        }
        match self.open_node(number) {
            Ok(file) => {
                let handle = self.new_handle();
                lock(&self.files).insert(handle, file);
                reply.opened(handle, FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_NOFLUSH);
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn read(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let range = offset..offset.saturating_add(size.into());
        match self.file(number, handle) {
            Ok(file) => self.reads.answer(file, range, request.pid(), reply),
            Err(errno) => reply.error(errno),
        }
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        lock(&self.files).remove(&handle);
        reply.ok();
    }

    fn opendir(&self, _: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let (tree, path) = match self.present(number) {
            Ok(found) => found,
            Err(errno) => return reply.error(errno),
        };
        let children = tree.folder.directory().children(&path).map(|(name, _)| name);
        let names = [".", ".."].into_iter().chain(children).map(str::to_owned).collect();
        let handle = self.new_handle();
        lock(&self.listings).insert(handle, Arc::new(Listing { tree, path, names }));
        let cached = FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE;
        reply.opened(handle, if self.is_fixed { cached } else { FopenFlags::empty() });
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let Some(listing) = self.listing(handle) else { return reply.error(Errno::EBADF) };
        for (next, name, _, found) in listing.from(offset) {
            if reply.add(found.ino, next, found.kind, name) {
                break;
            }
        }
        reply.ok();
    }

    fn readdirplus(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let Some(listing) = self.listing(handle) else { return reply.error(Errno::EBADF) };
        let Shown { tree, lifetime } = self.shown();
        let lifetime = if Arc::ptr_eq(&tree, &listing.tree) { lifetime } else { Duration::ZERO };
        for (next, name, path, found) in listing.from(offset) {
            let attributes = self.attributes(found);
            if reply.add(found.ino, next, name, &lifetime, &attributes, Generation(0)) {
                break;
            }
            if !matches!(name, "." | "..") {
                self.count_lookup(&path, attributes);
            }
        }
        reply.ok();
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        lock(&self.listings).remove(&handle);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let tree = self.shown().tree;
        let members = tree.folder.directory().members();
        let blocks = members.iter().map(|member| member.size.unverified().div_ceil(BLOCK));
        let blocks = blocks.fold(0, u64::saturating_add);
        reply.statfs(blocks, 0, 0, members.len() as u64, 0, BLOCK as u32, 255, BLOCK as u32);
    }
}
