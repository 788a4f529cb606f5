//! The commands that work on this machine's files, run as a user would.

mod blake2_trees;
#[cfg(target_os = "linux")]
mod file_systems;
#[cfg(unix)]
mod folders;
#[cfg(target_os = "linux")]
mod full_disk;
mod hash_command;
#[cfg(unix)]
mod interruptions;
#[cfg(target_os = "linux")]
mod killed_commits;
mod mistakes;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod served_store;
mod store_commands;
mod tree_commands;
#[cfg(unix)]
mod users;
