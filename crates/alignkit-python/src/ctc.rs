use alignkit::workspace_terms::CtcTerms;
use alignkit::{
    AlignOptions, AlignmentViews, Backend, Batch, CtcAlignPlan, CtcLossPlan, CtcOptions, DType, Layout, Plan, Result,
    Trellis,
};
use pyo3::prelude::*;

use crate::errors::Refusal;
use crate::operation::{Backward, Forward, Inputs, Operation, Planning, planned};
use crate::options::Options;
use crate::torch_tensor::Torch;

/// A workspace's bytes per column, per frame and column, per frame and slot, and per frame and item.
#[pyfunction]
pub fn ctc_workspace_terms(dtype: &Bound<PyAny>, is_gpu: bool, with_gradient: bool) -> PyResult<[usize; 4]> {
    let terms = CtcTerms::new(Torch::get(dtype.py())?.dtype(dtype).unwrap_or(DType::F32), is_gpu, with_gradient);
    Ok([terms.middle + terms.links, terms.lattice, terms.table, terms.row_sums + terms.carry])
}

fn loss_options(given: &mut Options) -> std::result::Result<CtcOptions, Refusal> {
    let mut options = CtcOptions::new(given.blank()?);
    options.fused_log_softmax = given.flag("fused_log_softmax")?;
    options.loss = given.loss()?;
    Ok(options)
}

pub fn plan_loss<const HAS_PYTORCH_GRADIENT: bool>(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = loss_options(given)?;
    options.has_pytorch_gradient = HAS_PYTORCH_GRADIENT;
    planned(batch, |targets| CtcLossPlan::new(inputs.layout(), targets, &options))
}

pub fn plan_ignoring_loss(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = loss_options(given)?;
    options.ignore_index = Some(given.ignore_index()?);
    planned(batch, |targets| CtcLossPlan::new(inputs.layout(), targets, &options))
}

impl Operation for CtcLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        self.forward(backend, &call.inputs.scores[0], &call.batch, &mut call.outputs[0], &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let gradient = &mut call.sole_gradient();
        self.backward(backend, &call.inputs.scores[0], &call.upstreams[0], gradient, &mut call.workspace)
    }
}

/// An alignment, and the layouts of its trellis if that is wanted.
struct Align(CtcAlignPlan, Option<Trellis<Layout>>);

pub fn plan_align(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = AlignOptions::new(given.blank()?);
    options.fused_log_softmax = given.flag("fused_log_softmax")?;
    options.max_workspace_bytes = given.size("max_workspace_bytes")?;
    options.max_target_length = given.size("max_target_length")?;
    options.return_trellis = given.flag("return_trellis")?;
    let plan = batch.target_shape().and_then(|targets| CtcAlignPlan::new(inputs.layout(), targets, &options))?;
    let trellis = options.return_trellis.then(|| plan.trellis_layouts()).transpose()?;
    Ok(Box::new(Align(plan, trellis)))
}

impl Plan for Align {
    fn workspace_layout(&self) -> &Layout {
        self.0.workspace_layout()
    }

    fn accumulator(&self) -> DType {
        self.0.accumulator()
    }
}

impl Operation for Align {
    fn outputs(&self) -> Vec<&Layout> {
        let trellis = self.1.iter().flat_map(|trellis| [&trellis.scores, &trellis.backpointers]);
        self.0.output_layouts().iter().chain(trellis).collect()
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let mut views = call.outputs.into_iter();
        let mut outputs = AlignmentViews::new(std::array::from_fn(|_| views.next().expect("five outputs")));
        outputs.trellis = views.next().zip(views.next()).map(|(scores, backpointers)| Trellis { scores, backpointers });
        self.0.forward(backend, &call.inputs.scores[0], &call.batch, &mut outputs, &mut call.workspace)
    }

    fn is_interruptible(&self) -> bool {
        true
    }
}
