//! Splits a line into fields and reads them. A load spends most of its time here.

use std::ops::Range;

use super::hash::QuickMap;
use super::sections::is_blank;

/// A number or a word.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub bytes: &'a [u8],
    /// The 16 bytes of the text from the field's first on, which may run past its end.
    window: u128,
}

/// The fields of the `line` of `text`.
#[inline]
pub(super) fn fields(text: &[u8], mut line: Range<usize>) -> impl Iterator<Item = Field<'_>> {
    const ONES: u128 = u128::MAX / 0xff;
    std::iter::from_fn(move || {
        let start = line.find(|&offset| !is_blank(text[offset]))?;
        let window = window(&text[start..]);
        // This skips to the first space or control character without a branch for each byte.
        let low_bytes = window.wrapping_sub(ONES * (u128::from(b' ') + 1)) & !window & (ONES << 7);
        line.start = start + low_bytes.trailing_zeros() as usize / 8;
        let end = line.find(|&offset| is_blank(text[offset])).unwrap_or(line.end);
        Some(Field { bytes: &text[start..end], window })
    })
}

#[inline]
fn window(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(chunk) => u128::from_le_bytes(*chunk),
        None => bytes.iter().rev().fold(0, |window, &byte| window << 8 | u128::from(byte)),
    }
}

impl Field<'_> {
    #[inline]
    pub fn number(self) -> Option<f64> {
        self.short_decimal().or_else(|| str::from_utf8(self.bytes).ok()?.parse().ok())
    }

    /// Reads the usual form of a number quickly. Both sides of the division are exact, so it rounds as `parse` would.
    #[inline]
    fn short_decimal(self) -> Option<f64> {
        const POWERS_OF_TEN: [f64; 12] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11];
        let (sign, unsigned) = self.bytes.strip_prefix(b"-").map_or((1.0, self.bytes), |rest| (-1.0, rest));
        let [units @ b'0'..=b'9', b'.', decimals @ ..] = unsigned else { return None };
        let scale = POWERS_OF_TEN.get(decimals.len())?;
        let append = |digits: i64, byte: &u8| byte.is_ascii_digit().then(|| 10 * digits + i64::from(byte - b'0'));
        Some(sign * decimals.iter().try_fold(i64::from(units - b'0'), append)? as f64 / scale)
    }

    #[inline]
    fn short_word(self) -> Option<ShortWord> {
        let length = self.bytes.len();
        let packed = (length < 16).then(|| self.window & ((1 << (8 * length)) - 1) | (length as u128) << 120)?;
        Some((packed as u64, (packed >> 64) as u64))
    }
}

/// Up to 15 bytes and their count.
type ShortWord = (u64, u64);

/// Finds a word's id. Short words lie in the table itself, which saves a miss of the cache.
#[derive(Default)]
pub(super) struct WordIds<'a> {
    short: QuickMap<ShortWord, u32>,
    long: QuickMap<&'a [u8], u32>,
}

impl<'a> WordIds<'a> {
    /// Returns the id that the word had before.
    pub fn insert(&mut self, word: Field<'a>, id: u32) -> Option<u32> {
        match word.short_word() {
            Some(short) => self.short.insert(short, id),
            None => self.long.insert(word.bytes, id),
        }
    }

    #[inline]
    pub fn get(&self, word: Field) -> Option<u32> {
        word.short_word().map_or_else(|| self.long.get(word.bytes), |short| self.short.get(&short)).copied()
    }
}

impl<'a> From<&'a str> for Field<'a> {
    fn from(word: &'a str) -> Self {
        Self { bytes: word.as_bytes(), window: window(word.as_bytes()) }
    }
}
