use alignkit::workspace_terms::Kept;
use alignkit::{
    Arcs, Backend, Batch, DType, LatticeLossOptions, Layout, LogprobsOptions, PosteriorViews, Result,
    RnntLatticeLossPlan, RnntLogprobsPlan, RnntLossPlan, RnntOptions, RnntPosteriorsPlan,
};
use pyo3::prelude::*;

use crate::operation::{Backward, Forward, Inputs, Operation, Planning, planned};
use crate::options::Options;
use crate::torch_tensor::Torch;

/// The next two tensors: label, then blank.
pub fn arcs<T>(tensors: impl IntoIterator<Item = T>) -> Arcs<T> {
    let mut tensors = tensors.into_iter();
    let mut next = || tensors.next().expect("the front end passes both tensors");
    Arcs { label: next(), blank: next() }
}

#[pyfunction]
pub fn rnnt_bytes_per_node(
    dtype: &Bound<PyAny>,
    lattice: bool,
    beta: bool,
    row_sums: bool,
    extras: Option<usize>,
) -> PyResult<usize> {
    let dtype = Torch::get(dtype.py())?.dtype(dtype).unwrap_or(DType::F32);
    Ok(Kept { lattice, beta, row_sums }.bytes_per_node(dtype, extras))
}

pub fn plan_loss(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = RnntOptions::new(given.blank()?);
    options.fused_log_softmax = given.flag("fused_log_softmax")?;
    options.topology = given.choice("topology")?;
    options.delay_penalty = given.number("delay_penalty")?;
    options.gradient = given.gradient()?;
    options.loss = given.loss()?;
    planned(batch, |targets| RnntLossPlan::new(inputs.layout(), targets, &options))
}

impl Operation for RnntLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        self.forward(backend, &call.inputs.scores[0], &call.batch, &mut call.outputs[0], &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let (gradient, upstream) = (&mut call.sole_gradient(), &call.upstreams[0]);
        match call.inputs.scores.first() {
            Some(logits) => self.backward(backend, logits, upstream, gradient, &mut call.workspace),
            None => self.backward_in_place(backend, gradient, upstream, &mut call.workspace),
        }
    }
}

pub fn plan_logprobs(inputs: &Inputs, batch: &Batch, given: &mut Options) -> Planning {
    let mut options = LogprobsOptions::new(given.blank()?);
    options.max_logit_length = given.size("max_logit_length")?;
    options.max_target_length = given.size("max_target_length")?;
    options.with_gradient = given.with_gradient;
    planned(batch, |targets| RnntLogprobsPlan::new(inputs.layout(), targets, &options))
}

impl Operation for RnntLogprobsPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.scores_layout(); 2]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        self.forward(backend, &call.inputs.scores[0], &call.batch, &mut arcs(call.outputs), &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        let gradient = &mut call.sole_gradient();
        self.backward(backend, &call.inputs.scores[0], &arcs(call.upstreams), gradient, &mut call.workspace)
    }
}

pub fn plan_lattice_loss(inputs: &Inputs, _: &Batch, given: &mut Options) -> Planning {
    let mut options = LatticeLossOptions::default();
    options.topology = given.choice("topology")?;
    options.loss = given.loss()?;
    Ok(Box::new(RnntLatticeLossPlan::new(inputs.layout(), &options)?))
}

impl Operation for RnntLatticeLossPlan {
    fn outputs(&self) -> Vec<&Layout> {
        vec![self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        self.forward(backend, &arcs(call.inputs.scores), &call.batch, &mut call.outputs[0], &mut call.workspace)
    }

    fn run_backward(&self, backend: &Backend, mut call: Backward) -> Result<()> {
        self.backward(backend, &call.upstreams[0], &mut arcs(call.gradients.into_iter().flatten()), &mut call.workspace)
    }
}

pub fn plan_posteriors(inputs: &Inputs, _: &Batch, given: &mut Options) -> Planning {
    Ok(Box::new(RnntPosteriorsPlan::new(inputs.layout(), given.choice("topology")?)?))
}

impl Operation for RnntPosteriorsPlan {
    fn outputs(&self) -> Vec<&Layout> {
        let nodes = self.nodes_layout();
        vec![nodes, nodes, nodes, nodes, self.loss_layout()]
    }

    fn run_forward(&self, backend: &Backend, mut call: Forward) -> Result<()> {
        let [label, blank, log_alpha, log_beta, loss] = call.outputs.try_into().expect("five outputs");
        let mut outputs = PosteriorViews::new(loss);
        outputs.arcs = Some(Arcs { label, blank });
        outputs.sweeps = Some([log_alpha, log_beta]);
        self.forward(backend, &arcs(call.inputs.scores), &call.batch, &mut outputs, &mut call.workspace)
    }
}
