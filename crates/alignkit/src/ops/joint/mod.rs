//! The fused joiner: a source that computes each node's logits when they are needed, and never holds them all.

mod align;
mod allocating;
pub(super) mod calls;
mod inputs;
mod logprobs;
mod loss;
mod options;
mod plan;
mod scratch;
pub(crate) mod spec;

pub use align::JointRnntAlignPlan;
pub use allocating::{joint_rnnt_align, joint_rnnt_logprobs, joint_rnnt_loss, joint_tdt_align, joint_tdt_loss};
pub use inputs::{Joiner, JoinerGradients};
pub use logprobs::JointRnntLogprobsPlan;
pub use loss::JointRnntLossPlan;
pub use options::{Activation, JointOptions, SEED_STEP};
pub(crate) use options::{Dropout, Nonlinearity};
pub(crate) use scratch::{Carver, Pass, Scratch, ScratchSizes};

use super::rnnt::{Lattice, RowWeights, ScoreSink};
use super::workspace::Workspace;
use crate::ops::BatchStages;
use crate::{Result, View, ViewMut};

/// The validated description that the joiner's stages share. The lattice's `dtype` is that of the products' operands.
#[derive(Clone, Debug)]
pub(crate) struct Joint {
    pub lattice: Lattice,
    /// The joiner's width, D.
    pub depth: usize,
    /// U + 1, with any padding.
    pub width: usize,
    pub activation: Activation,
    pub negative_slope: f64,
    pub dropout: Option<Dropout>,
    pub allows_tf32: bool,
    /// Whether the scores go to [`ScoreSink::Tensors`].
    pub returns_scores: bool,
    pub with_gradient: bool,
}

impl Joint {
    #[inline(always)]
    pub fn nonlinearity(&self) -> Nonlinearity {
        Nonlinearity { activation: self.activation, negative_slope: self.negative_slope }
    }

    /// The weight's rows: V, and any durations.
    #[inline(always)]
    pub fn classes(&self) -> usize {
        self.lattice.row_length()
    }

    /// What dropout multiplies the activations that it keeps by.
    pub fn keep_scale(&self) -> f64 {
        self.dropout.map_or(1.0, |dropout| dropout.keep_scale)
    }
}

/// The joiner's stages. Their arguments have been checked against the plan, and `prepare` has run.
#[allow(unused_variables, reason = "the names document the stages")]
pub(crate) trait JointStages: BatchStages {
    /// Gets ready for both passes. Unlike the other stages, this comes before `prepare`.
    fn load_joiner(&self, joint: &Joint) -> Result<()> {
        Ok(())
    }

    /// Writes the scores to `sink`, and whatever the lattice keeps of them.
    fn score_joiner(
        &self,
        joint: &Joint,
        joiner: &Joiner<View>,
        sink: ScoreSink,
        scratch: Scratch,
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.lack("score_joiner")
    }

    /// Writes every element of the gradients that are wanted. With [`RowWeights::Given`], an item counts as diverged if
    /// any of its nonzero upstream gradients is not finite, or belongs to a row of logits that has diverged.
    fn joiner_gradients(
        &self,
        joint: &Joint,
        joiner: &Joiner<View>,
        weights: RowWeights,
        gradients: &mut JoinerGradients<ViewMut>,
        scratch: Scratch,
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.lack("joiner_gradients")
    }
}
