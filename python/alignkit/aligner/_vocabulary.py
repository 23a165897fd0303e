"""A model's classes, and how a word is spelled in them."""

import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from anyascii import anyascii

from alignkit.aligner._spoken import spoken_forms

_APOSTROPHES = str.maketrans(dict.fromkeys("\u2019\u2018\u02bc\u00b4`", "'"))
# What marks a piece as beginning or continuing a word.
_PIECE_MARKS = "\u2581\u0120#"
# Punctuation that is read out.
_SPOKEN_PUNCTUATION = "%&@#"


@dataclass(frozen=True)
class Reading:
    """A word's classes. None at all stand for a wildcard, which matches any speech."""

    classes: tuple[int, ...]
    is_guess: bool


WILDCARD = Reading((), True)


def _is_silent(character: str) -> bool:
    is_punctuation = unicodedata.category(character)[0] in "PZC" or character in "<>|^~"
    return is_punctuation and character not in _SPOKEN_PUNCTUATION


class Vocabulary:
    """Args:
    names: The text of each class that has one.
    special: Classes that no text may map to, as none does to the blank.
    to_pieces: A word's classes. Without it, the classes are characters.
    """

    def __init__(
        self,
        names: Mapping[int, str],
        blank: int,
        special: Collection[int],
        delimiter: int | None,
        to_pieces: Callable[[str], Sequence[int]] | None,
    ) -> None:
        self.names, self.blank, self.delimiter, self._to_pieces = names, blank, delimiter, to_pieces
        self._ordinary = {index: name for index, name in names.items() if index not in (*special, blank, delimiter)}
        self._classes = {name: index for index, name in self._ordinary.items()}
        self._alphabet = {each for name in self._classes for each in name if each == "'" or not _is_silent(each)}
        # What a model may emit between words.
        self.pauses = [blank, *([] if delimiter is None else [delimiter])]
        self.pauses += [
            index
            for index, name in self._ordinary.items()
            if name != "'" and all(map(_is_silent, name.strip(_PIECE_MARKS)))
        ]

    def _in_alphabet(self, text: str) -> str | None:
        return next(
            (each for each in (text, text.lower(), text.upper(), text.casefold()) if self._alphabet.issuperset(each)),
            None,
        )

    def _character(self, character: str) -> tuple[str | None, bool]:
        """In the alphabet, with a space for a break in the word; and whether that is a guess."""
        decomposed = unicodedata.normalize("NFKD", character)
        if character != "'" and _is_silent(character):
            return "" if unicodedata.category(character)[0] == "C" else " ", False
        unmarked = "".join(each for each in decomposed if unicodedata.category(each)[0] != "M" and each != "'")
        for each in (character, decomposed, unmarked):
            if (known := self._in_alphabet(each)) is not None:
                return known, False
        return self._in_alphabet(
            "".join(filter(str.isalpha, anyascii(character)))
        ) if character.isalpha() else None, True

    def _spell(self, text: str, is_guess: bool) -> Reading | None:
        """None if the classes cannot spell it."""
        characters = [self._character(each) for each in text]
        if any(known is None for known, _ in characters):
            return None
        classes: list[int] = []
        # Apostrophes at a word's ends are quotation marks, or else have no sound.
        for part in filter(None, (each.strip("'") for each in "".join(known or "" for known, _ in characters).split())):
            classes += (
                self._to_pieces(part) if self._to_pieces else [self._classes.get(each, self.blank) for each in part]
            )
        is_spelled = all(each in self._ordinary for each in classes)
        return Reading(tuple(classes), is_guess or any(guess for _, guess in characters)) if is_spelled else None

    def readings(self, word: str, language: str) -> list[Reading]:
        """The likeliest first, which is the wildcard unless the word can be spelled as typed. Punctuation has none."""
        word = unicodedata.normalize("NFC", word).translate(_APOSTROPHES)
        typed = self._spell(word, False)
        if typed == Reading((), False):
            return []
        others = [self._spell(word.lower(), False), *(self._spell(each, True) for each in spoken_forms(word, language))]
        spelled = [each for each in dict.fromkeys([typed, *others]) if each and each.classes]
        return spelled if typed and not typed.is_guess else [WILDCARD, *spelled]
