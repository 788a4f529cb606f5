//! The fetch's scheduling and blame, over simulated links and in simulated time.

use baostream_encoding::{Encoding, Hash, Params, Ranges, VerifiedLen};
use baostream_protocol::fetch::{
    Action, Failure, Fetch, Head, Policy, Reply, Request, RequestId, Standing,
};
use baostream_protocol::{ContentRange, SliceQuery};
use bytes::Bytes;
use std::collections::HashMap;
use std::time::Duration;

const MIB: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Conduct {
    Honest,
    WrongData,
    WrongTree,
    /// Sends wrong data unless it is asked to bypass its cache.
    StaleCache,
    NoOutboard,
    Stalls,
    Down,
    /// Answers 429 with `Retry-After: 7` until seven seconds have passed.
    Busy,
}

#[derive(Debug, Clone, Copy)]
struct Link {
    conduct: Conduct,
    has_slices: bool,
    /// Bytes per second, shared by its connections.
    rate: u64,
    latency_ms: u64,
}

const GOOD: Link =
    Link { conduct: Conduct::Honest, has_slices: false, rate: 4 * MIB, latency_ms: 20 };

struct World {
    blob: Vec<u8>,
    outboard: Vec<u8>,
    hash: Hash,
    links: Vec<Link>,
    now: Duration,
    free_at: Vec<Duration>,
    bodies: HashMap<RequestId, (usize, Bytes)>,
    replies: Vec<(Duration, RequestId, Reply)>,
    requests: Vec<usize>,
}

struct Outcome {
    seconds: f64,
    standings: Vec<Standing>,
    requests: Vec<usize>,
    failure: Option<Failure>,
}

impl World {
    fn answer(&mut self, request: Request) {
        let link = self.links[request.mirror];
        self.requests[request.mirror] += 1;
        let at = self.now + Duration::from_millis(link.latency_ms);
        let (path, mut headers) = (request.url.path(), HashMap::new());
        let is_tree = path.ends_with(".obao");
        let (status, mut body) = match link.conduct {
            Conduct::Down => {
                return self.replies.push((at, request.id, Reply::Failed("refused".into())));
            }
            Conduct::Busy if self.now.as_secs() < 7 => {
                headers.insert("retry-after", "7".into());
                (429, Vec::new())
            }
            Conduct::NoOutboard if is_tree || path.starts_with("/slices") => (404, Vec::new()),
            _ if path.starts_with("/slices") => {
                let query = SliceQuery::parse(request.url.query().unwrap(), 9).unwrap();
                let (ranges, mut slice) =
                    (query.ranges(VerifiedLen::from_record(self.blob.len() as u64)), Vec::new());
                let encoding =
                    Encoding::outboard(Params::default(), &self.blob, &self.outboard).unwrap();
                encoding.slice(&ranges, query.group(), &mut slice).unwrap();
                headers.insert("content-type", SliceQuery::MEDIA_TYPE.into());
                (200, slice)
            }
            _ => {
                let file = if is_tree { &self.outboard } else { &self.blob };
                let range = request.range.clone().unwrap();
                let range = range.start..range.end.min(file.len() as u64);
                let body = file[range.start as usize..range.end as usize].to_vec();
                headers.insert(
                    "content-range",
                    ContentRange { range: Some(range), size: Some(file.len() as u64) }.to_string(),
                );
                (206, body)
            }
        };
        let lies = match link.conduct {
            Conduct::WrongData => !is_tree,
            Conduct::WrongTree => is_tree || path.starts_with("/slices"),
            Conduct::StaleCache => !request.fresh,
            _ => false,
        };
        body.iter_mut().skip(8).step_by(32).take_while(|_| lies).for_each(|byte| *byte ^= 1);
        self.bodies.insert(request.id, (request.mirror, body.into()));
        self.replies.push((
            at,
            request.id,
            Reply::Head(Head::new(status, false, |name| headers.get(name).cloned())),
        ));
    }

    fn read(&mut self, id: RequestId) {
        let (mirror, body) = self.bodies.get_mut(&id).unwrap();
        let (link, free_at) = (self.links[*mirror], &mut self.free_at[*mirror]);
        if link.conduct != Conduct::Stalls {
            let part = body.split_to(body.len().min((link.rate as usize / 50).min(32_768)));
            *free_at = self.now.max(*free_at)
                + Duration::from_secs_f64(part.len() as f64 / link.rate as f64);
            self.replies.push((
                *free_at,
                id,
                if part.is_empty() { Reply::End } else { Reply::Body(part) },
            ));
        }
    }
}

/// Fetches a blob of `len` bytes, looking at most `window` past the first gap.
fn simulate(len: u64, window: u64, links: &[Link], policy: Policy) -> Outcome {
    let mut blob = vec![0; len as usize];
    baostream_encoding::Mode::PLAIN.hasher().finalize_xof().fill(&mut blob);
    let (outboard, root) = Params::default().outboard(&blob);
    let mut world = World {
        blob,
        outboard,
        hash: root.hash(),
        links: links.to_vec(),
        now: Duration::ZERO,
        free_at: vec![Duration::ZERO; links.len()],
        bodies: HashMap::new(),
        replies: Vec::new(),
        requests: vec![0; links.len()],
    };
    let url = |link: &Link| if link.has_slices { "http://mirror/" } else { "http://mirror/file" };
    let mut fetch = Fetch::new(
        world.hash,
        links.iter().map(|link| (url(link).parse().unwrap(), Standing::default())),
        policy,
    );
    let (mut missing, mut window_end, mut failure) = (Ranges::from(0..len), 0, None);
    loop {
        if let Some(gap) = missing
            .iter()
            .next()
            .filter(|gap| gap.start + window - window / 4 >= window_end && failure.is_none())
        {
            window_end = gap.start + window;
            fetch.want(&missing.within(0..window_end).collect(), &[gap.start]);
        }
        match fetch.poll(world.now) {
            Some(Action::Send(request)) => world.answer(request),
            Some(Action::Read(id)) => world.read(id),
            Some(Action::Close(id)) => world.replies.retain(|reply| reply.1 != id),
            Some(Action::Piece { piece, .. }) => {
                let range = piece.range();
                assert!(
                    piece.verify(world.hash).unwrap()
                        == world.blob[range.start as usize..range.end as usize]
                );
                missing.remove(range);
            }
            Some(Action::Failed(found)) => failure = Some(found),
            Some(_) => {}
            None => {
                let Some(deadline) = fetch.deadline() else { break };
                assert!(world.now.as_secs() < 1000, "the fetch hangs: {links:?}");
                let next = (0..world.replies.len()).min_by_key(|index| world.replies[*index].0);
                match next
                    .filter(|index| world.replies[*index].0 <= deadline)
                    .map(|index| world.replies.remove(index))
                {
                    Some((at, id, reply)) => {
                        world.now = world.now.max(at);
                        fetch.reply(world.now, id, reply);
                    }
                    None => world.now = deadline,
                }
            }
        }
    }
    assert!(missing.is_empty() || failure.is_some());
    let mut standings = vec![Standing::default(); links.len()];
    fetch.report(&mut standings);
    Outcome { seconds: world.now.as_secs_f64(), standings, requests: world.requests, failure }
}

fn download(window: u64, links: &[Link]) -> Outcome {
    let outcome = simulate(48 * MIB, window, links, Policy::default());
    assert_eq!(outcome.failure, None);
    outcome
}

const WINDOWS: [u64; 2] = [1 << 40, 8 * MIB];

#[test]
fn equal_mirrors_add_up() {
    for (window, has_slices) in WINDOWS.into_iter().zip([false, true]) {
        let link = Link { has_slices, ..GOOD };
        let (one, three) =
            (download(window, &[link]).seconds, download(window, &[link; 3]).seconds);
        assert!(one < 12.5 && one / three > 2.7, "{one} and {three}");
    }
}

#[test]
fn work_is_shared_by_speed() {
    for window in WINDOWS {
        let outcome = download(window, &[Link { rate: MIB, ..GOOD }, GOOD]);
        let slow_share = outcome.standings[0].verified as f64 / (48 * MIB) as f64;
        assert!(
            outcome.seconds < 10.8 && (0.1..0.25).contains(&slow_share),
            "{} s, {slow_share}",
            outcome.seconds
        );
    }
}

#[test]
fn bad_mirrors_cost_little_time() {
    let bad = [Conduct::Stalls, Conduct::WrongData, Conduct::Down]
        .map(|conduct| Link { conduct, ..GOOD });
    for (window, rate) in
        WINDOWS.into_iter().flat_map(|window| [(window, 4 * MIB), (window, 400 * MIB)])
    {
        let good = Link { rate, ..GOOD };
        let outcome =
            download(window, &[&[Link { rate: 2000, ..GOOD }], &bad[..], &[good]].concat());
        let alone = download(window, &[good]).seconds;
        assert!(outcome.seconds < 1.2 * alone + 1.0, "{} against {alone}", outcome.seconds);
        assert_eq!(
            outcome.standings.iter().map(Standing::has_lied).collect::<Vec<_>>(),
            [false, false, true, false, false]
        );
    }
}

#[test]
fn distant_mirrors_do_not_starve_each_other() {
    let outcome = download(1 << 40, &[Link { latency_ms: 1500, has_slices: true, ..GOOD }; 2]);
    assert!(outcome.seconds < 30.0, "{}", outcome.seconds);
}

#[test]
fn retry_after_is_obeyed() {
    let outcome = simulate(
        1000,
        MIB,
        &[Link { conduct: Conduct::Busy, has_slices: true, ..GOOD }],
        Policy::default(),
    );
    assert_eq!((outcome.failure, outcome.requests), (None, vec![2]));
}

#[test]
fn a_stale_cache_gets_one_fresh_try_if_the_policy_says_so() {
    let mut lenient = Policy::default();
    lenient.suspect_caches = true;
    for has_slices in [false, true] {
        let fails = |conduct, policy| {
            simulate(MIB, MIB, &[Link { conduct, has_slices, ..GOOD }], policy).failure.is_some()
        };
        assert!(!fails(Conduct::StaleCache, lenient));
        assert!(
            fails(Conduct::StaleCache, Policy::default()) && fails(Conduct::WrongData, lenient)
        );
    }
}

#[test]
fn any_mix_ends_and_blames_only_liars_and_one_honest_mirror_is_enough() {
    use Conduct::*;
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..400 {
        let mut link = |_| Link {
            conduct: rng
                .choice([Honest, WrongData, WrongTree, NoOutboard, Stalls, Down, Busy])
                .unwrap(),
            has_slices: rng.bool(),
            rate: 1 << rng.u32(15..27),
            latency_ms: 1 << rng.u32(0..11),
        };
        let links: Vec<Link> = (0..4).map(&mut link).collect();
        let links = &links[..rng.usize(1..=4)];
        let outcome =
            simulate(rng.u64(20_000..2 * MIB), MIB / 2 * rng.u64(1..5), links, Policy::default());
        for (link, standing) in links.iter().zip(&outcome.standings) {
            assert!(
                !standing.has_lied() || matches!(link.conduct, WrongData | WrongTree),
                "{links:?}"
            );
        }
        let has = |conducts: &[Conduct]| links.iter().any(|link| conducts.contains(&link.conduct));
        let can_be_had = has(&[Honest, Busy]) || (has(&[NoOutboard]) && has(&[WrongData]));
        assert!(!can_be_had || outcome.failure.is_none(), "{links:?}: {:?}", outcome.failure);
    }
}
