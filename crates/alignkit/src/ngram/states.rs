//! Chooses the n-grams that need a state, and turns every n-gram into an arc.

use super::arpa::{Piece, Vocabulary};
use super::hash::QuickMap;
use super::lookup::NONE;
use super::parallel;

/// The fields of an arc: the state of its context, its last word, its score and its next state.
pub(super) type Arc = [u32; 4];

/// The states of a model.
pub(super) struct States {
    pub backoffs: Vec<f32>,
    /// The state of each one's longest proper suffix that has one, or [`NONE`] for a word.
    pub shorter: Vec<u32>,
    /// The arcs into the states that the file has no line for, shortest first. Their scores are yet to be found.
    pub unlisted: Vec<Arc>,
}

/// Finds the states, and overwrites the end of each row with its arc.
pub(super) fn find_states(vocabulary: &Vocabulary, pieces: &mut [Piece], highest: usize) -> States {
    let word = |(word, &backoff)| Node { context: NONE, word, backoff, order: 1, is_listed: true };
    let mut tree = Tree { nodes: (0..).zip(&vocabulary.backoffs).map(word).collect(), children: QuickMap::default() };
    for piece in &mut *pieces {
        tree.add(piece);
    }

    let mut by_order: Vec<usize> = (vocabulary.backoffs.len()..tree.nodes.len()).collect();
    by_order.sort_by_key(|&state| tree.nodes[state].order);
    let mut shorter = vec![NONE; tree.nodes.len()];
    for &state in &by_order {
        let Node { context, word, .. } = tree.nodes[state];
        shorter[state] = tree.longest(&shorter, shorter[context as usize], word);
    }

    let met = parallel::map(pieces, |piece| {
        let (order, mut met) = (piece.order, Vec::new());
        for [context, word, _, next] in piece.rows.chunks_exact_mut(order + 2).filter_map(<[u32]>::last_chunk_mut) {
            if *next == NONE {
                let own = if order < highest { tree.child(*context, *word) } else { None };
                met.extend(own);
                *next = own.unwrap_or_else(|| tree.longest(&shorter, shorter[*context as usize], *word));
            }
        }
        met
    });
    met.into_iter().flatten().for_each(|state| tree.nodes[state as usize].is_listed = true);

    let arc = |state: usize| {
        let Node { context, word, is_listed, .. } = tree.nodes[state];
        (!is_listed).then_some([context, word, 0, state as u32])
    };
    let unlisted = by_order.into_iter().filter_map(arc).collect();
    States { backoffs: tree.nodes.iter().map(|node| node.backoff).collect(), shorter, unlisted }
}

/// The arcs that [`find_states`] left in a piece.
pub(super) fn arcs(piece: &Piece) -> impl Iterator<Item = Arc> {
    piece.rows.chunks_exact(piece.order + 2).filter_map(|row| row.last_chunk().copied())
}

/// A state, as the child of the state of all its words but the last.
struct Node {
    context: u32,
    word: u32,
    backoff: f32,
    order: u8,
    /// Whether its line has been met.
    is_listed: bool,
}

struct Tree {
    nodes: Vec<Node>,
    children: QuickMap<(u32, u32), u32>,
}

impl Tree {
    /// Adds the contexts of a piece's n-grams, and those of its n-grams that have a back-off.
    ///
    /// Each row then ends with its arc, except that the others' next state is [`NONE`].
    fn add(&mut self, piece: &mut Piece) {
        let order = piece.order;
        for row in piece.rows.chunks_exact_mut(order + 2) {
            let context = row[1..order - 1].iter().fold(row[0], |state, &word| self.intern(state, word));
            let (backoff, mut next) = (f32::from_bits(row[order + 1]), NONE);
            if backoff != 0.0 {
                next = self.intern(context, row[order - 1]);
                let node = &mut self.nodes[next as usize];
                (node.backoff, node.is_listed) = (backoff, true);
            }
            (row[order - 2], row[order + 1]) = (context, next);
        }
    }

    #[inline]
    fn intern(&mut self, context: u32, word: u32) -> u32 {
        *self.children.entry((context, word)).or_insert_with(|| {
            let order = self.nodes[context as usize].order + 1;
            self.nodes.push(Node { context, word, backoff: 0.0, order, is_listed: false });
            self.nodes.len() as u32 - 1
        })
    }

    #[inline]
    fn child(&self, context: u32, word: u32) -> Option<u32> {
        self.children.get(&(context, word)).copied()
    }

    /// The longest state among the suffixes of `context` followed by `word`.
    #[inline]
    fn longest(&self, shorter: &[u32], mut context: u32, word: u32) -> u32 {
        while context != NONE {
            match self.child(context, word) {
                Some(state) => return state,
                None => context = shorter[context as usize],
            }
        }
        word
    }
}
