//! Fetching a file that has no proof.

#[path = "simulation/bare_hosts.rs"]
mod bare_hosts;
#[path = "simulation/net.rs"]
mod net;
#[path = "simulation/unproven.rs"]
mod unproven;
