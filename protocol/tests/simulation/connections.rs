//! The number of connections, on links whose single connections are limited.

use super::world::{Conduct, Flow, Kind, Link, MIB, World};
use super::{GOOD, PACES, download, read};
use baostream_encoding::Ranges;
use baostream_protocol::fetch::{Pace, Policy};
use std::num::NonZeroUsize;

const LEN: u64 = 128 * MIB;
const LINK: Link = Link { rate: 12 * MIB, latency_ms: 100, kind: Kind::Slices, ..GOOD };
/// The seconds that it takes if the link is always full.
const IDEAL: f64 = LEN as f64 / LINK.rate as f64;

/// The most responses that were open at once within these seconds.
fn most_open(world: &World, seconds: std::ops::Range<f64>) -> usize {
    let within = world.crowds.iter().filter(|(time, _)| seconds.contains(&time.as_secs_f64()));
    within.map(|(_, open)| *open).max().unwrap()
}

#[test]
fn a_clean_link_settles_at_four_connections_or_fewer() {
    for (pace, latency_ms) in PACES.into_iter().zip([100, 20, 1]) {
        let (seconds, world) = download(2 * LEN, pace, &[Link { latency_ms, ..LINK }]);
        assert!(seconds < 2.0 * IDEAL + 0.5, "{pace:?}: {seconds}");
        let late = world.crowds.iter().filter(|(time, _)| time.as_secs_f64() >= IDEAL);
        let (few, more): (Vec<&_>, Vec<_>) = late.partition(|(_, open)| *open <= 4);
        let most = most_open(&world, IDEAL..seconds);
        assert!(few.len() > more.len() && most <= 8, "{pace:?}: {few:?} {more:?}");
    }
}

#[test]
fn connections_are_added_where_the_host_caps_each() {
    for (pace, kind) in PACES.into_iter().zip([Kind::Multipart, Kind::Single, Kind::Slices]) {
        let link = Link { flow: Flow::Capped(MIB), latency_ms: 20, kind, ..LINK };
        let (seconds, _) = download(LEN, pace, &[link]);
        assert!(seconds < 1.15 * IDEAL, "{pace:?}: {seconds}");
    }
}

#[test]
fn connections_are_added_where_packets_are_lost() {
    for (pace, most) in PACES.into_iter().zip([1.4, 1.6, 1.7]) {
        let link = Link { flow: Flow::Lossy(MIB / 2), kind: Kind::Multipart, ..LINK };
        let (seconds, _) = download(LEN, pace, &[link]);
        assert!(seconds < most * IDEAL, "{pace:?}: {seconds}");
    }
}

#[test]
fn a_small_file_is_split_further_while_that_pays() {
    let link = Link { flow: Flow::Capped(100_000), latency_ms: 20, ..LINK };
    let (seconds, _) = download(8 * MIB, Pace::AnyOrder, &[link]);
    assert!(seconds < 7.0, "{seconds}");
}

#[test]
fn the_users_limit_holds_for_proofs_too() {
    for (most, kind) in [(1, Kind::Multipart), (3, Kind::Single), (6, Kind::Slices)] {
        let mut policy = Policy::default();
        policy.connections = NonZeroUsize::new(most);
        let link = Link { flow: Flow::Capped(MIB), latency_ms: 20, kind, ..LINK };
        let mut world = World::new(24 * MIB, &[link], policy);
        let seconds = read(&mut world, Ranges::all(), Pace::AnyOrder);
        assert_eq!(most_open(&world, 0.0..seconds), most);
        assert!(seconds < 1.0 + 1.2 * 24.0 / most as f64, "{most}: {seconds}");
    }
}

#[test]
fn a_host_that_takes_few_connections_gets_those_and_is_not_hammered() {
    let hosts = [(Conduct::OneAtATime, 1), (Conduct::DeafWhileBusy, 1), (Conduct::SixAtATime, 6)];
    for (conduct, takes) in hosts {
        for kind in [Kind::Slices, Kind::Multipart] {
            let link = Link { conduct, flow: Flow::Capped(MIB), latency_ms: 20, kind, ..LINK };
            let (seconds, world) = download(64 * MIB, Pace::AnyOrder, &[link]);
            let refusals = world.refusals;
            let is_quick = seconds < 2.0 + 1.2 * 64.0 / takes as f64;
            assert!(is_quick && refusals <= 12, "{conduct:?} {kind:?}: {seconds} s, {refusals}");
        }
    }
}
