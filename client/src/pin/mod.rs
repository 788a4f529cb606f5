//! Pins: reading through one, and making one of what a host has.

mod make;
mod open;

pub use make::{PinSubject, Pinning, PinningReport};
pub(crate) use open::Trust;
pub use open::read_location;
