//! The inside of the npm package: a gateway, without IO, that answers a page's requests
//! with verified bytes. It makes every decision, and the script around it, in the page or
//! in the service worker, only moves bytes.
//!
//! ```
//! use baostream_web::{Command, Effect, Gateway};
//! use std::time::Duration;
//!
//! let request = r#"{"request": {"id": 1, "method": "GET", "path": "/.baostream/x/",
//!                               "destination": "document", "headers": {}}}"#;
//! let command: Command = serde_json::from_str(request)?;
//! let effects = Gateway::default().step(Duration::ZERO, command, Default::default());
//! assert!(matches!(effects[0], Effect::Respond { status: 403, .. }));
//! # Ok::<(), serde_json::Error>(())
//! ```

#[cfg(all(target_arch = "wasm32", not(target_feature = "simd128")))]
compile_error!("build with `npm run build` in web/, and without RUSTFLAGS, to get SIMD");

mod address;
mod answer;
mod blob;
mod cause;
mod exchange;
mod exports;
mod feed;
mod gateway;
mod listing;
mod message;
mod pin;
mod polls;
mod report;
mod sight;
mod source;

pub use gateway::Gateway;
pub use message::{Command, Effect};
