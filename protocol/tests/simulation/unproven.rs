//! A file without a proof, from simulated mirrors onto a simulated disk, in simulated time. The
//! tests and the fuzzer share it.

use super::bare_hosts::{Conduct, Host, LEN, Network, RIGHT, WRONG};
use super::net::{Path, is_no_slower};
use baostream_encoding::Ranges;
use baostream_protocol::fetch::{Action, Fault, Fetch, Head, Policy, Session, Standing};
use baostream_protocol::unproven::{Miss, Pass, Spread, Start, Step, Turns, Verdict, diagnose};
use baostream_protocol::{Mirror, Outline, Url};
use sha1::{Digest, Sha1};
use std::sync::LazyLock;

/// The disk has room for this much.
const ROOM: usize = 3 * LEN;
const PIECE: usize = 250_000;
const URL: &str = "http://mirror/file";

static PIECES: LazyLock<Vec<Vec<u8>>> =
    LazyLock::new(|| RIGHT.chunks(PIECE).map(|piece| Sha1::digest(piece).to_vec()).collect());

/// What the output holds at the start.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Partial {
    Empty,
    Right(usize),
    /// The right bytes, but for those from the first offset to the second.
    Gap(usize, usize),
    Wrong(usize),
}

/// What is known of the file besides its checksum.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Known {
    Nothing,
    Limit,
    Size,
    Pieces,
    WrongSize,
    WrongPieces,
}

#[derive(Debug, Clone)]
struct Scenario {
    hosts: Vec<Host>,
    output: Partial,
    known: Known,
}

struct World<'a> {
    scenario: &'a Scenario,
    network: Network,
    standings: Vec<Standing>,
    output: Vec<u8>,
    blamed: Vec<(usize, Fault)>,
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let output = match scenario.output {
            Partial::Empty => Vec::new(),
            Partial::Right(len) => RIGHT[..len].into(),
            Partial::Gap(start, end) => {
                [&RIGHT[..start], &WRONG[start..end], &RIGHT[end..]].concat()
            }
            Partial::Wrong(len) => WRONG[..len].into(),
        };
        Self {
            scenario,
            network: Network::new(&scenario.hosts),
            standings: vec![Standing::default(); scenario.hosts.len()],
            output,
            blamed: Vec::new(),
        }
    }

    /// Says whether the output has been verified.
    fn run(&mut self) -> bool {
        let mut plan = self.plan();
        loop {
            let mut session = self.session();
            let pass = plan.start(&mut session.fetch);
            let end = plan.held().iter().next_back().map_or(0, |last| last.end);
            self.output.truncate(end as usize);
            let Some(pass) = pass else { return self.take_turns(plan.turns(0, end)) };
            let mut file = self.output.clone();
            let verdict = self.receive(&mut plan, &mut session, &mut file);
            let size = plan.size().unwrap_or(0) as usize;
            let verdict = match verdict {
                Err(verdict) => verdict,
                Ok(()) if file[..size] != RIGHT[..] => {
                    Verdict::Wrong(diagnose(&file[..size.min(512)]))
                }
                Ok(()) => {
                    let damaged = differences(&self.output, &pass);
                    self.blamed.extend(plan.succeed(&session.fetch, &damaged));
                    self.output = file[..size].into();
                    return true;
                }
            };
            if pass == Pass::Fill {
                self.output = file;
            }
            if verdict == Verdict::NoRoom && !plan.may_outlast_full_disk(&session.fetch) {
                return false;
            }
            self.blamed.extend(plan.miss(&session.fetch, verdict));
        }
    }

    fn plan(&self) -> Spread {
        let Scenario { hosts, output, known } = self.scenario;
        let mut held = Ranges::from(0..self.output.len() as u64);
        if let Partial::Gap(start, end) = *output {
            held.remove(start as u64..end as u64);
        }
        let limit = if *known == Known::Limit { Some(LEN as u64) } else { None };
        let mut plan = Spread::new(vec![URL.parse().unwrap(); hosts.len()], None, limit, held);
        let outline = Outline::new(LEN as u64);
        let with = |digests| outline.clone().with_pieces("sha-1", PIECE as u64, digests);
        match known {
            Known::Nothing | Known::Limit => {}
            Known::Size => plan.expect(outline),
            Known::Pieces => plan.expect(with(PIECES.clone())),
            Known::WrongSize => plan.expect(Outline::new(12_345)),
            Known::WrongPieces => plan.expect(with(vec![vec![0; 20]; PIECES.len()])),
        }
        plan
    }

    fn session(&mut self) -> Session {
        self.network.close_all();
        let mirror: Mirror = URL.parse().unwrap();
        let known = self.standings.iter().map(|standing| (mirror.clone(), standing.clone()));
        Session::new(Fetch::new([0; 32].into(), None, known, Policy::default()))
    }

    /// Carries out requests until there is another action, or the fetch is idle.
    fn next(&mut self, session: &mut Session) -> Option<Action> {
        loop {
            assert!(self.network.now.as_secs() < 5000, "it hangs: {:?}", self.scenario);
            let action = session.poll(self.network.now);
            session.fetch.report(&mut self.standings);
            match action {
                Some(Action::Send(request)) => self.network.send(&request),
                Some(Action::Read(id)) => self.network.read(id),
                Some(Action::Close(id)) => self.network.close(id),
                Some(Action::Fault { mirror, fault, .. }) => self.blamed.push((mirror, fault)),
                None if session.fetch.deadline().is_some() => {
                    for (id, reply) in self.network.step() {
                        session.fetch.reply(self.network.now, id, reply);
                    }
                }
                other => return other,
            }
        }
    }

    fn receive(
        &mut self,
        plan: &mut Spread,
        session: &mut Session,
        file: &mut Vec<u8>,
    ) -> Result<(), Verdict> {
        while let Some(action) = self.next(session) {
            let hashed = plan.complete_until();
            plan.take(&action);
            match action {
                Action::Unverified(offset, bytes) => {
                    assert!(offset >= hashed, "hashed bytes change in {:?}", self.scenario);
                    let end = offset as usize + bytes.len();
                    if end > ROOM {
                        return Err(Verdict::NoRoom);
                    }
                    if end > file.len() {
                        file.extend_from_slice(&WRONG[file.len()..end]);
                    }
                    file[offset as usize..end].copy_from_slice(&bytes);
                }
                Action::Failed(failure) => return Err(Verdict::Failed(failure)),
                _ => {}
            }
        }
        Ok(())
    }

    fn take_turns(&mut self, mut plan: Turns) -> bool {
        for _ in 0..200 {
            match plan.step() {
                Step::Fetch(mirror, start) => match self.attempt(&plan, mirror, start) {
                    Ok(()) => return true,
                    Err(miss) => plan.missed(miss, self.output.len() as u64),
                },
                Step::Truncate(len) => self.output.truncate(len as usize),
                Step::Shun(host, _) => assert_eq!(host.host_str(), Some("wrong")),
                Step::Blame(mirror, fault) => self.blamed.push((mirror, fault)),
                Step::Failed(_) | Step::Abort => return false,
            }
        }
        panic!("it does not end: {:?}", self.scenario);
    }

    fn attempt(&mut self, plan: &Turns, mirror: usize, start: Start) -> Result<(), Miss> {
        let mut file = Vec::new();
        if let Start::Output(len) = start {
            assert_eq!(self.output.len() as u64, len);
            file = std::mem::take(&mut self.output);
        }
        let result = match self.append(plan, mirror, &mut file) {
            Ok(_) if file == RIGHT[..] => Ok(()),
            Ok(host) => Err(Miss::wrong(diagnose(&file[..file.len().min(512)]), host.as_ref())),
            Err(miss) => Err(miss),
        };
        if start != Start::Scratch || result.is_ok() {
            self.output = file;
        }
        result
    }

    /// Appends the rest of the mirror's file, and gives the other host that sent it.
    fn append(
        &mut self,
        plan: &Turns,
        mirror: usize,
        file: &mut Vec<u8>,
    ) -> Result<Option<Url>, Miss> {
        let url: Url = URL.parse().unwrap();
        let mut session = self.session();
        session.fetch.want_unproven(mirror, url.clone(), (file.len() as u64..u64::MAX).into());
        let mut head = Head::default();
        while let Some(action) = self.next(&mut session) {
            match action {
                Action::Begun(begun) => {
                    head = begun;
                    plan.check_host(&url, &head)?;
                }
                Action::Unverified(offset, bytes) => {
                    assert_eq!(offset, file.len() as u64);
                    plan.check_size(&url, &head, offset + bytes.len() as u64)?;
                    if self.output.len() + file.len() + bytes.len() > ROOM {
                        return Err(Miss::NoRoom(offset));
                    }
                    file.extend_from_slice(&bytes);
                }
                Action::Failed(mut failure) => {
                    return Err(Miss::Failed(failure.faults.swap_remove(mirror)));
                }
                _ => {}
            }
        }
        Ok(head.other_host(&url).cloned())
    }
}

/// The first wrong offset of `output` in each group of a right trial's ranges.
fn differences(output: &[u8], pass: &Pass) -> Ranges {
    let mut damaged = Ranges::new();
    let Pass::Trial(ranges) = pass else { return damaged };
    for start in ranges.iter().flat_map(|range| range.step_by(16 << 10)) {
        let mut group = start as usize..LEN.min(start as usize + (16 << 10));
        if output[group.clone()] != RIGHT[group.clone()]
            && let Some(offset) = group.find(|at| output[*at] != RIGHT[*at])
        {
            damaged.insert(offset as u64..offset as u64 + 1);
        }
    }
    damaged
}

/// Runs `scenario`, checks the bytes and the blame, and gives the seconds until it succeeded.
fn check(scenario: &Scenario) -> Option<f64> {
    let mut world = World::new(scenario);
    let has_succeeded = world.run();
    for (mirror, fault) in &world.blamed {
        let may_lie = scenario.hosts[*mirror].conduct.may_lie();
        assert!(may_lie || !fault.is_lie(), "{mirror} {fault:?} in {scenario:?}");
    }
    if has_succeeded {
        assert!(world.output == RIGHT[..], "{scenario:?}");
        return Some(world.network.now.as_secs_f64());
    }
    assert!(!scenario.hosts.iter().any(|it| it.conduct.is_enough()), "{scenario:?}");
    if let Partial::Right(len) = scenario.output {
        let kept = len.saturating_sub(PIECE + (16 << 10));
        assert!(world.output.starts_with(&RIGHT[..kept]), "{scenario:?}");
    }
    None
}

fn any_host(choose: &mut impl FnMut(u64) -> u64) -> Host {
    use Conduct::*;
    #[rustfmt::skip]
    let conducts = [
        Honest, Honest, Honest, Honest, Honest, Cuts, RefusesRanges, IgnoresRanges, OneConnection,
        Sizeless, Rotates, Changes, OneUse, Dies, Down, Stalls, Missing, Damaged, WrongFile,
        OtherSize, LiesAndDies, Page, Huge, Endless,
    ];
    Host { conduct: conducts[choose(conducts.len() as u64) as usize], path: Path::any(choose) }
}

/// Runs a world that `choose` makes up, by picking a number under each that it is given, and then
/// the same with one more mirror. It must end, blame only liars, succeed if one honest mirror
/// remains, and keep the right bytes that it had. Wrong bytes show only at the end, and so must
/// cost time; any other mirror may cost 10% or one second. That holds where the others serve
/// ranges, since a host that does not is of use only until its one response is cut.
pub fn check_any(mut choose: impl FnMut(u64) -> u64) {
    use Known::*;
    let [one, other] = [choose(LEN as u64 + 1) as usize, choose(LEN as u64 + 1) as usize];
    let output = match choose(6) {
        0 => Partial::Right(one),
        1 => Partial::Gap(one.min(other), one.max(other)),
        2 => Partial::Wrong(one + other),
        _ => Partial::Empty,
    };
    let known = [Nothing, Nothing, Nothing, Limit, Size, Pieces, WrongSize, WrongPieces];
    let known = known[choose(known.len() as u64) as usize];
    let count = 1 + choose(3);
    let hosts = (0..count).map(|_| any_host(&mut choose)).collect();
    let mut scenario = Scenario { hosts, output, known };
    let without = check(&scenario);
    let conducts = Vec::from_iter(scenario.hosts.iter().map(|host| host.conduct));
    let lacks_ranges = [Conduct::OneUse, Conduct::IgnoresRanges, Conduct::RefusesRanges];
    let has_ranges =
        conducts.contains(&Conduct::Honest) && !lacks_ranges.iter().any(|it| conducts.contains(it));

    let place = choose(count + 1) as usize;
    scenario.hosts.insert(place, any_host(&mut choose));
    let with = check(&scenario);
    let is_misled = scenario.hosts.iter().any(|host| host.conduct.may_lie())
        || matches!(output, Partial::Wrong(_))
        || matches!(known, WrongSize | WrongPieces);
    if has_ranges && !is_misled {
        let [with, without] = [with.unwrap(), without.unwrap()];
        assert!(
            is_no_slower(with, without),
            "{with} against {without} without {place}: {scenario:?}"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::super::net::UNLIMITED;
    use super::*;
    use Conduct::*;

    fn scenario(conducts: &[Conduct], output: Partial, known: Known) -> Scenario {
        let path = Path { rate: 1_000_000, cap: UNLIMITED, latency_ms: 20 };
        let hosts = conducts.iter().map(|&conduct| Host { conduct, path }).collect();
        Scenario { hosts, output, known }
    }

    fn finished(scenario: &Scenario) -> World<'_> {
        let mut world = World::new(scenario);
        assert!(world.run(), "{scenario:?}");
        world
    }

    #[test]
    fn any_mix_ends_blames_only_liars_and_one_honest_mirror_is_enough() {
        for seed in 0..150 {
            let mut rng = fastrand::Rng::with_seed(seed);
            check_any(|bound| rng.u64(..bound));
        }
    }

    #[test]
    fn three_mirrors_take_a_third_of_the_time() {
        let [one, three] = [&[Honest][..], &[Honest; 3]]
            .map(|conducts| check(&scenario(conducts, Partial::Empty, Known::Nothing)).unwrap());
        assert!(three < 0.4 * one, "{three} against {one}");
    }

    #[test]
    fn right_bytes_are_not_fetched_again() {
        for (output, lacking) in [(Partial::Right(LEN - 70_000), 70_000), (Partial::Gap(9, 99), 90)]
        {
            let scenario = scenario(&[Down, Missing, Honest], output, Known::Nothing);
            assert!(finished(&scenario).network.received < lacking + 40_000);
        }
    }

    #[test]
    fn one_bad_mirror_of_three_is_named_and_costs_one_more_file_or_two_pieces_at_most() {
        for (known, most) in
            [(Known::Nothing, 2 * LEN + LEN / 20), (Known::Pieces, LEN + 2 * PIECE + LEN / 1000)]
        {
            for (bad, place) in
                [Damaged, WrongFile].into_iter().flat_map(|it| [(it, 0), (it, 1), (it, 2)])
            {
                let mut conducts = [Honest; 3];
                conducts[place] = bad;
                let scenario = scenario(&conducts, Partial::Empty, known);
                let world = finished(&scenario);
                assert!(
                    world.network.received <= most,
                    "{} in {scenario:?}",
                    world.network.received
                );
                let blamed = world.blamed.iter().filter(|(_, fault)| fault.failed_verification());
                let blamed = Vec::from_iter(blamed.map(|it| it.0));
                // Its share may have missed all of its damage.
                let was_lucky = blamed.is_empty() && world.network.received < LEN + LEN / 20;
                assert!(blamed == [place] || (bad == Damaged && was_lucky), "{scenario:?}");
            }
        }
    }

    #[test]
    fn a_lone_mirror_with_a_wrong_file_sends_it_once() {
        let scenario = scenario(&[WrongFile], Partial::Empty, Known::Nothing);
        let mut world = World::new(&scenario);
        assert!(!world.run() && world.network.received < LEN + LEN / 50);
        assert_eq!((world.blamed, world.output.len()), (vec![(0, Fault::WrongFile)], 0));
    }

    #[test]
    fn a_host_that_gives_one_response_at_a_time_or_ever_sends_the_file_once() {
        for conduct in [OneUse, OneConnection, RefusesRanges, IgnoresRanges] {
            let scenario = scenario(&[conduct], Partial::Empty, Known::Nothing);
            let network = finished(&scenario).network;
            assert_eq!(network.received, LEN, "{conduct:?}");
            assert!(network.requests[0] <= 4, "{conduct:?}: {:?}", network.requests);
        }
    }

    #[test]
    fn wrong_bytes_that_fill_the_disk_make_way() {
        finished(&scenario(&[Sizeless], Partial::Wrong(ROOM - 9), Known::Nothing));
    }
}
