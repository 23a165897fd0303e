//! One call per operation: plan, allocate, run on the input's device, and wait.

use super::AlignmentLayouts;
use crate::ops::allocating::{LossOutput, loss_of_logits, ones, with_contiguous_rows};
use crate::{
    Arcs, Backend, Batch, BigBlanks, Durations, LatticeLossOptions, Layout, LogprobsOptions, Plan, PosteriorViews,
    Result, RnntAlignOptions, RnntAlignPlan, RnntAlignment, RnntLatticeLossPlan, RnntLogprobsPlan, RnntLossPlan,
    RnntOptions, RnntPosteriorsPlan, Tensor, Topology, View, ViewMut,
};

/// The result of [`rnnt_posteriors`]. All but the loss are `[B, T, U + 1]`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Posteriors {
    /// Each item's loss.
    pub loss: Tensor,
    /// The share of the total probability that takes each node's label arc; 0 in padding.
    pub label: Tensor,
    /// Likewise for the blank arc.
    pub blank: Tensor,
    /// The log of the summed probability of all paths from the start to each node; -inf in padding.
    pub log_alpha: Tensor,
    /// Likewise from each node to the end.
    pub log_beta: Tensor,
}

impl Arcs<Tensor> {
    pub(crate) fn zeros(like: &Layout) -> Result<Self> {
        Ok(Self { label: Tensor::zeros(like)?, blank: Tensor::zeros(like)? })
    }

    /// Borrows both tensors for reading.
    pub fn view(&self) -> Arcs<View<'_>> {
        Arcs { label: self.label.view(), blank: self.blank.view() }
    }

    /// Borrows both tensors for writing.
    pub fn view_mut(&mut self) -> Arcs<ViewMut<'_>> {
        Arcs { label: self.label.view_mut(), blank: self.blank.view_mut() }
    }
}

impl RnntAlignment<Tensor> {
    /// With durations.
    pub(crate) fn zeros(layouts: &AlignmentLayouts) -> Result<Self> {
        let (frames, durations) = (Tensor::zeros(&layouts.frames)?, Some(Tensor::zeros(&layouts.frames)?));
        Ok(Self { frames, score: Tensor::zeros(&layouts.score)?, durations })
    }

    pub(crate) fn view_mut(&mut self) -> RnntAlignment<ViewMut<'_>> {
        let durations = self.durations.as_mut().map(Tensor::view_mut);
        RnntAlignment { frames: self.frames.view_mut(), score: self.score.view_mut(), durations }
    }
}

impl RnntOptions {
    fn for_batch(&self, batch: &Batch) -> Self {
        Self { with_windows: batch.label_windows.is_some(), ..*self }
    }
}

impl RnntAlignOptions {
    fn for_batch(&self, batch: &Batch) -> Self {
        Self { with_windows: batch.label_windows.is_some(), ..*self }
    }
}

/// The RNN-T loss and its gradient. See [`RnntLossPlan`].
pub fn rnnt_loss(logits: &View, batch: &Batch, options: &RnntOptions) -> Result<LossOutput> {
    let options = &options.for_batch(batch);
    run_loss(&RnntLossPlan::new(logits.layout(), batch.target_shape()?, options)?, logits, batch, options)
}

/// The token-and-duration loss and its gradient. See [`RnntLossPlan::tdt`].
pub fn tdt_loss(logits: &View, batch: &Batch, options: &RnntOptions, durations: &Durations) -> Result<LossOutput> {
    let options = &options.for_batch(batch);
    run_loss(&RnntLossPlan::tdt(logits.layout(), batch.target_shape()?, options, durations)?, logits, batch, options)
}

/// The multi-blank loss and its gradient. See [`RnntLossPlan::multiblank`].
pub fn multiblank_loss(
    logits: &View,
    batch: &Batch,
    options: &RnntOptions,
    big_blanks: &BigBlanks,
) -> Result<LossOutput> {
    let options = &options.for_batch(batch);
    run_loss(
        &RnntLossPlan::multiblank(logits.layout(), batch.target_shape()?, options, big_blanks)?,
        logits,
        batch,
        options,
    )
}

fn run_loss(plan: &RnntLossPlan, logits: &View, batch: &Batch, options: &RnntOptions) -> Result<LossOutput> {
    let layouts = [plan.loss_layout(), plan.workspace_layout()];
    loss_of_logits(
        logits,
        layouts,
        options.loss.with_gradient,
        |backend, logits, loss, workspace| plan.forward(backend, logits, batch, loss, workspace),
        |backend, logits, upstream, gradient, workspace| plan.backward(backend, logits, upstream, gradient, workspace),
    )
}

/// Each node's label and blank log-probabilities. See [`RnntLogprobsPlan`], which also has the gradient.
pub fn rnnt_logprobs(logits: &View, batch: &Batch, options: &LogprobsOptions) -> Result<Arcs<Tensor>> {
    let options = LogprobsOptions { with_gradient: false, ..*options };
    let plan = RnntLogprobsPlan::new(logits.layout(), batch.target_shape()?, &options)?;
    let mut workspace = Tensor::zeros(plan.workspace_layout())?;
    let mut scores = Arcs::zeros(plan.scores_layout())?;
    with_contiguous_rows(logits, |logits| {
        Backend::blocking(logits.layout().device(), |backend| {
            plan.forward(backend, logits, batch, &mut scores.view_mut(), &mut workspace.view_mut())
        })
    })?;
    Ok(scores)
}

/// The RNN-T loss of given arc scores, and their gradients. See [`RnntLatticeLossPlan`].
pub fn rnnt_lattice_loss(
    scores: &Arcs<View>,
    batch: &Batch,
    options: &LatticeLossOptions,
) -> Result<LossOutput<Arcs<Tensor>>> {
    let layout = scores.label.layout();
    let plan = RnntLatticeLossPlan::new(layout, options)?;
    let mut workspace = Tensor::zeros(plan.workspace_layout())?;
    let mut loss = Tensor::zeros(plan.loss_layout())?;
    let mut gradient = options.loss.with_gradient.then(|| Arcs::zeros(layout)).transpose()?;
    let (upstream, workspace) = (ones(plan.loss_layout())?, &mut workspace.view_mut());
    Backend::blocking(layout.device(), |backend| {
        plan.forward(backend, scores, batch, &mut loss.view_mut(), workspace)?;
        let Some(gradient) = &mut gradient else { return Ok(()) };
        plan.backward(backend, &upstream.view(), &mut gradient.view_mut(), workspace)
    })?;
    Ok(LossOutput { loss, gradient })
}

/// The posterior of every arc, and both sweeps. See [`RnntPosteriorsPlan`].
pub fn rnnt_posteriors(scores: &Arcs<View>, batch: &Batch, topology: Topology) -> Result<Posteriors> {
    let plan = RnntPosteriorsPlan::new(scores.label.layout(), topology)?;
    let mut workspace = Tensor::zeros(plan.workspace_layout())?;
    let mut loss = Tensor::zeros(plan.loss_layout())?;
    let mut arcs = Arcs::zeros(plan.nodes_layout())?;
    let (mut log_alpha, mut log_beta) = (Tensor::zeros(plan.nodes_layout())?, Tensor::zeros(plan.nodes_layout())?);
    let sweeps = Some([log_alpha.view_mut(), log_beta.view_mut()]);
    let mut outputs = PosteriorViews { loss: loss.view_mut(), arcs: Some(arcs.view_mut()), sweeps };
    Backend::blocking(plan.nodes_layout().device(), |backend| {
        plan.forward(backend, scores, batch, &mut outputs, &mut workspace.view_mut())
    })?;
    Ok(Posteriors { loss, label: arcs.label, blank: arcs.blank, log_alpha, log_beta })
}

/// The best path of each item. See [`RnntAlignPlan`].
pub fn rnnt_align(logits: &View, batch: &Batch, options: &RnntAlignOptions) -> Result<RnntAlignment<Tensor>> {
    let options = &options.for_batch(batch);
    run_alignment(&RnntAlignPlan::new(logits.layout(), batch.target_shape()?, options)?, logits, batch)
}

/// Likewise for a token-and-duration transducer. See [`RnntAlignPlan::tdt`].
pub fn tdt_align(
    logits: &View,
    batch: &Batch,
    options: &RnntAlignOptions,
    durations: &Durations,
) -> Result<RnntAlignment<Tensor>> {
    let options = &options.for_batch(batch);
    run_alignment(&RnntAlignPlan::tdt(logits.layout(), batch.target_shape()?, options, durations)?, logits, batch)
}

fn run_alignment(plan: &RnntAlignPlan, logits: &View, batch: &Batch) -> Result<RnntAlignment<Tensor>> {
    let (mut outputs, mut workspace) = (RnntAlignment::zeros(&plan.outputs)?, Tensor::zeros(plan.workspace_layout())?);
    with_contiguous_rows(logits, |logits| {
        Backend::blocking(logits.layout().device(), |backend| {
            plan.forward(backend, logits, batch, &mut outputs.view_mut(), &mut workspace.view_mut())
        })
    })?;
    Ok(outputs)
}
