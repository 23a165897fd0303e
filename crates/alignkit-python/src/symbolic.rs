//! Evaluates a spec's sizes on Python's integers, or on the symbols that a tracing compiler has for them.

use std::rc::Rc;

use alignkit::DType;
use alignkit::binding::{BATCH, REDUCTION, workspace_bytes};
use alignkit::schema::{Facts, Kind, Number, Spec};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::{dtypes, specs};

type Object<'py> = Bound<'py, PyAny>;
/// The name of a dtype, and a shape.
type Type<'py> = (String, Vec<Object<'py>>);

/// A Python number, or what its arithmetic raised.
#[derive(Clone)]
struct Symbol(Rc<PyResult<Py<PyAny>>>);

impl Symbol {
    fn of(object: Object) -> Self {
        Self(Rc::new(Ok(object.unbind())))
    }

    fn get<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        (*self.0).as_ref().map(|object| object.bind(py).clone()).map_err(|error| error.clone_ref(py))
    }

    fn with(self, other: Self, combine: impl for<'py> Fn(Object<'py>, Object<'py>) -> PyResult<Object<'py>>) -> Self {
        Self(Rc::new(Python::attach(|py| Ok(combine(self.get(py)?, other.get(py)?)?.unbind()))))
    }
}

impl Number for Symbol {
    fn constant(value: usize) -> Self {
        Self(Rc::new(Python::attach(|py| value.into_py_any(py))))
    }

    fn plus(self, other: Self) -> Self {
        self.with(other, |a, b| a.add(b))
    }

    fn times(self, other: Self) -> Self {
        self.with(other, |a, b| a.mul(b))
    }

    /// A comparison would tie the compiled graph to its outcome.
    fn least(self, other: Self) -> Self {
        self.with(other, |a, b| a.py().import("torch")?.call_method1("sym_min", (a, b)))
    }

    fn before(self) -> Self {
        self.with(Self::constant(1), |a, b| a.sub(b))
    }
}

fn with_options(spec: &Spec, options: &Bound<PyDict>, mut facts: Facts<Symbol>) -> PyResult<Facts<Symbol>> {
    for option in spec.plan_options() {
        let Some(value) = options.get_item(option.name)?.filter(|value| !value.is_none()) else { continue };
        match option.kind {
            Kind::Flag | Kind::Number => facts = facts.with_flag(option.name, value.gt(0)?),
            Kind::Count | Kind::Bytes | Kind::Length => facts = facts.with_size(option.name, Some(Symbol::of(value))),
            Kind::Integers | Kind::Keys => facts = facts.with_size(option.name, Some(Symbol::constant(value.len()?))),
            Kind::DType => facts.dtype = dtypes::named(option.name, &value.to_string()).unwrap_or(facts.dtype),
            Kind::Choice if option.name == REDUCTION.name => facts.is_per_item = value.eq("none")?,
            _ => {}
        }
    }
    Ok(facts)
}

/// The outputs' types and the workspace's bytes that a plan would report. `shapes` are those of the inputs and then
/// of the targets and both lengths. Bad input is left for the real call to refuse.
#[pyfunction]
pub fn symbolic_sizes<'py>(
    name: &str,
    shapes: Vec<Option<Vec<Object<'py>>>>,
    dtype: &str,
    is_gpu: bool,
    options: &Bound<'py, PyDict>,
    with_gradient: bool,
) -> PyResult<(Vec<Type<'py>>, Object<'py>)> {
    let (py, spec) = (options.py(), specs::named(name)?.0);
    let mut facts = Facts::new(dtypes::named(name, dtype).unwrap_or(DType::F32), is_gpu).with_gradient(with_gradient);
    for (input, shape) in spec.inputs.iter().chain(BATCH).zip(shapes) {
        let is_taken = spec.inputs.iter().chain(spec.batch).any(|taken| taken.name == input.name);
        let Some(shape) = shape.filter(|_| is_taken) else { continue };
        let axes = input.shapes.iter().find(|axes| axes.len() == shape.len()).unwrap_or(&input.shapes[0]);
        for (&axis, length) in axes.iter().zip(shape) {
            facts = facts.with_axis(axis, Some(Symbol::of(length)));
        }
    }
    let facts = with_options(spec, options, facts)?;
    let outputs = spec.outputs.iter().filter(|output| output.is_in(&facts)).map(|output| {
        let shape = output.shape(&facts).map(|length| length.get(py)).collect::<PyResult<_>>()?;
        Ok((output.dtype(&facts).to_string(), shape))
    });
    Ok((outputs.collect::<PyResult<_>>()?, workspace_bytes(spec, &facts).get(py)?))
}
