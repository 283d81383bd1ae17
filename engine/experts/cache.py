"""Decaying word and n-gram caches, which predict that a stream will repeat its recent text."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.kinds import CacheSettings
from foreword.engine.experts import line_ends
from foreword.engine.experts.ranking import MARK, NO_IDS, all_ids, new_journal, note, written_out
from foreword.engine.experts.windows import NOTHING, WINDOW, Windows, read_window
from foreword.protocol.expert import ExpertContext, Prediction, TokenBatch, renumbered
from foreword.protocol.messages import LINE_END, UNKNOWN, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.stream_table import SPARE, Column, RowRuns, StreamTable, TabledExpert
from foreword.workers.unigram import Unigram

Counts = NDArray[np.int64]

LONGEST = 3
"""Words of context in the longest cache."""
CACHES = 2 + LONGEST
"""A fast and a slow word cache, and one for each length of context."""

_REACH, _CHAINS = WINDOW - LONGEST, 1 << 13
_FAST_BY_AGE = (0.99 ** np.minimum(np.arange(_REACH), 2000)).astype(np.float32)
_SLOW_BY_AGE = (1 / (1 + np.arange(_REACH) / 70)).astype(np.float32)
_SUMS = np.pad(np.cumsum([_FAST_BY_AGE, _SLOW_BY_AGE], axis=1, dtype=float), [(0, 0), (1, 0)])
"""The summed weights of so many of the latest ids."""
_PRIORS = np.array([10.0, 20.0, 0.01, 0.01, 0.01])
"""How many decayed counts' worth of trust each cache gives to the one it backs off to."""


class _Outlook(NamedTuple):
    """The caches' `Outlook`: what `look_ahead` gave, and copies of the context and the unigram."""

    signals: Floats
    window: Ids
    totals: Probs
    latest: Ids
    counts: Counts
    unknown: float
    each: float

    def add_to(self, weights: Probs, mixture: Probs) -> None:
        assert len(mixture) == len(self.counts)  # The kernels check no bounds.
        base = NO_IDS, self.counts, self.unknown, self.each
        add_peaks(self.window, self.totals, self.latest, *base, weights, mixture)
        ids = all_ids(len(self.counts))
        add_rest(self.totals, NO_IDS, self.counts, self.each, weights, ids, mixture)


class Cache(TabledExpert):
    """The `cache` expert. It offers the mixer each cache, smoothed, as a column of its own.

    A stream's counts are summed afresh from its window. Text that is neither learnt nor remembered
    gives context, but does not enter the window. Its signals are the contexts' decayed counts.
    """

    def __init__(self, settings: CacheSettings, context: ExpertContext) -> None:
        self._unigram, self._journal = Unigram(context.known, fixed=context.fixed), new_journal()
        self._widths = context.widths if settings.line_ends else None
        self._tallies = line_ends.new_tallies()[: line_ends.SIGNALS * settings.line_ends]
        self._windows, self._lines = Windows(), Column(line_ends.start())
        self._contexts = Column(np.full(LONGEST, NOTHING - 1, np.int32))
        """The last ids that were read."""
        self.states = StreamTable(self._windows, self._contexts, self._lines)

    @property
    def counts(self) -> Counts:
        return self._unigram.counts

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        return self._read(self.states.runs(batch), batch.ids, learn, learn or batch.remember)

    def overhear(self, batch: TokenBatch) -> None:
        self._unigram.read(batch.ids, learn=True)
        note(self._journal, batch.ids)

    def _read(self, runs: RowRuns, ids: Ids, learn: bool, remember: bool) -> Scores:
        base, targets = self._unigram.read(ids, learn)
        if learn:
            note(self._journal, ids)
        windows = self._windows.lay_out(runs, ids if learn else targets, remember, LONGEST)
        _, contexts = self._contexts.slide(runs, ids)
        hits, totals = _count_runs(*windows, remember, runs.edges, contexts, targets)
        probs = _backed_off(base, hits, totals)
        signals = (np.log1p(totals.T[2:].copy() / np.float32(_PRIORS[2])) / np.float32(4)).T
        if not self._widths:
            return Scores(probs, signals)
        lines = self._lines.values, runs.by_token()
        of_ends = line_ends.read(self._tallies, *lines, self._widths(), ids, learn, remember)
        probs = np.column_stack([probs, line_ends.certain(base, targets)])
        return Scores(probs, np.hstack([signals, of_ends]))

    def _states(self) -> tuple[Ids, Ids, Ids, Floats]:
        return self._windows.values, self._windows.pages, self._lines.values, self._tallies

    def arrays(self, stream: int) -> tuple[Any, ...]:
        """Return all that a compiled prediction for a stream needs."""
        unigram = self._unigram.counts, self._journal, *self._unigram.arrays()
        return *self._states(), self._contexts.values, self.states.row(stream), *unigram

    def forecast(self, stream: int, ids: Ids) -> Prediction:
        context, row = None, self.states.row(stream)
        if len(ids):
            context, row = self._read(self.states.spare(stream, len(ids)), ids, False, False), SPARE
        latest = self._contexts.values[row].copy()
        found = look_ahead(*self._states(), row, latest)
        return Prediction(
            context, _Outlook(*found, latest, self.counts.copy(), *self._unigram.shares())
        )

    def predict_after(self, context: TokenBatch) -> Scores:
        prediction = self.forecast(int(context.streams[0]), context.ids)
        return written_out(prediction, self._unigram.words, CACHES + bool(self._widths))

    def forget(self, request: Forget) -> None:
        self._unigram.forget(request)
        self._journal = new_journal()
        if len(request.ids):
            self._windows.renumber(request.ids)
            self._contexts.values = renumbered(self._contexts.values, request.ids)

    def save(self) -> Tree:
        streams, rows = self.states.stored()
        tree: Tree = {
            "unigram": self._unigram.save(),
            "streams": streams,
            "windows": self._windows.save(rows),
            "contexts": self._contexts.save(rows),
        }
        if self._widths:
            tree |= {"lines": self._lines.save(rows), "ends": self._tallies.copy()}
        return tree

    def load(self, tree: Tree) -> None:
        self._unigram.load(tree["unigram"])
        rows = self.states.rows(tree["streams"])
        self._windows.load(rows, tree["windows"])
        self._contexts.load(rows, tree["contexts"])
        if self._widths:
            self._tallies = tree["ends"]
            self._lines.load(rows, tree["lines"])


@numba.njit(cache=CACHE, error_model="numpy")
def _backed_off(base: Probs, hits: Floats, totals: Floats) -> Probs:
    probs = np.empty(hits.shape)
    for t in range(len(hits)):
        for k in range(CACHES):
            shorter = base[t] if k < 2 else probs[t, k - 1]
            probs[t, k] = (hits[t, k] + _PRIORS[k] * shorter) / (totals[t, k] + _PRIORS[k])
    return probs


@numba.njit(cache=CACHE, forceinline=True)
def _matched(words: Ids, place: int, latest: Ids) -> int:
    """Return how many of the ids before a place of the window are the `latest` ones."""
    length = 0
    while length < min(place, LONGEST) and words[place - 1 - length] == latest[-1 - length]:
        length += 1
    return length


@numba.njit(cache=CACHE)
def look_ahead(
    windows: Ids, pages: Ids, lines: Ids, tallies: Floats, row: int, latest: Ids
) -> tuple[Floats, Ids, Probs]:
    """Return a stream's signals, its window and then a line end, and each cache's total."""
    words, totals = np.empty(WINDOW + 1, np.int32), _PRIORS.copy()
    length = read_window(windows[row], pages, words)
    first, signals = max(length - _REACH, 0), np.empty(LONGEST + len(tallies), np.float32)
    totals[0] += _SUMS[0, length - first]
    totals[1] += _SUMS[1, length - first]
    place, words[length] = _after(words, max(first, 1), length, latest[-1]), LINE_END
    while place < length:
        for k in range(_matched(words, place, latest)):
            totals[2 + k] += _SLOW_BY_AGE[length - 1 - place]
        place = _after(words, place + 1, length, latest[-1])
    for k in range(LONGEST):
        signals[k] = np.log(totals[2 + k] / _PRIORS[2]) / 4
    for k in range(len(tallies)):
        signals[LONGEST + k] = line_ends.signal(tallies, k, line_ends.place_of(lines[row], k))
    return signals, words[: length + 1], totals


@numba.njit(cache=CACHE, forceinline=True)
def _after(words: Ids, place: int, end: int, word: int) -> int:
    """Return the first place, from `place` on, that follows `word`, or else at least `end`."""
    while place + 8 <= end:
        found = False
        for i in range(8):
            found |= words[np.uint64(place - 1 + i)] == word
        if found:
            break
        place += 8
    while place < end and words[np.uint64(place - 1)] != word:
        place += 1
    return place


@numba.njit(cache=CACHE, error_model="numpy", forceinline=True)
def _worths(totals: Probs, weights: Probs) -> tuple[Probs, float]:
    """Return what a count is worth in each cache, and the weight that is left to the unigram."""
    worths, passed = np.empty(CACHES), 0.0
    for k in range(CACHES - 1, 0, -1):
        worths[k] = (weights[k] + passed) / totals[k]
        passed = worths[k] * _PRIORS[k]
    worths[0] = weights[0] / totals[0]
    return worths, passed + worths[0] * _PRIORS[0] + weights[CACHES:].sum() * (1 - line_ends.SURE)


@numba.njit(cache=CACHE)
def add_peaks(
    words: Ids,
    totals: Probs,
    latest: Ids,
    leaders: Ids,
    counts: Counts,
    unknown: float,
    each: float,
    weights: Probs,
    sums: Probs,
) -> float:
    """Add the weighted caches' peaks to `sums`, and return a bound on any id's rest.

    Those are the window, and what the unigram's `leaders` have above the last of them.
    """
    (worths, left), length = _worths(totals, weights), len(words) - 1
    cap, first = counts[leaders[-1]] if len(leaders) else 0, max(length - _REACH, 0)
    for word in leaders:
        sums[word] += MARK + left * each * (counts[word] - cap) * (word != UNKNOWN)
    sums[UNKNOWN] += left * unknown
    sums[LINE_END] += weights[CACHES:].sum() * line_ends.SURE
    fast, slow, newest = worths[0], worths[1], np.uint64(length - 1)
    for age in range(np.uint64(length - first)):
        worth = fast * _FAST_BY_AGE[age] + slow * _SLOW_BY_AGE[age]
        sums[np.uint32(words[newest - age])] += worth
    place = _after(words, max(first, 1), length, latest[-1])
    while place < length:
        for k in range(_matched(words, place, latest)):
            sums[words[place]] += worths[2 + k] * _SLOW_BY_AGE[length - 1 - place]
        place = _after(words, place + 1, length, latest[-1])
    return float(left * each * cap)


@numba.njit(cache=CACHE)
def add_rest(
    totals: Probs, leaders: Ids, counts: Counts, each: float, weights: Probs, ids: Ids, out: Probs
) -> None:
    """Add each id's rest to its place in `out`. Without leaders, that is all of its unigram."""
    worth, cap = _worths(totals, weights)[1] * each, counts[leaders[-1]] if len(leaders) else 2**62
    for i in range(len(ids)):
        out[i] += worth * min(counts[np.uint32(ids[i])], cap) * (ids[i] != UNKNOWN)


@numba.njit(cache=CACHE, nogil=True)
def _count_runs(
    starts: Ids, words: Ids, learn: bool, edges: Ids, contexts: Ids, targets: Ids
) -> tuple[Floats, Floats]:
    """Do `_count` for each run, given what `lay_out` and `slide` made of them."""
    hits, totals = np.empty((2, len(targets), CACHES), np.float32)
    for run in range(len(edges) - 1):
        window, first, last = words[starts[run] : starts[run + 1]], edges[run], edges[run + 1]
        before, at = contexts[run * LONGEST + first :], slice(first, last)
        _count(window, learn, before, targets[at], hits[at], totals[at])
    return hits, totals


@numba.njit(cache=CACHE)
def _count(
    words: Ids, learn: bool, contexts: Ids, targets: Ids, hits: Floats, totals: Floats
) -> None:
    """Sum the decayed counts of each token's contexts, followed by that token and by any word.

    To `learn`, the tokens are also the last of `words`. Places are chained by their word, so only
    matches are visited, always from the latest, and sums round the same way in any batch.
    """
    latest, links = np.zeros(_CHAINS, np.uint32), np.zeros(len(words), np.uint32)
    chained, zero = LONGEST, np.float32(0)
    for t in range(len(targets)):
        now = len(words) - (len(targets) - t if learn else 0)
        while chained < now:
            chain = np.uint32(words[chained] & (_CHAINS - 1))
            links[chained], latest[chain] = latest[chain], chained
            chained += 1
        oldest, target = max(now - _REACH, LONGEST), targets[t]
        third, second, first = contexts[t], contexts[t + 1], contexts[t + 2]
        h0 = h1 = h2 = h3 = h4 = n2 = n3 = n4 = zero
        place, before = latest[target % _CHAINS], latest[first % _CHAINS]
        if learn and t and targets[t - 1] == first:  # The last token's hits are these contexts.
            n2, n3, n4, before = hits[t - 1, 1], hits[t - 1, 2], hits[t - 1, 3], np.uint32(0)
        elif before == now - 1:  # Nothing has followed it yet.
            before = links[before]
        newest, one = np.uint32(now - 1), np.uint32(1)  # Unsigned indexes need no checks.
        while place >= oldest:
            if words[place] == target:
                weight = _SLOW_BY_AGE[newest - place]
                h0, h1 = h0 + _FAST_BY_AGE[newest - place], h1 + weight
                if words[place - one] == first:
                    h2 += weight
                    if words[place - 2] == second:
                        h3, h4 = h3 + weight, h4 + weight * np.float32(words[place - 3] == third)
            place = links[place]
        while before >= oldest - 1 and before:
            if words[before] == first:
                weight = _SLOW_BY_AGE[now - 2 - before]
                n2 += weight
                if words[before - 1] == second:
                    n3, n4 = n3 + weight, n4 + weight * np.float32(words[before - 2] == third)
            before = links[before]
        hits[t, 0], hits[t, 1], hits[t, 2], hits[t, 3], hits[t, 4] = h0, h1, h2, h3, h4
        totals[t, 0], totals[t, 1] = _SUMS[0, now - oldest], _SUMS[1, now - oldest]
        totals[t, 2], totals[t, 3], totals[t, 4] = n2, n3, n4
