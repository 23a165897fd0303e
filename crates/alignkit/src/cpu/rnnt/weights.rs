//! The gradient of one row of logits, whatever their source.

use fearless_simd::Simd;

use super::lattice::{Flow, Nodes};
use crate::cpu::real::Real;
use crate::cpu::rows::{RowSum, Softmax};
use crate::cpu::scaled::Scaled;
use crate::host::bands::hat_scores;
use crate::host::upstream_scale;
use crate::ops::item::{GradientKind, Item};
use crate::ops::rnnt::{BLANK, FIRST_EXTRA, LABEL, Moves, RowWeights};
use crate::{Arcs, View};

/// A row's gradient is `clamp(softmax * total - the arcs' weights at their classes, bound) * scale`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Weighted<R> {
    arcs: Arcs<R>,
    /// The weight of any big blanks.
    others: R,
    bound: R,
    scale: R,
}

pub(in crate::cpu) enum Row<R> {
    Zero,
    Nan,
    Weighted(Weighted<R>),
}

pub(in crate::cpu) struct Weigher<'a, R> {
    pub nodes: &'a Nodes<'a, R>,
    weights: RowWeights<'a>,
    /// Of a lattice with jumps.
    moves: Option<Moves>,
    /// Occupancies below 2 to this power are surely skipped.
    skip_exponent: i32,
}

impl<'a, R: Real> Weigher<'a, R> {
    pub fn new(nodes: &'a Nodes<'a, R>, weights: RowWeights<'a>) -> Self {
        let skip_below = if let RowWeights::Posteriors { options, .. } = weights { options.skip_below } else { 0.0 };
        Self {
            nodes,
            weights,
            moves: nodes.lattice.jumps.as_ref().map(|_| nodes.lattice.moves()),
            skip_exponent: skip_below.log2().floor() as i32,
        }
    }

    /// And that of any big blanks.
    #[inline(always)]
    fn flow(&self, item: &Item, t: usize, u: usize) -> (Flow<R>, R) {
        let Some(moves) = &self.moves else { return (self.nodes.flow(item, t, u), R::ZERO) };
        let shares = self.nodes.shares(moves, item, t, u);
        let others = if self.nodes.lattice.has_durations() { 0.0 } else { shares[FIRST_EXTRA..].iter().sum() };
        (Flow { label: R::of(shares[LABEL]), blank: R::of(shares[BLANK]), paying: R::ZERO }, R::of(others))
    }

    #[inline(always)]
    pub fn weigh(&self, [b, t, u]: [usize; 3]) -> Row<R> {
        let item = &self.nodes.items[b];
        match self.weights {
            RowWeights::Given(_) if item.is_bad() => Row::Zero,
            RowWeights::Given(upstream) => {
                let read = |view: &View| -R::of(view.float(view.layout().offset(&[b, t, u])));
                let label = if u < item.labels() { read(&upstream.label) } else { R::ZERO };
                let arcs = Arcs { label, blank: read(&upstream.blank) };
                let inverse_sum = self.nodes.row_sums[item.node(t, u)].inverse_sum;
                if (arcs.label == R::ZERO && arcs.blank == R::ZERO) || inverse_sum == R::ZERO {
                    Row::Zero
                } else if inverse_sum > R::ZERO {
                    Row::Weighted(Weighted { arcs, others: R::ZERO, bound: R::INFINITY, scale: R::ONE })
                } else {
                    Row::Nan
                }
            }
            RowWeights::Posteriors { upstream, options, skip_nan } => match item.gradient_kind(skip_nan) {
                GradientKind::Zero => Row::Zero,
                GradientKind::Nan => Row::Nan,
                GradientKind::Posteriors if self.nodes.is_surely_below(item, t, u, self.skip_exponent) => Row::Zero,
                GradientKind::Posteriors => {
                    let (Flow { label, blank, paying }, others) = self.flow(item, t, u);
                    let occupancy = label + blank + paying + others;
                    if occupancy == R::ZERO || occupancy.wide() < options.skip_below {
                        return Row::Zero;
                    }
                    let boost = R::of(1.0 + options.fastemit_lambda);
                    Row::Weighted(Weighted {
                        arcs: Arcs { label: boost * label, blank: blank + boost * paying },
                        others,
                        bound: options.clamp.map_or(R::INFINITY, R::of),
                        scale: R::of(upstream_scale(upstream, b, item)),
                    })
                }
            },
        }
    }

    /// Writes the gradient of a weighted row. `sum` has its logits too, and is `None` for raw scores.
    #[inline(always)]
    pub fn write<S: Simd>(
        &self,
        simd: S,
        [b, t, u]: [usize; 3],
        row: Weighted<R>,
        sum: Option<(&[R], RowSum<R>)>,
        out: &mut [R],
    ) {
        let Weighted { arcs, others, bound, scale } = row;
        let (blank, label) = (self.nodes.lattice.vocabulary().blank, self.nodes.items[b].label(self.nodes.labels, u));
        let is_hat = self.nodes.lattice.is_hat();
        let total = if is_hat { arcs.label } else { arcs.label + arcs.blank + others };
        let tokens = ..self.nodes.lattice.vocabulary().classes;
        match sum {
            // Without a bound the weights may have any sign or be NaN, which `min` must not see.
            Some((logits, sum)) if bound == R::INFINITY => {
                Softmax { top: sum.top, factor: sum.inverse_sum, bound, scale: total * scale }.write(
                    simd,
                    &logits[tokens],
                    &mut out[tokens],
                );
            }
            Some((logits, sum)) => {
                Softmax { top: sum.top, factor: sum.inverse_sum * total, bound, scale }.write(
                    simd,
                    &logits[tokens],
                    &mut out[tokens],
                );
            }
            None => out.fill(R::ZERO),
        }
        for (class, weight) in [((!is_hat).then_some(blank), arcs.blank), (label, arcs.label)] {
            let Some(class) = class else { continue };
            let probability = sum.filter(|(_, sum)| sum.inverse_sum > R::ZERO).map_or(R::ZERO, |(logits, sum)| {
                Scaled::from_log(logits[class].wide() - sum.top.wide(), sum.inverse_sum).value()
            });
            out[class] = scale * clamped(probability * total - weight, bound);
        }
        if let Some((logits, _)) = sum.filter(|_| is_hat) {
            let probability = R::of(hat_scores(logits[blank].wide())[0].exp());
            out[blank] = scale * clamped(probability * (arcs.label + arcs.blank) - arcs.blank, bound);
        }
        let Some((moves, jumps)) = self.moves.as_ref().zip(self.nodes.lattice.jumps.as_ref()) else { return };
        let item = &self.nodes.items[b];
        let shares = self.nodes.shares(moves, item, t, u);
        let (total, bound) =
            if jumps.are_durations { (R::of(shares[LABEL] + shares[BLANK]), R::INFINITY) } else { (total, bound) };
        for (index, column) in (FIRST_EXTRA..).zip(jumps.columns.iter()) {
            let probability = self.nodes.scores().get(item, t, u, index).value();
            out[column] = scale * clamped(probability * total - R::of(shares[index]), bound);
        }
    }
}

/// NaN stays NaN.
#[inline(always)]
fn clamped<R: Real>(value: R, bound: R) -> R {
    match value {
        _ if value > bound => bound,
        _ if value < -bound => -bound,
        _ => value,
    }
}
