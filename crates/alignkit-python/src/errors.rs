use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

use alignkit::Error;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

/// An error by the exception that it becomes. Making and reading one needs no interpreter.
pub enum Refusal {
    Type(String),
    Value(String),
    Memory(String),
    Runtime(String),
    /// The kind chooses the subclass of `OSError`.
    File(io::ErrorKind, String),
}

impl Refusal {
    /// The library calls a view's memory "data", where the caller knows a better name.
    pub fn of_argument(argument: &str, error: Error) -> Self {
        match error {
            Error::Shape { problem, .. } => Self::Value(format!("{argument} {problem}")),
            error => error.into(),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::DType { .. } => Self::Type(message),
            Error::Shape { .. } | Error::Device { .. } | Error::Option { .. } | Error::Fault(_) => Self::Value(message),
            Error::LanguageModel { .. } => Self::Value(message),
            Error::File { kind, .. } => Self::File(kind, message),
            Error::OutOfMemory { .. } => Self::Memory(message),
            _ => Self::Runtime(message),
        }
    }
}

impl From<Refusal> for PyErr {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Type(message) => PyTypeError::new_err(message),
            Refusal::Value(message) => PyValueError::new_err(message),
            Refusal::Memory(message) => PyMemoryError::new_err(message),
            Refusal::Runtime(message) => PyRuntimeError::new_err(message),
            Refusal::File(kind, message) => io::Error::new(kind, message).into(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Type(message)
        | Self::Value(message)
        | Self::Memory(message)
        | Self::Runtime(message)
        | Self::File(_, message)) = self;
        f.write_str(message)
    }
}

pub fn to_python(error: Error) -> PyErr {
    Refusal::from(error).into()
}

/// Runs library code so that whatever goes wrong, a panic included, becomes an ordinary error.
pub fn guard<T, E: Into<Refusal>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, Refusal> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(Into::into),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Refusal::Runtime(format!("this is a bug in alignkit: {}", cause.unwrap_or("a panic"))))
        }
    }
}
