//! The additive joiner as a source of arc scores. Each node's logits are formed in a thread's own row.
//!
//! It hands a back end's lattice whole tensors of scores, and takes whole tensors of their gradients, so that the
//! reference can use it too, in f64.

use std::sync::OnceLock;

use fearless_simd::{Simd, dispatch};

use super::Cpu;
use super::real::Real;
use super::rows::{RowSum, Softmax, row_sum};
use crate::host::{Parts, upstream_scale};
use crate::ops::item::{GradientKind, Item};
use crate::ops::pruned::{Additive, AdditiveStages};
use crate::ops::rnnt::{NodeValues, RnntStages};
use crate::ops::workspace::Workspace;
use crate::{Addends, Arcs, DType, Device, Layout, Result, Tensor, View, ViewMut};

/// One item's valid rows, in their arithmetic type.
struct Rows<R> {
    item: Item,
    targets: Vec<i32>,
    encoder: Vec<R>,
    /// With its padding, if the prior counts that.
    predictor: Vec<R>,
}

impl<R> Rows<R> {
    fn columns(&self, classes: usize) -> impl Iterator<Item = &[R]> {
        self.predictor.chunks_exact(classes).take(self.item.width())
    }
}

struct Source<'a, R> {
    cpu: &'a Cpu,
    additive: &'a Additive,
    classes: usize,
    items: Vec<Rows<R>>,
    /// The log of the predictor's mean softmax, and the rows in that mean.
    prior: Vec<R>,
    prior_rows: f64,
}

/// A row of logits that is the sum of two, and its softmax.
struct Sum<R> {
    logits: Vec<R>,
    sum: RowSum<R>,
    softmax: Vec<R>,
}

impl<R: Real> Sum<R> {
    fn new(classes: usize) -> Self {
        Self { logits: vec![R::ZERO; classes], sum: RowSum::IDENTITY, softmax: vec![R::ZERO; classes] }
    }

    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, first: &[R], second: Option<&[R]>) -> &mut Self {
        self.logits.copy_from_slice(first);
        add(&mut self.logits, R::ONE, second.unwrap_or_default());
        self.sum = row_sum(simd, &self.logits);
        self
    }

    /// `scale` times the log-probability of `class`. A scale of 0 gives 0, whatever the row holds.
    #[inline(always)]
    fn score(&self, scale: f64, class: usize) -> f64 {
        if scale == 0.0 { 0.0 } else { scale * self.sum.log_probability(self.logits[class]) }
    }

    #[inline(always)]
    fn softmax<S: Simd>(&mut self, simd: S) -> &[R] {
        let softmax = Softmax { top: self.sum.top, factor: self.sum.inverse_sum, bound: R::INFINITY, scale: R::ONE };
        softmax.write(simd, &self.logits, &mut self.softmax);
        &self.softmax
    }

    fn is_finite(&self) -> bool {
        self.sum.inverse_sum > R::ZERO
    }
}

#[inline(always)]
fn add<R: Real>(sums: &mut [R], factor: R, values: &[R]) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += factor * value);
}

impl<'a, R: Real> Source<'a, R> {
    fn new(cpu: &'a Cpu, additive: &'a Additive, addends: &Addends<View>, workspace: &mut Workspace) -> Result<Self> {
        let (Parts { items, labels, .. }, classes) = (Parts::of(workspace)?, additive.lattice.vocabulary().classes);
        let copy = |input: &View, b: usize, rows: usize| {
            let mut values = vec![0.0; rows * classes];
            values
                .chunks_exact_mut(classes)
                .enumerate()
                .for_each(|(row, values)| input.add_run(input.layout().offset(&[b, row]), values));
            values.into_iter().map(R::of).collect()
        };
        let width = |item: &Item| if additive.prior_counts_padding { additive.width } else { item.width() };
        let rows_of = |(b, item): (usize, &Item)| Rows {
            item: *item,
            targets: item.targets(labels).to_vec(),
            encoder: copy(&addends.encoder, b, item.frames()),
            predictor: copy(&addends.predictor, b, if item.frames > 0 { width(item) } else { 0 }),
        };
        let items: Vec<Rows<R>> = items.iter().enumerate().map(rows_of).collect();
        let (mut totals, mut prior_rows, mut own) = (vec![0.0; classes], 0.0, Sum::new(classes));
        for row in items
            .iter()
            .flat_map(|rows| rows.predictor.chunks_exact(classes))
            .filter(|_| additive.own_scales.encoder > 0.0)
        {
            dispatch!(cpu.level, simd => if own.set(simd, row, None).is_finite() {
                totals.iter_mut().zip(own.softmax(simd)).for_each(|(total, share)| *total += share.wide());
                prior_rows += 1.0;
            });
        }
        let prior = totals.iter().map(|total| R::of((total / prior_rows).max(f32::MIN_POSITIVE.into()).ln())).collect();
        Ok(Self { cpu, additive, classes, items, prior, prior_rows })
    }

    /// The result of `task` for each of `0..count`, which together visit every node.
    fn each<T: Send + Sync>(&self, count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let results: Vec<_> = (0..count).map(|_| OnceLock::new()).collect();
        let work = self.additive.lattice.batch().nodes().saturating_mul(self.classes);
        self.cpu.threads.each(count, work, |index| drop(results[index].set(task(index))));
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    fn node_tensors(&self) -> Result<Arcs<Tensor>> {
        let batch = self.additive.lattice.batch();
        Arcs::zeros(&Layout::contiguous(
            DType::F64,
            Device::Cpu,
            &[batch.items, batch.max_frames, self.additive.width],
        )?)
    }

    /// The label's and the blank's score of each of an item's nodes.
    #[inline(always)]
    fn scores<S: Simd>(&self, simd: S, rows: &Rows<R>) -> Vec<[f64; 2]> {
        let (Additive { joint_scale, own_scales, .. }, blank) =
            (self.additive, self.additive.lattice.vocabulary().blank);
        let classes_of = |u: usize| [rows.targets.get(u).map_or(blank, |&label| label as usize), blank];
        let (mut joint, mut own, mut of_columns, mut scores) =
            (Sum::new(self.classes), Sum::new(self.classes), Vec::new(), Vec::new());
        for (u, column) in rows.columns(self.classes).enumerate() {
            own.set(simd, column, None);
            of_columns.push(classes_of(u).map(|class| own.score(own_scales.predictor, class)));
        }
        for frame in rows.encoder.chunks_exact(self.classes) {
            own.set(simd, frame, Some(&self.prior));
            for (u, column) in rows.columns(self.classes).enumerate() {
                joint.set(simd, frame, Some(column));
                let mixed =
                    classes_of(u).map(|class| joint.score(*joint_scale, class) + own.score(own_scales.encoder, class));
                scores.push([0, 1].map(|arc| mixed[arc] + of_columns[u][arc]));
            }
        }
        scores
    }

    /// The gradients of an item's encoder, its predictor and the prior, from those of its live nodes' scores.
    #[inline(always)]
    fn gradients<S: Simd>(
        &self,
        simd: S,
        rows: &Rows<R>,
        of_node: impl Fn(usize, usize) -> Option<[f64; 2]>,
    ) -> [Vec<R>; 3] {
        let (Additive { joint_scale, own_scales, .. }, classes) = (self.additive, self.classes);
        let [mut encoder, mut predictor, mut prior] =
            [rows.encoder.len(), rows.predictor.len(), classes].map(|count| vec![R::ZERO; count]);
        let (mut sum, mut column_totals) = (Sum::new(classes), vec![0.0; rows.item.width()]);
        let frames = rows.encoder.chunks_exact(classes).zip(encoder.chunks_exact_mut(classes));
        for (t, (frame, of_frame)) in frames.enumerate() {
            let mut frame_total = 0.0;
            for (u, (column, of_column)) in rows.columns(classes).zip(predictor.chunks_exact_mut(classes)).enumerate() {
                let Some([label, blank]) = of_node(t, u) else { continue };
                (frame_total, column_totals[u]) = (frame_total + label + blank, column_totals[u] + label + blank);
                if *joint_scale > 0.0 {
                    let (softmax, factor) =
                        (sum.set(simd, frame, Some(column)).softmax(simd), R::of(-joint_scale * (label + blank)));
                    add(of_frame, factor, softmax);
                    add(of_column, factor, softmax);
                }
                let label = rows.targets.get(u).map(|&class| (class as usize, label));
                for (class, weight) in label.into_iter().chain([(self.additive.lattice.vocabulary().blank, blank)]) {
                    of_frame[class] += R::of((joint_scale + own_scales.encoder) * weight);
                    of_column[class] += R::of((joint_scale + own_scales.predictor) * weight);
                    prior[class] += R::of(own_scales.encoder * weight);
                }
            }
            if own_scales.encoder > 0.0 && frame_total != 0.0 {
                let (softmax, factor) =
                    (sum.set(simd, frame, Some(&self.prior)).softmax(simd), R::of(-own_scales.encoder * frame_total));
                add(of_frame, factor, softmax);
                add(&mut prior, factor, softmax);
            }
        }
        let columns = rows.predictor.chunks_exact(classes).zip(predictor.chunks_exact_mut(classes));
        for ((column, of_column), total) in columns.zip(column_totals) {
            if own_scales.predictor > 0.0 && total != 0.0 {
                add(of_column, R::of(-own_scales.predictor * total), sum.set(simd, column, None).softmax(simd));
            }
        }
        [encoder, predictor, prior]
    }

    /// Adds what reaches an item's predictor through the prior. `of_shares` is the gradient of each row's softmax.
    fn add_through_prior(&self, rows: &Rows<R>, of_shares: &[f64], predictor: &mut [R]) {
        let mut sum = Sum::new(self.classes);
        for (column, of_column) in
            rows.predictor.chunks_exact(self.classes).zip(predictor.chunks_exact_mut(self.classes))
        {
            dispatch!(self.cpu.level, simd => if sum.set(simd, column, None).is_finite() {
                let terms = sum.softmax(simd).iter().map(|share| share.wide()).zip(of_shares);
                let mean: f64 = terms.clone().map(|(share, gradient)| share * gradient).sum();
                for (total, (share, gradient)) in of_column.iter_mut().zip(terms) {
                    *total += R::of(share * (gradient - mean));
                }
            });
        }
    }
}

impl Cpu {
    /// `score_addends`, for the lattice of `stages`.
    pub(crate) fn score_addends_for<R: Real>(
        &self,
        stages: &dyn RnntStages,
        additive: &Additive,
        addends: &Addends<View>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let source = Source::<R>::new(self, additive, addends, workspace)?;
        let mut tensors = source.node_tensors()?;
        let Arcs { mut label, mut blank } = tensors.view_mut();
        let scores =
            source.each(source.items.len(), |b| dispatch!(self.level, simd => source.scores(simd, &source.items[b])));
        for (b, (rows, scores)) in source.items.iter().zip(scores).enumerate() {
            for (node, scores) in scores.into_iter().enumerate() {
                let index = [b, node / rows.item.width(), node % rows.item.width()];
                label.set(&index, scores[0]);
                blank.set(&index, scores[1]);
            }
        }
        stages.score_arcs(&additive.lattice, &tensors.view(), workspace)
    }

    /// `addend_gradients`, for the lattice of `stages`.
    pub(crate) fn addend_gradients_for<R: Real>(
        &self,
        stages: &dyn RnntStages,
        additive: &Additive,
        (addends, upstream): (&Addends<View>, &View),
        outputs: &mut Addends<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (source, skip_nan) = (Source::<R>::new(self, additive, addends, workspace)?, additive.skip_nan);
        let mut tensors = source.node_tensors()?;
        let Arcs { mut label, mut blank } = tensors.view_mut();
        stages.node_values(
            &additive.lattice,
            NodeValues::Gradient { upstream, skip_nan },
            [&mut label, &mut blank],
            workspace,
        )?;
        let of_scores = [label.as_view(), blank.as_view()];
        let mut gradients = source.each(source.items.len(), |b| {
            let rows = &source.items[b];
            let least = additive.skip_below * upstream_scale(upstream, b, &rows.item).abs();
            let has_posteriors = rows.item.gradient_kind(true) == GradientKind::Posteriors;
            let of_node = |t, u| {
                let pair = of_scores.map(|view| view.float(view.layout().offset(&[b, t, u])));
                let is_idle = (pair[0] + pair[1]).abs() < least || pair == [0.0; 2];
                (has_posteriors && !is_idle).then_some(pair)
            };
            dispatch!(self.level, simd => source.gradients(simd, rows, of_node))
        });
        let of_share = |(class, prior): (usize, &R)| {
            gradients.iter().map(|[.., of_prior]| of_prior[class].wide()).sum::<f64>()
                / (prior.wide().exp() * source.prior_rows)
        };
        let of_shares: Vec<f64> = source.prior.iter().enumerate().map(of_share).collect();

        for (b, (rows, [encoder, predictor, _])) in source.items.iter().zip(&mut gradients).enumerate() {
            let kind = rows.item.gradient_kind(skip_nan);
            if kind == GradientKind::Posteriors && additive.own_scales.encoder > 0.0 {
                source.add_through_prior(rows, &of_shares, predictor);
            }
            for (output, values) in [(&mut outputs.encoder, encoder), (&mut outputs.predictor, predictor)] {
                for row in 0..output.layout().shape()[1] {
                    for (class, offset) in (0..source.classes).zip(output.layout().offset(&[b, row])..) {
                        let of_valid = |value: &R| if kind == GradientKind::Nan { f64::NAN } else { value.wide() };
                        output.set_float(offset, values.get(row * source.classes + class).map_or(0.0, of_valid));
                    }
                }
            }
        }
        Ok(())
    }
}

impl AdditiveStages for Cpu {
    fn score_addends(&self, additive: &Additive, addends: &Addends<View>, workspace: &mut Workspace) -> Result<()> {
        let run = if additive.lattice.dtype == DType::F64 {
            Self::score_addends_for::<f64>
        } else {
            Self::score_addends_for::<f32>
        };
        run(self, self, additive, addends, workspace)
    }

    fn addend_gradients(
        &self,
        additive: &Additive,
        addends: &Addends<View>,
        upstream: &View,
        gradients: &mut Addends<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let run = if additive.lattice.dtype == DType::F64 {
            Self::addend_gradients_for::<f64>
        } else {
            Self::addend_gradients_for::<f32>
        };
        run(self, self, additive, (addends, upstream), gradients, workspace)
    }
}
