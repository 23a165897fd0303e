"""Decoders and scorers by their definitions, on problems that are small enough to enumerate."""

import itertools
import math
import random
import re
from collections import defaultdict

from support import INF

EXACT = {"beam_threshold": INF, "token_threshold": -INF}


def all_sequences(log_probs, blank=0):
    """Each token sequence's log-probability, from every path through `[T, V]`."""
    rows, sums = log_probs.tolist(), defaultdict(float)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(rows)):
        tokens = tuple(token for token, _ in itertools.groupby(path) if token != blank)
        sums[tokens] += math.exp(sum(row[token] for row, token in zip(rows, path, strict=True)))
    return {tokens: math.log(total) for tokens, total in sums.items() if total > 0}


def listed(found, item=0):
    """The hypotheses that exist, as (tokens, score, acoustic score)."""
    rows = zip(
        *(each[item].tolist() for each in (found.tokens, found.lengths, found.score, found.acoustic_score)), strict=True
    )
    return [(tuple(tokens[:length]), score, acoustic) for tokens, length, score, acoustic in rows if score > -INF]


class Ngrams:
    """A random back-off model, some of whose n-grams lack their shorter forms."""

    def __init__(self, words, order, seed=0, has_unknown=True):
        draw, self.order = random.Random(seed), order
        self.words = [*words, *["<unk>"] * has_unknown]
        grams = [(word,) for word in [*self.words, "<s>", "</s>"]]
        for length in range(2, order + 1):
            inner = itertools.product(["<s>", *self.words], *[self.words] * (length - 2), [*self.words, "</s>"])
            grams += [each for each in inner if draw.random() < 0.4]
        self.table = {each: (-round(draw.uniform(0.1, 3), 3), -round(draw.random(), 3)) for each in grams}

    def write(self, path):
        sections = [[each for each in self.table if len(each) == length + 1] for length in range(self.order)]
        lines = ["\\data\\", *(f"ngram {length}={len(grams)}" for length, grams in enumerate(sections, 1))]
        for length, grams in enumerate(sections, 1):
            lines.append(f"\n\\{length}-grams:")
            for each in grams:
                score, backoff = self.table[each]
                lines.append(f"{score}\t{' '.join(each)}" + f"\t{backoff}" * (length < self.order))
        path.write_text("\n".join([*lines, "\n\\end\\\n"]), encoding="utf-8")
        return path

    def _log10(self, gram):
        if gram in self.table or len(gram) == 1:
            return self.table.get(gram, (-100, 0))[0]
        return self.table.get(gram[:-1], (0, 0))[1] + self._log10(gram[1:])

    def score(self, words, lm_weight=0.5, word_bonus=1.5, unknown_penalty=10.0):
        known = ["<s>", *(word if word in self.words else "<unk>" for word in words), "</s>"]
        log10 = sum(self._log10(tuple(known[max(end - self.order, 0) : end])) for end in range(2, len(known) + 1))
        return lm_weight * log10 * math.log(10) + word_bonus * len(words) - unknown_penalty * known.count("<unk>")


def words_of(tokens, pieces):
    return re.sub("[|▁]", " ", "".join(re.sub(r"^<.+>$", "", pieces[token]) for token in tokens)).split()


def phrase_rewards(words, phrases):
    """`phrases` maps each text to its weight."""
    words = [word.lower() for word in words]
    return sum(
        weight * len(phrase.replace(" ", ""))
        for phrase, weight in phrases.items()
        for start in range(len(words))
        if words[start : start + len(phrase.split())] == phrase.lower().split()
    )
