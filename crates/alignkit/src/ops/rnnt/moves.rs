//! Any transducer topology as a table of the arcs that leave a node.
//!
//! The RNN-T loss has sweeps of its own, which are faster, and on a GPU so has a TDT with short durations. Those that
//! read this table serve all the rest, and every lattice that has windows.

use super::{Lattice, Topology};

/// A node's scores are its label's, its blank's, and from this index on those of its [`Jumps`](super::Jumps).
pub(crate) const FIRST_JUMP: usize = 2;
pub(crate) const LABEL: usize = 0;
pub(crate) const BLANK: usize = 1;

/// What an arc pays beside its token's score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Also {
    Nothing,
    Score(usize),
    /// The blank's score in the next column.
    NextBlank,
}

/// An arc from (t, u) to (t + frames, u), or to the next column if its token is the label.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Move {
    pub frames: usize,
    pub token: usize,
    pub also: Also,
}

impl Move {
    #[inline(always)]
    pub fn labels(&self) -> usize {
        usize::from(self.token == LABEL)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Moves {
    /// Blanks come first, and shorter moves before longer ones: the order in which an alignment prefers them.
    pub list: Vec<Move>,
    /// Whether a path's last arc may be a label.
    pub label_may_end: bool,
    /// What each arc's score is lowered by.
    pub sigma: f64,
}

impl Lattice {
    pub fn moves(&self) -> Moves {
        let label_may_end = self.topology != Topology::Regular;
        let also = if self.topology == Topology::Constrained { Also::NextBlank } else { Also::Nothing };
        let blank = Move { frames: 1, token: BLANK, also: Also::Nothing };
        let label = Move { frames: label_may_end.into(), token: LABEL, also };
        let Some(jumps) = &self.jumps else { return Moves { list: vec![blank, label], label_may_end, sigma: 0.0 } };
        let each_jump = || (FIRST_JUMP..).zip(jumps.frames.iter().copied());
        let list = if jumps.are_durations {
            let with = |token| each_jump().map(move |(score, frames)| Move { frames, token, also: Also::Score(score) });
            with(BLANK).filter(|blank| blank.frames > 0).chain(with(LABEL)).collect()
        } else {
            let big_blanks = each_jump().map(|(token, frames)| Move { frames, token, also: Also::Nothing });
            [blank].into_iter().chain(big_blanks).chain([label]).collect()
        };
        Moves { list, label_may_end, sigma: jumps.sigma }
    }
}
