//! Lays out the image of an ARPA file.

use bytemuck::Zeroable;

use super::Flaw;
use super::arpa::{self, Arpa, Piece};
use super::buckets::{self, Clash};
use super::image::{self, Image};
use super::lexicon::lexicon;
use super::lookup::{HEADER_WORDS, Header, MAX_BUCKET, NONE, Ngrams, bucket_of};
use super::sections::{lines, quoted};
use super::states::{Arc, States, arcs, find_states};

pub(super) fn compile(text: &[u8]) -> Result<Image, Flaw> {
    let Arpa { order, ngrams, vocabulary, mut pieces } = arpa::parse(text)?;
    let states = find_states(&vocabulary, &mut pieces, order);
    let (cells, case) = lexicon(&vocabulary);

    let arc_count = pieces.iter().map(Piece::len).sum::<usize>() + states.unlisted.len();
    let bucket_count = arc_count / 2 + 1;
    let mut length = HEADER_WORDS;
    let mut table = |entries: usize, fields: usize| {
        let start = length;
        length = (start + entries * fields).next_multiple_of(4);
        (start / fields) as u32
    };
    let header = Header {
        ngrams: ngrams as u32,
        order: order as u32,
        vocabulary_size: vocabulary.scores.len() as u32,
        start: vocabulary.start,
        end_word: vocabulary.end,
        unknown_word: vocabulary.unknown,
        case: case as u32,
        bucket_count: bucket_count as u32,
        lexicon_cells: cells.len() as u32,
        unigrams: table(vocabulary.scores.len(), 1),
        states: table(states.shorter.len(), 2),
        buckets: table(bucket_count + 1, 1),
        arcs: table(arc_count, 4),
        lexicon: table(cells.len(), 4),
        length: u32::try_from(length).map_err(|_| {
            Flaw::whole(format!("its {ngrams} n-grams need {} bytes, but the limit is 16 GiB: prune it", 4 * length))
        })?,
        ..Header::zeroed()
    };

    let mut memory = image::zeros(4 * length)?;
    let words: &mut [u32] = bytemuck::cast_slice_mut(&mut memory);
    words[..HEADER_WORDS].copy_from_slice(bytemuck::cast_slice(&[header]));
    words[header.unigrams as usize..][..vocabulary.scores.len()]
        .copy_from_slice(bytemuck::cast_slice(&vocabulary.scores));
    entries(words, header.lexicon)[..cells.len()].copy_from_slice(&cells);
    for (entry, (backoff, &shorter)) in
        entries(words, header.states).iter_mut().zip(states.backoffs.iter().zip(&states.shorter))
    {
        *entry = [backoff.to_bits(), shorter];
    }

    let (before, after) = words.split_at_mut(4 * header.arcs as usize);
    let buckets = &mut before[header.buckets as usize..][..bucket_count + 1];
    let table = &mut after.as_chunks_mut().0[..arc_count];
    let all = || pieces.iter().flat_map(arcs).chain(states.unlisted.iter().copied());
    buckets::sort(all, buckets, table).map_err(|clash| match clash {
        Clash::Duplicate(arc) => duplicate(text, &pieces, arc),
        Clash::Overflow => Flaw::whole(format!("over {MAX_BUCKET} of its n-grams share a hash: reorder its 1-grams")),
    })?;
    score_unlisted(words, &header, &states);
    Image::sealed(memory)
}

/// The entries from the start of a table on.
fn entries<const FIELDS: usize>(words: &mut [u32], table: u32) -> &mut [[u32; FIELDS]] {
    &mut words.as_chunks_mut().0[table as usize..]
}

fn duplicate(text: &[u8], pieces: &[Piece], twice: Arc) -> Flaw {
    let rows = pieces.iter().flat_map(|piece| arcs(piece).zip(lines(text, piece.span.clone())));
    let (_, line) = rows.filter(|(arc, _)| arc[..2] == twice[..2]).nth(1).expect("two rows have this arc");
    Flaw::at(text, line.start, format!("the n-gram of {} is listed twice", quoted(&text[line])))
}

/// Gives each context that the file leaves out the score of backing off, which only shorter n-grams have a part in.
fn score_unlisted(words: &mut [u32], header: &Header, states: &States) {
    for &[from, word, ..] in &states.unlisted {
        let model = Ngrams::new(words);
        let shorter_score = match states.shorter[from as usize] {
            NONE => model.unigram(word),
            shorter => model.advance(shorter, word).0,
        };
        let first = words[(header.buckets + bucket_of(from, word, header.bucket_count)) as usize];
        let mut bucket = entries::<4>(words, header.arcs + first).iter_mut();
        let [_, _, score, _] = bucket.find(|arc| arc[..2] == [from, word]).expect("every arc is in its bucket");
        *score = (states.backoffs[from as usize] + shorter_score).to_bits();
    }
}
