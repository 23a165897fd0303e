use super::plan::JoinerPlan;
use super::spec::JOINT_RNNT_LOSS;
use super::{Joiner, JoinerGradients, JointOptions, Pass};
use crate::ops::check;
use crate::ops::rnnt::{Durations, RowWeights, ScoreSink};
use crate::schema::Facts;
use crate::{Backend, Batch, DType, GradientOptions, Layout, LossOptions, Plan, Result, TargetShape, View, ViewMut};

/// The RNN-T loss of a [`Joiner`]'s logits, which are never held, in memory that the caller owns.
///
/// A plan fixes the element types, the device and the shapes; lengths and strides may change from call to call.
/// Beside the workspace, each call takes a scratch, whose contents matter neither before nor after it.
#[derive(Clone, Debug)]
pub struct JointRnntLossPlan {
    joiner: JoinerPlan,
    gradient_options: GradientOptions,
    loss_options: LossOptions,
    loss: Layout,
}

impl JointRnntLossPlan {
    /// Validates the problem.
    pub fn new(joiner: &Joiner<Layout>, targets: TargetShape, options: &JointOptions) -> Result<Self> {
        Self::with_durations(joiner, targets, options, None)
    }

    /// Likewise for a token-and-duration transducer, whose weight has V + `durations.frames.len()` rows.
    /// See [`RnntLossPlan::tdt`](crate::RnntLossPlan::tdt).
    pub fn tdt(
        joiner: &Joiner<Layout>,
        targets: TargetShape,
        options: &JointOptions,
        durations: &Durations,
    ) -> Result<Self> {
        Self::with_durations(joiner, targets, options, Some(durations))
    }

    pub(super) fn with_durations(
        joiner: &Joiner<Layout>,
        targets: TargetShape,
        options: &JointOptions,
        durations: Option<&Durations>,
    ) -> Result<Self> {
        let (joiner, Facts { dtype, .. }) = JoinerPlan::new(&JOINT_RNNT_LOSS, joiner, targets, options, durations)?;
        let loss = options.loss.layout(dtype, joiner.lattice().batch().device, targets.items())?;
        Ok(Self { joiner, gradient_options: options.gradient.resolve(dtype)?, loss_options: options.loss, loss })
    }

    /// The loss and its upstream gradient: `[B]` without a reduction, a scalar with one.
    pub fn loss_layout(&self) -> &Layout {
        &self.loss
    }

    /// The scratch of a forward call: bytes on the inputs' device, at a multiple of 16. A larger one will do.
    pub fn forward_scratch_layout(&self) -> &Layout {
        self.joiner.scratch.layout(Pass::Forward)
    }

    /// Likewise for a backward call. If there is one, its scratch is large enough for the forward call too.
    pub fn backward_scratch_layout(&self) -> &Layout {
        self.joiner.scratch.layout(Pass::Backward)
    }

    /// Writes the loss, and keeps in `workspace` what the backward call needs.
    pub fn forward(
        &self,
        backend: &Backend,
        joiner: &Joiner<View>,
        batch: &Batch,
        loss: &mut ViewMut,
        workspace: &mut ViewMut,
        scratch: &mut ViewMut,
    ) -> Result<()> {
        let (stages, lattice) = (backend.stages(self.loss.device())?, self.joiner.lattice());
        check::like("loss", loss.layout(), &self.loss)?;
        let (mut workspace, scratch) = self.joiner.prepare(backend, joiner, batch, workspace, scratch)?;
        stages.score_joiner(&self.joiner.joint, joiner, ScoreSink::Lattice, scratch, &mut workspace)?;
        stages.sweep(lattice, &mut workspace)?;
        stages.finish(Some((&self.loss_options, loss)), &mut workspace)
    }

    /// Writes every element of the gradients that are given, from the inputs (the seed included) and the workspace
    /// of a forward call. It can be repeated.
    pub fn backward(
        &self,
        backend: &Backend,
        joiner: &Joiner<View>,
        upstream: &View,
        gradients: &mut JoinerGradients<ViewMut>,
        workspace: &mut ViewMut,
        scratch: &mut ViewMut,
    ) -> Result<()> {
        check::like("upstream", upstream.layout(), &self.loss)?;
        let (options, skip_nan) = (self.gradient_options, self.loss_options.skip_nan);
        let weights = RowWeights::Posteriors { upstream, options, skip_nan };
        self.joiner.backward(backend, joiner, weights, gradients, workspace, scratch)
    }
}

impl Plan for JointRnntLossPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.joiner.lattice().workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.loss.dtype()
    }
}
