//! Connections that share links, in steps of simulated time.

use std::time::Duration;

pub const STEP: Duration = Duration::from_millis(5);
pub const UNLIMITED: u64 = 1 << 40;

/// The way to a mirror. Rates are in bytes per second.
#[derive(Debug, Clone, Copy)]
pub struct Path {
    pub rate: u64,
    /// The most that the mirror gives each connection.
    pub cap: u64,
    pub latency_ms: u64,
}

impl Path {
    pub fn any(choose: &mut impl FnMut(u64) -> u64) -> Self {
        let rate = 1 << (17 + choose(10));
        let cap = if choose(4) == 0 { rate / 4 } else { UNLIMITED };
        Self { rate, cap, latency_ms: 1 << choose(8) }
    }

    pub fn latency(&self) -> Duration {
        Duration::from_millis(self.latency_ms)
    }
}

/// The bytes that each connection carries in a step, given the mirror of each. All of them share
/// the client's `downlink`.
pub fn shares(connections: &[usize], paths: &[Path], downlink: u64) -> Vec<u64> {
    let mut counts = vec![0; paths.len()];
    for mirror in connections {
        counts[*mirror] += 1;
    }
    let most = |mirror: usize| paths[mirror].cap.min(paths[mirror].rate / counts[mirror]);
    let mut order = Vec::from_iter(0..connections.len());
    order.sort_by_key(|index| most(connections[*index]));
    let mut left = downlink;
    let mut shares = vec![0; connections.len()];
    for (done, index) in order.into_iter().enumerate() {
        let rate = most(connections[index]).min(left / (connections.len() - done) as u64);
        left -= rate;
        shares[index] = (rate as f64 * STEP.as_secs_f64()).ceil() as u64;
    }
    shares
}

/// The promise about one more mirror or pack.
pub fn is_no_slower(with: f64, without: f64) -> bool {
    with <= (1.1 * without).max(without + 1.0)
}
