"""The best path through a stretch of words, with what a CTC lattice cannot say.

A word may take any of its readings or be left out, and entering untranscribed speech has a cost, so that it stays in
one piece and no word is matched in the middle of it.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from alignkit.aligner._scores import INSIDE, PAUSE, UNTRANSCRIBED, WILDCARD_PAUSE, WILDCARD_SPEECH, Placement, Scores
from alignkit.aligner._vocabulary import Reading

# In nats: for entering untranscribed speech, for leaving out a run of words, and for each of their tokens.
_UNTRANSCRIBED_ENTRY, _SKIP_ENTRY, _SKIPPED_TOKEN = 10.0, 10.0, 2.0
_GUESS = 1.0
# Frames times states: 400 MB.
_MOST_CELLS = 10**8


class _State(NamedTuple):
    """It follows itself, and two other cells of the frame before. A token's state also has its word and reading."""

    column: int
    previous: int
    other: int
    entry_cost: float = 0.0
    token_of: tuple[int, Reading] | None = None


class _Graph:
    """A frame's cells are: for each boundary between words, the best score of being ready for the next word; one that
    is never reached; and the states."""

    def __init__(self, scores: Scores, words: Sequence[Sequence[Reading]]) -> None:
        self.nowhere, self.first_state = len(words) + 1, len(words) + 2
        self.states: list[_State] = []
        # The cells that make a path ready at each boundary.
        exits = [
            [self._add(PAUSE, boundary), self._add(UNTRANSCRIBED, boundary, cost=_UNTRANSCRIBED_ENTRY)]
            for boundary in range(len(words) + 1)
        ]
        for word, readings in enumerate(words):
            exits[word + 1] += [self._add_reading(scores, word, reading) for reading in readings]
        width = max(map(len, exits))
        self.exits = numpy.array([each + [self.nowhere] * (width - len(each)) for each in exits]).T.copy()
        self.skip_costs = _SKIPPED_TOKEN * numpy.cumsum(
            [0, *(max(len(each[0].classes), 1) for each in words)], dtype=numpy.float32
        )

    @staticmethod
    def state_count(words: Sequence[Sequence[Reading]]) -> int:
        in_readings = (2 * len(each.classes) - 1 if each.classes else 2 for readings in words for each in readings)
        return 2 * (len(words) + 1) + sum(in_readings)

    def _add(
        self,
        column: int,
        previous: int,
        other: int | None = None,
        cost: float = 0.0,
        token_of: tuple[int, Reading] | None = None,
    ) -> int:
        self.states.append(_State(column, previous, self.nowhere if other is None else other, cost, token_of))
        return self.first_state + len(self.states) - 1

    def _add_reading(self, scores: Scores, word: int, reading: Reading) -> int:
        """Returns its last token's cell."""
        columns, cost = scores.columns_of(reading), _GUESS * reading.is_guess
        if not reading.classes:
            last = self._add(WILDCARD_SPEECH, word, self.first_state + len(self.states) + 1, cost, (word, reading))
            self._add(WILDCARD_PAUSE, last)
            return last
        last = self._add(columns[0], word, None, cost, (word, reading))
        for before, column in pairwise(columns):
            last = self._add(column, self._add(INSIDE, last), None if column == before else last, 0.0, (word, reading))
        return last

    def sweep(self, table: NDArray[numpy.float32]) -> NDArray[numpy.float32]:
        """The cells before the first frame and after each."""
        columns, previous, other, costs = (numpy.array(each) for each in list(zip(*self.states, strict=True))[:4])
        costs = costs.astype(numpy.float32)
        cells = numpy.full((len(table) + 1, self.first_state + len(self.states)), -numpy.inf, numpy.float32)
        cells[0, self.exits[0, 0]] = 0
        for t, row in enumerate(cells):
            arrived = row[self.exits].max(0)
            skipping = numpy.maximum.accumulate(arrived + self.skip_costs) - self.skip_costs - _SKIP_ENTRY
            row[: self.nowhere] = numpy.maximum(arrived, skipping)
            if t < len(table):
                best = numpy.maximum(numpy.maximum(row[previous] - costs, row[other]), row[self.first_state :])
                numpy.add(best, table[t, columns], out=cells[t + 1, self.first_state :])
        return cells

    def trace(self, cells: NDArray[numpy.float32]) -> list[int]:
        """Each frame's state."""
        path, cell = [], self.nowhere - 1
        for t in range(len(cells) - 1, 0, -1):
            if cell < self.nowhere:
                arrivals = cells[t][self.exits[:, : cell + 1]] + self.skip_costs[: cell + 1]
                arrivals[:, :cell] -= _SKIP_ENTRY
                cell = int(self.exits[:, : cell + 1].flat[arrivals.argmax()])
            path.append(cell - self.first_state)
            state, row = self.states[path[-1]], cells[t - 1]
            choices = [
                (row[cell], cell),
                (row[state.previous] - state.entry_cost, state.previous),
                (row[state.other], state.other),
            ]
            cell = max(choices)[1]
        return path[::-1]


def search(scores: Scores, words: Sequence[Sequence[Reading]], frames: range) -> list[Placement] | None:
    """None if the stretch is too large."""
    if len(frames) * _Graph.state_count(words) > _MOST_CELLS:
        return None
    graph = _Graph(scores, words)
    placements, first = [Placement() for _ in words], frames.start
    for state, run in groupby(graph.trace(graph.sweep(scores.table[frames.start : frames.stop]))):
        end = first + len(list(run))
        if token_of := graph.states[state].token_of:
            placement = placements[token_of[0]]
            placement.reading = token_of[1]
            is_more_of_wildcard = placement.spans and not placement.reading.classes
            placement.spans.append((placement.spans.pop()[0] if is_more_of_wildcard else first, end))
        first = end
    return placements
