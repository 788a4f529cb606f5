//! The signed text of a message from `gpg --clearsign` (RFC 9580, section 7).
//!
//! The signature is not checked here. But someone who has checked it with `gpgv` must get just the
//! lines that it covers, so all that could be read in two ways is refused.

use super::{ListError, ListProblem};

const BEGIN: &str = "-----BEGIN PGP SIGNED MESSAGE-----";
const SIGNATURE: &str = "-----BEGIN PGP SIGNATURE-----";

/// Whether `bytes` are a signature alone, as `gpg --detach-sign` or `ssh-keygen -Y sign` writes it.
pub(super) fn is_signature(bytes: &[u8]) -> bool {
    // These first bytes mark a binary signature packet, and cannot start UTF-8 text.
    let is_binary = matches!(bytes.first(), Some(0x88..=0x8a));
    is_binary
        || bytes.starts_with(SIGNATURE.as_bytes())
        || bytes.starts_with(b"-----BEGIN SSH SIGNATURE-----")
}

/// The lines of `text` that count, each with its number: the signed ones, or else all.
pub(super) fn lines(text: &str) -> Result<Vec<(u64, &str)>, ListError> {
    let numbered = (1..).zip(text.lines());
    match text.matches(BEGIN).count() {
        0 if text.contains('\n') => return Ok(numbered.collect()),
        0 => return Ok((1..).zip(text.split('\r')).collect()),
        1 => {}
        _ => return Err(ListProblem::Clearsigned.into()),
    }
    let mut rest = numbered.skip_while(|(_, line)| line.trim_ascii_end() != BEGIN).skip(1);
    for (number, header) in rest.by_ref() {
        if header.trim_ascii().is_empty() {
            break;
        }
        if !header.starts_with("Hash:") && !header.starts_with("Charset:") {
            return Err(ListError::at(Some(number), ListProblem::Clearsigned));
        }
    }
    let mut signed = Vec::new();
    for (number, line) in rest {
        if line.trim_ascii_end() == SIGNATURE {
            return Ok(signed);
        }
        if line.starts_with("-----") {
            return Err(ListError::at(Some(number), ListProblem::Clearsigned));
        }
        signed.push((number, line.strip_prefix("- ").unwrap_or(line)));
    }
    Err(ListProblem::Clearsigned.into())
}
