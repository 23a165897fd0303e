//! The reference against the sum over every path, and against finite differences.

mod common;

use alignkit::{Backend, RnntOptions, Topology};
use common::{Item, TOPOLOGIES, assert_close};

/// The summed probability of every path from (t, u), each walked on its own.
fn paths_from(item: &Item, options: &RnntOptions, t: usize, u: usize) -> f64 {
    if t == item.frames {
        return if u == item.labels.len() { 1.0 } else { 0.0 };
    }
    let score = |u: usize, class: usize| {
        let row = t * (item.labels.len() + 1) + u;
        if options.fused_log_softmax {
            item.log_probability(row, class)
        } else {
            item.logits[row * item.classes + class]
        }
    };
    let by_blank = score(u, 0).exp() * paths_from(item, options, t + 1, u);
    let Some(&label) = item.labels.get(u) else { return by_blank };
    let label = score(u, label as usize) + options.delay_penalty * ((item.frames as f64 - 1.0) / 2.0 - t as f64);
    by_blank
        + match options.topology {
            Topology::Regular => label.exp() * paths_from(item, options, t, u + 1),
            Topology::Modified => label.exp() * paths_from(item, options, t + 1, u + 1),
            _ => (label + score(u + 1, 0)).exp() * paths_from(item, options, t + 1, u + 1),
        }
}

fn cases() -> Vec<(Item, RnntOptions)> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut cases = Vec::new();
    for topology in TOPOLOGIES {
        for (frames, labels) in (0..=5).flat_map(|frames| (0..=4).map(move |labels| (frames, labels))) {
            for (fused, delay_penalty) in [(true, 0.0), (true, 0.3), (false, -0.2)] {
                let mut options = RnntOptions::new(0);
                (options.topology, options.fused_log_softmax, options.delay_penalty) = (topology, fused, delay_penalty);
                cases.push((Item::transducer(&mut random, frames, labels, 3), options));
            }
        }
    }
    cases
}

#[test]
fn the_loss_is_the_sum_over_every_path() {
    for (item, options) in cases() {
        let (loss, _) = item.rnnt(&Backend::reference(), &options);
        assert_close(&[loss], &[-paths_from(&item, &options, 0, 0).ln()], 1e-12);
    }
}

#[test]
fn the_gradient_is_the_derivative_of_that_sum() {
    for (item, options) in cases() {
        let (loss, gradient) = item.rnnt(&Backend::reference(), &options);
        let expected = match loss.is_finite() {
            true => item.differences(|item| -paths_from(item, &options, 0, 0).ln()),
            false => vec![0.0; gradient.len()],
        };
        assert_close(&gradient, &expected, 1e-8);
    }
}
