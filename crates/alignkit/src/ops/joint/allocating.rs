use crate::ops::allocating::{LossOutput, ones};
use crate::{
    Backend, Batch, Durations, Joiner, JoinerGradients, JointOptions, JointRnntLossPlan, Plan, Result, Tensor, View,
};

/// The RNN-T loss of a joiner's logits, and the gradient of each of its inputs. See [`JointRnntLossPlan`].
pub fn joint_rnnt_loss(
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
) -> Result<LossOutput<JoinerGradients<Tensor>>> {
    run(&JointRnntLossPlan::new(&joiner.layouts(), batch.target_shape()?, options)?, joiner, batch, options)
}

/// Likewise the token-and-duration loss. See [`JointRnntLossPlan::tdt`].
pub fn joint_tdt_loss(
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
    durations: &Durations,
) -> Result<LossOutput<JoinerGradients<Tensor>>> {
    run(&JointRnntLossPlan::tdt(&joiner.layouts(), batch.target_shape()?, options, durations)?, joiner, batch, options)
}

fn run(
    plan: &JointRnntLossPlan,
    joiner: &Joiner<View>,
    batch: &Batch,
    options: &JointOptions,
) -> Result<LossOutput<JoinerGradients<Tensor>>> {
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
