"""Finds the likeliest ids of a prediction without a pass over the whole alphabet."""

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.protocol.expert import Prediction, joined
from foreword.protocol.messages import UNKNOWN, Ids, Probs, Scores
from foreword.workers.compiling import CACHE

LISTED = 32
"""Of a long list of counts, only the largest so many are looked at. The last bounds the others."""
MARK = 1e-300
"""Added to every peak, so that an id that has one is told from an id that has none."""
NO_IDS = np.empty(0, np.int32)
_JOURNAL = 64
"""Reads since the last ranking, after which it is quicker to rank all the ids again."""


@numba.njit(cache=CACHE)
def best(values: Probs, ids: Ids, k: int) -> tuple[Ids, Probs]:
    """Return the `k` distinct ids of largest value and their values, lower ids first in a tie."""
    top, of_top, size = np.empty(k, np.int32), np.empty(k), 0
    for i in range(len(ids)):
        value, word, place = values[i], ids[i], size
        while place and (value, top[place - 1]) > (of_top[place - 1], word):
            place -= 1
        if place < k and not (place and top[place - 1] == word):
            size = min(size + 1, k)
            for later in range(size - 1, place, -1):
                top[later], of_top[later] = top[later - 1], of_top[later - 1]
            top[place], of_top[place] = word, value
    return top[:size], of_top[:size]


@numba.njit(cache=CACHE)
def contenders(sums: Probs, peaked: Ids, slack: float, k: int) -> tuple[Ids, Probs]:
    """Return `UNKNOWN` and the ids that could be among the best `k`, with their `sums`.

    Each may yet gain up to `slack`. All of `sums` is left at zero.
    """
    ids, found, size = np.empty(len(peaked) + 1, np.int32), np.empty(len(peaked) + 1), 1
    ids[0], found[0], sums[UNKNOWN] = UNKNOWN, sums[UNKNOWN], 0
    largest, least = np.zeros(k), 0.0
    for word in peaked:
        value = sums[np.uint32(word)]
        sums[np.uint32(word)] = 0
        if abs(value) > least:
            ids[size], found[size], size = word, value, size + 1
            for place in range(k):
                largest[place], value = max(largest[place], value), min(largest[place], value)
            least = max(largest[k - 1] - slack * (1 + 1e-9) - 2 * MARK, 0)
    kept = 1
    for i in range(1, size):
        ids[kept], found[kept] = ids[i], found[i]
        kept += abs(found[i]) > least
    return ids[:kept], found[:kept]


class Leaders:
    """The ids with the largest of some counts, which only rise. It catches up when it is asked."""

    def __init__(self) -> None:
        self._ids: list[Ids] = []
        """The last leaders and the ids that have been counted since, or none to start afresh."""

    def note(self, ids: Ids) -> None:
        if self._ids:
            self._ids = [*self._ids, ids] if len(self._ids) < _JOURNAL else []

    def of(self, counts: NDArray[np.integer]) -> Ids:
        if len(self._ids) != 1:
            ids = np.concatenate(self._ids or [np.arange(len(counts), dtype=np.int32)])
            self._ids = [best(counts[ids].astype(np.float64), ids, LISTED)[0]]
        return self._ids[0]


def written_out(prediction: Prediction | None, known: int, columns: int) -> Scores:
    """Return a prediction as `Expert.predict_after` gives it."""
    assert prediction
    context, outlook = prediction
    probs, ids = np.zeros((columns, known)), np.arange(known, dtype=np.int32)
    for weights, column in zip(np.eye(columns), probs, strict=True):
        outlook.add_peaks(weights, column)
        outlook.add_rest(weights, ids, column)
    return joined([*filter(None, [context]), Scores(probs.T, outlook.signals[None])])
