//! The options for a server's limits.

use crate::input;
use baostream_server::Limits;
use clap::builder::RangedU64ValueParser;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Options {
    /// Refuse connections beyond this many
    #[arg(long, env = "BAOSTREAM_MAX_CONNECTIONS", value_name = "N", default_value = "4096", value_parser = at_least_one())]
    max_connections: usize,
    /// Refuse a request whose line and headers are longer; from 8k to 16M
    #[arg(long, env = "BAOSTREAM_MAX_HEADER_SIZE", value_name = "SIZE", default_value = "32k", value_parser = header_size)]
    max_header_size: usize,
    /// Refuse a request with more ranges
    #[arg(long, env = "BAOSTREAM_MAX_RANGES", value_name = "N", default_value = "64", value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    max_ranges: usize,
    /// Refuse a larger upload
    #[arg(long, env = "BAOSTREAM_MAX_UPLOAD_SIZE", value_name = "SIZE", default_value = "100G", value_parser = input::size)]
    max_upload_size: u64,
    /// Discard a resumable upload that has taken no bytes for this long
    #[arg(long, env = "BAOSTREAM_UPLOAD_EXPIRY", value_name = "DURATION", default_value = "24h", value_parser = input::duration)]
    upload_expiry: Duration,
    /// Delete an upload this long after it was last pushed, such as 30d, unless a name or a feed keeps it; this also collects the store's garbage
    #[arg(long, env = "BAOSTREAM_KEEP_FOR", value_name = "DURATION", value_parser = input::age)]
    pub keep_for: Option<Duration>,
    /// Refuse an upload that would leave its sender with more than this in the store; admins have no quota
    #[arg(long, env = "BAOSTREAM_UPLOADER_QUOTA", value_name = "SIZE", value_parser = input::size)]
    pub uploader_quota: Option<u64>,
    /// Let responses and uploads hold this much memory together; more of them wait, or get a 503
    #[arg(long, env = "BAOSTREAM_MAX_MEMORY", value_name = "SIZE", default_value = "512M", value_parser = memory_size)]
    max_memory: u64,
    /// Close a connection that sends no complete request for this long
    #[arg(long, env = "BAOSTREAM_IDLE_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = input::duration)]
    idle_timeout: Duration,
    /// Close a connection that reads or uploads nothing for this long
    #[arg(long, env = "BAOSTREAM_STALL_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = input::duration)]
    stall_timeout: Duration,
    /// On SIGTERM or Ctrl-C, give the responses under way this long to finish
    #[arg(long, env = "BAOSTREAM_SHUTDOWN_TIMEOUT", value_name = "DURATION", default_value = "20s", value_parser = input::duration)]
    shutdown_timeout: Duration,
}

impl Options {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.connections = self.max_connections;
        limits.header_bytes = self.max_header_size;
        limits.ranges = self.max_ranges;
        limits.upload_bytes = self.max_upload_size;
        limits.upload_expiry = self.upload_expiry;
        limits.keep_for = self.keep_for;
        limits.uploader_bytes = self.uploader_quota;
        limits.memory_bytes = self.max_memory;
        limits.idle = self.idle_timeout;
        limits.stall = self.stall_timeout;
        limits.drain = self.shutdown_timeout;
        limits
    }
}

fn at_least_one() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

fn memory_size(text: &str) -> Result<u64, String> {
    match input::size(text)? {
        size @ 0x10_0000.. => Ok(size),
        _ => Err("it must be at least 1M; a number without a unit counts bytes".into()),
    }
}

fn header_size(text: &str) -> Result<usize, String> {
    match input::size(text)? {
        size @ 0x2000..=0x100_0000 => Ok(size as usize),
        _ => Err("it must be from 8k to 16M".into()),
    }
}
