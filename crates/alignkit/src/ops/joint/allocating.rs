use crate::ops::allocating::{LossOutput, ones};
use crate::{
    Arcs, Backend, Batch, Durations, Joiner, JoinerGradients, JointOptions, JointRnntAlignPlan, JointRnntLogprobsPlan,
    JointRnntLossPlan, Plan, Result, RnntAlignment, Tensor, View,
};

impl JointOptions {
    fn for_batch(&self, batch: &Batch) -> Self {
        Self { with_windows: batch.label_windows.is_some(), ..*self }
    }
}

/// The RNN-T loss of a joiner's logits, and the gradient of each of its inputs. See [`JointRnntLossPlan`].
pub fn joint_rnnt_loss(
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
) -> Result<LossOutput<JoinerGradients<Tensor>>> {
    run_loss(joiner, batch, options, None)
}

/// Likewise the token-and-duration loss. See [`JointRnntLossPlan::tdt`].
pub fn joint_tdt_loss(
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
    durations: &Durations,
) -> Result<LossOutput<JoinerGradients<Tensor>>> {
    run_loss(joiner, batch, options, Some(durations))
}

fn run_loss(
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
    durations: Option<&Durations>,
) -> Result<LossOutput<JoinerGradients<Tensor>>> {
    let options = &options.for_batch(batch);
    let plan = JointRnntLossPlan::with_durations(&joiner.layouts(), batch.target_shape()?, options, durations)?;
    let with_gradient = options.loss.with_gradient;
    let scratch = if with_gradient { plan.backward_scratch_layout() } else { plan.forward_scratch_layout() };
    let (mut workspace, mut scratch) = (Tensor::zeros(plan.workspace_layout())?, Tensor::zeros(scratch)?);
    let (upstream, mut loss) = (ones(plan.loss_layout())?, Tensor::zeros(plan.loss_layout())?);
    let [encoder, predictor, weight, bias] = joiner
        .each()
        .map(|input| input.filter(|_| with_gradient).map(|input| Tensor::zeros(input.layout())).transpose());
    let mut gradients = JoinerGradients::from([encoder?, predictor?, weight?, bias?]);
    Backend::blocking(plan.loss_layout().device(), |backend| {
        let (workspace, scratch) = (&mut workspace.view_mut(), &mut scratch.view_mut());
        plan.forward(backend, joiner, batch, &mut loss.view_mut(), workspace, scratch)?;
        if !with_gradient {
            return Ok(());
        }
        let mut views = gradients.each_mut().map(|gradient| gradient.map(Tensor::view_mut)).into();
        plan.backward(backend, joiner, &upstream.view(), &mut views, workspace, scratch)
    })?;
    Ok(LossOutput { loss, gradient: with_gradient.then_some(gradients) })
}

/// The best path of each item through a joiner's logits. See [`JointRnntAlignPlan`].
pub fn joint_rnnt_align(joiner: &Joiner<View>, batch: &Batch, options: &JointOptions) -> Result<RnntAlignment<Tensor>> {
    run_alignment(joiner, batch, options, None)
}

/// Likewise for a token-and-duration transducer. See [`JointRnntAlignPlan::tdt`].
pub fn joint_tdt_align(
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
    durations: &Durations,
) -> Result<RnntAlignment<Tensor>> {
    run_alignment(joiner, batch, options, Some(durations))
}

fn run_alignment(
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
    durations: Option<&Durations>,
) -> Result<RnntAlignment<Tensor>> {
    let options = &options.for_batch(batch);
    let plan = JointRnntAlignPlan::with_durations(&joiner.layouts(), batch.target_shape()?, options, durations)?;
    let (mut workspace, mut scratch) = (Tensor::zeros(plan.workspace_layout())?, Tensor::zeros(plan.scratch_layout())?);
    let mut outputs = RnntAlignment::zeros(&plan.outputs)?;
    Backend::blocking(plan.score_layout().device(), |backend| {
        let (workspace, scratch) = (&mut workspace.view_mut(), &mut scratch.view_mut());
        plan.forward(backend, joiner, batch, &mut outputs.view_mut(), workspace, scratch)
    })?;
    Ok(outputs)
}

/// Each node's label and blank log-probabilities. See [`JointRnntLogprobsPlan`], which also has the gradient.
pub fn joint_rnnt_logprobs(joiner: &Joiner<View>, batch: &Batch, options: &JointOptions) -> Result<Arcs<Tensor>> {
    let mut options = *options;
    options.loss.with_gradient = false;
    let plan = JointRnntLogprobsPlan::new(&joiner.layouts(), batch.target_shape()?, &options)?;
    let (mut workspace, mut scratch) =
        (Tensor::zeros(plan.workspace_layout())?, Tensor::zeros(plan.forward_scratch_layout())?);
    let mut scores = Arcs::zeros(plan.scores_layout())?;
    Backend::blocking(plan.scores_layout().device(), |backend| {
        let (workspace, scratch) = (&mut workspace.view_mut(), &mut scratch.view_mut());
        plan.forward(backend, joiner, batch, &mut scores.view_mut(), workspace, scratch)
    })?;
    Ok(scores)
}
