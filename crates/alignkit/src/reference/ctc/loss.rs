use super::{predecessors, row, start};
use crate::host::alignment::class_of;
use crate::host::{Parts, upstream_scale};
use crate::ops::item::{GradientKind, Item};
use crate::reference::{log_add, log_softmax, set_log_total};
use crate::{CtcLossPlan, View, ViewMut};

/// One item. Nothing is kept between the calls: the gradient sweeps again.
struct Lattice<'a> {
    plan: &'a CtcLossPlan,
    logits: &'a View<'a>,
    b: usize,
    item: Item,
    targets: &'a [i32],
}

impl Lattice<'_> {
    fn states(&self) -> usize {
        2 * self.targets.len() + 1
    }

    fn class(&self, state: usize) -> usize {
        class_of(state, self.targets, self.plan.vocabulary().blank)
    }

    /// The scores of every class, and of every state.
    fn scores(&self, t: usize, flags: &mut u32) -> (Vec<f64>, Vec<f64>) {
        let row = row(self.logits, self.b, t);
        let row = if self.plan.options.fused_log_softmax { log_softmax(&row) } else { row };
        let of_states = (0..self.states()).map(|state| self.item.admit(row[self.class(state)], 0.0, flags)).collect();
        (row, of_states)
    }

    /// Alpha before frame 0 and after each frame, and the total.
    fn alphas(&self, flags: &mut u32) -> (Vec<Vec<f64>>, f64) {
        let mut alphas = vec![start(self.states())];
        for t in 0..self.item.frames() {
            let arriving =
                |state| predecessors(state, self.targets).map(|from| alphas[t][from]).fold(f64::NEG_INFINITY, log_add);
            let alpha =
                self.scores(t, flags).1.iter().enumerate().map(|(state, score)| arriving(state) + score).collect();
            alphas.push(alpha);
        }
        let total = alphas[self.item.frames()].iter().rev().take(2).copied().fold(f64::NEG_INFINITY, log_add);
        (alphas, total)
    }

    /// Hands `write` each frame and class that the loss depends on, with the derivative.
    fn derivatives(&self, mut write: impl FnMut(usize, usize, f64)) {
        let (alphas, total) = self.alphas(&mut 0);
        let mut beta: Vec<f64> =
            (0..self.states()).map(|state| if state + 2 < self.states() { f64::NEG_INFINITY } else { 0.0 }).collect();
        for t in (0..self.item.frames()).rev() {
            let (row, scores) = self.scores(t, &mut 0);
            let mut derivatives: Vec<_> =
                row.iter().map(|score| self.plan.options.adds_probabilities().then(|| score.exp())).collect();
            let mut before = vec![f64::NEG_INFINITY; self.states()];
            for state in 0..self.states() {
                *derivatives[self.class(state)].get_or_insert(0.0) -=
                    (alphas[t + 1][state] + beta[state] - total).exp();
                predecessors(state, self.targets)
                    .for_each(|from| before[from] = log_add(before[from], scores[state] + beta[state]));
            }
            beta = before;
            derivatives
                .into_iter()
                .enumerate()
                .filter_map(|(class, value)| Some((class, value?)))
                .for_each(|(class, value)| write(t, class, value));
        }
    }
}

pub(super) fn forward(plan: &CtcLossPlan, logits: &View, Parts { items, labels, .. }: Parts) {
    for (b, item) in items.iter_mut().enumerate() {
        let (_, total) =
            Lattice { plan, logits, b, item: *item, targets: item.targets(labels) }.alphas(&mut item.flags);
        set_log_total(item, total);
    }
}

pub(super) fn gradient(plan: &CtcLossPlan, logits: &View, upstream: &View, gradient: &mut ViewMut, parts: Parts) {
    let layout = gradient.layout().clone();
    layout.offsets().for_each(|offset| gradient.set_float(offset, 0.0));
    for (b, item) in parts.items.iter().enumerate() {
        let mut write = |t, class, value| gradient.set_float(layout.offset(&[b, t, class]), value);
        match item.gradient_kind(plan.options.loss.skip_nan) {
            GradientKind::Zero => {}
            GradientKind::Nan => {
                (0..item.frames()).for_each(|t| (0..layout.shape()[2]).for_each(|class| write(t, class, f64::NAN)))
            }
            GradientKind::Posteriors => {
                let (lattice, scale) = (
                    Lattice { plan, logits, b, item: *item, targets: item.targets(parts.labels) },
                    upstream_scale(upstream, b, item),
                );
                lattice.derivatives(|t, class, value| write(t, class, value * scale));
            }
        }
    }
}
