//! Reads the lines of an ARPA file into numbers.

use std::f64::consts::LN_10;
use std::ops::Range;

use super::hash::QuickMap;
use super::sections::{Section, is_blank, lines, quoted, sections};
use super::{Flaw, parallel};

/// The bytes that a thread takes at a time.
const PIECE_BYTES: usize = 1 << 20;
/// KenLM's base-10 score for the `<unk>` of a model that lists none.
const MISSING_UNKNOWN: f64 = -100.0;
/// ARPA's base-10 score for what is impossible. Reading `-inf` as this keeps a search's sums and products finite.
const IMPOSSIBLE: f64 = -99.0;
/// A base-10 score beyond this counts as infinite.
const HUGE: f64 = 1e9;
/// IRSTLM's rounding can leave a certain word's base-10 score just above zero.
const ROUNDING: f64 = 0.01;

/// The unigrams. A word's id is its place among them.
#[derive(Default)]
pub(super) struct Vocabulary<'a> {
    pub ids: QuickMap<&'a [u8], u32>,
    pub scores: Vec<f32>,
    pub backoffs: Vec<f32>,
    pub start: u32,
    pub end: u32,
    pub unknown: u32,
}

/// Consecutive n-grams of one order, 2 or more.
pub(super) struct Piece {
    pub order: usize,
    /// Where their lines are.
    pub span: Range<usize>,
    /// For each, its words, then the bits of its score and of its back-off.
    pub rows: Vec<u32>,
}

impl Piece {
    pub fn row_length(&self) -> usize {
        self.order + 2
    }

    pub fn len(&self) -> usize {
        self.rows.len() / self.row_length()
    }
}

/// A file's contents, in natural logarithms. The highest order's back-offs, which nothing can use, are zero.
pub(super) struct Arpa<'a> {
    pub order: usize,
    pub ngrams: usize,
    pub vocabulary: Vocabulary<'a>,
    /// In the file's order.
    pub pieces: Vec<Piece>,
}

pub(super) fn parse(text: &[u8]) -> Result<Arpa<'_>, Flaw> {
    let sections = sections(text)?;
    let highest = sections.len();
    let vocabulary = read_vocabulary(text, &sections[0], highest)?;

    let jobs = (1..)
        .zip(&sections)
        .skip(1)
        .flat_map(|(order, section)| whole_lines(text, section.span.clone()).map(move |span| (order, span)));
    let pieces = parallel::map(jobs, |(order, span)| read_piece(text, span, order, highest, &vocabulary));
    let pieces: Vec<Piece> =
        pieces.into_iter().collect::<Result<_, _>>().map_err(|(offset, problem)| Flaw::at(text, offset, problem))?;
    for (order, section) in (1..).zip(&sections).skip(1) {
        check_count(text, section, order, pieces.iter().filter(|piece| piece.order == order).map(Piece::len).sum())?;
    }
    Ok(Arpa { order: highest, ngrams: sections.iter().map(|section| section.count).sum(), vocabulary, pieces })
}

fn check_count(text: &[u8], section: &Section, order: usize, found: usize) -> Result<(), Flaw> {
    if found == section.count {
        return Ok(());
    }
    let problem = format!("the {order}-grams that end here number {found}, but the header says {}", section.count);
    Err(Flaw::at(text, section.span.end, problem))
}

/// Cuts `span` into pieces at the ends of lines.
fn whole_lines(text: &[u8], mut span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let least = span.end.min(span.start + PIECE_BYTES);
        let end = memchr::memchr(b'\n', &text[least..span.end]).map_or(span.end, |more| least + more);
        (!span.is_empty()).then(|| std::mem::replace(&mut span.start, end)..end)
    })
}

fn read_vocabulary<'a>(text: &'a [u8], section: &Section, highest: usize) -> Result<Vocabulary<'a>, Flaw> {
    let mut vocabulary = Vocabulary::default();
    for (offset, line) in lines(text, section.span.clone()) {
        let add = |word| match vocabulary.ids.insert(word, vocabulary.scores.len() as u32) {
            None => Ok(()),
            Some(_) => Err(format!("the 1-gram {} is listed twice", quoted(word))),
        };
        let (score, backoff) = read_line(line, 1, highest, add).map_err(|problem| Flaw::at(text, offset, problem))?;
        vocabulary.scores.push(score);
        vocabulary.backoffs.push(backoff);
    }
    check_count(text, section, 1, vocabulary.scores.len())?;

    let id = |word: &str| vocabulary.ids.get(word.as_bytes()).copied();
    let marker = |word| {
        let problem = || format!("the 1-grams that end here lack {word}, which scoring a sentence needs");
        id(word).ok_or_else(|| Flaw::at(text, section.span.end, problem()))
    };
    let (start, end, unknown) = (marker("<s>")?, marker("</s>")?, id("<unk>").or(id("<UNK>")));
    let unknown = unknown.unwrap_or_else(|| {
        vocabulary.scores.push((MISSING_UNKNOWN * LN_10) as f32);
        vocabulary.backoffs.push(0.0);
        vocabulary.scores.len() as u32 - 1
    });
    for spelling in [b"<unk>", b"<UNK>"] {
        vocabulary.ids.entry(spelling).or_insert(unknown);
    }
    Ok(Vocabulary { start, end, unknown, ..vocabulary })
}

/// An error is an offset and a problem, since only the first one's line is worth counting.
fn read_piece(
    text: &[u8],
    span: Range<usize>,
    order: usize,
    highest: usize,
    vocabulary: &Vocabulary,
) -> Result<Piece, (usize, String)> {
    let mut rows = Vec::new();
    for (offset, line) in lines(text, span.clone()) {
        let add = |word| {
            let id = vocabulary.ids.get(word).ok_or_else(|| format!("{} is not among the 1-grams", quoted(word)))?;
            rows.push(*id);
            Ok(())
        };
        let (score, backoff) = read_line(line, order, highest, add).map_err(|problem| (offset, problem))?;
        rows.extend([score.to_bits(), backoff.to_bits()]);
    }
    rows.shrink_to_fit();
    Ok(Piece { order, span, rows })
}

/// Hands each word of a line to `add`, and returns its score and back-off.
#[inline]
fn read_line<'a>(
    line: &'a [u8],
    order: usize,
    highest: usize,
    mut add: impl FnMut(&'a [u8]) -> Result<(), String>,
) -> Result<(f32, f32), String> {
    let malformed = || format!("expected a score, a {order}-gram and perhaps a back-off, but found {}", quoted(line));
    let mut fields = line.split(|&byte| is_blank(byte)).filter(|field| !field.is_empty());
    let field = fields.next().ok_or_else(malformed)?;
    let score = logarithm(field, "score")?;
    if score > ROUNDING {
        return Err(format!("the score is {}, but a probability's logarithm must be at most 0", quoted(field)));
    }
    for _ in 0..order {
        add(fields.next().ok_or_else(malformed)?)?;
    }
    let backoff = fields.next().map_or(Ok(0.0), |field| logarithm(field, "back-off"))?;
    if fields.next().is_some() {
        return Err(malformed());
    }
    Ok(((score.min(0.0) * LN_10) as f32, if order < highest { (backoff * LN_10) as f32 } else { 0.0 }))
}

#[inline]
fn logarithm(field: &[u8], role: &str) -> Result<f64, String> {
    match short_decimal(field).or_else(|| str::from_utf8(field).ok()?.parse().ok()) {
        Some(value) if value < -HUGE => Ok(IMPOSSIBLE),
        Some(value) if value <= HUGE => Ok(value),
        _ => Err(format!("the {role} is {}, but must be a number, finite or -inf", quoted(field))),
    }
}

/// Reads the usual form of a number quickly. Both sides of the division are exact, so it rounds as `parse` would.
#[inline]
fn short_decimal(field: &[u8]) -> Option<f64> {
    const POWERS_OF_TEN: [f64; 12] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11];
    let (sign, unsigned) = field.strip_prefix(b"-").map_or((1.0, field), |rest| (-1.0, rest));
    let [units @ b'0'..=b'9', b'.', decimals @ ..] = unsigned else { return None };
    let scale = POWERS_OF_TEN.get(decimals.len())?;
    let append = |digits: i64, byte: &u8| byte.is_ascii_digit().then(|| 10 * digits + i64::from(byte - b'0'));
    Some(sign * decimals.iter().try_fold(i64::from(units - b'0'), append)? as f64 / scale)
}
