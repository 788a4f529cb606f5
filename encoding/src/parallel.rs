//! Works on a blob's blocks side by side, and hands on the results in order.

use crate::Params;
use alloc::vec::Vec;

impl Params {
    /// Calls `work` with each index below `count` and a buffer that it may reuse, and gives the
    /// results in order to `take`, until that fails. At most `ahead` results wait for it.
    ///
    /// `take` runs on the calling thread, while the other threads go on with `work`.
    pub(crate) fn in_order<T: Send, E>(
        &self,
        count: u64,
        ahead: u64,
        work: impl Fn(u64, &mut Vec<u8>) -> T + Sync,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.parallel && count.min(ahead) > 1 {
            #[cfg(feature = "rayon")]
            return with_pool(count, ahead, work, take);
        }
        let mut scratch = Vec::new();
        (0..count).try_for_each(|index| take(work(index, &mut scratch)))
    }
}

/// The caller works too, and waits only for a block that is under way. The pool's threads never
/// wait: they leave when they are too far ahead. So a busy pool or a slow `take` holds nobody up.
#[cfg(feature = "rayon")]
fn with_pool<T: Send, E>(
    count: u64,
    ahead: u64,
    work: impl Fn(u64, &mut Vec<u8>) -> T + Sync,
    mut take: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::sync::{Mutex, PoisonError, mpsc};
    use std::{collections::BTreeMap, sync::atomic::AtomicU64, sync::atomic::Ordering::Relaxed};

    // The indices that may be started now.
    let open = Mutex::new(0..0);
    let open = || open.lock().unwrap_or_else(PoisonError::into_inner);
    let work_on_next = |scratch: &mut Vec<u8>| {
        let index = open().next()?;
        Some((index, catch_unwind(AssertUnwindSafe(|| work(index, scratch)))))
    };
    let busy = AtomicU64::new(0);
    let others = rayon::current_num_threads() as u64 - 1;
    rayon::in_place_scope(|scope| {
        let (sender, results) = mpsc::channel();
        let mut done = BTreeMap::new();
        let mut scratch = Vec::new();
        for next in 0..count {
            let unstarted = {
                let mut open = open();
                open.end = count.min(next + ahead);
                open.end - open.start
            };
            for _ in busy.load(Relaxed)..others.min(unstarted) {
                let sender = sender.clone();
                let busy = &busy;
                busy.fetch_add(1, Relaxed);
                scope.spawn(move |_| {
                    let mut scratch = Vec::new();
                    while work_on_next(&mut scratch).is_some_and(|it| sender.send(it).is_ok()) {}
                    busy.fetch_sub(1, Relaxed);
                });
            }
            let result = loop {
                done.extend(results.try_iter());
                match done.remove(&next) {
                    Some(result) => break result,
                    None => done.extend(work_on_next(&mut scratch).or_else(|| results.recv().ok())),
                }
            };
            take(result.unwrap_or_else(|panic| resume_unwind(panic)))?;
        }
        Ok(())
    })
}

#[cfg(all(test, feature = "rayon"))]
mod tests {
    use super::*;
    use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    fn pool(threads: usize) -> ThreadPool {
        ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
    }

    #[test]
    fn results_come_in_order_and_work_ends_soon_after_a_failure() {
        for threads in [1, 2, 8] {
            let taken = AtomicU64::new(0);
            let started = AtomicU64::new(0);
            let work = |index, _: &mut Vec<u8>| {
                started.fetch_add(1, SeqCst);
                assert!(index < taken.load(SeqCst) + 4);
                index
            };
            let take = |index| {
                assert_eq!(index, taken.fetch_add(1, SeqCst));
                if index == 500 { Err(index) } else { Ok(()) }
            };
            assert_eq!(pool(threads).install(|| with_pool(1 << 50, 4, work, take)), Err(500));
            assert!((501..=504).contains(&started.into_inner()));
        }
    }

    #[test]
    fn it_finishes_when_every_thread_of_the_pool_is_a_caller() {
        let sum = |_| {
            let mut sum = 0;
            let take = |index| {
                sum += (0..=index).into_par_iter().max().unwrap();
                Ok::<(), ()>(())
            };
            with_pool(100, 4, |index, _| index, take).map(|()| sum)
        };
        let sums: Vec<_> = pool(3).install(|| (0..20).into_par_iter().map(sum).collect());
        assert_eq!(sums, [Ok(4950); 20]);
    }

    #[test]
    #[should_panic = "block 70"]
    fn a_panic_on_any_thread_reaches_the_caller() {
        let work = |index, _: &mut Vec<u8>| assert!(index < 70, "block {index}");
        pool(4).install(|| with_pool(100, 8, work, Ok::<(), ()>)).unwrap();
    }
}
