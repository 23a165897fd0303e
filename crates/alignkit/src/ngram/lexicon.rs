//! Builds the trie of a vocabulary's spellings.

use super::arpa::Vocabulary;
use super::lookup::{Case, NONE};
use super::trie::DoubleArray;

const MARKERS: [&[u8]; 4] = [b"<s>", b"</s>", b"<unk>", b"<UNK>"];

/// The lexicon's cells, and the case of its letters.
pub(super) fn lexicon(vocabulary: &Vocabulary) -> (Vec<[u32; 4]>, Case) {
    let entries = vocabulary.words.iter().copied().zip(0u32..);
    let mut entries: Vec<_> = entries.filter(|(word, _)| !MARKERS.contains(word)).collect();
    entries.sort_unstable();
    let (words, ids): (Vec<_>, Vec<_>) = entries.into_iter().unzip();

    let DoubleArray { base, check, ends } = DoubleArray::new(&words);
    let cell = |(base, check)| [base, check, NONE, f32::MIN.to_bits()];
    let mut cells: Vec<_> = base.into_iter().zip(check).map(cell).collect();
    for (mut node, id) in ends.into_iter().zip(ids) {
        let score = vocabulary.scores[id as usize];
        cells[node as usize][2] = id;
        while let Some([_, parent, _, best]) = cells.get_mut(node as usize)
            && f32::from_bits(*best) < score
        {
            (*best, node) = (score.to_bits(), *parent);
        }
    }
    (cells, case(&words))
}

fn case(words: &[&[u8]]) -> Case {
    let letters = || words.iter().flat_map(|word| word.utf8_chunks()).flat_map(|chunk| chunk.valid().chars());
    // A letter such as ª has no other case to be folded from, so it says nothing.
    let has_lower = letters().any(|letter| letter.is_lowercase() && letter.to_uppercase().ne([letter]));
    let has_upper = letters().any(|letter| letter.is_uppercase() && letter.to_lowercase().ne([letter]));
    match (has_lower, has_upper) {
        (true, false) => Case::Lower,
        (false, true) => Case::Upper,
        _ => Case::Mixed,
    }
}
