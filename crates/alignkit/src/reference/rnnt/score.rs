use super::lattice::{Nodes, nodes_of};
use crate::host::bands::hat_scores;
use crate::ops::rnnt::{Lattice, ScoreSink};
use crate::reference::log_softmax;
use crate::{Arcs, View};

/// The scores of every class at a row of logits.
pub(super) fn row_scores(lattice: &Lattice, logits: &View, offset: isize) -> Vec<f64> {
    let row: Vec<f64> = (0..lattice.columns() as isize).map(|class| logits.float(offset + class)).collect();
    if lattice.is_hat() {
        let (blank, mut others) = (lattice.vocabulary().blank, row);
        let [of_blank, of_others] = hat_scores(others.remove(blank));
        let mut scores: Vec<_> = log_softmax(&others).iter().map(|score| score + of_others).collect();
        scores.insert(blank, if scores.iter().any(|score| score.is_nan()) { f64::NAN } else { of_blank });
        return scores;
    }
    let (tokens, durations) = row.split_at(lattice.vocabulary().classes);
    if lattice.fused_log_softmax { [log_softmax(tokens), log_softmax(durations)].concat() } else { row }
}

fn store(nodes: &mut Nodes, b: usize, (t, u): (usize, usize), label: Option<f64>, blank: f64) {
    let item = nodes.items[b];
    let flags = &mut nodes.items[b].flags;
    let label = item.admit(label.unwrap_or(f64::NEG_INFINITY), nodes.lattice.delay(&item, t), flags);
    nodes.scores[item.node(t, u)] = [label, item.admit(blank, 0.0, flags)];
}

pub(super) fn logits(nodes: &mut Nodes, logits: &View, mut sink: ScoreSink) {
    for b in 0..nodes.items.len() {
        let item = nodes.items[b];
        for (t, u) in nodes_of(&item) {
            let Some(offset) = nodes.row_offset(logits.layout(), [b, t, u]) else { continue };
            let scores = row_scores(nodes.lattice, logits, offset);
            let label = item.label(nodes.labels, u).map(|label| scores[label]);
            let blank = scores[nodes.lattice.vocabulary().blank];
            for (extra, column) in nodes.lattice.jumps.iter().flat_map(|jumps| jumps.columns.iter()).enumerate() {
                let score = item.admit(scores[column], 0.0, &mut nodes.items[b].flags);
                nodes.extras[item.node(t, u) * nodes.lattice.extras() + extra] = score;
            }
            match &mut sink {
                ScoreSink::Lattice => store(nodes, b, (t, u), label, blank),
                ScoreSink::Tensors(outputs) => {
                    for (output, score) in outputs.iter_mut().zip([label.unwrap_or(0.0), blank]) {
                        output.set_float(output.layout().offset(&[b, t, u]), score);
                    }
                }
            }
        }
    }
}

pub(super) fn arcs(nodes: &mut Nodes, scores: &Arcs<View>) {
    for b in 0..nodes.items.len() {
        let item = nodes.items[b];
        for (t, u) in nodes_of(&item) {
            let read = |scores: &View| scores.float(scores.layout().offset(&[b, t, u]));
            store(nodes, b, (t, u), (u < item.labels()).then(|| read(&scores.label)), read(&scores.blank));
        }
    }
}
