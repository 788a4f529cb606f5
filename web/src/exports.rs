//! The module's two exports. A message is JSON, with its bytes beside it in memory.

#![expect(unsafe_code, reason = "the exported names are unique within the module")]

use crate::{Effect, Gateway};
use bytes::BytesMut;
use std::{cell::RefCell, time::Duration};

#[derive(Default)]
struct Module {
    gateway: Gateway,
    /// Reused, so that it need not be zeroed for each command.
    input: BytesMut,
    /// The last answer, and the effects whose bytes it points to.
    output: Vec<u8>,
    effects: Vec<Effect>,
}

thread_local! {
    static MODULE: RefCell<Module> = RefCell::default();
}

/// Makes room for the next command and its bytes, `len` in all, and says where.
#[unsafe(no_mangle)]
extern "C" fn baostream_reserve(len: usize) -> *mut u8 {
    MODULE.with_borrow_mut(|module| {
        module.input.resize(len.max(module.input.len()), 0);
        module.input.as_mut_ptr()
    })
}

/// Carries out the command in the first `json_len` of `len` bytes. The result points
/// to a little-endian `u32` and that many bytes of JSON, valid until the next step.
#[unsafe(no_mangle)]
extern "C" fn baostream_step(now_ms: f64, json_len: usize, len: usize) -> *const u8 {
    MODULE.with_borrow_mut(|module| {
        let input = std::mem::take(&mut module.input).freeze();
        let command = serde_json::from_slice(&input[..json_len]);
        let command = command.expect("the script is built together with this module");
        let now = Duration::from_secs_f64(now_ms / 1000.0);
        module.effects = module.gateway.step(now, command, input.slice(json_len..len));
        module.input = input.try_into_mut().unwrap_or_default();
        let json = serde_json::to_vec(&module.effects).expect("effects always serialise");
        module.output = [&(json.len() as u32).to_le_bytes(), &json[..]].concat();
        module.output.as_ptr()
    })
}
