//! The additive joiner. A score mixes three log-softmaxes:
//!
//! ```text
//! joint_scale * of(encoder[t] + predictor[u]) + am_only_scale * of(encoder[t] + prior) + lm_only_scale * of(predictor[u])
//! ```
//!
//! where the prior is the log of the mean softmax of all the batch's finite predictor rows.

use crate::bookkeeping::upstream_scale;
use crate::ops::item::{GradientKind, Item};
use crate::ops::pruned::{Additive, AdditiveStages};
use crate::ops::workspace::Workspace;
use crate::reference::rnnt::{Nodes, nodes_of, normalise, through_normaliser};
use crate::reference::{Reference, log_softmax, row, through_log_softmax};
use crate::{Addends, Result, View, ViewMut};

struct Source<'a> {
    additive: &'a Additive,
    addends: &'a Addends<View<'a>>,
    /// The predictor's rows that the prior counts, each with its softmax.
    counted: Vec<([usize; 2], Vec<f64>)>,
    mean_softmax: Vec<f64>,
    prior: Vec<f64>,
}

fn plus(first: &[f64], second: &[f64]) -> Vec<f64> {
    first.iter().zip(second).map(|(a, b)| a + b).collect()
}

fn add(sums: &mut [f64], values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

impl<'a> Source<'a> {
    fn new(additive: &'a Additive, addends: &'a Addends<View>, items: &[Item]) -> Self {
        let mut counted = Vec::new();
        for (b, item) in items.iter().enumerate().filter(|(_, item)| item.frames > 0) {
            for u in 0..if additive.prior_counts_padding { additive.width } else { item.width() } {
                let softmax: Vec<_> = log_softmax(&row(&addends.predictor, b, u)).into_iter().map(f64::exp).collect();
                counted.extend((softmax.iter().sum::<f64>() > 0.0).then_some(([b, u], softmax)));
            }
        }
        let mean = |class: usize| counted.iter().map(|(_, softmax)| softmax[class]).sum::<f64>() / counted.len() as f64;
        let classes = if items.is_empty() { 0 } else { additive.lattice.vocabulary().classes };
        let mean_softmax: Vec<_> = (0..classes).map(|class| mean(class).max(f32::MIN_POSITIVE.into())).collect();
        Self { additive, addends, counted, prior: mean_softmax.iter().map(|mean| mean.ln()).collect(), mean_softmax }
    }

    /// The three terms of a node's scores, each with its scale. One whose scale is 0 is empty.
    fn terms(&self, [b, t, u]: [usize; 3]) -> [(f64, Vec<f64>); 3] {
        let Additive { lattice, joint_scale, own_scales, .. } = self.additive;
        let (encoder, predictor) = (row(&self.addends.encoder, b, t), row(&self.addends.predictor, b, u));
        let term = |scale: f64, scores: &dyn Fn() -> Vec<f64>| (scale, if scale > 0.0 { scores() } else { Vec::new() });
        [
            term(*joint_scale, &|| normalise(lattice, plus(&encoder, &predictor))),
            term(own_scales.encoder, &|| log_softmax(&plus(&encoder, &self.prior))),
            term(own_scales.predictor, &|| log_softmax(&predictor)),
        ]
    }
}

/// The gradient of each of an input's rows, or `None` where nothing reaches it.
struct Rows(Vec<Vec<Option<Vec<f64>>>>);

impl Rows {
    fn like(input: &View) -> Self {
        Self(vec![vec![None; input.layout().shape()[1]]; input.layout().shape()[0]])
    }

    fn add(&mut self, [b, index]: [usize; 2], values: &[f64]) {
        add(self.0[b][index].get_or_insert_with(|| vec![0.0; values.len()]), values);
    }

    fn scale(&mut self, b: usize, scale: f64) {
        self.0[b].iter_mut().flatten().flatten().for_each(|value| *value *= scale);
    }

    fn write(&self, output: &mut ViewMut) {
        let layout = output.layout().clone();
        let rows = self.0.iter().flatten();
        let values = rows.flat_map(|row| (0..layout.shape()[2]).map(move |v| row.as_ref().map_or(0.0, |row| row[v])));
        layout.offsets().zip(values).for_each(|(offset, value)| output.set_float(offset, value));
    }
}

impl AdditiveStages for Reference {
    fn score_addends(&self, additive: &Additive, addends: &Addends<View>, workspace: &mut Workspace) -> Result<()> {
        let mut nodes = Nodes::of(&additive.lattice, workspace)?;
        let source = Source::new(additive, addends, nodes.items);
        for b in 0..nodes.items.len() {
            let item = nodes.items[b];
            for (t, u) in nodes_of(nodes.reach, &item) {
                let terms = source.terms([b, t, u]);
                let used = terms.iter().filter(|(scale, _)| *scale > 0.0);
                let score = |class: usize| used.clone().map(|(scale, scores)| scale * scores[class]).sum();
                let label = item.label(nodes.labels, u).map(score);
                nodes.store([b, t, u], label, score(additive.lattice.vocabulary().blank));
            }
        }
        Ok(())
    }

    fn addend_gradients(
        &self,
        additive: &Additive,
        addends: &Addends<View>,
        upstream: &View,
        outputs: &mut Addends<ViewMut>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let nodes = Nodes::of(&additive.lattice, workspace)?;
        let source = Source::new(additive, addends, nodes.items);
        let (mut encoder, mut predictor) = (Rows::like(&addends.encoder), Rows::like(&addends.predictor));
        let mut of_prior = vec![0.0; source.mean_softmax.len()];
        let kind = |b: usize| nodes.items[b].gradient_kind(additive.skip_nan);
        for (b, item) in nodes.items.iter().enumerate().filter(|&(b, _)| kind(b) != GradientKind::Zero) {
            let scale = upstream_scale(upstream, b, item);
            for (t, u) in nodes_of(nodes.reach, item) {
                let of_scores = match kind(b) {
                    GradientKind::Nan => Some(vec![f64::NAN; of_prior.len()]),
                    _ => nodes.score_gradient(item, t, u, &additive.gradient),
                };
                let Some(of_scores) = of_scores else { continue };
                let has_diverged = kind(b) == GradientKind::Nan;
                for (term, (share, scores)) in source.terms([b, t, u]).into_iter().enumerate() {
                    let mut gradient: Vec<_> = of_scores.iter().map(|upstream| share * upstream).collect();
                    match term {
                        _ if has_diverged => {}
                        _ if share == 0.0 => continue,
                        0 => through_normaliser(&additive.lattice, &scores, &mut gradient),
                        _ => through_log_softmax(&scores, &mut gradient),
                    }
                    if term != 2 {
                        encoder.add([b, t], &gradient);
                    }
                    if term != 1 {
                        predictor.add([b, u], &gradient);
                    } else if !has_diverged {
                        of_prior.iter_mut().zip(&gradient).for_each(|(sum, value)| *sum += scale * value);
                    }
                }
            }
            encoder.scale(b, scale);
            predictor.scale(b, scale);
        }

        let of_softmax: Vec<_> = of_prior
            .iter()
            .zip(&source.mean_softmax)
            .map(|(sum, mean)| sum / mean / source.counted.len() as f64)
            .collect();
        let is_reached = |b: usize| additive.own_scales.encoder > 0.0 && kind(b) == GradientKind::Posteriors;
        for (place, softmax) in source.counted.iter().filter(|([b, _], _)| is_reached(*b)) {
            let mean: f64 = softmax.iter().zip(&of_softmax).map(|(share, upstream)| share * upstream).sum();
            let gradient: Vec<_> =
                softmax.iter().zip(&of_softmax).map(|(share, upstream)| share * (upstream - mean)).collect();
            predictor.add(*place, &gradient);
        }
        encoder.write(&mut outputs.encoder);
        predictor.write(&mut outputs.predictor);
        Ok(())
    }
}
