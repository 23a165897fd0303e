//! One block of frames on one tile: going forward, and tracing back.

use std::ops::Range;

use fearless_simd::Simd;

use super::viterbi::{Source, Tile, UNREACHABLE, moves};
use crate::cpu::real::{Real, Storage};
use crate::ops::ctc::Column;
use crate::{Trellis, ViewMut};

/// A row of a level. It is unreachable outside its window.
pub(super) struct Window<'a> {
    pub origin: usize,
    pub row: &'a [Column],
}

impl Window<'_> {
    #[inline(always)]
    pub fn get(&self, u: usize) -> Column {
        self.row[..self.row.len() - 1].get(u.wrapping_sub(self.origin)).copied().unwrap_or(UNREACHABLE)
    }

    pub fn shared_sum(&self) -> f64 {
        self.row[self.row.len() - 1].blank
    }
}

/// Computes the columns `wanted` after `frames` into `after`.
#[inline(always)]
pub(super) fn advance_tile<T: Storage, S: Simd>(
    simd: S,
    source: &Source<T>,
    before: &Window,
    wanted: Range<usize>,
    frames: Range<usize>,
    after: &mut [Column],
    trellis: Option<&Trellis<ViewMut>>,
) {
    let (mut tile, mut shared_sum) = (Tile::new(), before.shared_sum());
    tile.load(source, wanted.start.saturating_sub(frames.len())..wanted.end, |u| before.get(u));
    let own = wanted.start - tile.first..wanted.end - tile.first;
    let states =
        |i: usize, first: usize| (2 * (first + i)..(2 * (first + i) + 2).min(2 * source.targets.len() + 1)).enumerate();
    for t in frames.clone() {
        if let Some(Trellis { backpointers, .. }) = trellis {
            for i in own.clone() {
                let moves = moves(tile.column(i), tile.labels[i], source.may_skip(tile.first + i));
                for (which, state) in states(i, tile.first) {
                    let offset = backpointers.layout().offset(&[source.b, t, state]);
                    // SAFETY: only this tile has these states in these frames.
                    unsafe { backpointers.shared_run(offset, 1)[0] = if t == 0 { 0 } else { moves[which] as i8 } };
                }
            }
        }
        tile.step(simd, source, t, own.start.saturating_sub(frames.end - 1 - t)..own.end);
        if let Some(Trellis { scores, .. }) = trellis {
            shared_sum += source.frames[t][1].wide();
            for (i, (which, state)) in own.clone().flat_map(|i| states(i, tile.first).map(move |state| (i, state))) {
                let score = [tile.blanks[i], tile.labels[i + 1]][which] + shared_sum;
                // SAFETY: as above.
                unsafe { scores.set_shared_float(scores.layout().offset(&[source.b, t, state]), score) };
            }
        }
    }
    after.iter_mut().zip(own).for_each(|(column, i)| *column = tile.column(i));
}

/// Fills `path`, which starts at frame `start` and ends in `state`, and returns the state before it.
#[inline(always)]
pub(super) fn trace_block<T: Storage, S: Simd>(
    simd: S,
    source: &Source<T>,
    before: &Window,
    start: usize,
    mut state: usize,
    path: &mut [i32],
    (tile, cone): (&mut Tile, &mut Vec<f64>),
) -> usize {
    let last = state / 2;
    tile.load(source, last.saturating_sub(path.len())..last + 1, |u| before.get(u));
    let (width, frames) = (last + 1 - tile.first, path.len());
    // The scores before each frame, from the first column that can matter: the blanks, and then the labels.
    let first_kept = |frame: usize| (width - 1).saturating_sub(frames - frame);
    cone.clear();
    for frame in 0..frames {
        cone.extend_from_slice(&tile.blanks[first_kept(frame)..width]);
        cone.extend_from_slice(&tile.labels[first_kept(frame)..width + 1]);
        tile.step(simd, source, start + frame, first_kept(frame + 1)..width);
    }
    for frame in (0..frames).rev() {
        let (kept, i) = (width - first_kept(frame), state / 2 - tile.first - first_kept(frame));
        let (blanks, labels) = cone[cone.len() - 2 * kept - 1..].split_at(kept);
        path[frame] = state as i32;
        state -=
            moves(Column { blank: blanks[i], label: labels[i + 1] }, labels[i], source.may_skip(state / 2))[state % 2];
        cone.truncate(cone.len() - 2 * kept - 1);
    }
    state
}
