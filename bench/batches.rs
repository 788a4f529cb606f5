//! Benchmarks of many small files to and from our server over a far link.

use crate::far::{ROUND_TRIP, far};
use crate::measure::{Target, race, state, timed};
use baostream_harness::{baostream, hash};
use baostream_protocol::batch::{self, Reader};

pub const SUITES: &[crate::Suite] = &[("far-batches", small_files)];

const FILES: usize = 2000;

fn small_files() {
    let (program, mut random) = (baostream!(), fastrand::Rng::with_seed(1));
    let mut file = || (0..random.usize(100..8000)).map(|_| random.u8(..)).collect::<Vec<u8>>();
    let blobs: Vec<_> = (0..FILES).map(|_| file()).collect();
    for (number, blob) in blobs.iter().enumerate() {
        program.write(format!("site/{}/{number}", number % 50), blob);
    }
    program.write("token", "w");
    let serve = |store: &str| {
        program.serve(&["--store", store, "--write-token-file", "token", "--no-access-log"])
    };
    let top = program.text(&["hash", "-r", "site"])[..64].to_owned();
    let push = |origin: &str, sent: usize| {
        let link = far(origin);
        let args = ["push", "site", &link.origin(), "--token-file", "token", "--json"];
        timed(|| program.text(&args), |text| assert!(text.contains(&format!("\"sent\":{sent},"))))
    };
    let full = serve("full");
    push(&full.origin(), FILES + 1);

    let mut first_push = || {
        let store = tempfile::tempdir().unwrap();
        push(&serve(store.path().to_str().unwrap()).origin(), FILES + 1)
    };
    let mut fetch = || {
        let (link, http) = (far(&full.origin()), reqwest::blocking::Client::builder().no_proxy());
        let request = http.build().unwrap().post(format!("{}/{}", link.origin(), batch::GET_PATH));
        let request = request.body(batch::write_list(blobs.iter().map(|blob| hash(blob))));
        let check = |records: Vec<u8>| {
            let mut reader = Reader::default();
            reader.push(&records);
            let mut next = || reader.next_record().unwrap().unwrap().bytes.unwrap();
            assert!(blobs.iter().all(|blob| next() == *blob));
        };
        timed(|| request.try_clone().unwrap().send().unwrap().bytes().unwrap().into(), check)
    };
    let mut pull = || {
        let link = far(&full.origin());
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().to_str().unwrap();
        let url = format!("{}/blobs/{top}", link.origin());
        let check = |_| {
            program.ok(&["store", "verify", &top, "--store", store]);
        };
        timed(|| program.ok(&["store", "pull", &url, "--store", store]), check)
    };
    let mut second_push = || push(&full.origin(), 0);
    let samples = race(5, [&mut first_push, &mut second_push, &mut fetch, &mut pull]);
    let works = [
        "`push` of 2,000 small files",
        "The same `push` again",
        "`/batch/get` of them",
        "`store pull` of them",
    ];
    for (work, seconds) in works.into_iter().zip(samples) {
        let round_trips = seconds.median() / ROUND_TRIP.as_secs_f64();
        state(work, "round trips", round_trips, Target::AtMost(20.0));
    }
}
