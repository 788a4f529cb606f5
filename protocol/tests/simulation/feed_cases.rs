//! What a follower does among simulated mirrors.

use super::*;

const NEAR: Link = Link {
    conduct: Conduct::Honest,
    holds: false,
    lag: Duration::ZERO,
    latency: Duration::from_millis(20),
};

fn link(conduct: Conduct) -> Link {
    Link { conduct, ..NEAR }
}

fn scenario(links: &[Link]) -> Scenario {
    let patience = Duration::from_secs(300);
    Scenario { links: links.into(), grows: true, start: Duration::ZERO, seen: None, patience }
}

#[test]
fn any_mix_gives_only_right_feeds_and_one_more_mirror_costs_a_second_at_most() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        check_any(|bound| rng.u64(..bound));
    }
}

#[test]
fn the_first_good_feed_waits_one_second_for_a_newer_one() {
    let stale = link(Conduct::Frozen);
    for (latency, sequence) in [(900, 3), (1100, 1)] {
        let far = Link { latency: Duration::from_millis(latency), ..NEAR };
        let scenario = Scenario { start: 2 * PERIOD, ..scenario(&[stale, far]) };
        assert_eq!(run(&scenario, false).0, Outcome::Done(sequence));
    }
}

#[test]
fn a_server_is_asked_once_for_each_release_and_answers_at_once() {
    let scenario = scenario(&[Link { holds: true, ..NEAR }]);
    let mut world = World::new(&scenario);
    assert_eq!(world.follow(), Outcome::Done(RELEASES));
    assert!(world.elapsed < signed_at(RELEASES) + Duration::from_millis(150));
    assert_eq!(world.requests[0].len() as u64, RELEASES + 1);
}

#[test]
fn retry_after_is_obeyed() {
    let scenario = scenario(&[link(Conduct::Busy)]);
    let mut world = World::new(&scenario);
    assert!(matches!(world.latest(), Outcome::Done(_)));
    assert_eq!(world.requests[0][1].as_secs(), 7);
}

#[test]
fn a_follower_fails_with_the_cause_when_nothing_can_be_expected() {
    for (conduct, cause, seconds) in [
        (Conduct::Down, "failed: refused", 6),
        (Conduct::Stalls, "stalled", 186),
        (Conduct::Forges, "signed by another key", 0),
        (Conduct::Rewritten, "does not start with", 0),
        (Conduct::WrongContent, "wrong data", 0),
        // It may be a cache, so it is waited for until its feed expires.
        (Conduct::RollsBack, "expired", 25),
        (Conduct::Bare, "404", 10),
        (Conduct::Frozen, "expired", 25),
    ] {
        let scenario = Scenario { grows: false, ..scenario(&[link(conduct)]) };
        let (Outcome::Failed(faults), time) = run(&scenario, true) else {
            panic!("{conduct:?} did not fail");
        };
        assert!(faults[0].to_string().contains(cause), "{conduct:?}: {faults:?}");
        assert_eq!(time.as_secs(), seconds, "{conduct:?}");
    }
}

#[test]
fn a_mirror_that_is_ahead_and_then_fails_does_not_cost_a_slow_one_its_chance() {
    let slow = Link { lag: Duration::from_secs(14), ..NEAR };
    for conduct in [Conduct::Bare, Conduct::TurnsForger, Conduct::RollsBack] {
        assert_eq!(run(&scenario(&[link(conduct), slow]), true).0, Outcome::Done(RELEASES));
    }
}

#[test]
fn two_feeds_with_one_sequence_are_the_signers_fault() {
    let scenario = scenario(&[NEAR, NEAR]);
    let mut world = World::new(&scenario);
    let rival = world.responses[1].1.as_mut().unwrap();
    rival.body = FEEDS.folder[0].as_bytes().to_vec();
    let fault = Fault::Feed(FeedError::SignedTwice(1));
    assert_eq!(world.latest(), Outcome::Failed(vec![fault; 2]));
}
