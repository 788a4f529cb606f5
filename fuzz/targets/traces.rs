//! A trace, as a user may have saved it.

#![no_main]

use baostream_protocol::Trace;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(trace) = Trace::parse(input) {
        assert_eq!(Trace::parse(&trace.to_bytes()), Ok(trace));
    }
});
