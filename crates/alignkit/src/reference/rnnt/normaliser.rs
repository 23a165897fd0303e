//! From a row of logits to the scores of its classes, and back.

use crate::ops::rnnt::{Lattice, Normaliser};
use crate::reference::{log_add, log_softmax, through_log_softmax};

fn log_sigmoid(logit: f64) -> f64 {
    -log_add(0.0, -logit)
}

/// Durations follow the tokens, and have a softmax of their own.
pub(in crate::reference) fn normalise(lattice: &Lattice, mut row: Vec<f64>) -> Vec<f64> {
    let (durations, blank) = (row.split_off(lattice.vocabulary().classes), lattice.vocabulary().blank);
    let tokens = match lattice.normaliser {
        Normaliser::Raw => row,
        Normaliser::LogSoftmax => log_softmax(&row),
        Normaliser::Hat if row.iter().any(|&logit| logit.is_nan() || logit == f64::INFINITY) => {
            vec![f64::NAN; row.len()]
        }
        Normaliser::Hat => {
            let logit = row.remove(blank);
            let mut scores: Vec<_> = log_softmax(&row).iter().map(|score| score + log_sigmoid(-logit)).collect();
            scores.insert(blank, log_sigmoid(logit));
            scores
        }
    };
    [tokens, log_softmax(&durations)].concat()
}

/// Turns the gradient of a row's `scores` into that of its logits.
pub(in crate::reference) fn through_normaliser(lattice: &Lattice, scores: &[f64], gradient: &mut Vec<f64>) {
    let (tokens, blank) = (lattice.vocabulary().classes, lattice.vocabulary().blank);
    through_log_softmax(&scores[tokens..], &mut gradient[tokens..]);
    match lattice.normaliser {
        Normaliser::Raw => {}
        Normaliser::LogSoftmax => through_log_softmax(&scores[..tokens], &mut gradient[..tokens]),
        Normaliser::Hat => {
            let mut others = scores[..tokens].to_vec();
            let (score, of_score) = (others.remove(blank), gradient.remove(blank));
            let of_others: f64 = gradient[..tokens - 1].iter().sum();
            through_log_softmax(&log_softmax(&others), &mut gradient[..tokens - 1]);
            gradient.insert(blank, -score.exp_m1() * of_score - score.exp() * of_others);
        }
    }
}
