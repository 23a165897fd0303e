//! Turns any source's scores into the workspace's arcs, a line at a time.

use fearless_simd::Simd;

use super::lattice::{skew, slot};
use super::lines::Line;
use crate::Arcs;
use crate::cpu::admission::{Flags, admit};
use crate::cpu::real::Real;
use crate::cpu::rows::{RowSum, row_sum};
use crate::cpu::scaled::{Planes, RunMut, Scaled, SharedRun};
use crate::host::bands::hat_scores;
use crate::ops::rnnt::Lattice;

/// The scores of one line's nodes, before normalisation. The last column's label score is -inf.
pub(in crate::cpu) struct LineScores<R> {
    labels: Vec<f64>,
    blanks: Vec<f64>,
    inverse_sums: Vec<R>,
    converted: Planes<Vec<R>, Vec<i32>>,
}

impl<R: Real> LineScores<R> {
    /// With room for lines of `length` nodes.
    pub fn new(length: usize) -> Self {
        let (labels, blanks) = (vec![0.0; length], vec![0.0; length]);
        Self { labels, blanks, inverse_sums: vec![R::ONE; length], converted: Planes::zeros(length) }
    }

    /// Sets the line's node `index` from its row's sum and two logits.
    #[inline(always)]
    pub fn set(&mut self, index: usize, sum: RowSum<R>, label: Option<R>, blank: R) {
        let (top, inverse_sum) = sum.for_arcs();
        self.labels[index] = label.map_or(f64::NEG_INFINITY, |logit| logit.wide() - top);
        self.blanks[index] = blank.wide() - top;
        self.inverse_sums[index] = inverse_sum;
    }

    /// For a node whose sum leaves out the blank.
    pub fn apply_hat(&mut self, index: usize, blank: R) {
        let [of_blank, of_others] = hat_scores(blank.wide());
        self.labels[index] += of_others + self.inverse_sums[index].wide().ln();
        self.inverse_sums[index] = R::ONE;
        // NaN is how a diverged row shows.
        if !self.blanks[index].is_nan() {
            self.blanks[index] = of_blank;
        }
    }
}

pub(in crate::cpu) struct ArcWriter<'a, R> {
    lattice: &'a Lattice,
    arcs: Arcs<SharedRun<'a, R>>,
    extras: SharedRun<'a, R>,
    pub flags: Flags,
}

impl<'a, R: Real> ArcWriter<'a, R> {
    pub fn new(lattice: &'a Lattice, arcs: &'a mut Arcs<RunMut<R>>, extras: &'a mut RunMut<R>) -> Self {
        let arcs = Arcs { label: arcs.label.shared(), blank: arcs.blank.shared() };
        Self { lattice, arcs, extras: extras.shared(), flags: Flags::new(lattice.batch().items) }
    }

    /// Returns the sum of the tokens in a node's row of logits, and stores the scores of any jumps.
    ///
    /// # Safety
    /// No other thread has this node.
    #[inline(always)]
    pub unsafe fn normalise<S: Simd>(&self, simd: S, line: &Line, u: usize, row: &[R]) -> RowSum<R> {
        let (tokens, durations) = row.split_at(self.lattice.vocabulary().classes);
        if self.lattice.is_hat() {
            let blank = self.lattice.vocabulary().blank;
            return row_sum(simd, &tokens[..blank]).joined(row_sum(simd, &tokens[blank + 1..]));
        }
        let sum = row_sum(simd, tokens);
        let Some(jumps) = &self.lattice.jumps else { return sum };
        let (top, inverse_sum) = if jumps.are_durations { row_sum(simd, durations) } else { sum }.for_arcs();
        for (index, column) in (line.item.node(line.t, u) * jumps.frames.len()..).zip(jumps.columns.iter()) {
            let mut score = [row[column].wide() - top];
            self.flags.raise(line.b, admit(line.item, &mut score, |_| inverse_sum, 0.0));
            // SAFETY: passed on to the caller.
            unsafe { self.extras.set(index, Scaled::from_log(score[0], inverse_sum)) };
        }
        sum
    }

    /// # Safety
    /// No other thread has this line's nodes.
    #[inline(always)]
    pub unsafe fn write(&self, line: &Line, scores: &mut LineScores<R>) {
        let (length, item, skew) = (line.nodes.len(), line.item, skew(self.lattice.topology));
        let LineScores { labels, blanks, inverse_sums, converted } = scores;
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
