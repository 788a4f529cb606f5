//! Downloads of one file from mirrors that are made up. The tests and the fuzzer share them.

use super::net::is_no_slower;
use super::world::{Conduct, Flow, Kind, Link, MIB, World};
use baostream_encoding::Ranges;
use baostream_protocol::fetch::{Pace, Policy};
use std::num::NonZeroUsize;

fn any_link(choose: &mut impl FnMut(u64) -> u64) -> Link {
    use {Conduct::*, Kind::*};
    let conducts = [
        Honest, WrongData, WrongTree, StaleCache, Rotates, NoOutboard, Stalls, Down, Late, Busy,
        OneAtATime, SixAtATime, Cuts,
    ];
    Link {
        conduct: conducts[choose(conducts.len() as u64) as usize],
        kind: [Slices, Multipart, Single, Sparing, Ignoring][choose(5) as usize],
        rate: 1 << (15 + choose(12)),
        latency_ms: 1 << choose(11),
        flow: any_flow(choose),
    }
}

fn any_flow(choose: &mut impl FnMut(u64) -> u64) -> Flow {
    match choose(4) {
        0 => Flow::Capped(1 << (16 + choose(7))),
        1 => Flow::Lossy(1 << (16 + choose(7))),
        _ => Flow::Clean,
    }
}

/// Downloads a file from honest mirrors that `choose` makes up, and then with any other among them.
pub fn check_one_more(mut choose: impl FnMut(u64) -> u64) {
    let mut links = Vec::new();
    for _ in 0..=choose(2) {
        let kind = [Kind::Slices, Kind::Multipart, Kind::Single][choose(3) as usize];
        let rate = 1 << (17 + choose(10));
        // Losses would differ between the two downloads.
        let flow = if choose(3) == 0 { Flow::Capped(1 << (16 + choose(7))) } else { Flow::Clean };
        links.push(Link { conduct: Conduct::Honest, kind, rate, latency_ms: 1 << choose(8), flow });
    }
    let len = [1000, 300_000, 2 * MIB + 1, 12 * MIB][choose(4) as usize];
    let pace = [Pace::InOrder, Pace::AnyOrder][choose(2) as usize];
    let download = |links: &[Link]| {
        let read =
            World::new(len, links, Policy::default()).read(&[(Ranges::all(), pace)]).remove(0);
        assert_eq!(read.failure, None, "{links:?}");
        read.seconds
    };
    let without = download(&links);
    let mut added = any_link(&mut choose);
    if choose(3) == 0 {
        added.conduct = Conduct::Honest;
    }
    links.insert(choose(links.len() as u64 + 1) as usize, added);
    let with = download(&links);
    assert!(
        is_no_slower(with, without),
        "{with} s against {without} s for {len} bytes {pace:?} with {added:?} in {links:?}"
    );
}

/// Runs a world that `choose` makes up, by picking a number under each that it is given.
/// It must end, blame only liars, and succeed if one honest mirror remains.
pub fn check_any(mut choose: impl FnMut(u64) -> u64) {
    use {Conduct::*, Kind::*};
    let links = Vec::from_iter((0..=choose(4)).map(|_| any_link(&mut choose)));
    let len = [0, 1000, 16_384, 20_000, 300_000, MIB, 2 * MIB + 1][choose(7) as usize];
    let mut policy = Policy::default();
    policy.connections = NonZeroUsize::new(choose(8).saturating_sub(4) as usize);
    let mut world = World::new(len, &links, policy);
    let is_enough = |link: &Link| match link.conduct {
        Honest | Late | Busy | OneAtATime | SixAtATime | StaleCache | Rotates => true,
        Cuts => link.kind != Ignoring,
        _ => false,
    };
    for _ in 0..=choose(3) {
        let count = 1 + choose(3);
        let readers = (0..count).map(|_| {
            let (pace, count) =
                ([Pace::Browsing, Pace::InOrder, Pace::AnyOrder][choose(3) as usize], choose(20));
            let scattered = (0..count).map(|_| Ranges::span(choose(len + 1), 1 << choose(18)));
            let scattered: Ranges = scattered.flat_map(|it| it.iter().next()).collect();
            (if count < 5 { Ranges::all() } else { scattered }, pace)
        });
        for read in world.read(&readers.collect::<Vec<_>>()) {
            assert!(
                read.failure.is_none() || !links.iter().any(is_enough),
                "{len} {links:?}: {read:?}"
            );
        }
    }
    for (link, standing) in links.iter().zip(world.standings()) {
        let may_lie = matches!(link.conduct, WrongData | WrongTree);
        assert!(may_lie || !standing.has_lied(), "{len} {links:?}: {standing:?}");
    }
}
