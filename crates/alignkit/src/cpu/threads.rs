use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// Less work than this, in elements touched, is not worth waking a thread for.
const WORK_PER_THREAD: usize = 1 << 16;
/// Enough pieces to even out the load, and few enough that two threads rarely fault in the same page.
const PIECES_PER_THREAD: usize = 8;
/// A caller may allow any number, and a pool starts all of its threads at once.
const MAX_THREADS: usize = 1024;

/// The most threads that a call may use, the caller's included.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Threads(pub NonZeroUsize);

impl Threads {
    fn useful(self, work: usize) -> usize {
        self.0.get().min(work / WORK_PER_THREAD).max(1)
    }

    /// Calls `task` once with each of `0..count`. `work` estimates all of them together.
    pub fn each(self, count: usize, work: usize, task: impl Fn(usize) + Sync) {
        let next = AtomicUsize::new(0);
        let drain = || loop {
            match next.fetch_add(1, Ordering::Relaxed) {
                index if index < count => task(index),
                _ => break,
            }
        };
        let helpers = self.useful(work).min(count).saturating_sub(1);
        match (helpers > 0).then(|| pool(self.0.get().min(MAX_THREADS) - 1)).flatten() {
            None => drain(),
            Some(pool) => pool.in_place_scope(|scope| {
                (0..helpers).for_each(|_| scope.spawn(|_| drain()));
                drain();
            }),
        }
    }

    /// Calls `task` on disjoint ranges that cover `0..length`, each element being worth `cost`.
    pub fn ranges(self, length: usize, cost: usize, task: impl Fn(Range<usize>) + Sync) {
        let work = length.saturating_mul(cost);
        let size = length.div_ceil(self.useful(work) * PIECES_PER_THREAD).max(1);
        self.each(length.div_ceil(size), work, |piece| task(piece * size..length.min((piece + 1) * size)));
    }
}

struct Entry {
    process: u32,
    workers: usize,
    pool: OnceLock<Option<ThreadPool>>,
    older: *const Entry,
}

/// This process's pool of `workers` threads, or `None` if the system refuses to start them.
///
/// A forked child inherits pools without their threads, and locks in any state. So pools are keyed by process id,
/// and listed without a lock. They are never freed.
fn pool(workers: usize) -> Option<&'static ThreadPool> {
    static NEWEST: AtomicPtr<Entry> = AtomicPtr::new(std::ptr::null_mut());
    let process = std::process::id();
    loop {
        let newest = NEWEST.load(Ordering::Acquire);
        // SAFETY: the list holds only null and published entries, which are never freed or moved.
        let follow = |entry: *const Entry| unsafe { entry.as_ref::<'static>() };
        let mut entries = std::iter::successors(follow(newest), |entry| follow(entry.older));
        if let Some(entry) = entries.find(|entry| entry.process == process && entry.workers == workers) {
            let builder = || ThreadPoolBuilder::new().num_threads(workers).thread_name(|i| format!("alignkit-{i}"));
            return entry.pool.get_or_init(|| builder().build().ok()).as_ref();
        }
        let entry = Box::into_raw(Box::new(Entry { process, workers, pool: OnceLock::new(), older: newest }));
        if NEWEST.compare_exchange(newest, entry, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: the entry was never published.
            drop(unsafe { Box::from_raw(entry) });
        }
    }
}
