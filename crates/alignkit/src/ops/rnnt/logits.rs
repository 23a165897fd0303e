use crate::ops::batch::{BatchPlan, Packing, Vocabulary};
use crate::ops::check::{self, MAX_AXIS};
use crate::{Error, Layout, Result, TargetShape};

/// Validates padded or packed logits against their targets. `trailing` columns follow the tokens.
pub(super) fn plan_batch(logits: &Layout, trailing: usize, targets: TargetShape, blank: i64) -> Result<BatchPlan> {
    check::floating("logits", logits)?;
    let (items, max_frames, max_labels, packing, classes) = match *logits.shape() {
        [items, frames, width @ 1..=usize::MAX, classes] => {
            check::axis("logits", frames.max(width))?;
            (items, frames, targets.longest().min(width - 1), Packing::Padded { width }, classes)
        }
        [rows, classes] => (targets.items(), MAX_AXIS, targets.longest(), Packing::Packed { rows }, classes),
        _ => return Err(check::wrong_shape("logits", logits, "[B, T, U + 1, V], or packed [rows, V]")),
    };
    let vocabulary =
        Some(Vocabulary::new("logits", [items, check::axis("logits", classes)? - trailing], targets, blank)?);
    let source_labels = if let Packing::Padded { width } = packing { Some(width - 1) } else { None };
    Ok(BatchPlan { device: logits.device(), items, max_frames, max_labels, packing, vocabulary, source_labels })
}

/// An axis of a padded result: that of padded logits, or else the one that is given, or else a default.
pub(super) fn result_axis(
    argument: &'static str,
    given: Option<usize>,
    own: Option<usize>,
    default: Option<usize>,
) -> Result<usize> {
    if let Some((given, own)) = given.zip(own).filter(|(given, own)| given != own) {
        return Err(Error::option(argument, format!("is {given}, but must be {own} for these padded logits")));
    }
    check::axis(
        argument,
        own.or(given).or(default).ok_or_else(|| Error::option(argument, "is required with packed logits"))?,
    )
}

/// U of a padded result.
pub(super) fn result_labels(logits: &Layout, targets: TargetShape, given: Option<usize>) -> Result<usize> {
    let own = if let [_, _, width, _] = *logits.shape() { Some(width - 1) } else { None };
    result_axis(
        "max_target_length",
        given,
        own,
        matches!(targets, TargetShape::Padded { .. }).then(|| targets.longest()),
    )
}
