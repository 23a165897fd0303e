//! The gradient of one row of logits, whatever their source.

use fearless_simd::Simd;

use super::lattice::{Flow, Nodes};
use crate::cpu::real::Real;
use crate::cpu::rows::{RowSum, Softmax};
use crate::cpu::scaled::Scaled;
use crate::host::upstream_scale;
use crate::ops::item::GradientKind;
use crate::ops::rnnt::RowWeights;
use crate::{Arcs, View};

/// A row's gradient is `clamp(softmax * total - the arcs' weights at their classes, bound) * scale`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Weighted<R> {
    arcs: Arcs<R>,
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
    /// Occupancies below 2 to this power are surely skipped.
    skip_exponent: i32,
}

impl<'a, R: Real> Weigher<'a, R> {
    pub fn new(nodes: &'a Nodes<'a, R>, weights: RowWeights<'a>) -> Self {
        let skip_below = if let RowWeights::Posteriors { options, .. } = weights { options.skip_below } else { 0.0 };
        Self { nodes, weights, skip_exponent: skip_below.log2().floor() as i32 }
    }

    #[inline(always)]
    pub fn weigh(&self, [b, t, u]: [usize; 3]) -> Row<R> {
        let item = &self.nodes.items[b];
        match self.weights {
            RowWeights::Given(upstream) => {
                let read = |view: &View| -R::of(view.float(view.layout().offset(&[b, t, u])));
                let label = if u < item.labels() { read(&upstream.label) } else { R::ZERO };
                let arcs = Arcs { label, blank: read(&upstream.blank) };
                let inverse_sum = self.nodes.row_sums[item.node(t, u)].inverse_sum;
                if (arcs.label == R::ZERO && arcs.blank == R::ZERO) || inverse_sum == R::ZERO {
                    Row::Zero
                } else if inverse_sum > R::ZERO {
                    Row::Weighted(Weighted { arcs, bound: R::INFINITY, scale: R::ONE })
                } else {
                    Row::Nan
                }
            }
            RowWeights::Posteriors { upstream, options, skip_nan } => match item.gradient_kind(skip_nan) {
                GradientKind::Zero => Row::Zero,
                GradientKind::Nan => Row::Nan,
                GradientKind::Posteriors if self.nodes.is_surely_below(item, t, u, self.skip_exponent) => Row::Zero,
                GradientKind::Posteriors => {
                    let Flow { label, blank, paying } = self.nodes.flow(item, t, u);
                    let occupancy = label + blank + paying;
                    if occupancy == R::ZERO || occupancy.wide() < options.skip_below {
                        return Row::Zero;
                    }
                    let boost = R::of(1.0 + options.fastemit_lambda);
                    Row::Weighted(Weighted {
                        arcs: Arcs { label: boost * label, blank: blank + boost * paying },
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
        [b, _, u]: [usize; 3],
        row: Weighted<R>,
        sum: Option<(&[R], RowSum<R>)>,
        out: &mut [R],
    ) {
        let Weighted { arcs, bound, scale } = row;
        let (blank, label) = (self.nodes.lattice.vocabulary().blank, self.nodes.items[b].label(self.nodes.labels, u));
        let total = arcs.label + arcs.blank;
        match sum {
            // Without a bound the weights may have any sign or be NaN, which `min` must not see.
            Some((logits, sum)) if bound == R::INFINITY => {
                Softmax { top: sum.top, factor: sum.inverse_sum, bound, scale: total * scale }.write(simd, logits, out);
            }
            Some((logits, sum)) => {
                Softmax { top: sum.top, factor: sum.inverse_sum * total, bound, scale }.write(simd, logits, out);
            }
            None => out.fill(R::ZERO),
        }
        for (class, weight) in [(Some(blank), arcs.blank), (label, arcs.label)] {
            let Some(class) = class else { continue };
            let probability = sum.map_or(R::ZERO, |(logits, sum)| {
                Scaled::from_log(logits[class].wide() - sum.top.wide(), sum.inverse_sum).value()
            });
            let value = probability * total - weight;
            out[class] = scale
                * if value > bound {
                    bound
                } else if value < -bound {
                    -bound
                } else {
                    value
                };
        }
    }
}
