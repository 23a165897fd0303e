use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check::{self, MAX_AXIS};
use crate::{Error, Layout, Result, TargetShape};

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
    if targets.items() != items {
        let argument = if matches!(targets, TargetShape::Padded { .. }) { "targets" } else { "target_lengths" };
        return Err(Error::shape(argument, format!("has {} items, but logits has {items}", targets.items())));
    }
    let vocabulary = Some(Vocabulary::new(targets, classes, blank)?);
    Ok(BatchPlan { device: logits.device(), items, max_frames, max_labels, packing, vocabulary })
}
