//! The CTC operations.
//!
//! An item's 2U + 1 states are taken in U + 1 columns: column u holds the blank before label u, and label u. From one
//! frame to the next a state stays, moves on by one, or skips a blank between two different labels.

mod align;
mod allocating;
pub(super) mod calls;
mod loss;
mod schedule;
pub(crate) mod spec;

pub use align::{AlignOptions, AlignmentViews, CtcAlignPlan, Trellis};
pub use allocating::{Alignment, ctc_align, ctc_loss};
pub use loss::{CtcLossPlan, CtcOptions};
pub(crate) use schedule::{BLOCK_FRAMES, Column, Level, Schedule, Step};
pub(crate) use spec::CURSOR_SLOTS;

use super::batch::{BatchPlan, Packing, Vocabulary};
use super::check;
use super::workspace::Workspace;
use crate::{Layout, Result, TargetShape, View, ViewMut};

/// The CTC stages. Their arguments have been checked against the plan, and `prepare` has run.
pub(crate) trait CtcStages {
    /// Writes the loss, and keeps what the gradient needs if one is planned. It includes `finish`, so that a GPU can
    /// save that launch.
    fn ctc_forward(
        &self,
        plan: &CtcLossPlan,
        logits: &View,
        loss: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()>;

    /// Writes every element of `gradient`.
    fn ctc_gradient(
        &self,
        plan: &CtcLossPlan,
        logits: &View,
        upstream: &View,
        gradient: &mut ViewMut,
        workspace: &mut Workspace,
    ) -> Result<()>;

    /// Writes every element of `outputs`.
    fn ctc_align(
        &self,
        plan: &CtcAlignPlan,
        scores: &View,
        outputs: &mut AlignmentViews,
        workspace: &mut Workspace,
    ) -> Result<()>;
}

/// Validates `[B, T, V]` scores against their targets.
fn plan_batch(argument: &'static str, scores: &Layout, targets: TargetShape, blank: i64) -> Result<BatchPlan> {
    check::floating(argument, scores)?;
    let &[items, frames, classes] = scores.shape() else {
        return Err(check::wrong_shape(argument, scores, "[B, T, V]"));
    };
    Ok(BatchPlan {
        device: scores.device(),
        items,
        max_frames: check::axis(argument, frames)?,
        max_labels: targets.longest(),
        packing: Packing::Padded { width: 1 },
        vocabulary: Some(Vocabulary::new(argument, [items, classes], targets, blank)?),
        source_labels: None,
    })
}
