"""The ways in which numbers, symbols and abbreviations may be read out. The audio chooses among them."""

import math
import re
from collections.abc import Iterable
from itertools import islice, pairwise, product

from num2words import CONVERTER_CLASSES, num2words

from alignkit.aligner._errors import AlignError

_MOST_FORMS = 16
_MOST_DIGITS = 15
# A word with more numbers than this is matched by a wildcard.
_MOST_NUMBERS = 64
# num2words never returns from some numbers of this size or more, which are therefore read digit by digit.
_ENDLESS_FROM = {"am": 10**6}
_NUMBER = re.compile(
    r"([$£€]?)(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(\d+))?((?:st|nd|rd|th|'?s)(?![^\W\d_]))?|([&%+=@°#])", re.IGNORECASE
)
_ROMAN = re.compile(r"(?=[IVXLC]{2})C{0,3}(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})")
# From the first letter or digit to the last.
_INNER = re.compile(r"\w(.*\w)?")
_NUMERALS = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_CURRENCIES = {"$": ("dollar", "cents"), "£": ("pound", "pence"), "€": ("euro", "cents")}
_SYMBOLS = {"&": "and", "%": "percent", "+": "plus", "=": "equals", "@": "at", "°": "degrees", "#": "number"}
_ABBREVIATIONS = {
    "mr": ["mister"],
    "mrs": ["missus"],
    "dr": ["doctor", "drive"],
    "st": ["saint", "street"],
    "prof": ["professor"],
    "etc": ["et cetera"],
    "vs": ["versus"],
}


def check_language(language: str) -> None:
    if language not in CONVERTER_CLASSES:
        raise AlignError(f"language is {language!r}, but must be one of {', '.join(sorted(CONVERTER_CLASSES))}")


def _unique(forms: Iterable[str]) -> list[str]:
    return list(islice(dict.fromkeys(forms), _MOST_FORMS))


def _in_words(number: int, language: str, kind: str = "cardinal") -> list[str]:
    if number >= _ENDLESS_FROM.get(language, math.inf):
        return []
    try:
        words: str = num2words(number, lang=language, to=kind)
    except Exception:  # Each language fails in its own way on what it cannot say.
        return []
    return _unique([words.replace(" and ", " "), words])


def _digit_by_digit(digits: str, language: str) -> list[str]:
    spoken = " ".join(word for digit in digits for word in _in_words(int(digit), language)[:1])
    return _unique([spoken, spoken.replace("zero", "oh")])


def _whole_number(digits: str, language: str) -> list[str]:
    if len(digits) > _MOST_DIGITS:
        return _digit_by_digit(digits, language)
    years = _in_words(int(digits), language, "year") if len(digits) == 4 else []
    return _unique([*years, *_in_words(int(digits), language), *_digit_by_digit(digits, language)])


def _number(match: re.Match[str], language: str) -> list[str]:
    currency, digits, fraction, suffix, symbol = match.groups("")
    is_english, digits = language.startswith("en"), digits.replace(",", "")
    if symbol:
        return [_SYMBOLS[symbol] if is_english else symbol]
    wholes = _whole_number(digits, language)
    if suffix.lower().endswith("s"):
        return [each.removesuffix("y") + "ies" if each.endswith("y") else each + "s" for each in wholes]
    if suffix and len(digits) <= _MOST_DIGITS:
        return _in_words(int(digits), language, "ordinal")
    parts = _whole_number(fraction, language) if fraction else [""]
    if not is_english:
        return [f"{whole} {part}" for whole, part in product(wholes, parts)]
    decimals = [f"point {each}" for each in _digit_by_digit(fraction, language)] if fraction else []
    forms = [f"{whole} {part}" for whole, part in product(wholes, decimals + parts[:1])]
    if currency:
        unit, cents = _CURRENCIES[currency]
        amounts = [f"{whole} {unit}{'' if digits == '1' else 's'}" for whole in wholes[:2]]
        changes = [f"and {parts[0]} {cents}", f"{parts[0]} {cents}", parts[0]] if fraction.strip("0") else [""]
        return [" ".join(pair) for pair in product(amounts, changes)] + forms
    return forms


def spoken_forms(word: str, language: str) -> list[str]:
    """`word` with its numbers and symbols in words, or what it may stand for. Empty for an ordinary word."""
    bare = inner[0] if (inner := _INNER.search(word)) else ""
    if _ROMAN.fullmatch(bare):
        values = [*(_NUMERALS[each] for each in bare), 0]
        number = sum(-value if value < following else value for value, following in pairwise(values))
        ordinals = _in_words(number, language, "ordinal")
        return _in_words(number, language) + ordinals + [f"the {each}" for each in ordinals]
    choices, end, matches = [], 0, list(_NUMBER.finditer(word))
    if len(matches) > _MOST_NUMBERS:
        return []
    for match in matches:
        choices += [[word[end : match.start()]], _number(match, language)]
        end = match.end()
    if not choices:
        return _ABBREVIATIONS.get(bare.lower(), []) if language.startswith("en") else []
    return _unique(" ".join(parts) for parts in islice(product(*choices, [word[end:]]), 4 * _MOST_FORMS))
