//! One interface over every operation, so that a front end needs one code path.

use alignkit::{Backend, Batch, Layout, Result, View, ViewMut};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::options::Options;
use crate::{ctc, rnnt};

/// The tensors of a forward call. `outputs` follow [`Operation::outputs`].
pub struct Forward {
    pub scores: Vec<View<'static>>,
    pub batch: Batch<'static>,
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

    /// Whether a forward call can run long, and stops when the back end's interrupt says so.
    fn is_interruptible(&self) -> bool {
        false
    }
}

/// Plans an operation from its first scores.
pub type Planner = fn(&Layout, &Batch, &mut Options) -> PyResult<Box<dyn Operation>>;

/// An operation's planner, and the names of its floating-point inputs. A sole one has a class axis.
pub fn named(name: &str) -> PyResult<(Planner, &'static [&'static str])> {
    const ARC_SCORES: &[&str] = &["label_scores", "blank_scores"];
    Ok(match name {
        "rnnt_loss" => (rnnt::plan_loss, &["logits"]),
        "rnnt_logprobs" => (rnnt::plan_logprobs, &["logits"]),
        "rnnt_lattice_loss" => (rnnt::plan_lattice_loss, ARC_SCORES),
        "rnnt_posteriors" => (rnnt::plan_posteriors, ARC_SCORES),
        "ctc_loss" => (ctc::plan_loss, &["logits"]),
        "ctc_align" => (ctc::plan_align, &["log_probs"]),
        _ => return Err(PyValueError::new_err(format!("there is no operation {name:?}"))),
    })
}
