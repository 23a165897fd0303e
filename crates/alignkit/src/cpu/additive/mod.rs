//! The additive joiner as a source of arc scores.
//!
//! It hands a back end's lattice whole tensors of scores, and takes whole tensors of their gradients, so that the
//! reference can use it too, in f64.

mod sum;

use std::sync::OnceLock;

use fearless_simd::{Simd, dispatch};

use self::sum::{Row, Side, Sum};
use super::Cpu;
use super::real::Real;
use crate::host::{Parts, upstream_scale};
use crate::ops::item::{GradientKind, Item};
use crate::ops::pruned::{Additive, AdditiveStages};
use crate::ops::rnnt::{NodeValues, RnntStages};
use crate::ops::workspace::Workspace;
use crate::tensor::zeros;
use crate::{Addends, Arcs, DType, Device, Layout, Result, Tensor, View, ViewMut};

/// One item's valid rows, in their arithmetic type.
struct Rows<R> {
    item: Item,
    targets: Vec<i32>,
    encoder: Side<R>,
    /// With its padding, if the prior counts that.
    predictor: Side<R>,
}

impl<R: Real> Rows<R> {
    #[inline(always)]
    fn columns(&self) -> impl Iterator<Item = Row<'_, R>> {
        self.predictor.rows().take(self.item.width())
    }
}

struct Source<'a, R> {
    additive: &'a Additive,
    classes: usize,
    may_multiply: bool,
    items: Vec<Rows<R>>,
    /// The predictor's mean softmax, where the loss has a use for it; as one row of logits; and the rows in that mean.
    mean_shares: Vec<f64>,
    prior: Side<R>,
    prior_rows: f64,
}

/// A scale of 0 gives 0, whatever the score.
#[inline(always)]
fn scaled(scale: f64, score: f64) -> f64 {
    if scale == 0.0 { 0.0 } else { scale * score }
}

/// The result of `task` for each item.
fn each_item<T: Send + Sync>(
    cpu: &Cpu,
    additive: &Additive,
    task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let batch = additive.lattice.batch();
    let results: Vec<_> = (0..batch.items).map(|_| OnceLock::new()).collect();
    let work = batch.nodes().saturating_mul(batch.vocabulary().classes);
    cpu.threads.each(batch.items, work, |b| drop(results[b].set(task(b))));
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

impl<'a, R: Real> Source<'a, R> {
    fn new(
        cpu: &Cpu,
        may_multiply: bool,
        additive: &'a Additive,
        addends: &Addends<View>,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        let (Parts { items, labels, .. }, classes) = (Parts::of(workspace)?, additive.lattice.vocabulary().classes);
        let copy = |input: &View, b: usize, rows: usize| {
            let mut wide = zeros(classes * rows.min(1))?;
            let read = |row: usize, logits: &mut [R]| {
                wide.fill(0.0);
                input.add_run(input.layout().offset(&[b, row]), &mut wide);
                logits.iter_mut().zip(&wide).for_each(|(logit, &value)| *logit = R::of(value));
            };
            dispatch!(cpu.level, simd => Side::new(simd, rows, classes, read))
        };
        let items = each_item(cpu, additive, |b| {
            let item = items[b];
            let width = if additive.prior_counts_padding { additive.width } else { item.width() };
            Ok(Rows {
                item,
                targets: item.targets(labels).to_vec(),
                encoder: copy(&addends.encoder, b, item.frames())?,
                predictor: copy(&addends.predictor, b, if item.frames > 0 { width } else { 0 })?,
            })
        })?;

        let has_prior = additive.own_scales.encoder > 0.0 && !items.is_empty();
        let (mut mean_shares, mut prior_rows) = (zeros::<f64>(classes * usize::from(has_prior))?, 0.0);
        for row in items.iter().flat_map(|rows| rows.predictor.rows()).filter(Row::is_finite) {
            mean_shares.iter_mut().zip(row.softmax).for_each(|(total, share)| *total += share.wide());
            prior_rows += 1.0;
        }
        mean_shares.iter_mut().for_each(|share| *share = (*share / prior_rows).max(f32::MIN_POSITIVE.into()));
        let read = |_, logits: &mut [R]| {
            logits.iter_mut().zip(&mean_shares).for_each(|(logit, share)| *logit = R::of(share.ln()))
        };
        let prior = dispatch!(cpu.level, simd => Side::new(simd, has_prior.into(), classes, read))?;
        Ok(Self { additive, classes, may_multiply, items, mean_shares, prior, prior_rows })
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
    fn scores<S: Simd>(&self, simd: S, rows: &Rows<R>) -> Result<Vec<[f64; 2]>> {
        let (Additive { joint_scale, own_scales, .. }, blank) =
            (self.additive, self.additive.lattice.vocabulary().blank);
        let [mut joint, mut own] =
            [Sum::new(self.classes, self.may_multiply)?, Sum::new(self.classes, self.may_multiply)?];
        let (mut scores, prior) = (zeros::<[f64; 2]>(rows.item.nodes().len())?, self.prior.rows().next());
        for (frame, scores) in rows.encoder.rows().zip(scores.chunks_exact_mut(rows.item.width())) {
            if let Some(prior) = prior {
                own.set(simd, [frame, prior]);
            }
            for (u, (column, scores)) in rows.columns().zip(scores).enumerate() {
                joint.set(simd, [frame, column]);
                for (score, class) in
                    scores.iter_mut().zip([rows.targets.get(u).map_or(blank, |&label| label as usize), blank])
                {
                    *score = scaled(*joint_scale, joint.log_probability(class))
                        + scaled(own_scales.encoder, own.log_probability(class))
                        + scaled(own_scales.predictor, column.log_probability(class));
                }
            }
        }
        Ok(scores)
    }

    /// The gradients of an item's encoder, its predictor and the prior, from those of its live nodes' scores.
    #[inline(always)]
    fn gradients<S: Simd>(
        &self,
        simd: S,
        rows: &Rows<R>,
        of_node: impl Fn(usize, usize) -> Option<[f64; 2]>,
    ) -> Result<[Vec<R>; 3]> {
        let (Additive { joint_scale, own_scales, .. }, classes) = (self.additive, self.classes);
        let [mut encoder, mut predictor, mut of_prior] =
            [rows.encoder.zeros()?, rows.predictor.zeros()?, zeros(classes)?];
        let (mut sum, mut column_totals) = (Sum::new(classes, self.may_multiply)?, zeros::<f64>(rows.item.width())?);
        for (t, (frame, of_frame)) in rows.encoder.rows().zip(encoder.chunks_exact_mut(classes)).enumerate() {
            let mut frame_total = 0.0;
            for (u, (column, of_column)) in rows.columns().zip(predictor.chunks_exact_mut(classes)).enumerate() {
                let Some([label, blank]) = of_node(t, u) else { continue };
                (frame_total, column_totals[u]) = (frame_total + label + blank, column_totals[u] + label + blank);
                if *joint_scale > 0.0 {
                    sum.set(simd, [frame, column]).spread(simd, -joint_scale * (label + blank), [of_frame, of_column]);
                }
                let label = rows.targets.get(u).map(|&class| (class as usize, label));
                for (class, weight) in label.into_iter().chain([(self.additive.lattice.vocabulary().blank, blank)]) {
                    of_frame[class] += R::of((joint_scale + own_scales.encoder) * weight);
                    of_column[class] += R::of((joint_scale + own_scales.predictor) * weight);
                    of_prior[class] += R::of(own_scales.encoder * weight);
                }
            }
            if let Some(prior) = self.prior.rows().next().filter(|_| frame_total != 0.0) {
                sum.set(simd, [frame, prior]).spread(
                    simd,
                    -own_scales.encoder * frame_total,
                    [of_frame, &mut of_prior],
                );
            }
        }
        for ((column, of_column), total) in rows.columns().zip(predictor.chunks_exact_mut(classes)).zip(column_totals) {
            if own_scales.predictor > 0.0 && total != 0.0 {
                let factor = R::of(-own_scales.predictor * total);
                of_column.iter_mut().zip(column.softmax).for_each(|(sum, &share)| *sum += factor * share);
            }
        }
        Ok([encoder, predictor, of_prior])
    }

    /// Adds what reaches an item's predictor through the prior. `of_shares` is the gradient of each row's softmax.
    fn add_through_prior(&self, rows: &Rows<R>, of_shares: &[f64], predictor: &mut [R]) {
        let columns = rows.predictor.rows().zip(predictor.chunks_exact_mut(self.classes));
        for (column, of_column) in columns.filter(|(column, _)| column.is_finite()) {
            let terms = column.softmax.iter().map(|share| share.wide()).zip(of_shares);
            let mean: f64 = terms.clone().map(|(share, gradient)| share * gradient).sum();
            for (total, (share, gradient)) in of_column.iter_mut().zip(terms) {
                *total += R::of(share * (gradient - mean));
            }
        }
    }
}

impl Cpu {
    /// `score_addends`, for the lattice of `stages`. Without `may_multiply`, every node's logits are formed.
    pub(crate) fn score_addends_for<R: Real>(
        &self,
        (stages, may_multiply): (&dyn RnntStages, bool),
        additive: &Additive,
        addends: &Addends<View>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let source = Source::<R>::new(self, may_multiply, additive, addends, workspace)?;
        let mut tensors = source.node_tensors()?;
        let Arcs { mut label, mut blank } = tensors.view_mut();
        let scores =
            each_item(self, additive, |b| dispatch!(self.level, simd => source.scores(simd, &source.items[b])))?;
        for (b, (rows, scores)) in source.items.iter().zip(scores).enumerate() {
            for (t, scores) in scores.chunks_exact(rows.item.width()).enumerate() {
                let offset = label.layout().line([b, t]);
                for (u, scores) in scores.iter().enumerate() {
                    label.set_float(offset(u), scores[0]);
                    blank.set_float(offset(u), scores[1]);
                }
            }
        }
        stages.score_arcs(&additive.lattice, &tensors.view(), workspace)
    }

    /// `addend_gradients`, for the lattice of `stages`.
    pub(crate) fn addend_gradients_for<R: Real>(
        &self,
        (stages, may_multiply): (&dyn RnntStages, bool),
        additive: &Additive,
        (addends, upstream): (&Addends<View>, &View),
        outputs: &mut Addends<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (source, skip_nan) =
            (Source::<R>::new(self, may_multiply, additive, addends, workspace)?, additive.skip_nan);
        let mut tensors = source.node_tensors()?;
        let Arcs { mut label, mut blank } = tensors.view_mut();
        stages.node_values(
            &additive.lattice,
            NodeValues::Gradient { upstream, skip_nan },
            [&mut label, &mut blank],
            workspace,
        )?;
        let (line, of_labels, of_blanks) =
            (additive.width, &*label.as_mut_slice::<f64>(), &*blank.as_mut_slice::<f64>());
        let frames = additive.lattice.batch().max_frames;
        let mut gradients = each_item(self, additive, |b| {
            let rows = &source.items[b];
            let least = additive.skip_below * upstream_scale(upstream, b, &rows.item).abs();
            let has_posteriors = rows.item.gradient_kind(true) == GradientKind::Posteriors;
            let of_node = |t: usize, u: usize| {
                let node = (b * frames + t) * line + u;
                let pair = [of_labels[node], of_blanks[node]];
                let is_idle = (pair[0] + pair[1]).abs() < least || pair == [0.0; 2];
                (has_posteriors && !is_idle).then_some(pair)
            };
            dispatch!(self.level, simd => source.gradients(simd, rows, of_node))
        })?;
        let of_share = |(class, share): (usize, &f64)| {
            gradients.iter().map(|[.., of_prior]| of_prior[class].wide()).sum::<f64>() / (share * source.prior_rows)
        };
        let of_shares: Vec<f64> = source.mean_shares.iter().enumerate().map(of_share).collect();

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
        run(self, (self, true), additive, addends, workspace)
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
        run(self, (self, true), additive, (addends, upstream), gradients, workspace)
    }
}
