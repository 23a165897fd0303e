use super::lattice::{Nodes, nodes_of};
use super::score::row_scores;
use crate::host::upstream_scale;
use crate::ops::item::GradientKind;
use crate::ops::rnnt::{BLANK, FIRST_EXTRA, LABEL, NodeValues, RowWeights};
use crate::reference::{log_softmax, through_log_softmax};
use crate::{Arcs, View, ViewMut};

/// The gradient of a row's logits, from that of its scores: those of the label, the blank and any jumps.
fn through_scores(
    nodes: &Nodes,
    scores: &[f64],
    label: Option<usize>,
    upstream: Arcs<f64>,
    of_extras: &[f64],
) -> Vec<f64> {
    let (lattice, mut gradient) = (nodes.lattice, vec![0.0; scores.len()]);
    gradient[lattice.vocabulary().blank] += upstream.blank;
    if let Some(label) = label {
        gradient[label] += upstream.label;
    }
    for (column, upstream) in lattice.jumps.iter().flat_map(|jumps| jumps.columns.iter()).zip(of_extras) {
        gradient[column] += upstream;
    }
    if lattice.is_hat() {
        let (blank, mut others) = (lattice.vocabulary().blank, scores.to_vec());
        let of_blank = gradient.remove(blank) - others.remove(blank).exp() * (upstream.label + upstream.blank);
        through_log_softmax(&log_softmax(&others), &mut gradient);
        gradient.insert(blank, of_blank);
    } else if lattice.fused_log_softmax {
        let tokens = lattice.vocabulary().classes;
        for softmax in [0..tokens, tokens..scores.len()] {
            through_log_softmax(&scores[softmax.clone()], &mut gradient[softmax]);
        }
    }
    gradient
}

/// The gradient of one row, or `None` where it is zero whatever the upstream gradient.
fn row(nodes: &Nodes, weights: RowWeights, [b, t, u]: [usize; 3], scores: &[f64]) -> Option<Vec<f64>> {
    let item = &nodes.items[b];
    let label = item.label(nodes.labels, u);
    match weights {
        RowWeights::Given(upstream) => {
            let read = |view: &View| view.float(view.layout().offset(&[b, t, u]));
            let upstream = Arcs { label: label.map_or(0.0, |_| read(&upstream.label)), blank: read(&upstream.blank) };
            (upstream.label != 0.0 || upstream.blank != 0.0)
                .then(|| through_scores(nodes, scores, label, upstream, &[]))
        }
        RowWeights::Posteriors { upstream, options, skip_nan } => match item.gradient_kind(skip_nan) {
            GradientKind::Zero => None,
            GradientKind::Nan => Some(vec![f64::NAN; scores.len()]),
            GradientKind::Posteriors => {
                let (lattice, paying) = (nodes.lattice, nodes.paying_label(item, t, u));
                let shares = lattice.jumps.as_ref().map(|_| nodes.shares(&lattice.moves(), item, t, u));
                let own = shares.map_or_else(
                    || nodes.posteriors(item, t, u),
                    |shares| Arcs { label: shares[LABEL], blank: shares[BLANK] },
                );
                let of_extras: Vec<_> =
                    shares.iter().flat_map(|shares| &shares[FIRST_EXTRA..]).map(|share| -share).collect();
                let big_blanks = if lattice.has_durations() { 0.0 } else { -of_extras.iter().sum::<f64>() };
                let occupancy = own.label + own.blank + paying + big_blanks;
                let boost = 1.0 + options.fastemit_lambda;
                let of_scores = Arcs { label: -boost * own.label, blank: -own.blank - boost * paying };
                let (bound, scale) = (options.clamp.unwrap_or(f64::INFINITY), upstream_scale(upstream, b, item));
                let is_read = |class| {
                    nodes.lattice.fused_log_softmax || Some(class) == label || class == nodes.lattice.vocabulary().blank
                };
                (occupancy > 0.0 && occupancy >= options.skip_below).then(|| {
                    let gradient = through_scores(nodes, scores, label, of_scores, &of_extras).into_iter().enumerate();
                    gradient
                        .map(|(class, g)| match class < lattice.vocabulary().classes {
                            _ if !is_read(class) => 0.0,
                            true => g.clamp(-bound, bound) * scale,
                            false => g * scale,
                        })
                        .collect()
                })
            }
        },
    }
}

pub(super) fn logits(nodes: &Nodes, logits: Option<&View>, weights: RowWeights, gradient: &mut ViewMut) {
    let layout = gradient.layout().clone();
    let mut rows = Vec::new();
    let logits = logits.unwrap_or(gradient.as_view());
    for (b, item) in nodes.items.iter().enumerate() {
        for (t, u) in nodes_of(item) {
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
        let own = nodes.posteriors(item, t, u);
        match values {
            NodeValues::Sweeps => [nodes.alpha[item.node(t, u)], nodes.beta[item.node(t, u)]],
            NodeValues::Gradient { upstream, .. } => {
                let scale = -upstream_scale(upstream, b, item);
                [scale * own.label, scale * (own.blank + nodes.paying_label(item, t, u))]
            }
            _ => [own.label, own.blank],
        }
    })
}

pub(super) fn node_values(nodes: &Nodes, values: NodeValues, outputs: [&mut ViewMut; 2]) {
    for (which, output) in outputs.into_iter().enumerate() {
        let layout = output.layout().clone();
        layout.offsets().for_each(|offset| output.set_float(offset, values.padding(false)));
        for (b, item) in nodes.items.iter().enumerate() {
            for (t, u) in nodes_of(item) {
                output.set_float(layout.offset(&[b, t, u]), node(nodes, values, b, t, u)[which]);
            }
        }
    }
}
