//! One call per operation: plan, allocate, run on the input's device, and wait.

use crate::ops::allocating::{LossOutput, loss_of_logits, ones, with_contiguous_rows};
use crate::{
    Addends, Arcs, Backend, Batch, Plan, PrunePlan, PruneRangesPlan, PrunedOptions, PrunedRnntLossPlan, Result,
    SimpleOptions, SimpleRnntLossPlan, Tensor, Topology, View,
};

/// The result of [`simple_rnnt_loss`].
#[derive(Debug)]
#[non_exhaustive]
pub struct SimpleLossOutput {
    /// `[B]` without a reduction, a scalar with one.
    pub loss: Tensor,
    /// The gradients of the sum of `loss`, unless `with_gradient` was false.
    pub gradient: Option<Addends<Tensor>>,
    /// The arcs' posteriors, if `with_posteriors` was set.
    pub posteriors: Option<Arcs<Tensor>>,
}

/// The RNN-T loss of an additive joiner. See [`SimpleRnntLossPlan`].
pub fn simple_rnnt_loss(addends: &Addends<View>, batch: &Batch, options: &SimpleOptions) -> Result<SimpleLossOutput> {
    let layouts = Addends { encoder: addends.encoder.layout().clone(), predictor: addends.predictor.layout().clone() };
    let plan = SimpleRnntLossPlan::new(&layouts, batch.target_shape()?, options)?;
    let (mut workspace, upstream) = (Tensor::zeros(plan.workspace_layout())?, ones(plan.loss_layout())?);
    let zeros = || -> Result<_> {
        Ok(Addends { encoder: Tensor::zeros(&layouts.encoder)?, predictor: Tensor::zeros(&layouts.predictor)? })
    };
    let mut output = SimpleLossOutput {
        loss: Tensor::zeros(plan.loss_layout())?,
        gradient: options.loss.with_gradient.then(zeros).transpose()?,
        posteriors: options.with_posteriors.then(|| Arcs::zeros(plan.posteriors_layout())).transpose()?,
    };
    let mut run = |backend: &Backend, addends: &Addends<View>| {
        let (mut posteriors, workspace) = (output.posteriors.as_mut().map(Arcs::view_mut), &mut workspace.view_mut());
        plan.forward(backend, addends, batch, &mut output.loss.view_mut(), posteriors.as_mut(), workspace)?;
        let Some(Addends { encoder, predictor }) = &mut output.gradient else { return Ok(()) };
        let gradients = &mut Addends { encoder: encoder.view_mut(), predictor: predictor.view_mut() };
        plan.backward(backend, addends, &upstream.view(), gradients, workspace)
    };
    with_contiguous_rows(&addends.encoder, |encoder| {
        with_contiguous_rows(&addends.predictor, |predictor| {
            let addends = &Addends { encoder: encoder.clone(), predictor: predictor.clone() };
            Backend::blocking(layouts.encoder.device(), |backend| run(backend, addends))
        })
    })?;
    Ok(output)
}

/// Where each frame's band starts. See [`PruneRangesPlan`].
pub fn prune_ranges(posteriors: &Arcs<View>, batch: &Batch, band: usize, topology: Topology) -> Result<Tensor> {
    let plan = PruneRangesPlan::new(posteriors.label.layout(), band, topology)?;
    let (mut starts, mut workspace) = (Tensor::zeros(plan.starts_layout())?, Tensor::zeros(plan.workspace_layout())?);
    Backend::blocking(plan.starts_layout().device(), |backend| {
        plan.forward(backend, posteriors, batch, &mut starts.view_mut(), &mut workspace.view_mut())
    })?;
    Ok(starts)
}

/// The predictor's states in each frame's band. See [`PrunePlan`], which also has the gradient.
pub fn prune(predictor: &View, starts: &View, band: usize) -> Result<Tensor> {
    let plan = PrunePlan::new(predictor.layout(), starts.layout().shape().last().copied().unwrap_or(0), band)?;
    let mut bands = Tensor::zeros(plan.bands_layout())?;
    with_contiguous_rows(predictor, |predictor| {
        Backend::blocking(predictor.layout().device(), |backend| {
            plan.forward(backend, predictor, starts, &mut bands.view_mut())
        })
    })?;
    Ok(bands)
}

/// The RNN-T loss of banded logits, and its gradient. See [`PrunedRnntLossPlan`].
pub fn pruned_rnnt_loss(logits: &View, starts: &View, batch: &Batch, options: &PrunedOptions) -> Result<LossOutput> {
    let plan = PrunedRnntLossPlan::new(logits.layout(), batch.target_shape()?, options)?;
    loss_of_logits(
        logits,
        [plan.loss_layout(), plan.workspace_layout()],
        options.rnnt.loss.with_gradient,
        |backend, logits, loss, workspace| plan.forward(backend, logits, starts, batch, loss, workspace),
        |backend, logits, upstream, gradient, workspace| plan.backward(backend, logits, upstream, gradient, workspace),
    )
}
