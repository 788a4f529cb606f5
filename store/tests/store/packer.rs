//! Making packs. Each frame is inflated as the format says, with no client.

use crate::cases::{Site, tree};
use baostream_encoding::{GroupSize, Hash, Params, Ranges};
use baostream_files::Scan;
use baostream_harness::{data, hash};
use baostream_protocol::pack::{Frame, Index, listing_parts};
use baostream_store::{Error, Filter, Packer, Publisher};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

const MIB: usize = 1 << 20;

/// Hex digits, which shrink to half and have nothing in common with those of another length.
fn text(len: usize) -> Vec<u8> {
    data(len).into_iter().map(|byte| b"0123456789abcdef"[usize::from(byte & 15)]).collect()
}

/// The blobs that make up a file or a folder: for a folder the listing, and then the members.
fn blobs(path: &Path) -> Vec<Vec<u8>> {
    if path.is_file() {
        return vec![fs::read(path).unwrap()];
    }
    let directory = Scan::new(path).unwrap().hash(&|_| {}).unwrap();
    let members = directory.members().iter().map(|it| fs::read(path.join(&it.path)).unwrap());
    [directory.to_bytes()].into_iter().chain(members).collect()
}

/// Packs `new`, checks that each frame yields its span, and returns the index and its size.
fn pack(new: &Path, olds: &[&Path]) -> (Index, u64) {
    let (mut pack, mut known) = (Vec::new(), HashMap::<Hash, Vec<u8>>::new());
    let packer = olds.iter().fold(Packer::new().level(3), |packer, old| packer.from(old));
    let packed = packer.write(new, &mut pack).unwrap();
    for old in olds {
        let blobs = blobs(old);
        if old.is_dir() {
            known.extend(listing_parts(&blobs[0]).map(|part| (hash(part), part.to_vec())));
        }
        known.extend(blobs.into_iter().map(|blob| (hash(&blob), blob)));
    }
    let blobs = blobs(new);
    assert_eq!((packed.hash, packed.size), (hash(&blobs[0]), pack.len() as u64));
    let (index, len) = (Index::parse(&pack, packed.hash).unwrap(), Index::len_in(&pack).unwrap());
    assert!(index.outboard == Params::new(index.layout().unwrap().group()).outboard(&blobs[0]).0);
    let (content, mut rest) = (blobs.concat(), &pack[len as usize..]);
    for Frame { span, size, prefix } in &index.frames {
        let frame = rest.split_off(..*size as usize).unwrap();
        assert_eq!(frame[4] & 4, 0, "a frame has no checksum");
        let parts =
            prefix.iter().map(|(hash, at)| &known[hash][at.start as usize..at.end as usize]);
        let (prefix, mut bytes) = (Vec::from_iter(parts).concat(), Vec::with_capacity(8 * MIB));
        let mut zstd = zstd::zstd_safe::DCtx::create();
        zstd.ref_prefix(&prefix).and_then(|_| zstd.decompress(&mut bytes, frame)).unwrap();
        assert!(bytes == content[span.start as usize..span.end as usize], "{span:?}");
    }
    assert!(rest.is_empty());
    (index, len)
}

/// What the frames cover, and their bytes.
fn cover<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> (Ranges, u64) {
    let (spans, sizes): (Vec<_>, Vec<_>) =
        frames.into_iter().map(|frame| (frame.span.clone(), frame.size)).unzip();
    (spans.into_iter().collect(), sizes.iter().sum())
}

#[test]
fn insertions_and_reorderings_cost_little_and_noise_has_no_plain_frame() {
    let (site, old) = (Site::on_disk(), data(18 * MIB));
    let new = [b"start", &old[13 * MIB + 7..], b"middle", &old[..13 * MIB]].concat();
    let (index, len) = pack(&site.write("new", &new), &[&site.write("old", &old)]);
    assert!(index.frames.iter().all(|frame| !frame.prefix.is_empty()));
    let (spans, size) = cover(&index.frames);
    assert_eq!(spans, (0..new.len() as u64).into());
    assert!(len + size < 10_000, "{len} + {size}");
    assert_eq!(index.layout().unwrap().group().bytes(), 512 << 10);
}

#[test]
fn the_plain_run_comes_first_and_then_one_for_each_old_version_that_helps() {
    let (site, new) = (Site::on_disk(), text(300_000));
    let olds = [&new[..200_000], &text(9999), &new[100_000..], &new[..200_000], &new];
    let paths =
        Vec::from_iter(olds.iter().zip(0..).map(|(old, n)| site.write(&format!("{n}"), old)));
    let (index, _) = pack(&paths[4], &Vec::from_iter(paths.iter().map(|path| &**path)));
    let named = index.frames.iter().map(|frame| frame.prefix.first().map(|(hash, _)| *hash));
    assert_eq!(Vec::from_iter(named), [None, Some(hash(olds[0])), Some(hash(olds[2]))]);
    assert!(index.frames[1..].iter().all(|frame| frame.size < index.frames[0].size * 2 / 5));
    assert_eq!(index.layout().unwrap().group(), GroupSize::DEFAULT);
}

#[test]
fn what_is_empty_tiny_or_constant_is_packed_too() {
    let site = Site::on_disk();
    fs::create_dir(site.path("folder")).unwrap();
    let mut paths = vec![site.path("folder")];
    paths.extend([0, 1, 70_000].map(|len| site.write(&format!("{len}"), vec![0; len])));
    let olds = Vec::from_iter(paths.iter().map(|path| &**path));
    let counts = paths.iter().map(|path| pack(path, &olds).0.frames.len());
    assert_eq!(Vec::from_iter(counts), [0, 0, 0, 1]);
}

#[test]
fn a_folders_update_covers_what_changed_and_finds_a_member_that_was_renamed_and_edited() {
    let site = Site::on_disk();
    for number in 0..400 {
        for side in ["old", "new"] {
            site.write(&format!("{side}/m/{number}"), data(300 + number));
        }
    }
    let (moved, small) = (data(500_000), data(300 + 250));
    site.write("old/zzz", &moved);
    site.write("new/a.b", [&moved[..1000], b"edit", &moved[1000..]].concat());
    site.write("new/a/empty", "");
    site.write("new/m/250", [&small[..], b"more"].concat());
    let (index, len) = pack(&site.path("new"), &[&site.path("old")]);
    let (plain, update): (Vec<_>, Vec<_>) =
        index.frames.iter().partition(|it| it.prefix.is_empty());
    let blobs = blobs(&site.path("new"));
    assert_eq!(cover(plain).0, (0..blobs.concat().len() as u64).into());
    let lens = update.iter().map(|frame| (frame.span.end - frame.span.start) as usize);
    assert_eq!(Vec::from_iter(lens), [32_768, blobs[0].len() - 32_768, 500_004, small.len() + 4]);
    assert_eq!(update[2].prefix, [(hash(&moved), 0..500_000)]);
    assert_eq!(update[3].prefix, [(hash(&small), 0..small.len() as u64)]);
    assert!(len + cover(update).1 < 2000);
}

#[test]
fn a_large_member_spans_frames_and_one_that_does_not_shrink_has_none() {
    let site = Site::on_disk();
    site.write("new/large", b"0123456789".repeat(MIB));
    site.write("new/noise", data(8 * MIB));
    let (index, _) = pack(&site.path("new"), &[]);
    let start = index.layout().unwrap().claimed_len().unverified();
    let members = index.frames.iter().filter(|frame| frame.span.start >= start);
    assert_eq!(cover(members).0, (start..start + 10 * MIB as u64).into());
}

#[test]
fn a_pack_takes_the_publishers_filter_is_repeatable_and_reports_its_progress() {
    let (site, seen) = (Site::on_disk(), Arc::new(Mutex::new(Vec::new())));
    site.write("in/text", text(100_000));
    site.write("in/x.log", "left out");
    let (filter, noted) = (Filter::default().exclude(["*.log".parse().unwrap()]), seen.clone());
    let packer =
        Packer::new().progress(move |done, total| noted.lock().unwrap().push((done, total)));
    let publisher = Publisher::new().pack(packer).filter(filter.clone()).out(site.path("out"));
    let published = publisher.publish(site.path("in")).unwrap();
    assert_eq!(published.pack, Some(site.path(&format!("out/blobs/{}.pack", published.hash))));
    let mut again = Vec::new();
    Packer::new().filter(filter).write(site.path("in"), &mut again).unwrap();
    assert!(fs::read(published.pack.unwrap()).unwrap() == again);
    let seen = seen.lock().unwrap();
    assert!(seen[0].0 < 100_000 && seen.last() == Some(&(100_000, 100_000)), "{seen:?}");
}

#[test]
fn a_version_that_changes_after_it_was_hashed_leaves_no_pack() {
    for name in ["new", "old"] {
        let site = Site::on_disk();
        let (new, old) = (site.write("new", text(100_000)), site.write("old", text(90_000)));
        let file = fs::File::options().append(true).open(site.path(name)).unwrap();
        // By then the plain frame has been made, and both files hashed.
        let late = move |done, total| drop((done > total * 51 / 100).then(|| file.set_len(5)));
        let result = Packer::new().from(old).progress(late).write_file(new, site.path("pack"));
        assert!(matches!(result, Err(Error::Io { path, .. }) if path == site.path(name)));
        assert_eq!(tree(&site.path("")).len(), 2);
    }
}

#[test]
fn the_index_in_the_formats_example_is_read_and_written_as_it_stands() {
    let lines = |first| String::from_iter((first..=200).map(|number| format!("{number}\n")));
    let (old, new) = (hash(lines(1).as_bytes()), hash(lines(0).as_bytes()));
    let entries = b"\x02\0\xb6\x05\xc2\x02\0\0\xb6\x05\x14\x01\0\0\xb4\x05";
    let outboard = b"\x08\xb6\x02\0\0\0\0\0\0";
    let bytes =
        [&b"baopack1\x66\0\0\0"[..], new.as_bytes(), outboard, b"\x01", old.as_bytes(), entries]
            .concat();
    let index = Index::parse(&bytes, new).unwrap();
    let frames = [
        Frame { span: 0..694, size: 322, prefix: vec![] },
        Frame { span: 0..694, size: 20, prefix: vec![(old, 0..692)] },
    ];
    assert_eq!(index.frames, frames);
    assert_eq!(index.to_bytes(), Ok(bytes));
}

#[test]
fn a_level_out_of_range_is_refused() {
    let site = Site::on_disk();
    for level in [0, 20] {
        let result = Packer::new().level(level).write(site.write("file", "x"), Vec::new());
        assert!(matches!(result, Err(Error::Unsupported(_))));
    }
}
