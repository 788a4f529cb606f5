//! Runs baostream and its peers in turn on the same work, and prints ratios of
//! medians with their spread. Every run's output is checked.
//!
//! `cargo bench --bench peers` runs all suites; `-- NAME...` runs those whose name
//! starts with a NAME.

mod batches;
mod checksums;
mod download;
mod far;
mod feeds;
mod folders;
mod load;
mod measure;
mod mounts;
mod packs;
mod pins;
mod serving;
mod soak;
mod store;
mod tcp;
mod team;
mod tree;
mod uploads;

/// A suite's name, and what runs it.
type Suite = (&'static str, fn());

fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for (suite, run) in [
        tree::SUITES,
        store::SUITES,
        download::SUITES,
        checksums::SUITES,
        far::SUITES,
        tcp::SUITES,
        batches::SUITES,
        folders::SUITES,
        packs::SUITES,
        pins::SUITES,
        mounts::SUITES,
        feeds::SUITES,
        serving::SUITES,
        load::SUITES,
        uploads::SUITES,
        team::SUITES,
        soak::SUITES,
    ]
    .concat()
    {
        if names.is_empty() || names.iter().any(|name| suite.starts_with(name)) {
            measure::heading(suite);
            run();
        }
    }
}
