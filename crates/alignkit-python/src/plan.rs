//! One Python class for every operation, so that a front end needs one code path.

use std::num::NonZeroUsize;

use alignkit::{Backend, Batch, Device, Layout, Result, View, ViewMut};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{guard, warn_of_fault};
use crate::options::Options;
use crate::rnnt;
use crate::tensor::{self, Tensor};

/// The tensors of a forward call. `outputs` follow [`Operation::outputs`].
pub struct Forward<'a> {
    pub scores: &'a [View<'static>],
    pub batch: &'a Batch<'static>,
    pub outputs: Vec<ViewMut<'static>>,
    pub workspace: ViewMut<'static>,
}

/// The tensors of a backward call. Without `scores`, the gradients hold them on entry.
pub struct Backward {
    pub scores: Vec<View<'static>>,
    pub upstreams: Vec<View<'static>>,
    pub gradients: Vec<ViewMut<'static>>,
    pub workspace: ViewMut<'static>,
}

pub trait Operation: alignkit::Plan + Send + Sync {
    fn outputs(&self) -> Vec<&Layout>;
    fn run_forward(&self, backend: &Backend, call: Forward) -> Result<()>;

    fn run_backward(&self, _: &Backend, _: Backward) -> Result<()> {
        unreachable!("this operation has no gradient")
    }
}

/// An operation, planned for the tensors that its one forward call reads.
#[pyclass(frozen, module = "alignkit._core")]
pub struct Plan {
    operation: Box<dyn Operation>,
    scores: Vec<View<'static>>,
    batch: Batch<'static>,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(
        name: &str,
        scores: Vec<Tensor>,
        batch: [Option<Tensor>; 3],
        options: &Bound<'_, PyDict>,
        with_gradient: bool,
    ) -> PyResult<Self> {
        let (scores, batch) = (tensor::views(&scores)?, tensor::batch(batch)?);
        let plan = match name {
            "rnnt_loss" => rnnt::plan_loss,
            "rnnt_logprobs" => rnnt::plan_logprobs,
            "rnnt_lattice_loss" => rnnt::plan_lattice_loss,
            "rnnt_posteriors" => rnnt::plan_posteriors,
            _ => return Err(PyValueError::new_err(format!("there is no operation {name:?}"))),
        };
        let options = Options { values: options, with_gradient };
        let operation = guard(|| Ok(plan(scores[0].layout(), &batch, &options)))??;
        Ok(Self { operation, scores, batch })
    }

    /// The dtype name and the shape of each output.
    #[getter]
    fn outputs(&self) -> Vec<(String, Vec<usize>)> {
        self.operation.outputs().into_iter().map(|layout| (layout.dtype().to_string(), layout.shape().to_vec())).collect()
    }

    #[getter]
    fn workspace_bytes(&self) -> usize {
        self.operation.workspace_bytes()
    }

    /// The tensors that the plan was made from must still be alive.
    fn forward(&self, py: Python<'_>, outputs: Vec<usize>, workspace: usize, runner: usize, validate: bool) -> PyResult<()> {
        warn_of_fault(py, self.device())?;
        let outputs = outputs.into_iter().zip(self.operation.outputs());
        let call = Forward {
            scores: &self.scores,
            batch: &self.batch,
            outputs: outputs.map(|(address, layout)| tensor::allocated(address, layout)).collect::<PyResult<_>>()?,
            workspace: tensor::allocated(workspace, self.operation.workspace_layout())?,
        };
        py.detach(|| guard(|| self.operation.run_forward(&self.backend(runner)?.validating(validate), call)))
    }

    fn backward(
        &self,
        py: Python<'_>,
        scores: Vec<Tensor>,
        upstreams: Vec<Tensor>,
        gradients: Vec<Tensor>,
        workspace: usize,
        runner: usize,
    ) -> PyResult<()> {
        let call = Backward {
            scores: tensor::views(&scores)?,
            upstreams: tensor::views(&upstreams)?,
            gradients: gradients.iter().map(Tensor::view_mut).collect::<PyResult<_>>()?,
            workspace: tensor::allocated(workspace, self.operation.workspace_layout())?,
        };
        py.detach(|| guard(|| self.operation.run_backward(&self.backend(runner)?, call)))
    }
}

impl Plan {
    fn device(&self) -> Device {
        self.operation.workspace_layout().device()
    }

    /// `runner` is a stream on a GPU. On the host it is a number of threads, or 0 for the reference.
    fn backend(&self, runner: usize) -> Result<Backend> {
        match self.device() {
            // SAFETY: the front end passes its current stream, on which its allocator orders the tensors' reuse,
            // and passes a backward call the workspace that it saved from the forward call.
            Device::Cuda(ordinal) => unsafe { Backend::cuda(ordinal, runner as *mut _) },
            _ => Ok(NonZeroUsize::new(runner).map_or_else(Backend::reference, Backend::cpu_with_threads)),
        }
    }
}
