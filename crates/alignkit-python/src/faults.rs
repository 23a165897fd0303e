//! Warnings of the bad labels and lengths that earlier calls could not raise.

use std::ffi::{CString, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use alignkit::{Device, Fault};
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;

/// The first fault of a compiled program that no warning has named yet.
static UNREPORTED: Mutex<Option<(Device, Fault)>> = Mutex::new(None);

fn unreported() -> MutexGuard<'static, Option<(Device, Fault)>> {
    UNREPORTED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take(device: Device) -> Option<Fault> {
    if let Device::Cuda(ordinal) = device { alignkit::cuda::take_fault(ordinal) } else { None }
}

fn warn(py: Python<'_>, device: Device, fault: Fault) -> PyResult<()> {
    let message = format!(
        "in an earlier alignkit call on {device}, {fault}. The loss was NaN and the gradient zero there; \
         pass validate=True to raise at the call itself"
    );
    PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(message)?, 1)
}

/// Warns of what `device` found, if it is a GPU.
pub fn warn_of_fault(py: Python<'_>, device: Device) -> PyResult<()> {
    take(device).map_or(Ok(()), |fault| warn(py, device, fault))
}

pub fn keep(device: Device, fault: Fault) {
    unreported().get_or_insert((device, fault));
}

/// Warns of what compiled programs found, on the CPU and on the first `gpus` GPUs.
#[pyfunction]
pub fn warn_of_faults(py: Python<'_>, gpus: usize) -> PyResult<()> {
    let kept = unreported().take();
    kept.map_or(Ok(()), |(device, fault)| warn(py, device, fault))?;
    (0..gpus).try_for_each(|ordinal| warn_of_fault(py, Device::Cuda(ordinal)))
}

/// Has Python's main thread give any warning that is due. A compiled program's steps never return to our Python
/// code, and must not wait for the interpreter.
pub fn warn_soon(device: Device) {
    extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
        Python::attach(|py| warn_of_faults(py, 0).unwrap_or_else(|error| error.write_unraisable(py, None)));
        0
    }
    if let Some(fault) = take(device) {
        keep(device, fault);
    }
    // SAFETY: both functions may be called from any thread without the interpreter's lock.
    unsafe {
        if unreported().is_some() && pyo3::ffi::Py_IsInitialized() != 0 {
            pyo3::ffi::Py_AddPendingCall(Some(on_main_thread), std::ptr::null_mut());
        }
    }
}
