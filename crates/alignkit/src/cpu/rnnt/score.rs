//! From a source to arcs. Threads take disjoint ranges of rows, and so write disjoint nodes.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};

use super::lattice::{Nodes, skew, slot};
use super::lines::{self, Line};
use crate::cpu::Cpu;
use crate::cpu::admission::{Flags, admit};
use crate::cpu::real::{Real, Storage};
use crate::cpu::rows::{RowSum, row_sum};
use crate::cpu::scaled::{Planes, Scaled, SharedRun};
use crate::cpu::shared::Shared;
use crate::ops::item::Item;
use crate::ops::rnnt::{Lattice, ScoreSink};
use crate::{Arcs, View, ViewMut};

/// The work of one node beside its row, in elements.
pub(super) const NODE_COST: usize = 32;

/// The scores of one line's nodes, before normalisation. The last column's label score is -inf.
#[derive(Default)]
struct LineScores<R> {
    labels: Vec<f64>,
    blanks: Vec<f64>,
    inverse_sums: Vec<R>,
}

impl<R: Real> LineScores<R> {
    #[inline(always)]
    fn resize(&mut self, length: usize) {
        self.labels.resize(length, 0.0);
        self.blanks.resize(length, 0.0);
        self.inverse_sums.resize(length, R::ONE);
    }
}

/// Turns scores into the workspace's arcs.
struct ArcWriter<'a, R> {
    lattice: &'a Lattice,
    arcs: Arcs<SharedRun<'a, R>>,
    flags: Flags,
}

impl<'a, R: Real> ArcWriter<'a, R> {
    fn new(lattice: &'a Lattice, arcs: Arcs<SharedRun<'a, R>>) -> Self {
        Self { lattice, arcs, flags: Flags::new(lattice.batch().items) }
    }

    /// # Safety
    /// No other thread has this line's nodes.
    #[inline(always)]
    unsafe fn write(&self, line: &Line, scores: &mut LineScores<R>, converted: &mut Planes<Vec<R>, Vec<i32>>) {
        let (length, item, skew) = (line.nodes.len(), line.item, skew(self.lattice.topology));
        let LineScores { labels, blanks, inverse_sums } = scores;
        let bonus = self.lattice.delay(item, line.t);
        for (scores, bonus, arcs) in [(labels, bonus, self.arcs.label), (blanks, 0.0, self.arcs.blank)] {
            let (scores, inverse_sums) = (&mut scores[..length], &inverse_sums[..length]);
            self.flags.raise(line.b, admit(item, scores, |i| inverse_sums[i], bonus));
            let scores = &*scores;
            converted.run_mut().fill_with(
                0,
                length,
                #[inline(always)]
                |i| Scaled::from_log(scores[i], inverse_sums[i]),
            );
            for (i, u) in line.nodes.clone().enumerate() {
                // SAFETY: distinct nodes have distinct slots, and these nodes are this thread's.
                unsafe { arcs.set(slot(item, skew, line.t, u), converted.run().get(i)) };
            }
        }
    }
}

/// One pass over logits.
struct LogitPass<'a, R> {
    logits: &'a View<'a>,
    items: &'a [Item],
    labels: &'a [i32],
    row_sums: Shared<'a, RowSum<R>>,
    writer: &'a ArcWriter<'a, R>,
    tensors: Option<[&'a ViewMut<'a>; 2]>,
}

impl<R: Real> LogitPass<'_, R> {
    /// # Safety
    /// No other thread has these rows.
    #[inline(always)]
    unsafe fn run<T: Storage<Real = R>, S: Simd>(&self, simd: S, rows: Range<usize>) {
        let lattice = self.writer.lattice;
        let (classes, blank) = (lattice.vocabulary().classes, lattice.vocabulary().blank);
        let (mut scores, mut scratch) = (LineScores::default(), Vec::new());
        let mut converted = Planes::zeros(rows.len().min(lattice.batch().max_labels + 1));
        for line in lines::of_source(lattice.batch(), self.items, rows) {
            let Line { b, item, t, .. } = line;
            scores.resize(line.nodes.len());
            for (i, u) in line.nodes.clone().enumerate() {
                let offset = item.row_offset(self.logits.layout(), b, t, u);
                let label = item.label(self.labels, u);
                let (sum, label_logit, blank_logit) = if lattice.fused_log_softmax {
                    let row = T::widened(self.logits.run(offset, classes), &mut scratch);
                    (row_sum(simd, row), label.map(|label| row[label]), row[blank])
                } else {
                    let read = |class: usize| R::of(self.logits.float(offset + class as isize));
                    (RowSum::IDENTITY, label.map(read), read(blank))
                };
                if lattice.kept.row_sums {
                    // SAFETY: this node is this thread's.
                    unsafe { self.row_sums.set(item.node(t, u), sum) };
                }
                if let Some(tensors) = self.tensors {
                    for (tensor, logit) in tensors.into_iter().zip([label_logit, Some(blank_logit)]) {
                        let score = logit.map_or(0.0, |logit| sum.log_probability(logit));
                        // SAFETY: this node is this thread's, and the tensor does not overlap itself.
                        unsafe { tensor.set_shared_float(tensor.layout().offset(&[b, t, u]), score) };
                    }
                }
                let (top, inverse_sum) = sum.for_arcs();
                scores.labels[i] = label_logit.map_or(f64::NEG_INFINITY, |logit| logit.wide() - top);
                scores.blanks[i] = blank_logit.wide() - top;
                scores.inverse_sums[i] = inverse_sum;
            }
            if self.tensors.is_none() {
                // SAFETY: this line is this thread's.
                unsafe { self.writer.write(&line, &mut scores, &mut converted) };
            }
        }
    }
}

pub(super) fn logits<T: Storage>(cpu: &Cpu, nodes: Nodes<T::Real>, logits: &View, sink: ScoreSink) {
    let Nodes { lattice, items, labels, arcs: Arcs { mut label, mut blank }, row_sums, .. } = nodes;
    let writer = ArcWriter::new(lattice, Arcs { label: label.shared(), blank: blank.shared() });
    let tensors = match &sink {
        ScoreSink::Lattice => None,
        ScoreSink::Tensors([label, blank]) => Some([&**label, &**blank]),
    };
    let pass = LogitPass { logits, items, labels, row_sums: Shared::new(row_sums), writer: &writer, tensors };
    let cost = NODE_COST + if lattice.fused_log_softmax { lattice.vocabulary().classes } else { 0 };
    cpu.threads.ranges(lattice.batch().nodes(), cost, |rows| {
        // SAFETY: the ranges are disjoint.
        dispatch!(cpu.level, simd => unsafe { pass.run::<T, _>(simd, rows) });
    });
    writer.flags.apply(items);
}

pub(super) fn arcs<R: Real>(cpu: &Cpu, nodes: Nodes<R>, given: &Arcs<View>) {
    let Nodes { lattice, items, arcs: Arcs { mut label, mut blank }, .. } = nodes;
    let writer = ArcWriter::new(lattice, Arcs { label: label.shared(), blank: blank.shared() });
    cpu.threads.ranges(lattice.batch().nodes(), NODE_COST, |rows| {
        let mut scores = LineScores::default();
        let mut converted = Planes::zeros(lattice.batch().max_labels + 1);
        for line in lines::of_source(lattice.batch(), items, rows) {
            scores.resize(line.nodes.len());
            for (i, u) in line.nodes.clone().enumerate() {
                let read = |view: &View| view.float(view.layout().offset(&[line.b, line.t, u]));
                scores.labels[i] = if u < line.item.labels() { read(&given.label) } else { f64::NEG_INFINITY };
                scores.blanks[i] = read(&given.blank);
            }
            // SAFETY: the ranges are disjoint.
            dispatch!(cpu.level, _ => unsafe { writer.write(&line, &mut scores, &mut converted) });
        }
    });
    writer.flags.apply(items);
}
