//! Runs an alignment's schedule. Each step is spread over items, and over tiles of a wide item's columns.

use std::ops::Range;

use fearless_simd::dispatch;

use super::block::{Window, advance_tile, trace_block};
use super::viterbi::{Frame, Source, TILE_COLUMNS, Tile, UNREACHABLE};
use crate::bookkeeping::alignment::{class_of, clear_trellis, conclude, write_path};
use crate::bookkeeping::{Parts, typed};
use crate::cpu::Cpu;
use crate::cpu::admission::Flags;
use crate::cpu::real::{Real, Storage};
use crate::cpu::rows::row_sum;
use crate::cpu::shared::Shared;
use crate::ops::ctc::spec::{CURSORS, KEPT_ROWS, PATH, ROW_SUMS};
use crate::ops::ctc::{BLOCK_FRAMES, CURSOR_SLOTS, Column, Level, Step};
use crate::ops::item::Item;
use crate::{AlignmentViews, CtcAlignPlan, Result, Trellis, View, ViewMut};

/// The columns that a tile computes for good. The rest of it is recomputed from its left neighbour's.
const TILE_STRIDE: usize = TILE_COLUMNS - BLOCK_FRAMES;

/// Fills `frames`, and flags the items that have NaN or +inf.
fn read_frames<T: Storage>(
    cpu: &Cpu,
    plan: &CtcAlignPlan,
    scores: &View,
    items: &mut [Item],
    frames: &mut [Frame<T::Real>],
) {
    let (batch, classes) = (plan.batch(), plan.batch().vocabulary().classes);
    let (flags, frames) = (Flags::new(items.len()), Shared::new(frames));
    cpu.threads.ranges(batch.nodes(), classes, |rows| {
        dispatch!(cpu.level, simd => {
            let mut scratch = Vec::new();
            for (row, b, t) in rows.map(|row| (row, row / batch.max_frames, row % batch.max_frames)) {
                if t >= items[b].frames() {
                    continue;
                }
                let scores = T::widened(scores.run(scores.layout().offset(&[b, t]), classes), &mut scratch);
                if !scores.iter().fold(true, |all, &score| all & (score < T::Real::INFINITY)) {
                    flags.raise(b, Item::DIVERGED);
                }
                let mut frame = [T::Real::ZERO; 2];
                if plan.fused_log_softmax {
                    let sum = row_sum(simd, scores);
                    frame = [sum.top, T::Real::of(sum.log_inverse())];
                }
                // SAFETY: the ranges are disjoint.
                unsafe { frames.set(row, frame) };
            }
        })
    });
    flags.apply(items);
}

struct Aligner<'a, T: Storage> {
    cpu: &'a Cpu,
    plan: &'a CtcAlignPlan,
    scores: &'a View<'a>,
    items: &'a [Item],
    labels: &'a [i32],
    frames: &'a [Frame<T::Real>],
    columns: &'a mut [Column],
    /// Each item's state on the path, or -1 without one, and then each level's origin.
    cursors: &'a mut [[i32; CURSOR_SLOTS]],
    path: &'a mut [i32],
}

impl<'a, T: Storage> Aligner<'a, T> {
    fn source(&self, b: usize) -> Source<'a, T> {
        let (item, blank) = (&self.items[b], self.plan.batch().vocabulary().blank);
        let frames = &self.frames[item.first_node as usize..][..item.frames()];
        Source { scores: self.scores, b, frames, targets: item.targets(self.labels), blank }
    }

    /// Where a row of item `b` is among all columns.
    fn row(&self, b: usize, level: &Level, row: usize) -> Range<usize> {
        let (first, row) = (b * self.plan.schedule.columns(), level.row(row));
        first + row.start..first + row.end
    }

    fn window(&self, b: usize, level: &Level, row: usize) -> Window<'_> {
        Window { origin: self.cursors[b][1 + level.index] as usize, row: &self.columns[self.row(b, level, row)] }
    }

    fn open(&mut self, level: &Level, parent: Option<(&Level, usize)>) {
        for (b, item) in self.items.iter().enumerate() {
            if parent.is_none() {
                self.cursors[b][0] = if item.flags == 0 { 2 * item.labels } else { -1 };
            }
            let origin = ((self.cursors[b][0].max(0) / 2 + 1) as usize).saturating_sub(level.width);
            self.cursors[b][1 + level.index] = origin as i32;
            for (index, u) in self.row(b, level, 0).zip(origin..) {
                self.columns[index] = match parent {
                    Some((parent, row)) => self.window(b, parent, row).get(u),
                    None if u == 0 || u == level.width => Column { blank: 0.0, ..UNREACHABLE },
                    None => UNREACHABLE,
                };
            }
        }
    }

    fn advance(
        &mut self,
        level: &Level,
        [from, to]: [usize; 2],
        frames: Range<usize>,
        goal: usize,
        trellis: Option<&Trellis<ViewMut>>,
    ) {
        let columns = std::mem::take(&mut self.columns);
        let (shared, tiles) = (Shared::new(columns), level.width.div_ceil(TILE_STRIDE));
        self.cpu.threads.each(self.items.len() * tiles, self.items.len() * level.width * frames.len(), |task| {
            let (b, first) = (task / tiles, task % tiles * TILE_STRIDE);
            let (item, cursor, source) = (&self.items[b], &self.cursors[b], self.source(b));
            if cursor[0] < 0 {
                return;
            }
            let (origin, start) = (cursor[1 + level.index] as usize, self.row(b, level, to).start);
            // SAFETY: no task writes row `from`, and each has its own part of row `to`.
            let (before, after) = unsafe {
                let after = shared.slice(start + first..start + level.width.min(first + TILE_STRIDE));
                (Window { origin, row: shared.read(self.row(b, level, from)) }, after)
            };
            let frames = frames.start.min(item.frames())..frames.end.min(item.frames());
            if first == 0 {
                let blank =
                    source.frames[frames.clone()].iter().fold(before.shared_sum(), |sum, frame| sum + frame[1].wide());
                // SAFETY: only the first tile has this column.
                unsafe { shared.set(start + level.width, Column { blank, ..UNREACHABLE }) };
            }
            // What a path can reach, and what can still reach the path. The last label is one column from the end.
            let last = cursor[0] as usize / 2;
            let least =
                if trellis.is_some() { 0 } else { last.saturating_sub(1 + goal.min(item.frames()) - frames.end) };
            let reach = if trellis.is_some() { last } else { last.min(frames.end) };
            let wanted = (origin + first).max(least)..(origin + first + after.len()).min(reach + 1);
            after.fill(UNREACHABLE);
            if !wanted.is_empty() {
                let after = &mut after[wanted.start - origin - first..];
                dispatch!(self.cpu.level, simd => advance_tile(simd, &source, &before, wanted, frames, after, trellis));
            }
        });
        self.columns = columns;
    }

    fn conclude(&mut self, level: &Level, row: usize, scores: &mut ViewMut) {
        for (b, item) in self.items.iter().enumerate() {
            let (end, labels) = (self.window(b, level, row), item.labels());
            let (state, score) = conclude(item, end.get(labels).blank, end.get(labels.wrapping_sub(1)).label);
            scores.set_float(
                scores.layout().offset(&[b]),
                if state.is_some() { score + end.shared_sum() } else { score },
            );
            self.cursors[b][0] = state.map_or(-1, |state| state as i32);
        }
    }

    fn trace(&mut self, level: &Level, frames: Range<usize>) {
        let (path, mut states): (_, Vec<_>) =
            (std::mem::take(&mut self.path), self.cursors.iter().map(|cursor| cursor[0]).collect());
        let (shared_path, shared_states) = (Shared::new(path), Shared::new(&mut states));
        self.cpu.threads.each(self.items.len(), self.items.len() * frames.len() * BLOCK_FRAMES, |b| {
            let (item, source) = (&self.items[b], self.source(b));
            let Ok(mut state) = usize::try_from(self.cursors[b][0]) else { return };
            let (mut tile, mut cone, end) = (Tile::new(), Vec::new(), frames.end.min(item.frames()));
            for (row, start) in (frames.start..end).step_by(BLOCK_FRAMES).enumerate().rev() {
                let (before, first) = (self.window(b, level, row), item.first_node as usize);
                // SAFETY: only this task has this item's frames.
                let path = unsafe { shared_path.slice(first + start..first + end.min(start + BLOCK_FRAMES)) };
                state = dispatch!(self.cpu.level, simd => {
                    trace_block(simd, &source, &before, start, state, path, (&mut tile, &mut cone))
                });
            }
            // SAFETY: only this task has this item.
            unsafe { shared_states.set(b, state as i32) };
        });
        self.cursors.iter_mut().zip(states).for_each(|(cursor, state)| cursor[0] = state);
        self.path = path;
    }
}

pub(super) fn align<T: Storage>(
    cpu: &Cpu,
    plan: &CtcAlignPlan,
    scores: &View,
    outputs: &mut AlignmentViews,
    parts: Parts,
) -> Result<()> {
    let Parts { items, mut regions, labels } = parts;
    let [columns, frames, cursors, path] = regions.take([&KEPT_ROWS, &ROW_SUMS, &CURSORS, &PATH]);
    let frames = typed(frames);
    read_frames::<T>(cpu, plan, scores, items, frames);
    outputs.trellis.iter_mut().for_each(clear_trellis);
    let mut aligner = Aligner::<T> {
        cpu,
        plan,
        scores,
        items,
        labels,
        frames,
        columns: typed(columns),
        cursors: typed(cursors),
        path: typed(path),
    };
    plan.schedule.run(|step| {
        match step {
            Step::Open { level, parent } => aligner.open(level, parent),
            Step::Advance { level, from, to, frames, goal } => {
                aligner.advance(level, [from, to], frames, goal, outputs.trellis.as_ref().filter(|_| level.index == 0));
            }
            Step::Conclude { level, row } => aligner.conclude(level, row, &mut outputs.score),
            Step::Trace { level, frames } => aligner.trace(level, frames),
        }
        cpu.interrupt.check()
    })?;
    for (b, item) in aligner.items.iter().enumerate() {
        let source = aligner.source(b);
        let path =
            &aligner.path[item.first_node as usize..][..if aligner.cursors[b][0] < 0 { 0 } else { item.frames() }];
        let class = |state| class_of(state, source.targets, source.blank);
        write_path(outputs, b, path, class, |t, class| source.frame(t)(class) + source.frames[t][1].wide());
    }
    Ok(())
}
