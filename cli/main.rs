//! The `baostream` command: arguments, progress, messages and wiring.

mod exit;
mod progress;
mod store;
mod tree;

use clap::{Parser, Subcommand};
use std::process::ExitCode;
use std::sync::LazyLock;

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let simd = baostream_encoding::SimdLevel::best().name();
    format!("{} ({simd})", env!("CARGO_PKG_VERSION"))
});

/// Stream, seek in and download files from untrusted hosts, verified against their BLAKE3 hash
#[derive(Parser)]
#[command(version = VERSION.as_str(), max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Store(store::Command),
    #[command(flatten)]
    Tree(tree::Command),
}

fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Store(command) => command.run(),
        Command::Tree(command) => command.run(),
    };
    result.map_or_else(exit::report, |()| ExitCode::SUCCESS)
}

/// Runs async work to its end, without waiting for reads that it has abandoned.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
