//! Writes a path of CTC states as an alignment's outputs.

use crate::ops::item::Item;
use crate::{AlignmentViews, Trellis, ViewMut};

/// The class of a state.
#[inline(always)]
pub(crate) fn class_of(state: usize, targets: &[i32], blank: usize) -> usize {
    if state % 2 == 1 { targets[state / 2] as usize } else { blank }
}

/// Writes all of item `b` but its score and trellis. `path` has each frame's state, and is empty if there is none.
pub(crate) fn write_path(
    outputs: &mut AlignmentViews,
    b: usize,
    path: &[i32],
    class: impl Fn(usize) -> usize,
    score: impl Fn(usize, usize) -> f64,
) {
    for u in 0..outputs.starts.layout().shape()[1] {
        outputs.starts.set(&[b, u], -1i64);
        outputs.ends.set(&[b, u], -1i64);
    }
    for t in 0..outputs.labels.layout().shape()[1] {
        let class = path.get(t).map(|&state| class(state as usize));
        outputs.labels.set(&[b, t], class.map_or(-1, |class| class as i64));
        let offset = outputs.frame_scores.layout().offset(&[b, t]);
        outputs.frame_scores.set_float(offset, class.map_or(0.0, |class| score(t, class)));
    }
    let mut start = 0;
    for run in path.chunk_by(i32::eq) {
        let (state, end) = (run[0] as usize, start + run.len() as i64);
        if state % 2 == 1 {
            outputs.starts.set(&[b, state / 2], start);
            outputs.ends.set(&[b, state / 2], end);
        }
        start = end;
    }
}

/// Sets a whole trellis to padding.
pub(crate) fn clear_trellis(trellis: &mut Trellis<ViewMut>) {
    let &[items, frames, states] = trellis.scores.layout().shape() else { unreachable!("a trellis has three axes") };
    for index in (0..items * frames).flat_map(|row| (0..states).map(move |state| [row / frames, row % frames, state])) {
        trellis.scores.set_float(trellis.scores.layout().offset(&index), f64::NEG_INFINITY);
        trellis.backpointers.set(&index, -1i8);
    }
}

/// The last state and the score, from the final scores of the last blank and the last label.
pub(crate) fn conclude(item: &Item, blank: f64, label: f64) -> (Option<usize>, f64) {
    match (item.flags != 0, blank.max(label)) {
        (true, _) => (None, f64::NAN),
        (_, f64::NEG_INFINITY) => (None, f64::NEG_INFINITY),
        (_, best) => (Some(2 * item.labels() - usize::from(label == best)), best),
    }
}
