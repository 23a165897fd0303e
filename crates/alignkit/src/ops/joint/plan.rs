//! What the joiner's plans share: its validation, its scoring, and its backward pass.

use super::scratch::ScratchPlan;
use super::{Dropout, Joiner, JoinerGradients, Joint, JointOptions, Pass, Scratch};
use crate::ops::check;
use crate::ops::rnnt::{ArcModifiers, Durations, Jumps, Lattice, Normaliser, RowWeights, WindowPlan};
use crate::ops::workspace::Workspace;
use crate::schema::{Facts, Spec};
use crate::{Backend, Batch, DType, Layout, Result, TargetShape, View, ViewMut};

#[derive(Clone, Debug)]
pub(super) struct JoinerPlan {
    pub joint: Joint,
    joiner: Joiner<Layout>,
    pub scratch: ScratchPlan,
}

impl JoinerPlan {
    /// Validates the problem. It also returns the facts from which the sizes of `spec`'s outputs follow.
    pub fn new(
        spec: &Spec,
        joiner: &Joiner<Layout>,
        targets: TargetShape,
        options: &JointOptions,
        durations: Option<&Durations>,
    ) -> Result<(Self, Facts)> {
        let rows = joiner.weight.shape().first().copied();
        let jumps = durations.map(|durations| Jumps::of_durations(durations, "weight", rows)).transpose()?;
        let mut batch = joiner.plan_batch(Jumps::trailing(jumps.as_ref()), targets, options.blank)?;
        batch.windows = options.with_windows.then_some(WindowPlan { max_window: options.max_window });
        let dtype = joiner.compute_dtype(options.compute_dtype)?;
        let with_gradient = options.loss.with_gradient && spec.differentiable > 0;
        let facts = batch.facts(dtype).with_gradient(with_gradient);
        let joint = Joint {
            lattice: Lattice::new(batch, spec.regions, facts.clone(), options.topology, jumps)?
                .scored_by(Normaliser::new(true, options.hat)?, ArcModifiers::new(options.delay_penalty)?),
            depth: joiner.weight.shape()[1],
            width: joiner.predictor.shape()[1],
            activation: options.activation,
            negative_slope: check::finite("negative_slope", options.negative_slope)?,
            dropout: Dropout::new(options.dropout)?,
            allows_tf32: options.allow_tf32 && dtype == DType::F32,
            returns_scores: false,
            with_gradient,
        };
        let scratch = ScratchPlan::new(&joint, options.max_workspace_bytes)?;
        Ok((Self { joint, joiner: joiner.clone(), scratch }, facts))
    }

    pub fn lattice(&self) -> &Lattice {
        &self.joint.lattice
    }

    /// Checks a forward call's inputs and memory, and prepares its workspace.
    pub fn prepare<'a>(
        &'a self,
        backend: &Backend,
        joiner: &Joiner<View>,
        batch: &Batch,
        workspace: &'a mut ViewMut,
        scratch: &'a mut ViewMut,
    ) -> Result<(Workspace<'a>, Scratch<'a>)> {
        let lattice = self.lattice();
        self.joiner.check(joiner, self.joint.dropout.is_some())?;
        lattice.batch().check(batch)?;
        let (mut workspace, scratch) = (lattice.workspace.bind(workspace)?, self.scratch.bind(Pass::Forward, scratch)?);
        let stages = backend.stages(lattice.batch().device)?;
        stages.load_joiner(&self.joint)?;
        lattice.prepare(stages, batch, &mut workspace)?;
        Ok((workspace, scratch))
    }

    /// Checks a backward call's tensors, and runs it. The caller has checked `weights`.
    pub fn backward(
        &self,
        backend: &Backend,
        joiner: &Joiner<View>,
        weights: RowWeights,
        gradients: &mut JoinerGradients<ViewMut>,
        workspace: &mut ViewMut,
        scratch: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.lattice().batch().device)?;
        check::gradient_was_planned(self.joint.with_gradient)?;
        self.joiner.check(joiner, self.joint.dropout.is_some())?;
        self.joiner.check_gradients(gradients)?;
        let workspace = &mut self.lattice().workspace.bind(workspace)?;
        let scratch = self.scratch.bind(Pass::Backward, scratch)?;
        stages.joiner_gradients(&self.joint, joiner, weights, gradients, scratch, workspace)
    }
}
