//! The `baostream` command: arguments, progress, messages and wiring.

mod exclude;
mod exit;
mod input;
mod manual;
mod output;
mod pack;
mod pinned;
mod progress;
mod remote;
mod serve;
mod signals;
mod signing;
mod site;
mod store;
mod tree;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::io::Write;
use std::process::ExitCode;
use std::sync::LazyLock;
use tokio::runtime::Builder;

/// musl's own allocator gives each large buffer back to the system, which must then clear the next.
#[cfg(feature = "jemalloc")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let simd = baostream_encoding::SimdLevel::best().name();
    format!("{} ({simd})", env!("CARGO_PKG_VERSION"))
});

/// Download and stream files from hosts that you do not trust, verified by their BLAKE3 hash
#[derive(Parser)]
#[command(version = VERSION.as_str(), max_term_width = 100, after_help = "\
Examples:
  baostream serve movie.mp4        print a URL that contains the file's hash
  baostream get URL                download the file, verifying each part as it arrives
  baostream play URL --player mpv  watch the video, verified

Exit codes:
  0  success
  1  any other failure
  2  a mistake in the arguments
  3  verification failed
  4  no source could supply the data")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// The commands that `--help` lists first.
const EVERYDAY: [&str; 11] =
    ["get", "pin", "serve", "publish", "play", "mount", "ls", "push", "feed", "prune", "store"];

fn command() -> clap::Command {
    Arguments::command().mut_subcommands(|command| {
        let order = EVERYDAY.iter().position(|name| *name == command.get_name());
        let order = order.unwrap_or(EVERYDAY.len() + command.get_display_order());
        // A variable may have been given a secret in place of its file's path.
        command.display_order(order).mut_args(hide_value)
    })
}

fn hide_value(argument: clap::Arg) -> clap::Arg {
    if argument.get_env().is_some() { argument.hide_env_values(true) } else { argument }
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    #[command(flatten)]
    Remote(Box<remote::Command>),
    Prune(site::Prune),
    #[command(flatten)]
    Store(store::Command),
    #[command(flatten)]
    Tree(tree::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

fn main() -> ExitCode {
    if let Err(error) = input::no_keys(std::env::args_os()) {
        return exit::report(error);
    }
    let arguments =
        command().try_get_matches().and_then(|matches| Arguments::from_arg_matches(&matches));
    let result = match arguments {
        Ok(arguments) => run(arguments.command).and_then(|()| output::check_reported()),
        Err(mistake) if mistake.use_stderr() => remote::habits::explain(mistake).exit(),
        Err(help) => print_help(&help),
    };
    result.map_or_else(exit::report, |()| ExitCode::SUCCESS)
}

/// Prints the help or the version. clap's own `exit` would give 0 though that failed.
fn print_help(help: &clap::Error) -> anyhow::Result<()> {
    let mut output = output::data();
    help.print()?;
    Ok(output.flush()?)
}

fn run(command: Command) -> anyhow::Result<()> {
    // Once glibc's allocator has freed a large block, it keeps blocks up to that size
    // for reuse (see mallopt(3)). Otherwise every piece is unmapped and faulted in again.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
    signals::outlive_size_limits()?;
    if matches!(&command, Command::Store(_))
        || matches!(&command, Command::Tree(it) if !it.winds_down())
    {
        signals::clean_up_on_signal()?;
    }
    match command {
        Command::Serve(serve) => block_on(serve.run()),
        Command::Remote(command) => block_on(command.run()),
        Command::Prune(prune) => block_on(prune.run()),
        Command::Manual(command) => command.run(),
        Command::Store(command) => command.run(),
        Command::Tree(command) => command.run(),
    }
}

/// Runs async work to its end. Writes that are still queued then get a moment, but
/// a read that was abandoned cannot keep the process.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // The other cores write and hash. More workers would only wake each other for every piece.
    let workers = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
    let runtime = Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
