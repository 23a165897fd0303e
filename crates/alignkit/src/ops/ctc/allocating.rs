//! One call per operation: plan, allocate, run on the input's device, and wait.

use crate::ops::allocating::{LossOutput, loss_of_logits, with_contiguous_rows};
use crate::{
    AlignOptions, AlignmentViews, Backend, Batch, CtcAlignPlan, CtcLossPlan, CtcOptions, Plan, Result, Tensor, Trellis,
    View,
};

/// The result of [`ctc_align`]. An item without a path has -1 for all of its labels, starts and ends.
#[derive(Debug)]
#[non_exhaustive]
pub struct Alignment {
    /// `[B, T]`, int64: the class of each frame, blank included; -1 past the length.
    pub labels: Tensor,
    /// `[B, T]`: the score of that class; 0 where the label is -1.
    pub frame_scores: Tensor,
    /// `[B]`: the path's score; -inf if there is no path, NaN if the item's frames hold NaN or +inf.
    pub score: Tensor,
    /// `[B, U]`, int64: each label's first frame; -1 past the length.
    pub starts: Tensor,
    /// `[B, U]`, int64: the frame after each label's last; -1 past the length.
    pub ends: Tensor,
    /// Present with `return_trellis`.
    pub trellis: Option<Trellis<Tensor>>,
}

/// The CTC loss and its gradient. See [`CtcLossPlan`].
pub fn ctc_loss(logits: &View, batch: &Batch, options: &CtcOptions) -> Result<LossOutput> {
    let plan = CtcLossPlan::new(logits.layout(), batch.target_shape()?, options)?;
    loss_of_logits(
        logits,
        [plan.loss_layout(), plan.workspace_layout()],
        options.loss.with_gradient,
        |backend, logits, loss, workspace| plan.forward(backend, logits, batch, loss, workspace),
        |backend, logits, upstream, gradient, workspace| plan.backward(backend, logits, upstream, gradient, workspace),
    )
}

/// The best CTC path of each item. See [`CtcAlignPlan`].
pub fn ctc_align(log_probs: &View, batch: &Batch, options: &AlignOptions) -> Result<Alignment> {
    let plan = CtcAlignPlan::new(log_probs.layout(), batch.target_shape()?, options)?;
    let mut workspace = Tensor::zeros(plan.workspace_layout())?;
    let [labels, frame_scores, score, starts, ends] = plan.output_layouts().each_ref().map(Tensor::zeros);
    let mut tensors = [labels?, frame_scores?, score?, starts?, ends?];
    let mut trellis = None;
    let mut outputs = AlignmentViews::new(tensors.each_mut().map(Tensor::view_mut));
    if options.return_trellis {
        let Trellis { scores, backpointers } = plan.trellis_layouts()?;
        let Trellis { scores, backpointers } =
            trellis.insert(Trellis { scores: Tensor::zeros(&scores)?, backpointers: Tensor::zeros(&backpointers)? });
        outputs.trellis = Some(Trellis { scores: scores.view_mut(), backpointers: backpointers.view_mut() });
    }
    with_contiguous_rows(log_probs, |log_probs| {
        Backend::blocking(log_probs.layout().device(), |backend| {
            plan.forward(backend, log_probs, batch, &mut outputs, &mut workspace.view_mut())
        })
    })?;
    let [labels, frame_scores, score, starts, ends] = tensors;
    Ok(Alignment { labels, frame_scores, score, starts, ends, trellis })
}
