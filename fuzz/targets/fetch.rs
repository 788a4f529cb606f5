//! Files, folders and packs over simulated links, with the mirrors that the input picks.

#![no_main]
#![expect(dead_code, reason = "the tests use the rest")]

#[path = "../../protocol/tests/simulation/files.rs"]
mod files;
#[path = "../../protocol/tests/simulation/folder.rs"]
mod folder;
#[path = "../../protocol/tests/simulation/net.rs"]
mod net;
#[path = "../../protocol/tests/simulation/packed.rs"]
mod packed;
#[path = "../../protocol/tests/simulation/world.rs"]
mod world;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = libfuzzer_sys::arbitrary::Unstructured::new(input);
    let mut choose = |bound: u64| input.int_in_range(0..=bound - 1).unwrap_or(0);
    match choose(3) {
        0 => files::check_any(choose),
        1 => folder::check_any(choose),
        _ => packed::check_any(choose),
    }
});
