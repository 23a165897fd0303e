use super::lattice::{Nodes, nodes_of};
use crate::ops::item::Item;
use crate::reference::{log_add, set_log_total};

pub(super) fn sweep(nodes: &mut Nodes) {
    for b in 0..nodes.items.len() {
        let item = nodes.items[b];
        if item.frames == 0 || item.flags != 0 {
            continue;
        }
        if nodes.lattice.jumps.is_some() {
            super::jumps::sweep(nodes, b);
            continue;
        }
        let log_total = forward(nodes, &item);
        set_log_total(&mut nodes.items[b], log_total);
        if nodes.lattice.kept.beta {
            backward(nodes, &item);
        }
    }
}

fn forward(nodes: &mut Nodes, item: &Item) -> f64 {
    nodes.alpha[item.nodes()].fill(f64::NEG_INFINITY);
    nodes.alpha[item.node(0, 0)] = 0.0;
    let mut log_total = f64::NEG_INFINITY;
    for (t, u) in nodes_of(item) {
        let (alpha, arcs) = (nodes.alpha[item.node(t, u)], nodes.arcs(item, t, u));
        for arc in [arcs.label, arcs.blank] {
            let sum = match arc.to {
                (t, u) if t < item.frames() => &mut nodes.alpha[item.node(t, u)],
                (_, u) if u == item.labels() => &mut log_total,
                _ => continue,
            };
            *sum = log_add(*sum, alpha + arc.score);
        }
    }
    log_total
}

fn backward(nodes: &mut Nodes, item: &Item) {
    for (t, u) in nodes_of(item).rev() {
        let arcs = nodes.arcs(item, t, u);
        nodes.beta[item.node(t, u)] = log_add(nodes.through(item, &arcs.label), nodes.through(item, &arcs.blank));
    }
}
