//! Spreads a load over threads that end with it, so that none is left for a fork to lose.

use std::sync::Mutex;
use std::thread;

/// More would only compete for memory.
const MAX_THREADS: usize = 16;

/// The results of `task` on each of `jobs`, in their order.
pub(super) fn map<J: Send, R: Send>(jobs: impl IntoIterator<Item = J>, task: impl Fn(J) -> R + Sync) -> Vec<R> {
    let mut slots: Vec<_> = jobs.into_iter().map(|job| (Some(job), None)).collect();
    let threads = if slots.len() > 1 { threads().min(slots.len()) } else { 1 };
    let queue = Mutex::new(slots.iter_mut());
    let take = || queue.lock().expect("no task runs under the lock").next();
    let drain = || std::iter::from_fn(take).for_each(|(job, result)| *result = job.take().map(&task));
    thread::scope(|scope| {
        // If the system refuses a thread, the others do its share.
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, drain)));
        drain();
    });
    slots.into_iter().filter_map(|(_, result)| result).collect()
}

fn threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}
