"""Predicts the end of a line from its length so far, which no model of words can see.

In wrapped prose, one token in ten is a line end that the words themselves do not explain.
"""

import numba
import numpy as np

from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Floats, Ids, Probs
from foreword.workers.compiling import CACHE

WIDEST = 256
"""Longer lines count as this long."""
SIGNALS = 2
"""The odds of a line end at this column, and at this distance from the margin."""
_RECENT = 3
"""Lines whose longest stands for the stream's margin."""
_COLUMN, _AFTER_WORD, _LENGTHS = range(3)
_MEMORY = 0.99
SURE = 0.999


def start() -> Ids:
    """Return a new stream's column, whether a word came last, and its last lines' lengths."""
    return np.zeros(_LENGTHS + _RECENT, np.int32)


def new_tallies() -> Floats:
    """Return the fading counts of line ends and of all tokens, by column and by gap to a margin."""
    return np.zeros((SIGNALS, 2 * WIDEST + 1, 2), np.float32)


def certain(base: Probs, ids: Ids) -> Probs:
    """Return the probabilities of `ids` if a line is all but sure to end. The mixer says when."""
    return np.asarray(SURE * (ids == LINE_END) + (1 - SURE) * base)


@numba.njit(cache=CACHE, forceinline=True)
def place_of(line: Ids, k: int) -> int:
    """Return where a stream stands in one of the tallies."""
    return int(WIDEST + line[_COLUMN] - line[_LENGTHS:].max() if k else line[_COLUMN])


@numba.njit(cache=CACHE, forceinline=True)
def signal(tallies: Floats, k: int, place: int) -> float:
    """Return the log odds of a line end, by one place of a tally."""
    ends, seen = tallies[k, place, 0], tallies[k, place, 1]
    return float(np.log((ends + 0.1) / (seen - ends + 1)) / 3 + 0.75)


@numba.njit(cache=CACHE)
def read(
    tallies: Floats, lines: Ids, rows: Ids, widths: Ids, ids: Ids, learn: bool, remember: bool
) -> Floats:
    """Return each token's signals.

    Token t advances the state `lines[rows[t]]`. `widths` are as `Alphabet.widths` gives them.
    """
    signals = np.empty((len(ids), tallies.shape[0]), np.float32)
    for t, word in enumerate(ids):
        line = lines[rows[t]]
        column = line[_COLUMN]
        for k in range(SIGNALS):
            place = place_of(line, k)
            signals[t, k] = signal(tallies, k, place)
            if learn:
                tallies[k, place, 0] = _MEMORY * tallies[k, place, 0] + (word == LINE_END)
                tallies[k, place, 1] = _MEMORY * tallies[k, place, 1] + 1
        if word == LINE_END and remember and column:
            for back in range(len(line) - 1, _LENGTHS, -1):
                line[back] = line[back - 1]
            line[_LENGTHS] = column
        if word in (LINE_END, BREAK):
            line[_COLUMN] = line[_AFTER_WORD] = 0
        else:
            width = widths[word if word < len(widths) else UNKNOWN]
            column += abs(width) + (line[_AFTER_WORD] and width < 0)
            line[_COLUMN], line[_AFTER_WORD] = min(column, WIDEST), width < 0
    return signals
