//! Lets Ctrl-C through while a long call runs without the GIL.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use alignkit::Backend;
use pyo3::prelude::*;

use crate::errors::{Refusal, guard};

/// Taking the GIL may mean waiting for another thread, so it is not done more often.
const INTERVAL: Duration = Duration::from_millis(100);

/// When signals were last checked, and what a handler raised.
#[derive(Clone)]
struct Signals(Arc<Mutex<(Instant, Option<PyErr>)>>);

impl Signals {
    fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), None))))
    }

    fn lock(&self) -> MutexGuard<'_, (Instant, Option<PyErr>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs Python's signal handlers if it is time, and tells whether one has raised.
    fn have_raised(&self) -> bool {
        let (checked, raised) = &mut *self.lock();
        if checked.elapsed() >= INTERVAL {
            *raised = Python::attach(|py| py.check_signals()).err();
            *checked = Instant::now();
        }
        raised.is_some()
    }

    fn take(&self) -> Option<PyErr> {
        self.lock().1.take()
    }
}

/// Runs `work` without the GIL. If it is interruptible, an exception from a signal handler stops it.
pub fn run_detached<E: Into<Refusal>>(
    py: Python<'_>,
    mut backend: Backend,
    is_interruptible: bool,
    work: impl FnOnce(&Backend) -> Result<(), E> + Send,
) -> PyResult<()> {
    let signals = is_interruptible.then(Signals::new);
    if let Some(signals) = signals.clone() {
        backend = backend.interrupted_by(move || signals.have_raised());
    }
    py.detach(|| guard(|| work(&backend)))
        .map_err(|error| signals.and_then(|signals| signals.take()).unwrap_or_else(|| error.into()))
}
