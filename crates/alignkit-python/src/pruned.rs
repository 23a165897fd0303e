//! The operations of the pruned recipe.

use alignkit::workspace_terms::SimpleTerms;
use alignkit::{
    Addends, Backend, Batch, DType, Layout, Plan, PrunePlan, PruneRangesPlan, PrunedOptions, PrunedRnntLossPlan,
    Result, SimpleOptions, SimpleRnntLossPlan, View,
};
use pyo3::prelude::*;

use crate::errors::Refusal;
use crate::operation::{Backward, Forward, Inputs, Operation, Planning, planned};
use crate::options::Options;
use crate::rnnt::arcs;
use crate::torch_tensor::Torch;

/// A workspace's bytes per row of either input, per class, and per element of the encoder's logits.
#[pyfunction]
pub fn simple_workspace_terms(dtype: &Bound<PyAny>, is_gpu: bool, has_prior: bool) -> PyResult<[usize; 3]> {
    let terms = SimpleTerms::new(Torch::get(dtype.py())?.dtype(dtype).unwrap_or(DType::F32), is_gpu, has_prior);
    Ok([terms.row, terms.class, terms.element])
}

fn addends<T>(tensors: impl IntoIterator<Item = T>) -> Addends<T> {
    let pair = arcs(tensors);
    Addends { encoder: pair.label, predictor: pair.blank }
}

/// The simple loss, and whether the posteriors follow it among the outputs.
struct Simple(SimpleRnntLossPlan, bool);

pub fn plan_simple<const WITH_POSTERIORS: bool>(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = SimpleOptions::new(given.blank()?);
    (options.lm_only_scale, options.am_only_scale) = (given.number("lm_only_scale")?, given.number("am_only_scale")?);
    options.prior_counts_padding = given.flag("prior_counts_padding")?;
    (options.topology, options.delay_penalty) = (given.choice("topology")?, given.number("delay_penalty")?);
    (options.skip_below, options.loss) = (given.number("skip_below")?, given.loss()?);
    options.with_posteriors = WITH_POSTERIORS;
    let layouts = addends(inputs.scores.iter().map(|view| view.layout().clone()));
    planned(batch, |targets| Ok(Simple(SimpleRnntLossPlan::new(&layouts, targets, &options)?, WITH_POSTERIORS)))
}

impl Plan for Simple {
    fn workspace_layout(&self) -> &Layout {
        self.0.workspace_layout()
    }

    fn accumulator(&self) -> DType {
        self.0.accumulator()
    }
}

impl Operation for Simple {
    fn outputs(&self) -> Vec<&Layout> {
        [vec![self.0.loss_layout()], vec![self.0.posteriors_layout(); 2 * usize::from(self.1)]].concat()
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let mut posteriors = self.1.then(|| arcs(call.outputs.split_off(1)));
        let (inputs, loss) = (addends(call.inputs.scores), &mut call.outputs[0]);
        self.0.forward(backend, &inputs, &call.batch, loss, posteriors.as_mut(), &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let gradients = &mut addends(call.gradients.into_iter().flatten());
        self.0.backward(backend, &addends(call.inputs.scores), &call.upstreams[0], gradients, &mut call.workspace)
    }
}

pub fn plan_ranges(inputs: &Inputs, _: &Batch, given: &mut Options) -> Planning {
    Ok(Box::new(PruneRangesPlan::new(inputs.layout(), given.band()?, given.choice("topology")?)?))
}

impl Operation for PruneRangesPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.starts_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        self.forward(backend, &arcs(call.inputs.scores), &call.batch, &mut call.outputs[0], &mut call.workspace)
    }
}

fn required_starts(inputs: &Inputs) -> Result<&View<'static>, Refusal> {
    inputs.optional[0].as_ref().ok_or_else(|| Refusal::Type("starts is None, but must be a tensor".into()))
}

fn starts(inputs: &Inputs) -> &View<'static> {
    inputs.optional[0].as_ref().expect("the plan required them")
}

pub fn plan_prune(inputs: &Inputs, _: &Batch, given: &mut Options) -> Planning {
    let frames = required_starts(inputs)?.layout().shape().last().copied().unwrap_or(0);
    Ok(Box::new(PrunePlan::new(inputs.layout(), frames, given.band()?)?))
}

impl Operation for PrunePlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.bands_layout()]
    }

    fn has_upstream_rows(&self) -> bool {
        true
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        self.forward(backend, &call.inputs.scores[0], starts(&call.inputs), &mut call.outputs[0])
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let gradient = &mut call.sole_gradient();
        self.backward(backend, starts(&call.inputs), &call.upstreams[0], gradient)
    }
}

pub fn plan_loss(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    required_starts(inputs)?;
    let mut options = PrunedOptions::new(given.blank()?);
    (options.hat, options.max_target_length) = (given.flag("hat")?, given.size("max_target_length")?);
    let rnnt = &mut options.rnnt;
    rnnt.fused_log_softmax = given.flag("fused_log_softmax")?;
    (rnnt.topology, rnnt.delay_penalty) = (given.choice("topology")?, given.number("delay_penalty")?);
    (rnnt.gradient, rnnt.loss) = (given.gradient()?, given.loss()?);
    planned(batch, |targets| PrunedRnntLossPlan::new(inputs.layout(), targets, &options))
}

impl Operation for PrunedRnntLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let (logits, loss) = (&call.inputs.scores[0], &mut call.outputs[0]);
        self.forward(backend, logits, starts(&call.inputs), &call.batch, loss, &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let gradient = &mut call.sole_gradient();
        self.backward(backend, &call.inputs.scores[0], &call.upstreams[0], gradient, &mut call.workspace)
    }
}
