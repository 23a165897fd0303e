use super::plan::JoinerPlan;
use super::spec::JOINT_RNNT_LOGPROBS;
use super::{Joiner, JoinerGradients, JointOptions, Pass};
use crate::ops::rnnt::spec::LABEL_SCORES;
use crate::ops::rnnt::{Arcs, Lattice, NodeValues, RowWeights, ScoreSink};
use crate::{Backend, Batch, DType, Error, GradientOptions, Layout, Plan, Result, TargetShape, View, ViewMut};

/// Each node's label and blank log-probabilities, from a [`Joiner`]'s logits, which are never held.
///
/// It refuses the options that would change a lattice's scores or their gradient. Of `loss` it reads only
/// `with_gradient`.
#[derive(Clone, Debug)]
pub struct JointRnntLogprobsPlan {
    joiner: JoinerPlan,
    scores: Layout,
}

impl JointRnntLogprobsPlan {
    /// Validates the problem.
    pub fn new(joiner: &Joiner<Layout>, targets: TargetShape, options: &JointOptions) -> Result<Self> {
        let of_lattices = [
            ("hat", options.hat),
            ("delay_penalty", options.delay_penalty != 0.0),
            ("with_windows", options.with_windows),
            ("gradient", options.gradient != GradientOptions::default()),
        ];
        if let Some((name, _)) = of_lattices.into_iter().find(|&(_, is_set)| is_set) {
            return Err(Error::option(name, "is set, but does not apply to a joiner's log-probabilities"));
        }
        let (mut joiner, facts) = JoinerPlan::new(&JOINT_RNNT_LOGPROBS, joiner, targets, options, None)?;
        joiner.joint.returns_scores = true;
        Ok(Self { scores: LABEL_SCORES.layout(&facts, joiner.lattice().batch().device)?, joiner })
    }

    /// Each of the two results, and their upstream gradients: `[B, T, U + 1]`.
    pub fn scores_layout(&self) -> &Layout {
        &self.scores
    }

    /// See [`JointRnntLossPlan::forward_scratch_layout`](crate::JointRnntLossPlan::forward_scratch_layout).
    pub fn forward_scratch_layout(&self) -> &Layout {
        self.joiner.scratch.layout(Pass::Forward)
    }

    /// Likewise for a backward call.
    pub fn backward_scratch_layout(&self) -> &Layout {
        self.joiner.scratch.layout(Pass::Backward)
    }

    /// Writes the scores, with zeros where no such arc exists.
    pub fn forward(
        &self,
        backend: &Backend,
        joiner: &Joiner<View>,
        batch: &Batch,
        scores: &mut Arcs<ViewMut>,
        workspace: &mut ViewMut,
        scratch: &mut ViewMut,
    ) -> Result<()> {
        let stages = backend.stages(self.scores.device())?;
        let [label, blank] = scores.checked(Lattice::SCORES, &self.scores)?;
        let (mut workspace, scratch) = self.joiner.prepare(backend, joiner, batch, workspace, scratch)?;
        stages.node_values(self.joiner.lattice(), NodeValues::Background, [label, blank], &mut workspace)?;
        stages.score_joiner(&self.joiner.joint, joiner, ScoreSink::Tensors([label, blank]), scratch, &mut workspace)?;
        stages.finish(None, &mut workspace)
    }

    /// Writes every element of the gradients that are given, from the inputs (the seed included) and the workspace
    /// of a forward call. Only the nodes with an upstream gradient are computed. It can be repeated.
    pub fn backward(
        &self,
        backend: &Backend,
        joiner: &Joiner<View>,
        upstream: &Arcs<View>,
        gradients: &mut JoinerGradients<ViewMut>,
        workspace: &mut ViewMut,
        scratch: &mut ViewMut,
    ) -> Result<()> {
        upstream.check(["upstream.label", "upstream.blank"], &self.scores)?;
        self.joiner.backward(backend, joiner, RowWeights::Given(upstream), gradients, workspace, scratch)
    }
}

impl Plan for JointRnntLogprobsPlan {
    fn workspace_layout(&self) -> &Layout {
        &self.joiner.lattice().workspace.layout
    }

    fn accumulator(&self) -> DType {
        self.scores.dtype()
    }
}
