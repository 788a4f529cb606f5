//! Records and lists: what is accepted has its hash, however the bytes arrive.

#![no_main]

use baostream_encoding::Mode;
use baostream_protocol::batch::{self, BatchError, Reader, Record};

/// What a reader gives, up to the first error that sticks.
fn read(input: &[u8], portion: usize) -> Vec<Result<Record, BatchError>> {
    let (mut reader, mut results) = (Reader::default(), Vec::new());
    for bytes in input.chunks(portion) {
        reader.push(bytes);
        while let Some(result) = reader.next_record().transpose() {
            results.push(result);
            if let Some(Err(BatchError::TooLarge(_))) = results.last() {
                return results;
            }
        }
    }
    results.extend(reader.finish().err().map(Err));
    results
}

fn write(Record { hash, bytes }: &Record) -> Vec<u8> {
    let header = batch::header(*hash, bytes.as_ref().map(|bytes| bytes.len() as u64));
    [&header[..], bytes.as_deref().unwrap_or_default()].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(hashes) = batch::parse_list(input) {
        assert_eq!(batch::parse_list(batch::write_list(hashes.clone()).as_bytes()), Ok(hashes));
    }
    let Some((portion, rest)) = input.split_first() else { return };
    // A fuzzer finds no hash by itself, so a sound record goes in front.
    let hash = |bytes: &[u8]| Mode::PLAIN.hasher().update(bytes).finalize();
    let sound = Record { hash: hash(rest), bytes: Some(rest.to_vec().into()) };
    let input = [&write(&sound), rest].concat();
    let results = read(&input, usize::from(*portion) + 1);
    assert!(results[0] == Ok(sound) && results == read(&input, input.len()));
    for record in results.iter().flatten() {
        assert!(record.bytes.as_ref().is_none_or(|bytes| hash(bytes) == record.hash));
    }
    if results.iter().all(Result::is_ok) {
        assert_eq!(results.iter().flatten().flat_map(write).collect::<Vec<_>>(), input);
    }
});
