//! Between async code and code that blocks, in both directions.

use std::cell::Cell;

thread_local! {
    /// Set while [`block_on`] drives a future on its caller's thread.
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside [`block_on`], so that waiting for a disk holds up nothing else.
pub fn may_block() -> bool {
    MAY_BLOCK.get()
}

/// Runs `work` on a thread where it may block.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if may_block() {
        return work();
    }
    let task = spawn(Box::new(move || Box::new(work())));
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(value) => *value.downcast().expect("the task returns what `work` does"),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

type AnyValue = Box<dyn std::any::Any + Send>;

/// This is not generic, because tokio's task is a lot of code, and each caller would compile it again.
fn spawn(work: Box<dyn FnOnce() -> AnyValue + Send>) -> tokio::task::JoinHandle<AnyValue> {
    tokio::task::spawn_blocking(work)
}

/// Runs `work` on this thread, with all that it [unblocks](unblock). Work on local files then
/// needs no runtime. Sockets and timers need one to have been entered.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_BLOCK.set(self.0);
        }
    }
    let _restore = Restore(MAY_BLOCK.replace(true));
    // Inside another runtime's task, a yield for fairness would never be woken.
    pollster::block_on(tokio::task::coop::unconstrained(work))
}
