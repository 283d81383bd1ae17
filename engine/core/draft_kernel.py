"""Learns a few ids, or guesses the next few, under the count table and the copies, in one call.

These chain the experts' own kernels and the mixer's, without the engine's queue between them.
"""

from typing import Any

import numba
import numpy as np

from foreword.engine.core.mixer_kernel import weigh, weigh_next
from foreword.engine.core.quick_top import take_contenders
from foreword.engine.experts import copy_kernel, ngram_table
from foreword.engine.experts.copy_kernel import COLUMNS, MOST_FOUND, SIGNALS, SPREAD
from foreword.engine.experts.ranking import leaders_of
from foreword.protocol.messages import Ids, Probs
from foreword.workers.compiling import CACHE


@numba.njit(cache=CACHE)
def learn(
    table: Any, options: Any, history: Ids, text: Any, size: int, mixer: Any, row: int, ids: Ids
) -> None:
    """Do as a read of one stream that learns. The table and the text must have room."""
    count, order, known = len(ids), len(history) + 1, table[4][ngram_table.WORDS]
    counted, of_counts = np.empty((count, order)), np.zeros((count, order, 2), np.float32)
    copied, of_copies = np.empty((count, COLUMNS)), np.empty((count, SIGNALS), np.float32)
    ngram_table.read_run(table, options, history, ids, counted, of_counts)
    copy_kernel.read(text, size, ids, known, copied, of_copies)
    probs = np.empty((count, order + COLUMNS))
    signals = np.empty((count, 2 * order + SIGNALS), np.float32)
    for t in range(count):
        for k in range(order):
            probs[t, k], signals[t, 2 * k + 1] = counted[t, k], of_counts[t, k, 1]
            signals[t, 2 * k] = np.log1p(of_counts[t, k, 0]) / 4
        for k in range(COLUMNS):
            probs[t, order + k] = copied[t, k]
        for k in range(SIGNALS):
            signals[t, 2 * order + k] = of_copies[t, k]
    weigh(
        mixer, np.full(count, row, np.int32), ids, probs, signals, options[0], np.empty_like(probs)
    )


@numba.njit(cache=CACHE)
def draft(
    table: Any,
    text: Any,
    size: int,
    mixer: Any,
    edges: Ids,
    sums: Probs,
    least: float,
    out: Ids,
    chances: Probs,
) -> int:
    """Fill `out` with the likeliest id after each, while the chance of all is at least `least`.

    Return how many there are. `table` is from `KneserNey.arrays`, with a copy of the history, and
    `mixer` has a copy of one stream's state. The text needs room for them, and `sums` is zeros.
    """
    rows, index, unigrams, journal = table[:4]
    history, leaders, chance = table[8], leaders_of(journal, unigrams), 1.0
    order, known = len(history) + 1, len(unigrams)
    followers, shares = np.empty(MOST_FOUND, np.int32), np.empty((MOST_FOUND, COLUMNS))
    signals = np.empty(2 * order + SIGNALS, np.float32)
    for step in range(len(out)):
        of_counts, levels, peaks = ngram_table.look_ahead(table, leaders)
        for k in range(2 * order):
            signals[k] = of_counts[k]
        found = copy_kernel.look(text, size + step, followers, shares, signals[2 * order :])
        weights = weigh_next(mixer, 0, edges, signals)[0]
        slack, even = ngram_table.add_peaks(levels, peaks, weights[:order], sums), 0.0
        for column in range(COLUMNS):
            even += weights[order + column] * SPREAD[min(found, 1), column] / known
            for row in range(found):
                sums[followers[row]] += weights[order + column] * shares[row, column]
        ids, largest = np.empty(peaks.shape[1] + found + 1, np.int32), np.zeros(1)
        probs = np.empty(len(ids))
        count = take_contenders(sums, followers[:found], slack, largest, (ids, probs, np.int64(0)))
        count = take_contenders(sums, peaks[0], slack, largest, (ids, probs, count))
        if not count or chance * (largest[0] + slack + even) < least:
            return step
        kept = 0
        for i in range(count):
            ids[kept], probs[kept] = ids[i], probs[i]
            kept += probs[i] >= largest[0] - slack
        ngram_table.add_rest(rows, index, unigrams, levels, weights[:order], ids[:kept], probs)
        best = np.argmax(probs[:kept])
        chance *= probs[best] + even
        if chance < least:
            return step
        out[step] = text[0][size + step] = mixer[6][0, 0] = ids[best]
        chances[step] = chance
        for k in range(1, len(history)):
            history[k - 1] = history[k]
        history[-1] = ids[best]
    return len(out)
