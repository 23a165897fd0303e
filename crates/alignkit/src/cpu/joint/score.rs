//! The forward pass, over the valid nodes.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::{Simd, dispatch};

use super::layer::Layer;
use super::parts::{Buffers, TILE_ROWS};
use crate::cpu::Cpu;
use crate::cpu::real::Real;
use crate::cpu::rnnt::arcs::{ArcWriter, LineScores};
use crate::cpu::rnnt::lattice::Nodes;
use crate::cpu::rnnt::lines;
use crate::cpu::shared::Shared;
use crate::ops::item::Item;
use crate::ops::joint::{Joint, Pass, Scratch};
use crate::ops::workspace::Workspace;
use crate::{Joiner, Result, View};

struct ScorePass<'a, R> {
    layer: Layer<'a, R>,
    items: &'a [Item],
    labels: &'a [i32],
    /// Each item's first among the valid nodes.
    firsts: Vec<usize>,
    writer: &'a ArcWriter<'a, R>,
}

impl<R: Real> ScorePass<'_, R> {
    /// # Safety
    /// No other thread has these nodes.
    #[inline(always)]
    unsafe fn run_tile<S: Simd>(&self, simd: S, nodes: Range<usize>, hidden: &mut [R], logits: &mut [R]) {
        let (classes, blank) = (self.layer.joint.classes(), self.layer.joint.lattice.vocabulary().blank);
        let lines = || lines::of_nodes(self.items, &self.firsts, nodes.clone());
        let mut rows = hidden.chunks_exact_mut(self.layer.stride);
        for line in lines() {
            for (u, row) in line.nodes.zip(&mut rows) {
                self.layer.form(simd, [line.b, line.t, u], row);
            }
        }
        self.layer.logits(hidden, &mut logits[..nodes.len() * classes]);
        let (mut rows, mut scores) = (logits.chunks_exact(classes), LineScores::new(TILE_ROWS));
        for line in lines() {
            for ((index, u), row) in line.nodes.clone().enumerate().zip(&mut rows) {
                let label = line.item.label(self.labels, u).map(|label| row[label]);
                // SAFETY: passed on to the caller.
                let sum = unsafe { self.writer.normalise(simd, &line, u, row) };
                scores.set(index, self.layer.joint.lattice.normaliser.scores(sum, label, row[blank]));
            }
            // SAFETY: passed on to the caller.
            unsafe { self.writer.write(&line, &mut scores) };
        }
    }
}

pub(super) fn score<R: Real>(
    cpu: &Cpu,
    joint: &Joint,
    joiner: &Joiner<View>,
    mut scratch: Scratch,
    workspace: &mut Workspace,
) -> Result<()> {
    let Nodes { lattice, items, labels, mut arcs, mut jump_scores, .. } = Nodes::<R>::of(&joint.lattice, workspace)?;
    let slots = scratch.tiles;
    let Buffers { copies, hidden, logits, .. } = Buffers::<R>::of(joint, Pass::Forward, &mut scratch);
    let writer = ArcWriter::new(lattice, &mut arcs, &mut jump_scores);
    let (mut firsts, mut count) = (Vec::new(), 0);
    for item in &*items {
        firsts.push(count);
        count += item.nodes().len();
    }
    let pass =
        ScorePass { layer: Layer::new(cpu, joint, joiner, items, copies), items, labels, firsts, writer: &writer };
    let buffers = [hidden, logits].map(|buffer| (buffer.len() / slots, Shared::new(buffer)));
    // A thread stays in one slot, which keeps that in its cache.
    let next = AtomicUsize::new(0);
    cpu.threads.each(slots, count.saturating_mul(pass.layer.node_cost()), |slot| {
        // SAFETY: only this task has this slot.
        let [hidden, logits] = buffers.map(|(size, buffer)| unsafe { buffer.slice(slot * size..(slot + 1) * size) });
        while let Some(first) = Some(next.fetch_add(TILE_ROWS, Ordering::Relaxed)).filter(|&first| first < count) {
            // SAFETY: each tile is handed out once.
            dispatch!(cpu.level, simd => unsafe { pass.run_tile(simd, first..count.min(first + TILE_ROWS), hidden, logits) });
        }
    });
    writer.flags.apply(items);
    Ok(())
}
