use crate::host::{Parts, typed};
use crate::ops::item::Item;
use crate::ops::rnnt::Lattice;
use crate::ops::rnnt::spec::{ALPHA, ARCS, BAND_STARTS, BETA, JUMP_SCORES};
use crate::ops::workspace::Workspace;
use crate::{Arcs, Layout, Result, Topology};

/// The workspace as row-major log-probabilities.
pub(super) struct Nodes<'a> {
    pub lattice: &'a Lattice,
    pub items: &'a mut [Item],
    pub labels: &'a [i32],
    /// The label score and the blank score.
    pub scores: &'a mut [[f64; 2]],
    /// Each node's scores of any jumps.
    pub extras: &'a mut [f64],
    /// Each frame's start of any band.
    pub starts: &'a mut [i32],
    pub alpha: &'a mut [f64],
    pub beta: &'a mut [f64],
}

/// An arc's log-probability and the node that it leads to.
pub(super) struct Arc {
    pub score: f64,
    pub to: (usize, usize),
}

impl<'a> Nodes<'a> {
    pub fn of(lattice: &'a Lattice, workspace: &'a mut Workspace) -> Result<Self> {
        let Parts { items, mut regions, labels } = Parts::of(workspace)?;
        let [scores, extras, starts, alpha, beta] = regions.take([&ARCS, &JUMP_SCORES, &BAND_STARTS, &ALPHA, &BETA]);
        Ok(Self {
            lattice,
            items,
            labels,
            scores: typed(scores),
            extras: typed(extras),
            starts: typed(starts),
            alpha: typed(alpha),
            beta: typed(beta),
        })
    }

    /// Where the row of item `b`'s node (t, u) is in `logits`, if they have it.
    pub fn row_offset(&self, logits: &Layout, [b, t, u]: [usize; 3]) -> Option<isize> {
        let Some(band) = self.lattice.band else { return Some(self.items[b].row_offset(logits, b, t, u)) };
        let place = u.checked_sub(self.starts[b * self.lattice.batch().max_frames + t] as usize)?;
        (place < band.columns).then(|| logits.offset(&[b, t, place]))
    }

    /// The topology: the two arcs that leave (t, u). The last column's label arc has score -inf.
    pub fn arcs(&self, item: &Item, t: usize, u: usize) -> Arcs<Arc> {
        let [label, blank] = self.scores[item.node(t, u)];
        let label = match self.lattice.topology {
            _ if u == item.labels() => Arc { score: f64::NEG_INFINITY, to: (t + 1, u) },
            Topology::Regular => Arc { score: label, to: (t, u + 1) },
            Topology::Modified => Arc { score: label, to: (t + 1, u + 1) },
            Topology::Constrained => Arc { score: label + self.scores[item.node(t, u + 1)][1], to: (t + 1, u + 1) },
        };
        Arcs { label, blank: Arc { score: blank, to: (t + 1, u) } }
    }

    /// The log-probability of taking `arc` and going on to the end.
    pub fn through(&self, item: &Item, arc: &Arc) -> f64 {
        match arc.to {
            (t, u) if t < item.frames() => arc.score + self.beta[item.node(t, u)],
            (_, u) if u == item.labels() => arc.score,
            _ => f64::NEG_INFINITY,
        }
    }

    pub fn posteriors(&self, item: &Item, t: usize, u: usize) -> Arcs<f64> {
        let Arcs { label, blank } = self.arcs(item, t, u);
        let share = |arc| (self.alpha[item.node(t, u)] + self.through(item, arc) - item.log_total()).exp();
        Arcs { label: share(&label), blank: share(&blank) }
    }

    /// The posterior of the label arc that pays the blank score of (t, u).
    pub fn paying_label(&self, item: &Item, t: usize, u: usize) -> f64 {
        let pays = self.lattice.topology == Topology::Constrained && u > 0;
        if pays { self.posteriors(item, t, u - 1).label } else { 0.0 }
    }
}

/// An item's nodes in an order in which every arc leads forward.
pub(super) fn nodes_of(item: &Item) -> impl DoubleEndedIterator<Item = (usize, usize)> + use<> {
    let width = item.width();
    (0..item.frames() * width).map(move |node| (node / width, node % width))
}
