//! A call's options, read in the order in which the Python side lists them.

use std::str::FromStr;

use alignkit::{BigBlanks, DType, Durations, GradientOptions, LossOptions};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyTuple};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::dtypes;
use crate::errors::Refusal;

type Result<T> = std::result::Result<T, Refusal>;

enum Source<'a, 'py> {
    Python(&'a Bound<'py, PyTuple>),
    /// What was read from Python earlier, for a caller that runs without the interpreter.
    Recorded(&'a [Value]),
}

pub struct Options<'a, 'py> {
    source: Source<'a, 'py>,
    next: usize,
    /// Gets each value that is read from Python.
    pub record: Option<Vec<Value>>,
    pub with_gradient: bool,
}

impl<'a, 'py> Options<'a, 'py> {
    pub fn new(values: &'a Bound<'py, PyTuple>, with_gradient: bool) -> Self {
        Self { source: Source::Python(values), next: 0, record: None, with_gradient }
    }

    pub fn recorded(values: &'a [Value], with_gradient: bool) -> Self {
        Self { source: Source::Recorded(values), next: 0, record: None, with_gradient }
    }

    fn get<T: FromPyObjectOwned<'py> + Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        expected: &str,
    ) -> Result<T> {
        let (index, missing) = (self.next, || Refusal::Value(format!("the option {name} is missing")));
        self.next += 1;
        let value = match self.source {
            Source::Python(values) => values.get_item(index).map_err(|_| missing())?,
            Source::Recorded(values) => {
                return values.get(index).and_then(|value| T::deserialize(value).ok()).ok_or_else(missing);
            }
        };
        let message = || format!("{name} is {value:?}, but must be {expected}");
        // Python counts a bool as a number, but one given for a number is a slip.
        if value.is_instance_of::<PyBool>() && expected != BOOL {
            return Err(Refusal::Type(message()));
        }
        let read =
            value.extract::<T>().map_err(|error| match error.into().is_instance_of::<PyOverflowError>(value.py()) {
                true => Refusal::Value(message()),
                false => Refusal::Type(message()),
            })?;
        if let Some(record) = &mut self.record {
            // JSON makes an infinity null. Only `clamp` may be one, and then means the same as None.
            record.push(serde_json::to_value(&read).unwrap_or_default());
        }
        Ok(read)
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        self.get(name, BOOL)
    }

    pub fn number(&mut self, name: &str) -> Result<f64> {
        self.get(name, "a number")
    }

    pub fn size(&mut self, name: &str) -> Result<Option<usize>> {
        self.get(name, "an integer of at least 0, or None")
    }

    pub fn band(&mut self) -> Result<usize> {
        self.get("band", "an integer of at least 1")
    }

    /// From its name.
    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        let dtype: Option<String> = self.get(name, "the name of a dtype, or None")?;
        dtype.map(|dtype| dtypes::named(name, &dtype)).transpose()
    }

    pub fn durations(&mut self) -> Result<Durations> {
        let mut durations = Durations::new(self.get::<Vec<i64>>("durations", "a sequence of integers")?);
        durations.sigma = self.number("sigma")?;
        Ok(durations)
    }

    /// From their classes and then their frames.
    pub fn big_blanks(&mut self) -> Result<BigBlanks> {
        let classes: Vec<i64> = self.get("the keys of big_blanks", "integers")?;
        let frames: Vec<i64> = self.get("the values of big_blanks", "integers")?;
        let mut big_blanks = BigBlanks::new(classes.into_iter().zip(frames).collect::<Vec<_>>());
        big_blanks.sigma = self.number("sigma")?;
        Ok(big_blanks)
    }

    pub fn blank(&mut self) -> Result<i64> {
        self.get("blank", "the index of a class")
    }

    pub fn ignore_index(&mut self) -> Result<i64> {
        self.get("ignore_index", "an integer")
    }

    pub fn choice<T: FromStr<Err = alignkit::Error>>(&mut self, name: &str) -> Result<T> {
        Ok(self.get::<String>(name, "a string")?.parse()?)
    }

    pub fn loss(&mut self) -> Result<LossOptions> {
        let mut options = LossOptions::default();
        options.reduction = self.choice("reduction")?;
        options.zero_infinity = self.flag("zero_infinity")?;
        options.skip_nan = self.flag("skip_nan")?;
        options.with_gradient = self.with_gradient;
        Ok(options)
    }

    pub fn gradient(&mut self) -> Result<GradientOptions> {
        let mut options = GradientOptions::default();
        options.clamp = self.get("clamp", "a number or None")?;
        options.fastemit_lambda = self.number("fastemit_lambda")?;
        options.skip_below = self.number("skip_below")?;
        Ok(options)
    }
}

const BOOL: &str = "True or False";
