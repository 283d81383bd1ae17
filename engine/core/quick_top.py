"""The likeliest next ids under the count table and the caches, in one compiled call.

An id's probability is its peak, which only the common and the recent have, plus a rest that is
bounded. So only a few ids need scoring, however large the alphabet is.
"""

from typing import Any

import numba
import numpy as np

from foreword.engine.core.mixer_kernel import weigh_next
from foreword.engine.experts import cache, ngram_table
from foreword.engine.experts.ranking import LISTED, best, leaders_of
from foreword.protocol.messages import UNKNOWN, Ids, Probs
from foreword.workers.compiling import CACHE
from foreword.workers.unigram import shares_of


@numba.njit(cache=CACHE)
def take_contenders(sums: Probs, peaked: Ids, slack: float, largest: Probs, found: Any) -> int:
    """Add to `found` the ids that could be among the best with `slack` more, and zero their sums.

    `largest` has the best sums so far. `found` is ids, their sums, and how many there are.
    """
    ids, values, size = found
    least = max(largest[-1] - slack, 0)
    for i in range(len(peaked)):
        word = np.uint32(peaked[i])
        value, sums[word] = sums[word], 0
        if abs(value) > least:
            ids[size], values[size], size = word, value, size + 1
            for place in range(len(largest)):
                largest[place], value = max(largest[place], value), min(largest[place], value)
            least = max(largest[-1] - slack, 0)
    return int(size)


@numba.njit(cache=CACHE)
def top(
    table: Any, caches: Any, mixer: Any, sums: Probs, k: int
) -> tuple[Ids, Probs, float, Probs]:
    """Return the best `k` ids, their probabilities, that of `UNKNOWN`, and the experts' weights.

    `table` and `caches`, which may be None, are those experts' `arrays`. `mixer` is the first
    three arguments of `weigh_next`, and `sums` has a zero for each id. No ids come back in the rare
    case that one without a peak could be better.
    """
    rows, index, unigrams, journal = table[:4]
    signals, levels, peaks = ngram_table.look_ahead(table, leaders_of(journal, unigrams))
    columns, recent = np.int64(mixer[2][-1]), peaks[0, :0]
    if caches is not None:
        windows, pages, lines, tallies, contexts, row, counts, noted, tally, fixed = caches
        leaders, (unknown, each) = leaders_of(noted, counts), shares_of(counts, tally, fixed)
        more, recent, totals = cache.look_ahead(windows, pages, lines, tallies, row, contexts[row])
        signals = np.concatenate((signals, more))
        columns -= cache.CACHES + bool(len(tallies))
    weights, by_expert = weigh_next(mixer[0], mixer[1], mixer[2], signals)

    slack = ngram_table.add_peaks(levels, peaks, weights[:columns], sums)
    if caches is not None:
        base = leaders, counts, unknown, each
        slack += cache.add_peaks(recent, totals, contexts[row], *base, weights[columns:], sums)
    room, largest, margin = (
        peaks.shape[1] + len(recent) + LISTED + 1,
        np.zeros(k),
        slack * (1 + 1e-9),
    )
    ids, probs = np.empty(room, np.int32), np.empty(room)
    ids[0], probs[0], sums[UNKNOWN] = UNKNOWN, sums[UNKNOWN], 0
    size = take_contenders(sums, peaks[0], margin, largest, (ids, probs, np.int64(1)))
    if caches is not None:
        size = take_contenders(sums, leaders, margin, largest, (ids, probs, size))
        size = take_contenders(sums, recent, margin, largest, (ids, probs, size))
    kept = 1
    for i in range(1, size):
        ids[kept], probs[kept] = ids[i], probs[i]
        kept += probs[i] >= largest[-1] - margin

    ngram_table.add_rest(rows, index, unigrams, levels, weights[:columns], ids[:kept], probs)
    if caches is not None:
        cache.add_rest(totals, leaders, counts, each, weights[columns:], ids[:kept], probs)
    found, of_found = best(probs, ids[:kept], k)
    sure = len(found) == k and of_found[-1] >= slack * (1 - 1e-12)
    return found[: k * sure], of_found, probs[0], by_expert
