use super::topology::{Shape, shapes};
use crate::bookkeeping::windows::reach;
use crate::bookkeeping::{Parts, typed};
use crate::ops::item::Item;
use crate::ops::rnnt::spec::{ALPHA, ARCS, BAND_STARTS, BETA, JUMP_SCORES, WINDOWS};
use crate::ops::rnnt::{Lattice, Reach};
use crate::ops::workspace::Workspace;
use crate::{Layout, Result};

/// The workspace as log-probabilities, each node's where `reach` says.
pub(in crate::reference) struct Nodes<'a> {
    pub lattice: &'a Lattice,
    pub items: &'a mut [Item],
    pub labels: &'a [i32],
    pub reach: Reach<'a>,
    /// The label score and the blank score.
    pub scores: &'a mut [[f64; 2]],
    /// Each node's scores of any jumps.
    pub jump_scores: &'a mut [f64],
    /// Each frame's start of any band.
    pub starts: &'a mut [i32],
    pub alpha: &'a mut [f64],
    pub beta: &'a mut [f64],
    pub(super) shapes: Vec<Shape>,
}

impl<'a> Nodes<'a> {
    pub fn of(lattice: &'a Lattice, workspace: &'a mut Workspace) -> Result<Self> {
        let Parts { items, mut regions, labels } = Parts::of(workspace)?;
        let [scores, jump_scores, starts, alpha, beta, windows] =
            regions.take([&ARCS, &JUMP_SCORES, &BAND_STARTS, &ALPHA, &BETA, &WINDOWS]);
        Ok(Self {
            lattice,
            reach: reach(lattice.batch(), items, windows)?,
            items,
            labels,
            scores: typed(scores),
            jump_scores: typed(jump_scores),
            starts: typed(starts),
            alpha: typed(alpha),
            beta: typed(beta),
            shapes: shapes(lattice),
        })
    }

    /// Where the row of item `b`'s node (t, u) is in `logits`, if they have it.
    pub fn row_offset(&self, logits: &Layout, [b, t, u]: [usize; 3]) -> Option<isize> {
        let Some(band) = self.lattice.band else { return Some(self.items[b].row_offset(logits, b, t, u)) };
        let place = u.checked_sub(self.starts[b * self.lattice.batch().max_frames + t] as usize)?;
        (place < band.columns).then(|| logits.offset(&[b, t, place]))
    }

    /// Stores a node's two scores with the modifiers, and flags its item for any that no lattice can hold.
    pub fn store(&mut self, [b, t, u]: [usize; 3], label: Option<f64>, blank: f64) {
        let (item, flags) = (self.items[b], &mut self.items[b].flags);
        let middle = (item.frames() as f64 - 1.0) / 2.0;
        let bonus = self.lattice.modifiers.delay_penalty * (middle - t as f64);
        let label = item.admit(label.unwrap_or(f64::NEG_INFINITY), bonus, flags);
        self.scores[self.reach.node(&item, t, u)] = [label, item.admit(blank, 0.0, flags)];
    }
}

/// The nodes of an item that a path can reach, in an order in which every arc leads forward.
pub(in crate::reference) fn nodes_of(reach: Reach, item: &Item) -> impl DoubleEndedIterator<Item = (usize, usize)> {
    let width = item.width();
    let all = (0..item.frames() * width).map(move |node| (node / width, node % width));
    all.filter(move |&(t, u)| reach.has(item, t, u))
}
