use std::str::FromStr;

use alignkit::{BigBlanks, DType, Durations, GradientOptions, LossOptions};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyTuple};

use crate::errors::to_python;
use crate::torch_tensor::Torch;

/// A call's options, read in the order in which the Python side lists them.
pub struct Options<'a, 'py> {
    values: &'a Bound<'py, PyTuple>,
    next: usize,
    pub with_gradient: bool,
}

impl<'a, 'py> Options<'a, 'py> {
    pub fn new(values: &'a Bound<'py, PyTuple>, with_gradient: bool) -> Self {
        Self { values, next: 0, with_gradient }
    }

    fn get<T: FromPyObjectOwned<'py>>(&mut self, name: &str, expected: &str) -> PyResult<T> {
        let value = self.values.get_item(self.next)?;
        self.next += 1;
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

    pub fn flag(&mut self, name: &str) -> PyResult<bool> {
        self.get(name, BOOL)
    }

    pub fn number(&mut self, name: &str) -> PyResult<f64> {
        self.get(name, "a number")
    }

    pub fn size(&mut self, name: &str) -> PyResult<Option<usize>> {
        self.get(name, "an integer of at least 0, or None")
    }

    pub fn band(&mut self) -> PyResult<usize> {
        self.get("band", "an integer of at least 1")
    }

    pub fn dtype(&mut self, name: &str) -> PyResult<Option<DType>> {
        let dtype: Option<Bound<PyAny>> = self.get(name, "a dtype or None")?;
        let (torch, unknown) =
            (Torch::get(self.values.py())?, |dtype| format!("{name} is {dtype}, which is not supported"));
        dtype.map(|dtype| torch.dtype(&dtype).ok_or_else(|| PyTypeError::new_err(unknown(dtype)))).transpose()
    }

    pub fn durations(&mut self) -> PyResult<Durations> {
        let mut durations = Durations::new(self.get::<Vec<i64>>("durations", "a sequence of integers")?);
        durations.sigma = self.number("sigma")?;
        Ok(durations)
    }

    /// From their classes and then their frames.
    pub fn big_blanks(&mut self) -> PyResult<BigBlanks> {
        let classes: Vec<i64> = self.get("the keys of big_blanks", "integers")?;
        let frames: Vec<i64> = self.get("the values of big_blanks", "integers")?;
        let mut big_blanks = BigBlanks::new(classes.into_iter().zip(frames).collect::<Vec<_>>());
        big_blanks.sigma = self.number("sigma")?;
        Ok(big_blanks)
    }

    pub fn blank(&mut self) -> PyResult<i64> {
        self.get("blank", "the index of a class")
    }

    pub fn choice<T: FromStr<Err = alignkit::Error>>(&mut self, name: &str) -> PyResult<T> {
        self.get::<PyBackedStr>(name, "a string")?.parse().map_err(to_python)
    }

    pub fn loss(&mut self) -> PyResult<LossOptions> {
        let mut options = LossOptions::default();
        options.reduction = self.choice("reduction")?;
        options.zero_infinity = self.flag("zero_infinity")?;
        options.skip_nan = self.flag("skip_nan")?;
        options.with_gradient = self.with_gradient;
        Ok(options)
    }

    pub fn gradient(&mut self) -> PyResult<GradientOptions> {
        let mut options = GradientOptions::default();
        options.clamp = self.get("clamp", "a number or None")?;
        options.fastemit_lambda = self.number("fastemit_lambda")?;
        options.skip_below = self.number("skip_below")?;
        Ok(options)
    }
}

const BOOL: &str = "True or False";
