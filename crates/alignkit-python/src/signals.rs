//! Lets Ctrl-C through while a long call runs without the GIL.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// Taking the GIL may mean waiting for another thread, so it is not done more often.
const INTERVAL: Duration = Duration::from_millis(100);

/// When signals were last checked, and what a handler raised.
#[derive(Clone)]
pub struct Signals(Arc<Mutex<(Instant, Option<PyErr>)>>);

impl Signals {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), None))))
    }

    fn lock(&self) -> MutexGuard<'_, (Instant, Option<PyErr>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs Python's signal handlers if it is time, and tells whether one has raised.
    pub fn have_raised(&self) -> bool {
        let (checked, raised) = &mut *self.lock();
        if checked.elapsed() >= INTERVAL {
            *raised = Python::attach(|py| py.check_signals()).err();
            *checked = Instant::now();
        }
        raised.is_some()
    }

    pub fn take(&self) -> Option<PyErr> {
        self.lock().1.take()
    }
}
