//! Many small blobs in one request: lists of hashes, and records of blobs.
//!
//! A record is a blob's hash, its length as a little-endian u64, and its bytes. The length
//! `u64::MAX` stands for a blob that is not sent.

use baostream_encoding::{Hash, Mode};
use bytes::{Buf, Bytes, BytesMut};

/// Under a server's prefix: takes a list, and answers with a record for each hash, in order.
pub const GET_PATH: &str = "batch/get";
/// Takes a list, keeps the blobs that are there, and answers with a list of the others.
pub const KEEP_PATH: &str = "batch/keep";
/// The route that says which blobs are not there, and reads none.
pub const ABSENT_PATH: &str = "batch/absent";
/// Takes records, and stores their blobs.
pub const PUT_PATH: &str = "batch/put";
/// The media type of records.
pub const MEDIA_TYPE: &str = "application/vnd.baostream.batch";
/// The media type of a list.
pub const LIST_MEDIA_TYPE: &str = "text/vnd.baostream.hashes";

/// The most hashes in a list, and records in a request.
pub const MAX_HASHES: usize = 4096;
/// The longest list, whose lines end in CR LF.
pub const MAX_LIST: u64 = MAX_HASHES as u64 * 66;
/// The longest blob in a record.
pub const MAX_BLOB: u64 = 1 << 20;
/// The most bytes of records in a request.
pub const MAX_PUT: u64 = 64 << 20;
/// The bytes in front of a record's blob.
pub const HEADER_LEN: usize = 40;

const ABSENT: u64 = u64::MAX;

/// One hex hash a line.
pub fn write_list(hashes: impl IntoIterator<Item = Hash>) -> String {
    hashes.into_iter().map(|hash| format!("{hash}\n")).collect()
}

/// Reads a list. Blank lines, and white space around a hash, are passed over.
pub fn parse_list(list: &[u8]) -> Result<Vec<Hash>, BatchError> {
    let lines = list.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
    let mut hashes = Vec::new();
    for (line, number) in lines.filter(|(line, _)| !line.is_empty()) {
        if hashes.len() == MAX_HASHES {
            return Err(BatchError::TooMany);
        }
        hashes.push(Hash::from_hex(line).map_err(|_| BatchError::NotAHash(number))?);
    }
    Ok(hashes)
}

/// What goes in front of a blob of `len` bytes, or stands for one that is not sent.
pub fn header(hash: Hash, len: Option<u64>) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    header[..32].copy_from_slice(hash.as_bytes());
    header[32..].copy_from_slice(&len.unwrap_or(ABSENT).to_le_bytes());
    header
}

/// A record that has been read and verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The hash that its sender wrote. Whether that was asked for is the caller's to check.
    pub hash: Hash,
    /// The bytes, which have that hash, or `None` if they were not sent.
    pub bytes: Option<Bytes>,
}

/// Reads records from bytes that arrive in any portions. If all records are taken after each
/// push, it holds no more than one blob and one portion.
#[derive(Debug, Default)]
pub struct Reader {
    unread: BytesMut,
}

impl Reader {
    /// Takes the next bytes.
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// The next record, if all of it has arrived. After [`BatchError::Mismatch`] the records
    /// that follow can still be read; any other error sticks.
    pub fn next_record(&mut self) -> Result<Option<Record>, BatchError> {
        let Some((hash, rest)) = self.unread.split_first_chunk::<32>() else { return Ok(None) };
        let Some((len, rest)) = rest.split_first_chunk::<8>() else { return Ok(None) };
        let hash = Hash::from(*hash);
        let bytes = match u64::from_le_bytes(*len) {
            ABSENT => None,
            len if len > MAX_BLOB => return Err(BatchError::TooLarge(hash)),
            // A copy, so that a small blob that is kept does not keep a large buffer.
            len => match rest.get(..len as usize) {
                Some(bytes) => Some(Bytes::copy_from_slice(bytes)),
                None => return Ok(None),
            },
        };
        self.unread.advance(HEADER_LEN + bytes.as_ref().map_or(0, Bytes::len));
        match &bytes {
            Some(bytes) if Mode::PLAIN.hasher().update(bytes).finalize() != hash => {
                Err(BatchError::Mismatch(hash))
            }
            _ => Ok(Some(Record { hash, bytes })),
        }
    }

    /// Fails if the input, all of whose whole records have been taken, ended inside one.
    pub fn finish(&self) -> Result<(), BatchError> {
        if self.unread.is_empty() { Ok(()) } else { Err(BatchError::Truncated) }
    }
}

/// Why a list or a record is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// This line of a list, counted from 1, is no hash.
    #[error("line {0} is not a hash of 64 hex digits")]
    NotAHash(usize),
    /// There are more than [`MAX_HASHES`].
    #[error("a batch may have at most {MAX_HASHES} blobs; send the others in another")]
    TooMany,
    /// A record claims more than [`MAX_BLOB`] bytes.
    #[error("blob {0} is over the {MAX_BLOB} bytes that a batch allows; send it by itself")]
    TooLarge(Hash),
    /// A record's bytes do not have its hash.
    #[error("the bytes that were sent as blob {0} do not have that hash")]
    Mismatch(Hash),
    /// The input ends inside a record.
    #[error("the last record is cut short")]
    Truncated,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(bytes: &[u8]) -> (Record, Vec<u8>) {
        let hash = Mode::PLAIN.hasher().update(bytes).finalize();
        let written = [&header(hash, Some(bytes.len() as u64))[..], bytes].concat();
        (Record { hash, bytes: Some(Bytes::copy_from_slice(bytes)) }, written)
    }

    #[test]
    fn records_are_read_as_they_were_written_in_any_portions() {
        let ((empty, first), (hello, last)) = (record(b""), record(b"hello"));
        let absent = Record { hash: [7; 32].into(), bytes: None };
        let written = [&first[..], &[7; 32], &[0xff; 8], &last].concat();
        assert_eq!(last[32..], *b"\x05\0\0\0\0\0\0\0hello");
        for portion in 1..=written.len() {
            let mut reader = Reader::default();
            let mut records = Vec::new();
            for bytes in written.chunks(portion) {
                reader.push(bytes);
                records.extend(std::iter::from_fn(|| reader.next_record().unwrap()));
            }
            assert_eq!(records, [empty.clone(), absent.clone(), hello.clone()]);
            assert_eq!(reader.finish(), Ok(()));
        }
    }

    #[test]
    fn wrong_long_and_cut_records_are_refused() {
        let ((hello, written), mut reader) = (record(b"hello"), Reader::default());
        reader.push(&[&written[..44], b"!", &written, &written[..44]].concat());
        assert_eq!(reader.next_record(), Err(BatchError::Mismatch(hello.hash)));
        assert_eq!(reader.next_record(), Ok(Some(hello.clone())));
        assert_eq!((reader.next_record(), reader.finish()), (Ok(None), Err(BatchError::Truncated)));

        let mut reader = Reader::default();
        reader.push(&header(hello.hash, Some(MAX_BLOB + 1)));
        assert_eq!(reader.next_record(), Err(BatchError::TooLarge(hello.hash)));
    }

    #[test]
    fn a_list_has_a_limit_and_its_bad_line_is_named() {
        let hashes = vec![Hash::from([0xab; 32]); MAX_HASHES];
        let list = write_list(hashes.clone()).replace('\n', "\r\n");
        assert_eq!((list.len() as u64, parse_list(list.as_bytes())), (MAX_LIST, Ok(hashes)));
        assert_eq!(parse_list((list.clone() + &list[..64]).as_bytes()), Err(BatchError::TooMany));
        assert_eq!(parse_list(&list.as_bytes()[..100]), Err(BatchError::NotAHash(2)));
    }
}
