//! Offsets past 4 GiB, and chunk counters past 2^32.
//!
//! A subtree that is never read can have any CV, so these blobs are real in only a
//! few groups. Their trees are built here, straight from the definition.

use crate::cases::*;
use baostream_encoding::{Decoder, Encoding, GroupSize, Hash, Params, Ranges, ReadAt, WriteAt};
use blake3::hazmat::{self, HasherExt, Mode};
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};

/// A file that is zero wherever it was not written.
#[derive(Default, Clone, PartialEq)]
struct Sparse {
    bytes: BTreeMap<u64, u8>,
    size: u64,
    position: u64,
}

impl ReadAt for Sparse {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.fill(0);
        let written = self.bytes.range(offset..offset + buffer.len() as u64);
        written.for_each(|(at, byte)| buffer[(at - offset) as usize] = *byte);
        Ok(())
    }
}

impl WriteAt for Sparse {
    fn write_all_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.bytes.extend((offset..).zip(bytes.iter().copied()));
        self.set_size(self.size.max(offset + bytes.len() as u64))
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.size = size;
        Ok(())
    }
}

impl Read for Sparse {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.size - self.position).min(buffer.len() as u64);
        self.read_exact_at(self.position, &mut buffer[..count as usize])?;
        self.position += count;
        Ok(count as usize)
    }
}

impl Seek for Sparse {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = target else {
            unreachable!("decoders seek from the start")
        };
        self.position = position;
        Ok(position)
    }
}

const GROUP: u64 = 16384;

/// The 16 KiB outboard of `data`, true wherever that was written; and its hash.
fn outboard(data: &Sparse) -> (Sparse, Hash) {
    fn cv(data: &Sparse, tree: &mut Sparse, start: u64, len: u64, at: u64) -> [u8; 32] {
        if data.bytes.range(start..start + len).next().is_none() {
            return blake3::hash(&start.to_le_bytes()).into();
        } else if len <= GROUP {
            let mut group = vec![0; len as usize];
            data.read_exact_at(start, &mut group).unwrap();
            return blake3::Hasher::new()
                .set_input_offset(start)
                .update(&group)
                .finalize_non_root();
        }
        let half = hazmat::left_subtree_len(len);
        let left = cv(data, tree, start, half, at + 64);
        let right = cv(data, tree, start + half, len - half, at + 64 * (half / GROUP));
        tree.write_all_at(at, &[left, right].concat()).unwrap();
        hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
    }
    let mut tree = Sparse { size: 8 + (data.size - 1) / GROUP * 64, ..Sparse::default() };
    tree.write_all_at(0, &data.size.to_le_bytes()).unwrap();
    cv(data, &mut tree, 0, data.size, 8);
    let mut root = [[0; 32]; 2];
    tree.read_exact_at(8, root.as_flattened_mut()).unwrap();
    (tree, hazmat::merge_subtrees_root(&root[0], &root[1], Mode::Hash))
}

#[test]
fn slices_seeks_updates_and_diffs_work_at_huge_offsets() -> io::Result<()> {
    let (params, bytes) = (Params::default(), blob(40_000));
    for boundary in [1u64 << 32, 1 << 42, 1 << 62] {
        let (start, mut data) = (boundary - 20_000, Sparse::default());
        data.write_all_at(0, b"the start")?;
        data.write_all_at(start, &bytes)?;
        data.write_all_at(boundary + boundary / 3, b"the end")?;
        let (mut tree, hash) = outboard(&data);

        let ranges = Ranges::span(start, 40_000);
        for group in [GroupSize::BAO, GroupSize::DEFAULT] {
            let cut = slice(&Encoding::outboard(params, &data, &tree)?, &ranges, group);
            assert!(
                drain(Decoder::slice(Params::new(group), hash, &ranges, &cut[..]))
                    == (bytes.clone(), None)
            );
        }
        let mut decoder = Decoder::outboard(params, hash, data.clone(), tree.clone());
        assert_eq!(decoder.seek(SeekFrom::End(-7))?, boundary + boundary / 3);
        assert_eq!(drain(&mut decoder), (b"the end".to_vec(), None));
        decoder.seek(SeekFrom::Start(start))?;
        assert!(drain(decoder.take(40_000)) == (bytes.clone(), None));

        let old = Encoding::outboard(params, data.clone(), tree.clone())?;
        data.write_all_at(boundary + 5, b"new")?;
        let root = params.update(&data, &mut tree, &Ranges::span(boundary + 5, 3))?;
        assert!((tree.clone(), root.hash()) == outboard(&data));
        let changed = old.diff(hash, &Encoding::outboard(params, &data, &tree)?, root.hash())?;
        assert_eq!(changed, Ranges::span(boundary, GROUP));
    }
    Ok(())
}
