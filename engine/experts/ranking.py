"""Keeps track of the largest counts, so that a prediction need not look at them all."""

from functools import lru_cache

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.protocol.expert import Prediction, joined
from foreword.protocol.messages import Ids, Probs, Scores
from foreword.workers.compiling import CACHE

LISTED = 32
"""Of a long list of counts, only the largest so many are looked at. The last bounds the others."""
MARK = 1e-300
"""Added to every peak, so that an id that has one is told from an id that has none."""
NO_IDS = np.empty(0, np.int32)
_JOURNAL = 4096


@numba.njit(cache=CACHE)
def best(values: Probs, ids: Ids, k: int) -> tuple[Ids, Probs]:
    """Return the `k` distinct ids of largest value and their values, lower ids first in a tie."""
    top, of_top, size = np.empty(k, np.int32), np.empty(k), 0
    for i in range(len(ids)):
        value, word, place = values[i], ids[i], size
        if size == k and value < of_top[k - 1]:
            continue
        while place and (value, top[place - 1]) > (of_top[place - 1], word):
            place -= 1
        if place < k and not (place and top[place - 1] == word):
            size = min(size + 1, k)
            for later in range(size - 1, place, -1):
                top[later], of_top[later] = top[later - 1], of_top[later - 1]
            top[place], of_top[place] = word, value
    return top[:size], of_top[:size]


def new_journal() -> Ids:
    """Return a record of the leaders of some counts, and of the ids that were counted since.

    Its first place has how many ids follow, where 0 means that all ids must be ranked afresh. Its
    last has how many of them are the leaders.
    """
    return np.zeros(_JOURNAL, np.int32)


def note(journal: Ids, ids: Ids) -> None:
    """Record that the counts of these ids may have risen. No count may fall."""
    if size := journal.item(0):
        fits = size + len(ids) < _JOURNAL - 1
        journal[0] = (size + len(ids)) * fits
        if fits:
            journal[1 + size : 1 + size + len(ids)] = ids


@numba.njit(cache=CACHE)
def leaders_of(journal: Ids, counts: NDArray[np.integer]) -> Ids:
    """Return the ids with the `LISTED` largest counts, and bring their journal up to date."""
    if not 0 < journal[0] == journal[-1]:
        size = journal[0] or len(counts)
        ids, values = np.empty(size, np.int32), np.empty(size)
        for i in range(size):
            ids[i] = journal[1 + i] if journal[0] else i
            values[i] = counts[ids[i]] if ids[i] < len(counts) else -1
        journal[0], journal[-1] = 0, min(LISTED, len(counts))
        for word in best(values, ids, min(LISTED, len(counts)))[0]:
            journal[0] += 1
            journal[journal[0]] = word
    return journal[1 : 1 + journal[0]]


@lru_cache(4)
def all_ids(known: int) -> Ids:
    return np.arange(known, dtype=np.int32)


def written_out(prediction: Prediction, known: int, columns: int) -> Scores:
    """Return a prediction as `Expert.predict_after` gives it."""
    context, outlook = prediction
    probs = np.zeros((columns, known))
    for weights, column in zip(np.eye(columns), probs, strict=True):
        outlook.add_to(weights, column)
    return joined([*filter(None, [context]), Scores(probs.T, outlook.signals[None])])
