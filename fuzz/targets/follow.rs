//! A follower of a feed, with the simulated mirrors that the input picks.

#![no_main]

#[path = "../../protocol/tests/simulation/feeds.rs"]
mod feeds;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = libfuzzer_sys::arbitrary::Unstructured::new(input);
    feeds::check_any(|bound| input.int_in_range(0..=bound - 1).unwrap_or(0));
});
