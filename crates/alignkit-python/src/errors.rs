use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use alignkit::{Device, Error};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyRuntimeWarning, PyTypeError, PyValueError};
use pyo3::prelude::*;

pub fn to_python(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::DType { .. } => PyTypeError::new_err(message),
        Error::Shape { .. } | Error::Device { .. } | Error::Option { .. } | Error::Fault(_) => {
            PyValueError::new_err(message)
        }
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Runs library code so that whatever goes wrong, a panic included, becomes an ordinary exception.
pub fn guard<T>(work: impl FnOnce() -> alignkit::Result<T>) -> PyResult<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(to_python),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(PyRuntimeError::new_err(format!("this is a bug in alignkit: {}", cause.unwrap_or("a panic"))))
        }
    }
}

/// Warns of a bad label or length that the GPU found in an earlier call.
pub fn warn_of_fault(py: Python<'_>, device: Device) -> PyResult<()> {
    let Device::Cuda(ordinal) = device else { return Ok(()) };
    let Some(fault) = alignkit::cuda::take_fault(ordinal) else { return Ok(()) };
    let message = format!(
        "in an earlier alignkit call on {device}, {fault}. The loss was NaN and the gradient zero there; \
         pass validate=True to raise at the call itself"
    );
    PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(message)?, 1)
}
