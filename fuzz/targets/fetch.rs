//! Sessions over simulated links, with the mirrors and the readers that the input picks.

#![no_main]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../protocol/tests/simulation/world.rs"]
mod world;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = libfuzzer_sys::arbitrary::Unstructured::new(input);
    world::check_any(|bound| input.int_in_range(0..=bound - 1).unwrap_or(0));
});
