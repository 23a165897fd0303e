//! The lattices that go by a table of moves.

use super::lattice::Nodes;
use crate::host::graph::{Graph, Logs, Path, Shares, Table, Weight};
use crate::ops::item::Item;
use crate::ops::rnnt::{FIRST_EXTRA, Moves};
use crate::reference::{log_add, set_log_total};
use crate::{RnntAlignment, ViewMut};

#[derive(Clone, Copy)]
struct Log(f64);

impl Weight for Log {
    const NONE: Self = Self(f64::NEG_INFINITY);
    const CERTAIN: Self = Self(0.0);

    fn from_log(score: f64) -> Self {
        Self(score)
    }

    fn then(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    fn or(self, other: Self) -> Self {
        Self(log_add(self.0, other.0))
    }

    fn share(self, total: Self) -> f64 {
        (self.0 - total.0).exp()
    }
}

impl Table<Log> for Logs<'_> {
    fn get(&self, t: usize, u: usize) -> Log {
        Log(self.values[t * self.width + u])
    }

    fn set(&mut self, t: usize, u: usize, weight: Log) {
        self.values[t * self.width + u] = weight.0;
    }
}

impl Nodes<'_> {
    fn score(&self, item: &Item, t: usize, u: usize, index: usize) -> f64 {
        match index.checked_sub(FIRST_EXTRA) {
            None => self.scores[item.node(t, u)][index],
            Some(extra) => self.extras[item.node(t, u) * self.lattice.extras() + extra],
        }
    }

    pub fn shares(&self, moves: &Moves, item: &Item, t: usize, u: usize) -> Shares {
        let graph = Graph::new(moves, item, |t, u, index| Log(self.score(item, t, u, index)));
        let beta = |t, u| Log(self.beta[item.node(t, u)]);
        graph.shares(t, u, Log(self.alpha[item.node(t, u)]), beta, Log(item.log_total()))
    }
}

pub(super) fn sweep(nodes: &mut Nodes, b: usize) {
    let (moves, item) = (nodes.lattice.moves(), nodes.items[b]);
    let (alpha, beta) = (std::mem::take(&mut nodes.alpha), std::mem::take(&mut nodes.beta));
    let graph = Graph::new(&moves, &item, |t, u, index| Log(nodes.score(&item, t, u, index)));
    let total = graph.forward(&mut Logs { values: &mut alpha[item.nodes()], width: item.width() });
    if nodes.lattice.kept.beta {
        graph.backward(&mut Logs { values: &mut beta[item.nodes()], width: item.width() });
    }
    (nodes.alpha, nodes.beta) = (alpha, beta);
    set_log_total(&mut nodes.items[b], total.0);
}

pub(super) fn best_path(mut nodes: Nodes, outputs: &mut RnntAlignment<ViewMut>) {
    let (moves, room) = (nodes.lattice.moves(), std::mem::take(&mut nodes.alpha));
    for (b, item) in nodes.items.iter().enumerate() {
        Path::best(&moves, item, &mut room[item.nodes()], |t, u, index| nodes.score(item, t, u, index))
            .write(b, outputs);
    }
}
