use super::lattice::{Nodes, nodes_of};
use super::normaliser::through_normaliser;
use super::score::row_scores;
use super::topology::Score;
use crate::bookkeeping::upstream_scale;
use crate::ops::item::{GradientKind, Item};
use crate::ops::rnnt::{NodeValues, RowWeights};
use crate::{GradientOptions, View, ViewMut};

impl Nodes<'_> {
    /// Each score of node (t, u) that an arc reads, with that arc's posterior and whether it emits a label.
    fn readers(&self, item: &Item, t: usize, u: usize) -> Vec<(Score, f64, bool)> {
        let mut readers = Vec::new();
        for arc in self.leaving(item, t, u) {
            let own = [Some(arc.token), arc.also].into_iter().flatten().filter(|&score| score != Score::NextBlank);
            readers.extend(own.map(|score| (score, self.posterior(item, &arc), arc.token == Score::Label)));
        }
        for arc in u.checked_sub(1).into_iter().flat_map(|before| self.leaving(item, t, before)) {
            readers.extend(
                (arc.also == Some(Score::NextBlank)).then(|| (Score::NextBlank, self.posterior(item, &arc), true)),
            );
        }
        readers
    }

    /// The gradient of the loss by the score of each class at (t, u), or `None` if the node is skipped.
    pub(in crate::reference) fn score_gradient(
        &self,
        item: &Item,
        t: usize,
        u: usize,
        options: &GradientOptions,
    ) -> Option<Vec<f64>> {
        let (vocabulary, jumps) = (self.lattice.vocabulary(), self.lattice.jumps.as_ref());
        let (mut gradient, mut occupancy) = (vec![0.0; self.lattice.row_length()], 0.0);
        for (score, posterior, emits) in self.readers(item, t, u) {
            let class = match score {
                Score::Label => item.label(self.labels, u),
                Score::Blank | Score::NextBlank => Some(vocabulary.blank),
                Score::Jump(index) => jumps.and_then(|jumps| jumps.classes.iter().nth(index)),
            };
            let class = class.expect("an arc reads a class that exists");
            let is_token = class < vocabulary.classes;
            gradient[class] -= posterior * if is_token && emits { 1.0 + options.fastemit_lambda } else { 1.0 };
            occupancy += if is_token { posterior } else { 0.0 };
        }
        (occupancy > 0.0 && occupancy >= options.skip_below).then_some(gradient)
    }
}

/// The gradient of one row, or `None` where it is zero whatever the upstream gradient.
fn row(nodes: &Nodes, weights: RowWeights, [b, t, u]: [usize; 3], scores: &[f64]) -> Option<Vec<f64>> {
    let (lattice, item) = (nodes.lattice, &nodes.items[b]);
    let (label, blank) = (item.label(nodes.labels, u), lattice.vocabulary().blank);
    match weights {
        RowWeights::Given(upstream) => {
            let read = |view: &View| view.float(view.layout().offset(&[b, t, u]));
            let (of_label, of_blank) = (label.map_or(0.0, |_| read(&upstream.label)), read(&upstream.blank));
            let mut gradient = vec![0.0; scores.len()];
            gradient[label.unwrap_or(blank)] += of_label;
            gradient[blank] += of_blank;
            through_normaliser(lattice, scores, &mut gradient);
            (of_label != 0.0 || of_blank != 0.0).then_some(gradient)
        }
        RowWeights::Posteriors { upstream, options, skip_nan } => match item.gradient_kind(skip_nan) {
            GradientKind::Zero => None,
            GradientKind::Nan => Some(vec![f64::NAN; scores.len()]),
            GradientKind::Posteriors => {
                let mut gradient = nodes.score_gradient(item, t, u, &options)?;
                through_normaliser(lattice, scores, &mut gradient);
                let (bound, scale) = (options.clamp.unwrap_or(f64::INFINITY), upstream_scale(upstream, b, item));
                for (class, value) in gradient.iter_mut().enumerate() {
                    if class >= lattice.vocabulary().classes {
                        *value *= scale;
                    } else if lattice.normaliser.reads_row() || Some(class) == label || class == blank {
                        *value = value.clamp(-bound, bound) * scale;
                    }
                }
                Some(gradient)
            }
        },
    }
}

pub(super) fn logits(nodes: &Nodes, logits: Option<&View>, weights: RowWeights, gradient: &mut ViewMut) {
    let layout = gradient.layout().clone();
    let mut rows = Vec::new();
    let logits = logits.unwrap_or(gradient.as_view());
    for (b, item) in nodes.items.iter().enumerate() {
        for (t, u) in nodes_of(nodes.reach, item) {
            let Some(offset) = nodes.row_offset(logits.layout(), [b, t, u]) else { continue };
            let scores = row_scores(nodes.lattice, logits, offset);
            rows.extend(nodes.row_offset(&layout, [b, t, u]).zip(row(nodes, weights, [b, t, u], &scores)));
        }
    }
    layout.offsets().for_each(|offset| gradient.set_float(offset, 0.0));
    for (first, row) in rows {
        (first..).zip(row).for_each(|(offset, value)| gradient.set_float(offset, value));
    }
}

fn node(nodes: &Nodes, values: NodeValues, b: usize, t: usize, u: usize) -> [f64; 2] {
    let item = &nodes.items[b];
    values.of_node(item, u, |values| {
        let readers = nodes.readers(item, t, u);
        let of =
            |score: Score| readers.iter().filter(|reader| reader.0 == score).fold(0.0, |sum, reader| sum + reader.1);
        match values {
            NodeValues::Sweeps => [nodes.alpha[nodes.reach.node(item, t, u)], nodes.beta[nodes.reach.node(item, t, u)]],
            NodeValues::Gradient { upstream, .. } => {
                let scale = -upstream_scale(upstream, b, item);
                [scale * of(Score::Label), scale * (of(Score::Blank) + of(Score::NextBlank))]
            }
            _ => [of(Score::Label), of(Score::Blank)],
        }
    })
}

pub(super) fn node_values(nodes: &Nodes, values: NodeValues, outputs: [&mut ViewMut; 2]) {
    for (which, output) in outputs.into_iter().enumerate() {
        let layout = output.layout().clone();
        layout.offsets().for_each(|offset| output.set_float(offset, values.padding(false)));
        for (b, item) in nodes.items.iter().enumerate() {
            for (t, u) in nodes_of(nodes.reach, item) {
                output.set_float(layout.offset(&[b, t, u]), node(nodes, values, b, t, u)[which]);
            }
        }
    }
}
