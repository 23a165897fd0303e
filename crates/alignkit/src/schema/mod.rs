//! The terms in which an operation is declared: its inputs, options, outputs and workspace regions.
//!
//! Each operation has one [`Spec`], in `ops/<family>/spec.rs`. Its plan takes defaults and sizes from there, and so
//! does a binding. The Python functions, their operators and the API reference are generated from it.

mod option;
mod size;
mod spec;

pub use option::{FromValue, Given, Kind, Literal, OptionSpec, Role, Value};
pub use size::{Axis, Condition, Facts, Number, Size};
pub use spec::{Content, Input, Output, OutputType, Record, Region, Spec};
