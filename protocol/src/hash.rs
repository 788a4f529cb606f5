//! The ways to spell a hash.

use baostream_encoding::Hash;
use data_encoding::BASE32_NOPAD;

/// CID version 1, raw bytes, BLAKE3, 32 bytes long.
const CID_PREFIX: [u8; 4] = [0x01, 0x55, 0x1e, 0x20];

/// Reads a hash: hex in either case, with or without `blake3:`, or a BLAKE3 CID.
/// White space around it is ignored.
pub fn parse_hash(text: &str) -> Result<Hash, ParseHashError> {
    let text = text.trim().to_ascii_uppercase();
    let text = text.strip_prefix("BLAKE3:").unwrap_or(&text);
    if ["SHA", "MD5", "BLAKE2"].iter().any(|name| text.starts_with(name)) {
        return Err(ParseHashError::OtherKind);
    }
    if let Some(other) = text.chars().find(|c| !c.is_ascii_hexdigit()) {
        let Some(base32) = text.strip_prefix('B').filter(|rest| rest.starts_with("AFK")) else {
            return Err(ParseHashError::Character(other.to_ascii_lowercase()));
        };
        let bytes = BASE32_NOPAD.decode(base32.as_bytes()).unwrap_or_default();
        let digest = bytes.strip_prefix(&CID_PREFIX).and_then(|rest| Hash::from_slice(rest).ok());
        return digest.ok_or(ParseHashError::Cid);
    }
    Hash::from_hex(text).map_err(|_| ParseHashError::Length(text.len()))
}

/// The hash as a CID, `bafkr4i…`.
pub fn cid(hash: Hash) -> String {
    let bytes = [&CID_PREFIX[..], hash.as_bytes()].concat();
    format!("b{}", BASE32_NOPAD.encode(&bytes).to_ascii_lowercase())
}

/// Why text is not a hash.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseHashError {
    /// It has this many hex digits.
    #[error("a BLAKE3 hash has 64 hex digits, and this has {0}{kind}", kind = likely_kind(*.0))]
    Length(usize),
    /// It has this character.
    #[error("a BLAKE3 hash has only hex digits, and this has {0:?}")]
    Character(char),
    /// It is a CID of another kind, or a damaged one.
    #[error("this is not a BLAKE3 CID, which has 59 characters and starts with bafkr4i")]
    Cid,
    /// It is labelled as another kind of digest.
    #[error(
        "this is another kind of digest than BLAKE3; to download by it, give it as the checksum"
    )]
    OtherKind,
}

fn likely_kind(digits: usize) -> &'static str {
    match digits {
        32 => ", as MD5 does",
        40 => ", as SHA-1 does",
        128 => ", as SHA-512 and BLAKE2b do; to download by such a digest, give it as the checksum",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEX: &str = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262";
    const CID: &str = "bafkr4ifpcne3t5pzugtkaqcn5i3nzskjtpfslsnnyejlpte2spfoihzsmi";

    #[test]
    fn every_spelling_gives_the_same_hash() {
        let hash = Hash::from_hex(HEX).unwrap();
        assert_eq!(cid(hash), CID);
        for text in
            [HEX, &HEX.to_uppercase(), &format!("blake3:{HEX}"), &format!(" {HEX}\r\n"), CID]
        {
            assert_eq!(parse_hash(text), Ok(hash), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused_with_the_cause() {
        assert_eq!(parse_hash(&HEX[1..]), Err(ParseHashError::Length(63)));
        assert_eq!(parse_hash(""), Err(ParseHashError::Length(0)));
        assert_eq!(parse_hash(&format!("é{}", &HEX[2..])), Err(ParseHashError::Character('é')));
        assert_eq!(parse_hash(&CID[..58]), Err(ParseHashError::Cid));
        assert_eq!(parse_hash(&CID.replace("bafkr4i", "bafkrei")), Err(ParseHashError::Cid));
    }
}
