use super::lattice::{Nodes, nodes_of};
use super::normaliser::normalise;
use crate::ops::rnnt::{Lattice, ScoreSink};
use crate::{Arcs, View};

/// The scores of every class at a row of logits.
pub(super) fn row_scores(lattice: &Lattice, logits: &View, offset: isize) -> Vec<f64> {
    normalise(lattice, (0..lattice.row_length() as isize).map(|class| logits.float(offset + class)).collect())
}

pub(super) fn logits(nodes: &mut Nodes, logits: &View, mut sink: ScoreSink) {
    for b in 0..nodes.items.len() {
        let item = nodes.items[b];
        for (t, u) in nodes_of(nodes.reach, &item) {
            let Some(offset) = nodes.row_offset(logits.layout(), [b, t, u]) else { continue };
            let scores = row_scores(nodes.lattice, logits, offset);
            let label = item.label(nodes.labels, u).map(|label| scores[label]);
            let blank = scores[nodes.lattice.vocabulary().blank];
            for (jump, class) in nodes.lattice.jumps.iter().flat_map(|jumps| jumps.classes.iter()).enumerate() {
                let score = item.admit(scores[class], 0.0, &mut nodes.items[b].flags);
                nodes.jump_scores[nodes.reach.node(&item, t, u) * nodes.lattice.jump_count() + jump] = score;
            }
            match &mut sink {
                ScoreSink::Lattice => nodes.store([b, t, u], label, blank),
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
        for (t, u) in nodes_of(nodes.reach, &item) {
            let read = |scores: &View| scores.float(scores.layout().offset(&[b, t, u]));
            nodes.store([b, t, u], (u < item.labels()).then(|| read(&scores.label)), read(&scores.blank));
        }
    }
}
