//! A file without a proof, from the simulated mirrors that the input picks.

#![no_main]

#[path = "../../protocol/tests/simulation/bare_hosts.rs"]
mod bare_hosts;
#[path = "../../protocol/tests/simulation/net.rs"]
mod net;
#[path = "../../protocol/tests/simulation/unproven.rs"]
mod unproven;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = libfuzzer_sys::arbitrary::Unstructured::new(input);
    unproven::check_any(|bound| input.int_in_range(0..=bound - 1).unwrap_or(0));
});
