use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check::{self, MAX_AXIS};
use crate::{Layout, Result, TargetShape};

/// Validates padded or packed logits against their targets.
pub(super) fn plan_batch(logits: &Layout, targets: TargetShape, blank: i64) -> Result<BatchPlan> {
    check::floating("logits", logits)?;
    let (items, max_frames, max_labels, packing, classes) = match *logits.shape() {
        [items, frames, width @ 1..=usize::MAX, classes] => {
            check::axis("logits", frames.max(width))?;
            (items, frames, targets.longest().min(width - 1), Packing::Padded { width }, classes)
        }
        [rows, classes] => (targets.items(), MAX_AXIS, targets.longest(), Packing::Packed { rows }, classes),
        _ => return Err(check::wrong_shape("logits", logits, "[B, T, U + 1, V], or packed [rows, V]")),
    };
    let vocabulary = Some(Vocabulary::new("logits", [items, classes], targets, blank)?);
    let source_labels = if let Packing::Padded { width } = packing { Some(width - 1) } else { None };
    Ok(BatchPlan { device: logits.device(), items, max_frames, max_labels, packing, vocabulary, source_labels })
}
