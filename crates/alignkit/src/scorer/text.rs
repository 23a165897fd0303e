//! How pieces and phrases are read.

use unicode_normalization::UnicodeNormalization;

use crate::ngram::lookup::Case;

/// The byte that stands for the end of a word.
pub(crate) const SPACE: u8 = b' ';

fn ends_word(character: char) -> bool {
    character.is_whitespace() || matches!(character, '|' | '\u{2581}')
}

/// A model that writes punctuation attaches it to a word, which a phrase must still match. Apostrophes and hyphens
/// belong to their word.
fn is_punctuation(character: char) -> bool {
    ".,;:!?\"()¿¡«»“”„…。、，！？：；،؟।".contains(character)
}

/// What a class adds to a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    /// The blank, or a special token such as `<unk>` or `[PAD]`.
    Nothing,
    /// SentencePiece's `<0xE4>`, which spells characters that have no piece.
    Byte(u8),
    /// With a space for each end of a word.
    Text(String),
}

impl Piece {
    pub fn read(text: &str) -> Self {
        let inside =
            |open, close| text.strip_prefix(open)?.strip_suffix(close).filter(|inner: &&str| !inner.is_empty());
        let digits = inside('<', '>').and_then(|inner| inner.strip_prefix("0x")).filter(|digits| digits.len() == 2);
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) if !byte.is_ascii() => Self::Byte(byte),
            Some(byte) => Self::of_text(&char::from(byte).to_string()),
            None if text.is_empty() || inside('<', '>').or(inside('[', ']')).is_some() => Self::Nothing,
            None => Self::of_text(text),
        }
    }

    pub fn of_text(text: &str) -> Self {
        Self::Text(text.chars().map(|character| if ends_word(character) { ' ' } else { character }).collect())
    }

    /// Its bytes, with `change` applied to any text.
    pub fn bytes(&self, change: impl Fn(&str) -> String) -> Vec<u8> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Byte(byte) => vec![*byte],
            Self::Text(text) => change(text).into_bytes(),
        }
    }
}

/// The UTF-8 bytes that a class with this text adds to a transcript, with a space for each end of a word.
pub fn piece_bytes(text: &str) -> Vec<u8> {
    Piece::read(text).bytes(str::to_owned)
}

/// In the case of a language model's letters. A piece is not a whole word, so no letter's form may depend on its place.
pub(super) fn in_case(case: Case, text: &str) -> String {
    match case {
        Case::Lower => text.chars().flat_map(char::to_lowercase).collect(),
        Case::Upper => text.chars().flat_map(char::to_uppercase).collect(),
        Case::Mixed => text.into(),
    }
}

/// The form in which phrases are matched.
#[derive(Clone, Copy)]
pub(super) struct Folding {
    /// For pieces that never end a word, as in Chinese or Japanese: each character then counts as one.
    pub splits_characters: bool,
    /// Bytes spell composed characters, and cannot be taken apart.
    pub decomposes: bool,
}

impl Folding {
    pub fn apply(self, text: &str) -> String {
        let mut folded = String::new();
        for character in text.nfc() {
            // Going through upper case makes one of ß and ss, and of both Greek sigmas.
            let lower = character.to_uppercase().flat_map(char::to_lowercase);
            match character {
                '’' => folded.push('\''),
                _ if is_punctuation(character) => folded.push(' '),
                _ if self.decomposes => folded.extend(lower.nfd()),
                _ => folded.extend(lower),
            }
            folded.extend(self.splits_characters.then_some(' '));
        }
        folded
    }
}
