use super::plan::JoinerPlan;
use super::spec::JOINT_RNNT_ALIGN;
use super::{Joiner, JointOptions, Pass};
use crate::ops::rnnt::{AlignmentLayouts, Durations, RnntAlignment, ScoreSink};
use crate::{Backend, Batch, DType, Layout, Plan, Result, TargetShape, View, ViewMut};

/// The best path of [`RnntAlignPlan`](crate::RnntAlignPlan) through a [`Joiner`]'s logits, which are never held.
///
/// It goes through the lattice that [`JointRnntLossPlan`](crate::JointRnntLossPlan) makes from the same options, of
/// which `gradient` and `loss` play no part.
#[derive(Clone, Debug)]
pub struct JointRnntAlignPlan {
    joiner: JoinerPlan,
    pub(super) outputs: AlignmentLayouts,
}

impl JointRnntAlignPlan {
    /// Validates the problem.
    pub fn new(joiner: &Joiner<Layout>, targets: TargetShape, options: &JointOptions) -> Result<Self> {
        Self::with_durations(joiner, targets, options, None)
    }

    /// Likewise for a token-and-duration transducer, whose weight has V + `durations.frames.len()` rows.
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
        let (joiner, facts) = JoinerPlan::new(&JOINT_RNNT_ALIGN, joiner, targets, options, durations)?;
        Ok(Self { outputs: AlignmentLayouts::new(&facts, joiner.lattice().batch().device)?, joiner })
    }

    /// The labels' frames, and their durations: `[B, U]`.
    pub fn frames_layout(&self) -> &Layout {
        &self.outputs.frames
    }

    /// The scores: `[B]`.
    pub fn score_layout(&self) -> &Layout {
        &self.outputs.score
    }

    /// The scratch of a call: bytes on the inputs' device, at a multiple of 16. A larger one will do.
    pub fn scratch_layout(&self) -> &Layout {
        self.joiner.scratch.layout(Pass::Forward)
    }

    /// Writes every element of `outputs`.
    pub fn forward(
        &self,
        backend: &Backend,
        joiner: &Joiner<View>,
        batch: &Batch,
        outputs: &mut RnntAlignment<ViewMut>,
        workspace: &mut ViewMut,
        scratch: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.outputs.score.device())?;
        self.outputs.check(outputs)?;
        let (mut workspace, scratch) = self.joiner.prepare(backend, joiner, batch, workspace, scratch)?;
        stages.score_joiner(&self.joiner.joint, joiner, ScoreSink::Lattice, scratch, &mut workspace)?;
        stages.best_path(self.joiner.lattice(), outputs, &mut workspace)?;
        stages.finish(None, &mut workspace)
    }
}

impl Plan for JointRnntAlignPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.joiner.lattice().workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.outputs.score.dtype()
    }
}
