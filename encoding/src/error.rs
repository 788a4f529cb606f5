//! What can be wrong with an encoding.

/// An encoding that does not belong to the hash. Offsets count bytes of the
/// blob, not of the encoding.
///
/// Readers return it inside an `io::Error`; [`VerifyError::from_io`] finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// A parent is not the one expected. At offset 0 the hash itself may be wrong.
    #[error("the proof for offset {offset} does not match the hash")]
    Parent {
        /// Where the bytes under the parent start.
        offset: u64,
    },
    /// A chunk or group is not the one expected, or the length is false.
    #[error("the data at offset {offset} does not match the hash")]
    Data {
        /// Where the chunk or group starts.
        offset: u64,
    },
    /// The input ended early, or the length is false.
    #[error("the stream ends early, at offset {offset}")]
    Truncated {
        /// The first byte that could not be verified.
        offset: u64,
    },
}

impl VerifyError {
    /// The offset in the blob at which verification stopped.
    pub fn offset(&self) -> u64 {
        let (Self::Parent { offset } | Self::Data { offset } | Self::Truncated { offset }) = self;
        *offset
    }

    /// The verification failure inside an IO error, if that is its cause.
    #[cfg(feature = "std")]
    pub fn from_io(error: &std::io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

#[cfg(feature = "std")]
impl From<VerifyError> for std::io::Error {
    fn from(error: VerifyError) -> Self {
        let kind = match error {
            VerifyError::Truncated { .. } => std::io::ErrorKind::UnexpectedEof,
            _ => std::io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// An outboard whose size fits no group size: it is cut short, states a false
/// length, or is no outboard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("an outboard of {size} bytes fits no group size for the length stated at offset 0")]
#[non_exhaustive]
pub struct LayoutError {
    /// The outboard's size in bytes.
    pub size: u64,
}

#[cfg(feature = "std")]
impl From<LayoutError> for std::io::Error {
    fn from(error: LayoutError) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}
