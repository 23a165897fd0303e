//! Chooses the n-grams that need a state, and turns every n-gram into an arc.

use super::arpa::{Piece, Vocabulary};
use super::hash::QuickMap;
use super::lookup::NONE;

/// The fields of an arc: the state of its context, its last word, its score and its next state.
pub(super) type Arc = [u32; 4];

pub(super) struct State {
    /// The state of all its words but the last, or [`NONE`] for a unigram.
    pub context: u32,
    pub word: u32,
    pub backoff: f32,
    /// How many words it stands for.
    pub order: u8,
    /// Whether the file has a line for it.
    pub is_listed: bool,
}

/// Finds the states, and overwrites the end of each row with its arc.
///
/// The next state of an arc is its n-gram's own, or [`NONE`] if that has none.
pub(super) fn find_states(vocabulary: &Vocabulary, pieces: &mut [Piece], highest: usize) -> Vec<State> {
    let unigram = |(word, &backoff)| State { context: NONE, word, backoff, order: 1, is_listed: true };
    let mut found = Found { states: (0..).zip(&vocabulary.backoffs).map(unigram).collect(), ids: QuickMap::default() };
    // From the highest order down, an n-gram is known to be a context by the time that its own row comes.
    for piece in pieces.iter_mut().rev() {
        let (order, row_length) = (piece.order, piece.row_length());
        for row in piece.rows.chunks_exact_mut(row_length) {
            let context = row[1..order - 1].iter().fold(row[0], |state, &word| found.intern(state, word));
            let (word, backoff) = (row[order - 1], f32::from_bits(row[order + 1]));
            let own = if backoff != 0.0 {
                Some(found.intern(context, word))
            } else if order < highest {
                found.ids.get(&key(context, word)).copied()
            } else {
                None
            };
            if let Some(own) = own {
                let state = &mut found.states[own as usize];
                (state.backoff, state.is_listed) = (backoff, true);
            }
            (row[order - 2], row[order + 1]) = (context, own.unwrap_or(NONE));
        }
    }
    found.states
}

/// The arcs that [`find_states`] left in a piece.
pub(super) fn arcs(piece: &Piece) -> impl Iterator<Item = Arc> {
    piece.rows.chunks_exact(piece.row_length()).filter_map(|row| row.last_chunk().copied())
}

struct Found {
    states: Vec<State>,
    ids: QuickMap<u64, u32>,
}

impl Found {
    #[inline]
    fn intern(&mut self, context: u32, word: u32) -> u32 {
        *self.ids.entry(key(context, word)).or_insert_with(|| {
            let order = self.states[context as usize].order + 1;
            self.states.push(State { context, word, backoff: 0.0, order, is_listed: false });
            self.states.len() as u32 - 1
        })
    }
}

fn key(context: u32, word: u32) -> u64 {
    u64::from(context) << 32 | u64::from(word)
}
