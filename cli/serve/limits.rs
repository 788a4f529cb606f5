//! The options for a server's limits.

use crate::input;
use baostream_server::Limits;
use clap::builder::RangedU64ValueParser;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Options {
    /// Accept at most this many connections at once
    #[arg(long, env = "BAOSTREAM_MAX_CONNECTIONS", value_name = "N", default_value = "4096", value_parser = at_least_one())]
    max_connections: usize,
    /// Refuse a request whose first line and headers together exceed this size, from 8k to 16M
    #[arg(long, env = "BAOSTREAM_MAX_HEADER_SIZE", value_name = "SIZE", default_value = "32k", value_parser = header_size)]
    max_header_size: usize,
    /// Refuse a request that asks for more than this many ranges
    #[arg(long, env = "BAOSTREAM_MAX_RANGES", value_name = "N", default_value = "64", value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    max_ranges: usize,
    /// Refuse an upload that is larger than this
    #[arg(long, env = "BAOSTREAM_MAX_UPLOAD_SIZE", value_name = "SIZE", default_value = "100G", value_parser = input::size)]
    max_upload_size: u64,
    /// Discard an unfinished upload that has received no bytes for this long
    #[arg(long, env = "BAOSTREAM_UPLOAD_EXPIRY", value_name = "DURATION", default_value = "24h", value_parser = input::age)]
    upload_expiry: Duration,
    /// Delete an upload this long after its last push, such as 30d, unless a name or a feed points
    /// at it. The server then also does the work of `store gc` [default: keep for ever]
    #[arg(long, env = "BAOSTREAM_KEEP_FOR", value_name = "DURATION", value_parser = input::age)]
    pub keep_for: Option<Duration>,
    /// Let each uploader keep at most this much in the store. Admins have no quota
    /// [default: no limit]
    #[arg(long, env = "BAOSTREAM_UPLOADER_QUOTA", value_name = "SIZE", value_parser = input::size)]
    pub uploader_quota: Option<u64>,
    /// Limit the memory that responses and uploads use together. Further requests wait, or get a
    /// 503
    #[arg(long, env = "BAOSTREAM_MAX_MEMORY", value_name = "SIZE", default_value = "512M", value_parser = memory_size)]
    max_memory: u64,
    /// Close a connection that sends no complete request for this long
    #[arg(long, env = "BAOSTREAM_IDLE_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = input::duration)]
    idle_timeout: Duration,
    /// Close a connection that reads or uploads nothing for this long
    #[arg(long, env = "BAOSTREAM_STALL_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = input::duration)]
    stall_timeout: Duration,
    /// After SIGTERM or Ctrl-C, wait this long for responses to finish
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
