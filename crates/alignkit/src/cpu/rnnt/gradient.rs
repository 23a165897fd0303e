//! From posteriors back to a source. Threads take disjoint ranges of rows, and so write disjoint elements.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};

use super::lattice::{Flow, Nodes, skew, slot};
use super::lines::{self, Line};
use super::score::NODE_COST;
use crate::cpu::Cpu;
use crate::cpu::real::{Real, Storage};
use crate::cpu::rows::Softmax;
use crate::cpu::scaled::Scaled;
use crate::host::upstream_scale;
use crate::ops::item::GradientKind;
use crate::ops::rnnt::{NodeValues, RowWeights};
use crate::{Arcs, View, ViewMut};

/// A row's gradient is `clamp(softmax * total - the arcs' weights at their classes, bound) * scale`.
enum Row<R> {
    Zero,
    Nan,
    Weighted { arcs: Arcs<R>, bound: R, scale: R },
}

struct LogitPass<'a, R> {
    nodes: &'a Nodes<'a, R>,
    logits: Option<&'a View<'a>>,
    weights: RowWeights<'a>,
    gradient: &'a ViewMut<'a>,
    /// Occupancies below 2 to this power are surely skipped.
    skip_exponent: i32,
}

impl<R: Real> LogitPass<'_, R> {
    #[inline(always)]
    fn weigh(&self, line: &Line, u: usize) -> Row<R> {
        let Line { b, item, t, .. } = *line;
        match self.weights {
            RowWeights::Given(upstream) => {
                let read = |view: &View| -R::of(view.float(view.layout().offset(&[b, t, u])));
                let label = if u < item.labels() { read(&upstream.label) } else { R::ZERO };
                let arcs = Arcs { label, blank: read(&upstream.blank) };
                let inverse_sum = self.nodes.row_sums[item.node(t, u)].inverse_sum;
                if (arcs.label == R::ZERO && arcs.blank == R::ZERO) || inverse_sum == R::ZERO {
                    Row::Zero
                } else if inverse_sum > R::ZERO {
                    Row::Weighted { arcs, bound: R::INFINITY, scale: R::ONE }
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
                    Row::Weighted {
                        arcs: Arcs { label: boost * label, blank: blank + boost * paying },
                        bound: options.clamp.map_or(R::INFINITY, R::of),
                        scale: R::of(upstream_scale(upstream, b, item)),
                    }
                }
            },
        }
    }

    /// Writes the gradient of a weighted row. `logits` is `None` for raw scores.
    #[inline(always)]
    fn write<S: Simd>(
        &self,
        simd: S,
        line: &Line,
        u: usize,
        row: (Arcs<R>, R, R),
        logits: Option<&[R]>,
        out: &mut [R],
    ) {
        let (arcs, bound, scale) = row;
        let (blank, label) = (self.nodes.lattice.vocabulary().blank, line.item.label(self.nodes.labels, u));
        let total = arcs.label + arcs.blank;
        let sum = logits.map(|logits| (logits, self.nodes.row_sums[line.item.node(line.t, u)]));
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

    /// # Safety
    /// No other thread has these rows.
    #[inline(always)]
    unsafe fn run<T: Storage<Real = R>, S: Simd>(&self, simd: S, rows: Range<usize>) {
        let lattice = self.nodes.lattice;
        let classes = lattice.vocabulary().classes;
        let (mut wide_logits, mut wide_gradient) = (Vec::new(), Vec::new());
        for line in lines::of_source(lattice.batch(), self.nodes.items, rows) {
            let offset = |view: &View, u: usize| line.item.row_offset(view.layout(), line.b, line.t, u);
            for u in line.nodes.start..line.padding.end {
                // SAFETY: this row is this thread's, and the gradient does not overlap itself.
                let out: &mut [T] = unsafe { self.gradient.shared_run(offset(self.gradient.as_view(), u), classes) };
                match if u < line.nodes.end { self.weigh(&line, u) } else { Row::Zero } {
                    Row::Zero => bytemuck::fill_zeroes(out),
                    Row::Nan => T::fill_with_nan(out),
                    Row::Weighted { arcs, bound, scale } => {
                        let logits = match self.logits {
                            _ if !lattice.fused_log_softmax => None,
                            Some(logits) => Some(T::widened(logits.run(offset(logits, u), classes), &mut wide_logits)),
                            None => Some(T::copied(out, &mut wide_logits)),
                        };
                        T::write_row(
                            out,
                            &mut wide_gradient,
                            #[inline(always)]
                            |out| self.write(simd, &line, u, (arcs, bound, scale), logits, out),
                        );
                    }
                }
            }
        }
    }
}

pub(super) fn logits<T: Storage>(
    cpu: &Cpu,
    nodes: &Nodes<T::Real>,
    logits: Option<&View>,
    weights: RowWeights,
    gradient: &mut ViewMut,
) {
    let skip_below = if let RowWeights::Posteriors { options, .. } = weights { options.skip_below } else { 0.0 };
    let pass = LogitPass { nodes, logits, weights, gradient, skip_exponent: skip_below.log2().floor() as i32 };
    let lattice = nodes.lattice;
    cpu.threads.ranges(lattice.batch().nodes(), NODE_COST + lattice.vocabulary().classes, |rows| {
        // SAFETY: the ranges are disjoint.
        dispatch!(cpu.level, simd => unsafe { pass.run::<T, _>(simd, rows) });
    });
}

fn node<R: Real>(nodes: &Nodes<R>, values: NodeValues, line: &Line, u: usize) -> [f64; 2] {
    let Line { b, item, t, .. } = *line;
    values.of_node(item, u, |values| match values {
        NodeValues::Sweeps => {
            let slot = slot(item, skew(nodes.lattice.topology), t, u);
            [nodes.alpha.run().get(slot).ln(), nodes.beta.run().get(slot).ln()]
        }
        NodeValues::Gradient { upstream, .. } => {
            let (flow, scale) = (nodes.flow(item, t, u), -upstream_scale(upstream, b, item));
            [scale * flow.label.wide(), scale * (flow.blank + flow.paying).wide()]
        }
        _ => {
            let flow = nodes.flow(item, t, u);
            [flow.label.wide(), flow.blank.wide()]
        }
    })
}

pub(super) fn node_values<R: Real>(cpu: &Cpu, nodes: &Nodes<R>, values: NodeValues, outputs: [&mut ViewMut; 2]) {
    let layout = outputs[0].layout();
    cpu.threads.ranges(layout.count(), NODE_COST, |rows| {
        for line in lines::padded(nodes.items, [layout.shape()[1], layout.shape()[2]], rows) {
            for u in line.nodes.start..line.padding.end {
                let pair = if u < line.nodes.end { node(nodes, values, &line, u) } else { [values.padding(); 2] };
                for (output, value) in outputs.iter().zip(pair) {
                    // SAFETY: the ranges are disjoint, and no output overlaps itself.
                    unsafe { output.set_shared_float(output.layout().offset(&[line.b, line.t, u]), value) };
                }
            }
        }
    });
}
