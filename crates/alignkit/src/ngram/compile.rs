//! Lays out the image of an ARPA file.

use bytemuck::Zeroable;

use super::arpa::{self, Arpa, Piece};
use super::image::{self, Image};
use super::lexicon::lexicon;
use super::lookup::{HEADER_WORDS, Header, MAX_BUCKET, NONE, Ngrams, bucket_of};
use super::sections::{lines, quoted};
use super::states::{Arc, State, arcs, find_states};
use super::{Flaw, parallel};

/// The arcs that a thread links at a time.
const ARCS_PER_JOB: usize = 1 << 16;

pub(super) fn compile(text: &[u8]) -> Result<Image, Flaw> {
    let Arpa { order, ngrams, vocabulary, mut pieces } = arpa::parse(text)?;
    let states = find_states(&vocabulary, &mut pieces, order);
    let (cells, case) = lexicon(&vocabulary);
    let unlisted = (0..).zip(&states).filter(|(_, state)| !state.is_listed);
    let unlisted: Vec<Arc> = unlisted.map(|(id, state)| [state.context, state.word, 0, id]).collect();

    let arc_count = pieces.iter().map(Piece::len).sum::<usize>() + unlisted.len();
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
        states: table(states.len(), 2),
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
    for (entry, state) in entries(words, header.states).iter_mut().zip(&states) {
        *entry = [state.backoff.to_bits(), if state.order == 2 { state.word } else { NONE }];
    }

    let (before, after) = words.split_at_mut(4 * header.arcs as usize);
    let buckets = &mut before[header.buckets as usize..][..bucket_count + 1];
    let table = &mut after.as_chunks_mut().0[..arc_count];
    let is_word = |state| state < header.vocabulary_size;
    // A bigram backs off to its last word, so it needs no search to be linked.
    let linked =
        |[from, word, score, next]: Arc| [from, word, score, if next == NONE && is_word(from) { word } else { next }];
    sort_into_buckets(|| pieces.iter().flat_map(arcs).chain(unlisted.iter().copied()).map(linked), buckets, table);
    check_buckets(buckets, table).map_err(|twice| match twice {
        Some(arc) => duplicate(text, &pieces, arc),
        None => Flaw::whole(format!("more than {MAX_BUCKET} of its n-grams share a hash: reorder its 1-grams")),
    })?;
    drop(pieces);

    for level in 2..=order {
        link(words, &header, arc_count, &states, level);
    }
    Image::sealed(memory)
}

/// The entries from the start of a table on.
fn entries<const FIELDS: usize>(words: &mut [u32], table: u32) -> &mut [[u32; FIELDS]] {
    &mut words.as_chunks_mut().0[table as usize..]
}

/// A counting sort. `buckets` must start as zeros.
fn sort_into_buckets<I: Iterator<Item = Arc>>(all: impl Fn() -> I, buckets: &mut [u32], table: &mut [Arc]) {
    let bucket_count = buckets.len() as u32 - 1;
    let bucket = |[from, word, ..]: Arc| bucket_of(from, word, bucket_count) as usize;
    all().for_each(|arc| buckets[bucket(arc)] += 1);
    let mut end = 0;
    for size in &mut *buckets {
        end += *size;
        *size = end;
    }
    all().for_each(|arc| {
        let first = &mut buckets[bucket(arc)];
        *first -= 1;
        table[*first as usize] = arc;
    });
}

/// Fails with an arc that is there twice, or with none if a bucket holds more than a look-up reads.
fn check_buckets(buckets: &[u32], table: &[Arc]) -> Result<(), Option<Arc>> {
    for bounds in buckets.windows(2) {
        let bucket = &table[bounds[0] as usize..bounds[1] as usize];
        for (place, arc) in bucket.iter().enumerate().skip(1) {
            if bucket[..place].iter().any(|other| other[..2] == arc[..2]) {
                return Err(Some(*arc));
            } else if place == MAX_BUCKET as usize {
                return Err(None);
            }
        }
    }
    Ok(())
}

fn duplicate(text: &[u8], pieces: &[Piece], twice: Arc) -> Flaw {
    let rows = pieces.iter().flat_map(|piece| arcs(piece).zip(lines(text, piece.span.clone())));
    let (_, (offset, line)) = rows.filter(|(arc, _)| arc[..2] == twice[..2]).nth(1).expect("two rows have this arc");
    Flaw::at(text, offset, format!("the n-gram of {} is listed twice", quoted(line)))
}

/// Completes the arcs and states of n-grams of `level` words by look-ups among the shorter ones, which are complete.
fn link(words: &mut [u32], header: &Header, arc_count: usize, states: &[State], level: usize) {
    let model = Ngrams::new(words);
    let table: &[Arc] = &words.as_chunks().0[header.arcs as usize..][..arc_count];
    let shorter_states: &[[u32; 2]] = &words.as_chunks().0[header.states as usize..];
    let found = parallel::map((0..arc_count).step_by(ARCS_PER_JOB), |first| {
        let link = |(index, &[from, word, _, next]): (usize, &Arc)| {
            let context = &states[from as usize];
            if usize::from(context.order) + 1 != level {
                return None;
            }
            let (score, shorter) = match shorter_states[from as usize] {
                [_, NONE] if next == word || states[next as usize].is_listed => return None,
                [_, NONE] => (model.unigram(word), word),
                [_, shorter] => model.advance(shorter, word),
            };
            Some((index as u32, context.backoff + score, shorter))
        };
        (first..).zip(&table[first..]).take(ARCS_PER_JOB).filter_map(link).collect::<Vec<_>>()
    });
    for (index, backed_off, shorter) in found.into_iter().flatten() {
        let [_, _, score, next] = &mut entries(words, header.arcs)[index as usize];
        if *next == NONE {
            *next = shorter;
        } else {
            let own = *next as usize;
            if !states[own].is_listed {
                *score = backed_off.to_bits();
            }
            entries::<2>(words, header.states)[own][1] = shorter;
        }
    }
}
