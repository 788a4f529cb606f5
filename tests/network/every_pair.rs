//! Random trees, copied from each kind of source to each kind of destination. Each copy is cut at
//! a random point and run again.

use crate::folder_updates::random_tree;
use crate::trees::{Node, Tree};
use crate::uploads::writable;
use crate::*;
use baostream_blob::{Copier, Destination, Error, Event, Listener, Role, Source, Wanted};
use baostream_client::{Client, PushOptions, Remote};
use baostream_encoding::Hash;
use baostream_files::{Files, FolderWriter, WriteOptions};
use baostream_harness::{Host, Response, hash};
use baostream_protocol::Directory;
use baostream_publish::{Outlet, Publisher};
use baostream_store::object_store::{ObjectStoreExt, memory::InMemory};
use baostream_store::{BucketSite, Store};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::Notify;

const TREES_FOR_EACH_PAIR: u64 = 3;

#[derive(Debug, Clone, Copy)]
enum Place {
    Folder,
    DiskStore,
    BucketStore,
    Site,
    BucketSite,
    Server,
}

const PLACES: [Place; 6] = [
    Place::Folder,
    Place::DiskStore,
    Place::BucketStore,
    Place::Site,
    Place::BucketSite,
    Place::Server,
];

/// A place that starts empty, and what must run for as long as it is used.
struct End {
    program: Program,
    /// A folder has none, since its writer makes one for each directory.
    destination: Option<Arc<dyn Destination>>,
    source: Option<Arc<dyn Source>>,
    _host: Option<Host>,
    _server: Option<Running>,
}

fn remote(origin: &str) -> Remote {
    let token = "w".parse().unwrap();
    let client = Client::builder().proxy("").token(&token).build().unwrap();
    client.remote([origin.parse().unwrap()]).bases()
}

impl End {
    async fn new(place: Place) -> Self {
        let program = baostream!();
        let mut end = Self { program, destination: None, source: None, _host: None, _server: None };
        let objects = Arc::new(InMemory::new());
        let in_memory = Store::builder().object_store(objects.clone());
        match place {
            Place::Folder => {}
            Place::DiskStore => end.keep_in(Store::open(end.program.path("s")).await.unwrap()),
            Place::BucketStore => end.keep_in(in_memory.open("s3://bucket").await.unwrap()),
            Place::Site => {
                let top = end.program.path("site");
                end.destination = Some(Outlet::from(Publisher::new().out(&top)).destination());
                end.read_from(Host::site(top, |_, _| {}));
            }
            Place::BucketSite => {
                let site = BucketSite::open(&Publisher::new(), "s3://bucket", &in_memory).await;
                end.destination = Some(Outlet::from(site.unwrap()).destination());
                end.read_from(host_of(objects));
            }
            Place::Server => {
                let (program, server) = writable(&[]);
                let remote = remote(&server.origin());
                end.destination = Some(remote.outlet(PushOptions::default()).destination());
                end.source = Some(Arc::new(remote));
                end.program = program;
                end._server = Some(server);
            }
        }
        end
    }

    fn keep_in(&mut self, store: Store) {
        self.destination = Some(Arc::new(store.clone()));
        self.source = Some(Arc::new(store));
    }

    fn read_from(&mut self, host: Host) {
        self.source = Some(Arc::new(remote(&host.origin())));
        self._host = Some(host);
    }

    /// A source of what was copied here under `name`.
    fn source(&self, name: &str) -> Arc<dyn Source> {
        self.source.clone().unwrap_or_else(|| files_in(&self.program.path(name)))
    }

    async fn take(
        &self,
        source: Arc<dyn Source>,
        tree: &Tree,
        name: &str,
        listener: Listener,
    ) -> Result<(), Error> {
        let Some(destination) = self.destination.clone() else {
            return write_folder(source, top_of(tree), &self.program.path(name), listener).await;
        };
        let listing = tree.listing();
        let top = Wanted::new(hash(&listing), Some(listing.len() as u64), Role::Own);
        let members = Wanted::members(&Directory::parse(&listing).unwrap(), None);
        Copier::new(source, destination).listener(listener).tree(top, members).await.map(drop)
    }
}

fn host_of(objects: Arc<InMemory>) -> Host {
    Host::start(move |request| {
        let read = async { objects.get(&request.path().into()).await?.bytes().await };
        match baostream_blob::block_on(read) {
            Ok(bytes) => Response::file(request, &bytes),
            Err(_) => Response::new(404, ""),
        }
    })
}

fn files_in(folder: &Path) -> Arc<dyn Source> {
    let mut files = Files::new().with_filter(baostream_files::Filter::default().archive(true));
    files.add(folder, &|_| {}).unwrap();
    Arc::new(files)
}

fn top_of(tree: &Tree) -> Hash {
    hash(&tree.listing())
}

async fn write_folder(
    source: Arc<dyn Source>,
    top: Hash,
    folder: &Path,
    listener: Listener,
) -> Result<(), Error> {
    let directory = source.open(top).await?.directory().await?;
    let writer = FolderWriter::new(top, directory, folder, WriteOptions::default());
    writer.listener(listener).write(source).await?.into_result().map(drop)
}

/// A tree with no content that another has, so that a place cannot have it from an earlier copy.
fn fresh_tree(random: &mut fastrand::Rng) -> Tree {
    let mut tree = random_tree(random).with("large", data(random.usize(MIB..3 * MIB)));
    for node in tree.0.values_mut() {
        if let Node::File(bytes) | Node::Program(bytes) = node {
            let start = bytes.len().min(8);
            random.fill(&mut bytes[..start]);
        }
    }
    tree
}

/// A listener that notifies once it has heard of more than `bytes`.
fn notify_after(bytes: u64) -> (Listener, Arc<Notify>) {
    let notify = Arc::new(Notify::new());
    let notified = notify.clone();
    let heard = AtomicU64::new(0);
    let listener = Listener::new(move |event| {
        if let Event::Transferred(count) | Event::Reused(count) = event
            && heard.fetch_add(count, Relaxed) + count > bytes
        {
            notify.notify_one();
        }
    });
    (listener, notified)
}

#[test]
fn a_tree_arrives_whole_from_any_place_at_any_other_after_a_cut() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ends = || PLACES.map(|place| (place, runtime.block_on(End::new(place))));
    let (sources, destinations) = (ends(), ends());
    let scratch = baostream!();
    let (mut seed, mut cuts) = (0, 0);
    for (from, source) in &sources {
        for (to, destination) in &destinations {
            for _ in 0..TREES_FOR_EACH_PAIR {
                seed += 1;
                println!("seed {seed}, from {from:?} to {to:?}");
                cuts +=
                    u64::from(runtime.block_on(copy_twice(seed, source, destination, &scratch)));
            }
        }
    }
    assert!(cuts > seed / 2, "only {cuts} of {seed} copies were cut");
}

/// Returns whether the first copy was cut before its end.
async fn copy_twice(seed: u64, from: &End, to: &End, scratch: &Program) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let tree = fresh_tree(&mut random);
    let name = seed.to_string();
    let original = scratch.path(format!("{name}-original"));
    tree.write(&original);
    from.take(files_in(&original), &tree, &name, Listener::default()).await.unwrap();

    let size = tree.contents().map(|bytes| bytes.len() as u64).sum::<u64>();
    let (listener, cut) = notify_after(random.u64(..size));
    let was_cut = tokio::select! {
        biased;
        () = cut.notified() => true,
        result = to.take(from.source(&name), &tree, &name, listener) => {
            result.unwrap();
            false
        }
    };
    to.take(from.source(&name), &tree, &name, Listener::default()).await.unwrap();

    let back = scratch.path(format!("{name}-back"));
    write_folder(to.source(&name), top_of(&tree), &back, Listener::default()).await.unwrap();
    assert_eq!(Tree::read(&back), tree);
    if to.destination.is_none() {
        assert_eq!(Tree::read(&to.program.path(&name)), tree);
    }
    was_cut
}
