use super::frame::Frame;
use crate::bookkeeping::hypotheses::{Found, Token};
use crate::cpu::real::Real;

/// The best class of each frame, with repeats and blanks left out.
pub(super) struct Greedy {
    blank: usize,
    last: usize,
    found: Found,
}

impl Greedy {
    pub fn new(blank: usize) -> Self {
        Self { blank, last: blank, found: Found::default() }
    }

    #[inline(always)]
    pub fn advance<R: Real>(&mut self, t: usize, frame: &Frame<R>) {
        let class = frame.best_class();
        let score = frame.score(class);
        if class != self.blank && class != self.last {
            self.found.tokens.push(Token { class, frame: t, score });
        }
        (self.last, self.found.score) = (class, self.found.score + score);
    }

    pub fn finish(self) -> Vec<Found> {
        let found = Found { acoustic_score: self.found.score, ..self.found };
        (found.score > f64::NEG_INFINITY).then_some(found).into_iter().collect()
    }
}
