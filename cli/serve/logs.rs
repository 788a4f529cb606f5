//! Where a server's log goes.

use std::io::{self, IsTerminal};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Logs to standard error until the guard is dropped. `RUST_LOG` sets the levels.
///
/// A thread does the writing, and lines are dropped if it falls far behind, so
/// that a blocked pipe cannot stall the server.
pub fn start(format: Format, access: bool) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(8192).finish(io::stderr());
    let mut filter =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    if !access {
        filter = filter.add_directive("access=off".parse().expect("the directive is valid"));
    }
    let builder = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer);
    match format {
        Format::Text => builder.with_ansi(io::stderr().is_terminal()).with_target(false).init(),
        Format::Json => builder.json().flatten_event(true).init(),
    }
    guard
}
