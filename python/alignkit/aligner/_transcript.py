"""A transcript's words, lines and sentences. A word is whatever stands between white space."""

import re
from dataclasses import dataclass
from itertools import pairwise

from alignkit.aligner._errors import AlignError

# Unicode normalisation is quadratic in a run of accents. Scripts without spaces make a whole paragraph one word.
_LONGEST_WORD = 30_000
_CLOSERS = "\"')]}_*\u2019\u201d\u00bb\u300d\u300f"
_STOPS = tuple(".!?\u2026\u3002\uff01\uff1f\u061f\u0964")
_ABBREVIATION = re.compile(
    r"\W*(Mrs?|Ms|Messrs|Dr|Prof|Rev|Hon|St|Mt|Capt|Col|Gen|Lt|Sgt|vs|viz|cf|(\w\.)+\w)\.", re.IGNORECASE
)
_INITIAL = re.compile(r"\W*[A-HJ-Z]\.")
# These end a sentence only if a capital follows.
_WEAK_STOP = re.compile(r".*(\.\.|\u2026)|\W*(etc|inc|ltd|co|jr|sr|no|vol|ch|fig|pp?)\.", re.IGNORECASE)


def _ends_sentence(word: str, following: str) -> bool:
    bare = word.rstrip(_CLOSERS)
    if not bare.endswith(_STOPS) or _ABBREVIATION.fullmatch(bare) or _INITIAL.fullmatch(bare):
        return False
    is_weak = _WEAK_STOP.fullmatch(bare) or (bare != word and not bare.endswith("."))
    first = next((each for each in following if each.isalnum()), "")
    return not (is_weak and (first.islower() or first.isdigit()))


@dataclass(frozen=True)
class Transcript:
    """Lines and sentences are ranges of the words. Blank lines have none, and are left out."""

    words: list[str]
    lines: list[range]
    line_texts: list[str]
    sentences: list[range]

    @staticmethod
    def parse(text: str, name: str) -> "Transcript":
        words: list[str] = []
        lines, line_texts, breaks = [], [], {0}
        for line in text.splitlines():
            if own := line.split():
                lines.append(range(len(words), len(words) + len(own)))
                line_texts.append(line.strip())
                words += own
            else:
                # Books come hard-wrapped, so only a blank line ends a sentence by itself.
                breaks.add(len(words))
        if not words:
            raise AlignError(f"{name} is empty")
        if len(longest := max(words, key=len)) > _LONGEST_WORD:
            raise AlignError(
                f"{name} has a word of {len(longest):,} characters, {longest[:20]!r}..., but the limit is "
                f"{_LONGEST_WORD:,}"
            )
        breaks |= {index for index, pair in enumerate(pairwise(words), 1) if _ends_sentence(*pair)}
        return Transcript(words, lines, line_texts, [range(*pair) for pair in pairwise(sorted({*breaks, len(words)}))])
