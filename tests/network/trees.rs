//! Trees for the tests of `get -r`: on disk, and on a static host.

use baostream_encoding::{ClaimedLen, Hash, Params};
use baostream_harness::{Host, Request, Response, hash, is_executable, make_executable, symlink};
use baostream_protocol::{Directory, Member, Symlink};
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

#[derive(Clone, PartialEq)]
pub enum Node {
    File(Vec<u8>),
    Program(Vec<u8>),
    Link(String),
    EmptyFolder,
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(bytes) => write!(f, "file {:.6}", hash(bytes).to_string()),
            Self::Program(bytes) => write!(f, "program {:.6}", hash(bytes).to_string()),
            Self::Link(target) => write!(f, "link {target}"),
            Self::EmptyFolder => write!(f, "folder"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tree(pub BTreeMap<String, Node>);

impl Tree {
    /// From words such as `a/file=text`, `a/link>target` and `folder/`.
    pub fn of(words: &str) -> Self {
        let entry = |word: &str| match (word.split_once('='), word.split_once('>')) {
            (Some((path, text)), _) => (path.into(), Node::File(text.into())),
            (_, Some((path, target))) => (path.into(), Node::Link(target.into())),
            _ => (word.trim_end_matches('/').into(), Node::EmptyFolder),
        };
        Self(words.split_whitespace().map(entry).collect())
    }

    pub fn with(mut self, path: &str, bytes: Vec<u8>) -> Self {
        self.0.insert(path.into(), Node::File(bytes));
        self
    }

    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        for (path, node) in &self.0 {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match node {
                Node::File(bytes) => fs::write(path, bytes),
                Node::Program(bytes) => {
                    fs::write(&path, bytes).and_then(|()| make_executable(&path))
                }
                Node::Link(target) => symlink(target, path),
                Node::EmptyFolder => fs::create_dir(path),
            }
            .unwrap();
        }
    }

    pub fn read(folder: &Path) -> Self {
        let mut tree = Self::default();
        for entry in folder.read_dir().unwrap().map(Result::unwrap) {
            let (name, path) = (entry.file_name().into_string().unwrap(), entry.path());
            let metadata = entry.metadata().unwrap();
            let node = if metadata.is_symlink() {
                Node::Link(path.read_link().unwrap().to_str().unwrap().into())
            } else if metadata.is_file() {
                let is_program = is_executable(&metadata);
                (if is_program { Node::Program } else { Node::File })(fs::read(path).unwrap())
            } else if let inner = Self::read(&path).0
                && !inner.is_empty()
            {
                tree.0.extend(inner.into_iter().map(|(path, it)| (format!("{name}/{path}"), it)));
                continue;
            } else {
                Node::EmptyFolder
            };
            tree.0.insert(name, node);
        }
        tree
    }

    pub fn contents(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.0.values().filter_map(|node| match node {
            Node::File(bytes) | Node::Program(bytes) => Some(bytes),
            _ => None,
        })
    }

    pub fn listing(&self) -> Vec<u8> {
        let (mut members, mut links, mut folders) = (Vec::new(), Vec::new(), Vec::new());
        for (path, node) in &self.0 {
            match node {
                Node::File(bytes) | Node::Program(bytes) => {
                    let (size, runs) = (bytes.len() as u64, matches!(node, Node::Program(_)));
                    members.push(Member::new(path, hash(bytes), ClaimedLen::new(size), runs));
                }
                Node::Link(target) => links.push(Symlink::new(path, target)),
                Node::EmptyFolder => folders.push(path.clone()),
            }
        }
        Directory::archive(members, links, folders).unwrap().to_bytes()
    }

    pub fn hosted(&self) -> Site {
        self.hosted_with(|_, response| response)
    }

    /// On a static host, each of whose answers `bend` may change.
    pub fn hosted_with(
        &self,
        bend: impl Fn(&Request, Response) -> Response + Send + Sync + 'static,
    ) -> Site {
        let (listing, mut files) = (self.listing(), HashMap::new());
        for bytes in self.contents().chain([&listing]) {
            let (outboard, root) = Params::default().outboard(bytes);
            files.insert(format!("/blobs/{}.obao", root.hash()), outboard);
            files.insert(format!("/blobs/{}", root.hash()), bytes.clone());
        }
        let host = Host::start(move |request| {
            let found = files.get(request.path()).map(|file| Response::file(request, file));
            bend(request, found.unwrap_or(Response::new(404, "")))
        });
        let hash = hash(&listing);
        Site { url: format!("{}/blobs/{hash}", host.origin()), host, hash }
    }
}

pub struct Site {
    pub host: Host,
    pub hash: Hash,
    pub url: String,
}

impl Site {
    /// How many requests there have been for a blob or its proof.
    pub fn requests_for(&self, content: impl AsRef<[u8]>) -> usize {
        self.host.requests().iter().filter(|request| is_for(request, &content)).count()
    }
}

pub fn is_for(request: &Request, content: impl AsRef<[u8]>) -> bool {
    request.path().contains(&hash(content.as_ref()).to_string())
}
