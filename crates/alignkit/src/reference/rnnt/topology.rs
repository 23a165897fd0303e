//! Which arcs leave a node.

use crate::Topology;
use crate::ops::rnnt::Lattice;

/// One of a node's scores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Score {
    Label,
    Blank,
    /// A duration or a big blank, by its index.
    Jump(usize),
    /// The blank of the next column, which a label pays under the constrained topology.
    NextBlank,
}

/// An arc's token, any other score that it pays, and its frames.
pub(super) type Shape = (Score, Option<Score>, usize);

/// Blanks come before labels, and shorter durations first.
pub(super) fn shapes(lattice: &Lattice) -> Vec<Shape> {
    let blank = (Score::Blank, None, 1);
    let Some(jumps) = &lattice.jumps else {
        return match lattice.topology {
            Topology::Regular => vec![blank, (Score::Label, None, 0)],
            Topology::Modified => vec![blank, (Score::Label, None, 1)],
            Topology::Constrained => vec![blank, (Score::Label, Some(Score::NextBlank), 1)],
        };
    };
    let lengths = || jumps.frames.iter().enumerate().map(|(index, &frames)| (Score::Jump(index), frames));
    if jumps.are_durations {
        let of = |token| lengths().map(move |(duration, frames)| (token, Some(duration), frames));
        of(Score::Blank).filter(|&(.., frames)| frames > 0).chain(of(Score::Label)).collect()
    } else {
        let big_blanks = lengths().map(|(token, frames)| (token, None, frames));
        [blank].into_iter().chain(big_blanks).chain([(Score::Label, None, 0)]).collect()
    }
}
