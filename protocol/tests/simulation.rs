//! Scheduling and blame for files, folders and packs, over simulated links.

#[path = "simulation/connections.rs"]
mod connections;
#[path = "simulation/files.rs"]
mod files;
#[path = "simulation/folder.rs"]
mod folder;
#[path = "simulation/net.rs"]
mod net;
#[path = "simulation/packed.rs"]
mod packed;
#[path = "simulation/world.rs"]
mod world;

use baostream_encoding::Ranges;
use baostream_protocol::fetch::{Pace, Policy, ReaderId, Standing};
use world::{Conduct, Flow, Kind, Link, MIB, World};

const GOOD: Link = Link {
    conduct: Conduct::Honest,
    kind: Kind::Multipart,
    rate: 4 * MIB,
    latency_ms: 20,
    flow: Flow::Clean,
};
const FAR: Link = Link { rate: 50_000_000, latency_ms: 100, ..GOOD };
const PACES: [Pace; 3] = [Pace::AnyOrder, Pace::InOrder, Pace::Browsing];
const KINDS: [Kind; 3] = [Kind::Slices, Kind::Multipart, Kind::Single];

/// Reads `ranges`, and gives the seconds that it took.
#[track_caller]
fn read(world: &mut World, ranges: impl Into<Ranges>, pace: Pace) -> f64 {
    let read = world.read(&[(ranges.into(), pace)]).remove(0);
    assert_eq!(read.failure, None);
    read.seconds
}

#[track_caller]
fn download(len: u64, pace: Pace, links: &[Link]) -> (f64, World) {
    let mut world = World::new(len, links, Policy::default());
    (read(&mut world, Ranges::all(), pace), world)
}

/// A world whose length is verified.
fn opened(len: u64, link: Link) -> World {
    let mut world = World::new(len, &[link], Policy::default());
    read(&mut world, 0..0, Pace::Browsing);
    world
}

/// Runs `check` with each seed, and names all that fail.
fn for_seeds(count: u64, check: fn(&mut dyn FnMut(u64) -> u64)) {
    let fails = |seed: &u64| {
        let mut rng = fastrand::Rng::with_seed(*seed);
        std::panic::catch_unwind(move || check(&mut |bound| rng.u64(..bound))).is_err()
    };
    assert_eq!(Vec::from_iter((0..count).filter(fails)), [0; 0], "these seeds fail");
}

#[test]
fn equal_mirrors_add_up() {
    for (pace, kind) in PACES.into_iter().zip(KINDS) {
        let link = Link { kind, ..GOOD };
        let [one, three] = [1, 3].map(|count| download(48 * MIB, pace, &[link; 3][..count]).0);
        assert!(one < 12.5 && one / three > 2.7, "{pace:?}: {one} and {three}");
    }
}

#[test]
fn work_is_shared_by_speed() {
    for pace in PACES {
        let (seconds, mut world) = download(48 * MIB, pace, &[Link { rate: MIB, ..GOOD }, GOOD]);
        let slow_share = world.standings()[0].verified as f64 / (48 * MIB) as f64;
        assert!(
            seconds < 10.8 && (0.1..0.25).contains(&slow_share),
            "{pace:?}: {seconds} s, {slow_share}"
        );
    }
}

#[test]
fn bad_mirrors_cost_little_time() {
    let bad = [Conduct::Stalls, Conduct::WrongData, Conduct::Down]
        .map(|conduct| Link { conduct, ..GOOD });
    for (pace, rate) in PACES.into_iter().flat_map(|pace| [(pace, 4 * MIB), (pace, 400 * MIB)]) {
        let good = Link { rate, ..GOOD };
        let links = [&[Link { rate: 2000, ..GOOD }], &bad[..], &[good]].concat();
        let ((seconds, mut world), (alone, _)) =
            (download(48 * MIB, pace, &links), download(48 * MIB, pace, &[good]));
        assert!(seconds < 1.2 * alone + 1.0, "{pace:?}: {seconds} against {alone}");
        let liars: Vec<bool> = world.standings().iter().map(Standing::has_lied).collect();
        assert_eq!(liars, [false, false, true, false, false]);
    }
}

#[test]
fn distant_mirrors_do_not_starve_each_other() {
    let links = [Link { latency_ms: 1500, kind: Kind::Slices, ..GOOD }; 2];
    let (seconds, _) = download(48 * MIB, Pace::AnyOrder, &links);
    assert!(seconds < 30.0, "{seconds}");
}

#[test]
fn a_far_link_is_full_after_a_few_round_trips() {
    for (pace, most) in PACES.into_iter().zip([4.0, 4.0, 9.0]) {
        for kind in KINDS {
            let (seconds, _) = download(96 * MIB, pace, &[Link { kind, ..FAR }]);
            let lost = (seconds - (96 * MIB) as f64 / FAR.rate as f64) * 10.0;
            assert!(lost < most, "{pace:?} from {kind:?} lost {lost} round trips");
        }
    }
}

#[test]
fn a_seek_takes_one_round_trip() {
    for kind in KINDS {
        let mut world = opened(96 * MIB, Link { kind, ..FAR });
        for start in [70 * MIB + 5, 9 * MIB, 33 * MIB - 1] {
            let reads = world.read(&[((start..start + MIB).into(), Pace::Browsing)]);
            assert!(reads[0].first_byte < 0.12, "{kind:?}: {reads:?}");
        }
    }
}

#[test]
fn scattered_groups_share_their_round_trips() {
    for (kind, most) in KINDS.into_iter().zip([5.0, 5.0, 18.0]) {
        let mut world = opened(96 * MIB, Link { kind, ..FAR });
        let groups: Ranges = (0..460).map(|n| n * 13 * 16_384..(n * 13 + 1) * 16_384).collect();
        let round_trips = read(&mut world, groups, Pace::AnyOrder) * 10.0;
        assert!(round_trips < most, "{kind:?}: {round_trips}");
    }
}

#[test]
fn nobody_waits_for_anothers_read_ahead() {
    for kind in KINDS {
        let mut world = opened(100 * MIB, Link { kind, ..FAR });
        let viewers: Vec<_> =
            (0..50).map(|n| ((2 * n * MIB..(2 * n + 1) * MIB).into(), Pace::Browsing)).collect();
        let worst = world.read(&viewers).iter().map(|read| read.first_byte).fold(0.0, f64::max);
        assert!(worst < 0.5, "{kind:?}: {worst}");
    }
}

#[test]
fn readers_that_take_nothing_hold_their_mirror_up() {
    for (pace, readers, most) in
        [(Pace::Browsing, 1, MIB), (Pace::InOrder, 1, 9 * MIB), (Pace::InOrder, 16, 40 * MIB)]
    {
        let mut world = opened(160 * MIB, Link { latency_ms: 1, rate: 400 * MIB, ..GOOD });
        world.session.crowd = readers as usize;
        for n in 0..readers {
            world.session.open(ReaderId(100 + n), (n * 10 * MIB..u64::MAX).into(), pace);
        }
        world.settle();
        let received = world.standings()[0].received;
        assert!((most / 3..most).contains(&received), "{readers} {pace:?}: {received}");
    }
}

#[test]
fn readers_of_one_range_share_its_bytes() {
    let mut world = opened(20 * MIB, GOOD);
    world.read(&PACES.map(|pace| (Ranges::all(), pace)));
    assert!(world.standings()[0].received < 22 * MIB);
}

#[test]
fn retry_after_is_obeyed() {
    let link = Link { conduct: Conduct::Busy, kind: Kind::Slices, ..GOOD };
    assert_eq!(download(1000, Pace::InOrder, &[link]).1.requests.len(), 2);
}

#[test]
fn a_server_that_comes_up_late_is_still_asked_for_slices() {
    let link = Link { conduct: Conduct::Late, kind: Kind::Slices, ..GOOD };
    let (_, world) = download(8 * MIB, Pace::AnyOrder, &[link]);
    assert!(!world.requests.iter().any(|request| request.url.path().starts_with("/blobs")
        && !request.url.path().ends_with(".obao")));
}

#[test]
fn wrong_bytes_from_a_cache_are_reported_and_the_same_request_goes_past_it() {
    for kind in KINDS {
        let (_, mut world) =
            download(MIB, Pace::InOrder, &[Link { conduct: Conduct::StaleCache, kind, ..GOOD }]);
        assert!(!world.standings()[0].has_lied());
        assert_eq!(world.reports, [(0, false)]);
        let fresh = world.requests.iter().find(|request| request.fresh).unwrap();
        assert_eq!(
            (&fresh.url, &fresh.ranges),
            (&world.requests[0].url, &world.requests[0].ranges)
        );
    }
}

#[test]
fn a_redirector_is_not_blamed_for_one_of_its_hosts() {
    for kind in KINDS {
        let (_, mut world) =
            download(48 * MIB, Pace::AnyOrder, &[Link { conduct: Conduct::Rotates, kind, ..GOOD }]);
        assert!(!world.standings()[0].has_lied() && world.reports.contains(&(0, false)));
    }
}

#[test]
fn hundreds_of_mirrors_get_few_requests() {
    let (_, world) = download(16 * MIB, Pace::AnyOrder, &[GOOD; 500]);
    assert!(world.requests.len() < 200, "{}", world.requests.len());
}

#[test]
fn any_mix_ends_and_blames_only_liars_and_one_honest_mirror_is_enough() {
    for_seeds(500, |choose| files::check_any(choose));
}

#[test]
fn one_more_mirror_never_slows_a_file() {
    for_seeds(300, |choose| files::check_one_more(choose));
}

#[test]
fn one_mirrors_tree_serves_for_anothers_data() {
    download(
        2 * MIB,
        Pace::InOrder,
        &[Conduct::WrongData, Conduct::NoOutboard].map(|conduct| Link { conduct, ..GOOD }),
    );
}

#[test]
fn a_liar_does_not_use_up_a_redirectors_chances() {
    let liar = Link { conduct: Conduct::WrongData, rate: 65_536, latency_ms: 4, ..GOOD };
    let redirector = Link { conduct: Conduct::Rotates, rate: 32 * MIB, latency_ms: 64, ..GOOD };
    let (_, mut world) = download(300_000, Pace::InOrder, &[liar, redirector]);
    assert!(!world.standings()[1].has_lied());
}

#[test]
fn a_host_that_takes_one_request_at_a_time_is_not_worn_out_by_more() {
    let narrow = Link {
        conduct: Conduct::OneAtATime,
        kind: Kind::Slices,
        rate: 32_768,
        latency_ms: 4,
        ..GOOD
    };
    let bare = Link { conduct: Conduct::NoOutboard, rate: MIB, latency_ms: 256, ..GOOD };
    for pace in PACES {
        download(2 * MIB + 1, pace, &[narrow, bare]);
    }
}

#[test]
fn slow_liars_do_not_take_work_from_each_other_for_ever() {
    let slow = Link { conduct: Conduct::WrongTree, rate: 131_072, latency_ms: 16, ..GOOD };
    let links =
        [slow, Link { latency_ms: 8, ..slow }, Link { conduct: Conduct::WrongData, ..slow }];
    let mut world = World::new(MIB, &links, Policy::default());
    let ranges: Ranges =
        [662_041..663_065, 727_575..727_831, 745_824..754_016].into_iter().collect();
    assert!(read(&mut world, ranges, Pace::AnyOrder) < 30.0);
}

const NEAR: net::Path = net::Path { rate: 100_000_000, cap: net::UNLIMITED, latency_ms: 5 };
const STATIC: folder::Mirror =
    folder::Mirror { conduct: folder::Conduct::Honest, has_batches: false, path: NEAR };

#[test]
fn any_folder_ends_and_blames_only_liars_and_one_honest_mirror_is_enough() {
    for_seeds(200, |choose| folder::check_any(choose));
}

#[test]
fn one_more_mirror_never_slows_a_folder() {
    for_seeds(300, |choose| folder::check_one_more(choose));
}

#[test]
fn a_second_mirror_on_a_slow_link_fetches_next_to_nothing_twice() {
    let mut files = folder::Folder::new([512 << 10; 48]);
    files.downlink = 1_500_000;
    for has_batches in [false, true] {
        let outcome = files.fetch(&[folder::Mirror { has_batches, ..STATIC }; 2]);
        assert!(outcome.seconds < 17.5 && outcome.received < 25 * MIB, "{outcome:?}");
    }
}

#[test]
fn equal_mirrors_of_a_folder_add_up() {
    let files = folder::Folder::new([512 << 10; 48]);
    for has_batches in [false, true] {
        let path = net::Path { rate: 1_500_000, ..NEAR };
        let outcome = files.fetch(&[folder::Mirror { has_batches, path, ..STATIC }; 2]);
        assert!(outcome.seconds < 10.0, "{outcome:?}");
    }
}

#[test]
fn small_files_share_their_round_trips() {
    let files = folder::Folder::new([4000; 2000]);
    let path = net::Path { latency_ms: 100, ..NEAR };
    let batched = files.fetch(&[folder::Mirror { has_batches: true, path, ..STATIC }]);
    assert!(batched.requests == 4 && batched.seconds < 0.2, "{batched:?}");
    let plain = files.fetch(&[folder::Mirror { path, ..STATIC }]);
    assert!(plain.requests == 2004 && plain.seconds < 2.1, "{plain:?}");
}

#[test]
fn a_liar_among_a_folders_mirrors_is_found_and_then_left_alone() {
    let liar = folder::Mirror { conduct: folder::Conduct::WrongFiles, ..STATIC };
    let outcome = folder::Folder::new([4000; 2000]).fetch(&[liar, STATIC]);
    assert!(outcome.liars.contains(&0) && outcome.requests < 2100, "{outcome:?}");
}

#[test]
fn any_pack_ends_and_is_blamed_only_if_wrong_and_costs_only_a_moment() {
    for_seeds(400, |choose| packed::check_any(choose));
}

#[test]
fn a_slow_mirrors_pack_is_left_for_a_fast_mirrors_raw_bytes_or_its_copy() {
    let path = net::Path { rate: 200_000, ..NEAR };
    let slow = packed::Mirror { pack: packed::Pack::Sound, path };
    let blob = packed::Packed::new(16, 35);
    let raw = blob.fetch(&[slow, packed::Mirror { pack: packed::Pack::Absent, path: NEAR }]);
    assert!(raw.seconds < 0.8 && raw.unpacked == 0, "{raw:?}");
    let far = net::Path { rate: 5_000_000, latency_ms: 120, ..NEAR };
    let copied = blob.fetch(&[slow, packed::Mirror { path: far, ..slow }]);
    assert!(copied.seconds < 3.2 && copied.unpacked == 32 * MIB, "{copied:?}");
}

#[test]
fn a_pack_is_kept_where_the_slow_link_is_the_clients_own() {
    let mut blob = packed::Packed::new(16, 35);
    blob.downlink = 1_000_000;
    let mirror = |pack| packed::Mirror { pack, path: NEAR };
    let outcome = blob.fetch(&[packed::Pack::Absent, packed::Pack::Sound].map(mirror));
    assert!(outcome.unpacked == 32 * MIB && outcome.wasted < 300_000, "{outcome:?}");
}
