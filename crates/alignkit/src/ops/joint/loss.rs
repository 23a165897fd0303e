use super::scratch::ScratchPlan;
use super::spec::JOINT_RNNT_LOSS;
use super::{Dropout, Joiner, JoinerGradients, Joint, JointOptions, Pass, Upstream};
use crate::ops::check;
use crate::ops::rnnt::{ArcModifiers, Durations, Jumps, Lattice, Normaliser};
use crate::{Backend, Batch, DType, GradientOptions, Layout, LossOptions, Plan, Result, TargetShape, View, ViewMut};

/// The RNN-T loss of a [`Joiner`]'s logits, which are never held, in memory that the caller owns.
///
/// A plan fixes the element types, the device and the shapes; lengths and strides may change from call to call.
/// Beside the workspace, each call takes a scratch, whose contents matter neither before nor after it.
#[derive(Clone, Debug)]
pub struct JointRnntLossPlan {
    joint: Joint,
    joiner: Joiner<Layout>,
    scratch: ScratchPlan,
    gradient_options: GradientOptions,
    loss_options: LossOptions,
    loss: Layout,
}

impl JointRnntLossPlan {
    /// Validates the problem.
    pub fn new(joiner: &Joiner<Layout>, targets: TargetShape, options: &JointOptions) -> Result<Self> {
        Self::with_jumps(joiner, targets, options, None)
    }

    /// Likewise for a token-and-duration transducer, whose weight has V + `durations.frames.len()` rows.
    /// See [`RnntLossPlan::tdt`](crate::RnntLossPlan::tdt).
    pub fn tdt(
        joiner: &Joiner<Layout>,
        targets: TargetShape,
        options: &JointOptions,
        durations: &Durations,
    ) -> Result<Self> {
        let jumps = Jumps::of_durations(durations, "weight", joiner.weight.shape().first().copied())?;
        Self::with_jumps(joiner, targets, options, Some(jumps))
    }

    fn with_jumps(
        joiner: &Joiner<Layout>,
        targets: TargetShape,
        options: &JointOptions,
        jumps: Option<Jumps>,
    ) -> Result<Self> {
        let batch = joiner.plan_batch(Jumps::trailing(jumps.as_ref()), targets, options.blank)?;
        let dtype = joiner.compute_dtype(options.compute_dtype)?;
        let facts = batch.facts(dtype).with_gradient(options.loss.with_gradient);
        let lattice = Lattice::new(batch, JOINT_RNNT_LOSS.regions, facts, options.topology, jumps)?
            .scored_by(Normaliser::new(true, options.hat)?, ArcModifiers::new(options.delay_penalty)?);
        let joint = Joint {
            lattice,
            depth: joiner.weight.shape()[1],
            width: joiner.predictor.shape()[1],
            activation: options.activation,
            negative_slope: check::finite("negative_slope", options.negative_slope)?,
            dropout: Dropout::new(options.dropout)?,
            allows_tf32: options.allow_tf32 && dtype == DType::F32,
        };
        Ok(Self {
            gradient_options: options.gradient.resolve(dtype)?,
            scratch: ScratchPlan::new(&joint, options.max_workspace_bytes)?,
            joint,
            joiner: joiner.clone(),
            loss_options: options.loss,
            loss: options.loss.layout(dtype, batch.device, batch.items)?,
        })
    }

    /// The loss and its upstream gradient: `[B]` without a reduction, a scalar with one.
    pub fn loss_layout(&self) -> &Layout {
        &self.loss
    }

    /// The scratch of a forward call: bytes on the inputs' device, at a multiple of 16. A larger one will do.
    pub fn forward_scratch_layout(&self) -> &Layout {
        self.scratch.layout(Pass::Forward)
    }

    /// Likewise for a backward call. If there is one, its scratch is large enough for the forward call too.
    pub fn backward_scratch_layout(&self) -> &Layout {
        self.scratch.layout(Pass::Backward)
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
        let (stages, lattice) = (backend.stages(self.loss.device())?, &self.joint.lattice);
        self.joiner.check(joiner, self.joint.dropout.is_some())?;
        check::like("loss", loss.layout(), &self.loss)?;
        lattice.batch().check(batch)?;
        let (workspace, scratch) =
            (&mut lattice.workspace.bind(workspace)?, self.scratch.bind(Pass::Forward, scratch)?);
        stages.prepare(batch, workspace)?;
        stages.score_joiner(&self.joint, joiner, scratch, workspace)?;
        stages.sweep(lattice, workspace)?;
        stages.finish(Some((&self.loss_options, loss)), workspace)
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
        let stages = backend.stages(self.loss.device())?;
        check::gradient_was_planned(self.loss_options.with_gradient)?;
        self.joiner.check(joiner, self.joint.dropout.is_some())?;
        self.joiner.check_gradients(gradients)?;
        check::like("upstream", upstream.layout(), &self.loss)?;
        let workspace = &mut self.joint.lattice.workspace.bind(workspace)?;
        let scratch = self.scratch.bind(Pass::Backward, scratch)?;
        let upstream =
            Upstream { loss: upstream, options: self.gradient_options, skip_nan: self.loss_options.skip_nan };
        stages.joiner_gradients(&self.joint, joiner, upstream, gradients, scratch, workspace)
    }
}

impl Plan for JointRnntLossPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.joint.lattice.workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.loss.dtype()
    }
}
