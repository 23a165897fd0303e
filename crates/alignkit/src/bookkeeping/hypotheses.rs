//! Writes a search's hypotheses as a decoder's outputs.

use crate::ops::item::Item;
use crate::{Hypotheses, ViewMut};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub class: usize,
    pub frame: usize,
    pub score: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    pub tokens: Vec<Token>,
    pub score: f64,
    pub acoustic_score: f64,
}

/// An item's hypotheses, the best first; or `None` if it has diverged.
pub(crate) type Outcome = Option<Vec<Found>>;

/// Writes all of item `b`.
pub(crate) fn write_hypotheses(outputs: &mut Hypotheses<ViewMut>, b: usize, item: &Item, outcome: &Outcome) {
    let found = outcome.as_ref().filter(|_| !item.is_bad());
    let score = if found.is_some() { f64::NEG_INFINITY } else { f64::NAN };
    let absent = Found { tokens: Vec::new(), score, acoustic_score: score };
    let &[_, count, length] = outputs.tokens.layout().shape() else { unreachable!("tokens have three axes") };
    for n in 0..count {
        let own = found.and_then(|found| found.get(n)).unwrap_or(&absent);
        outputs.lengths.set(&[b, n], own.tokens.len() as i64);
        for (output, value) in [(&mut outputs.score, own.score), (&mut outputs.acoustic_score, own.acoustic_score)] {
            output.set_float(output.layout().offset(&[b, n]), value);
        }
        let of_score = outputs.token_scores.layout().line([b, n]);
        for index in 0..length {
            let token = own.tokens.get(index);
            outputs.tokens.set(&[b, n, index], token.map_or(-1, |token| token.class as i64));
            outputs.frames.set(&[b, n, index], token.map_or(-1, |token| token.frame as i64));
            outputs.token_scores.set_float(of_score(index), token.map_or(0.0, |token| token.score));
        }
    }
}
