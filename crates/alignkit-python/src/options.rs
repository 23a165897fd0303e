use std::str::FromStr;

use alignkit::{GradientOptions, LossOptions};
use pyo3::exceptions::{PyKeyError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};

use crate::errors::to_python;

/// A call's keyword options.
pub struct Options<'a, 'py> {
    pub values: &'a Bound<'py, PyDict>,
    pub with_gradient: bool,
}

impl<'py> Options<'_, 'py> {
    fn get<T: FromPyObjectOwned<'py>>(&self, name: &str, expected: &str) -> PyResult<T> {
        let value = self.values.get_item(name)?.ok_or_else(|| PyKeyError::new_err(name.to_owned()))?;
        let message = || format!("{name} is {value:?}, but must be {expected}");
        // Python counts a bool as a number, but one given for a number is a slip.
        if value.is_instance_of::<PyBool>() && expected != BOOL {
            return Err(PyTypeError::new_err(message()));
        }
        value.extract::<T>().map_err(|error| match error.into().is_instance_of::<PyOverflowError>(value.py()) {
            true => PyValueError::new_err(message()),
            false => PyTypeError::new_err(message()),
        })
    }

    pub fn flag(&self, name: &str) -> PyResult<bool> {
        self.get(name, BOOL)
    }

    pub fn number(&self, name: &str) -> PyResult<f64> {
        self.get(name, "a number")
    }

    pub fn size(&self, name: &str) -> PyResult<Option<usize>> {
        self.get(name, "an integer of at least 0, or None")
    }

    pub fn blank(&self) -> PyResult<i64> {
        self.get("blank", "the index of a class")
    }

    pub fn choice<T: FromStr<Err = alignkit::Error>>(&self, name: &str) -> PyResult<T> {
        self.get::<String>(name, "a string")?.parse().map_err(to_python)
    }

    pub fn loss(&self) -> PyResult<LossOptions> {
        let mut options = LossOptions::default();
        options.reduction = self.choice("reduction")?;
        options.zero_infinity = self.flag("zero_infinity")?;
        options.skip_nan = self.flag("skip_nan")?;
        options.with_gradient = self.with_gradient;
        Ok(options)
    }

    pub fn gradient(&self) -> PyResult<GradientOptions> {
        let mut options = GradientOptions::default();
        options.clamp = self.get("clamp", "a number or None")?;
        options.fastemit_lambda = self.number("fastemit_lambda")?;
        options.skip_below = self.number("skip_below")?;
        Ok(options)
    }
}

const BOOL: &str = "True or False";
