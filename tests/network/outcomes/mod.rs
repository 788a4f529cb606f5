//! Exit 0 means that the work is whole, whatever goes wrong around a command.
//!
//! Each line of one table is first run undisturbed, which shows what its whole work is. It is then
//! run again with a standard output that is closed or full, and with each of its calls failing.

mod closed_output;
mod failed_calls;
mod scene;
mod table;

use scene::Scene;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use table::{CASES, Case};

/// Gives each case to `check`, on all cores, and prints every complaint that it returns.
/// With `ONLY_LINES=WORDS` in the environment, it takes only the lines that have those words.
fn check_all(check: impl Fn(&Scene, &Case) -> Vec<String> + Sync) {
    let only = std::env::var("ONLY_LINES").unwrap_or_default();
    let cases = Mutex::new(CASES.iter().filter(|case| case.line.contains(&only)));
    let complaints = AtomicUsize::new(0);
    let work = || {
        let scene = Scene::new();
        loop {
            let Some(case) = cases.lock().unwrap().next() else { break };
            for complaint in check(&scene, case) {
                eprintln!("`{}`: {complaint}", case.line);
                complaints.fetch_add(1, Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get().min(8) {
            scope.spawn(work);
        }
    });
    assert_eq!(complaints.into_inner(), 0, "complaints");
}
