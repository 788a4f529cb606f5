//! Publishing for a static host, as a library user does it.

use crate::cases::{Site, tree};
use baostream_encoding::Params;
use baostream_harness::{data, hash};
use baostream_store::{Error, Publisher};
use std::sync::{Arc, Mutex};

#[test]
fn a_folder_of_several_batches_is_published_whole_with_its_progress() {
    let (site, seen) = (Site::on_disk(), Arc::new(Mutex::new((0, 0))));
    (0..1100).for_each(|number| drop(site.write(&format!("in/{number}"), data(number % 1050))));
    let noted = seen.clone();
    let publisher = Publisher::new().out(site.path("out")).progress(move |done, total| {
        let mut seen = noted.lock().unwrap();
        *seen = (done.max(seen.0), total);
    });
    let published = publisher.publish(site.path("in")).unwrap();
    assert_eq!(published.hash, site.open_blocking().add(site.path("in")).unwrap().hash);
    let total = (0..1100).map(|number| number % 1050).sum::<u64>();
    assert_eq!(*seen.lock().unwrap(), (total, total));
    let blobs = tree(&site.path("out/blobs"));
    assert_eq!(blobs.len(), 2 * 1051);
    for content in (0..1050).map(data).chain([published.directory.unwrap().to_bytes()]) {
        assert!(blobs[&hash(&content).to_string()] == content);
        assert!(
            blobs[&format!("{}.obao", hash(&content))] == Params::default().outboard(&content).0
        );
    }
}

#[test]
fn a_folders_pack_needs_a_mirror_outside_it() {
    let site = Site::on_disk();
    site.write("in/file", "x");
    let packed = Publisher::new().pack(baostream_store::Packer::new()).publish(site.path("in"));
    assert!(matches!(packed, Err(Error::NeedsMirror(_))));
    let inside = Publisher::new().out(site.path("in/site")).publish(site.path("in"));
    assert!(matches!(inside, Err(Error::MirrorInside(_))));
    assert_eq!(tree(&site.path("")).len(), 1);
}

#[test]
fn a_file_that_changes_meanwhile_is_not_published() {
    let site = Site::on_disk();
    for publisher in [Publisher::new(), Publisher::new().out(site.path("out"))] {
        let path = site.write("file", data(100_000));
        let file = std::fs::File::options().append(true).open(&path).unwrap();
        let publisher = publisher.progress(move |_, _| file.set_len(100_001).unwrap());
        assert!(matches!(publisher.publish(&path), Err(Error::Io { path: at, .. }) if at == path));
        assert_eq!(tree(&site.path("")).len(), 1);
    }
}

#[cfg(unix)]
#[test]
fn an_outboard_never_replaces_its_own_file() {
    let site = Site::on_disk();
    let path = site.write("file", "content");
    std::os::unix::fs::symlink("file", site.path("file.obao")).unwrap();
    assert!(Publisher::new().publish(&path).is_err());
    assert_eq!(std::fs::read(path).unwrap(), b"content");
}
