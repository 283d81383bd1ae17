"""Decaying word and n-gram caches, which predict that a stream will repeat its recent text."""

from collections.abc import Callable

import numba
import numpy as np

from foreword.engine.experts import line_ends
from foreword.engine.experts.windows import NOTHING, WINDOW, Windows
from foreword.protocol.expert import Expert, TokenBatch, renumbered
from foreword.protocol.messages import UNKNOWN, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.stream_table import Column, RowRuns, StreamTable
from foreword.workers.unigram import Unigram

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


class Cache(Expert):
    """The `cache` expert. It offers the mixer each cache, smoothed, as a column of its own.

    A stream's counts are summed afresh from its window. Remembering is learning, so text that is
    only scored gives context but does not enter that. Its signals are the contexts' decayed counts.

    Given the words' `widths`, it also offers a line end, with the signals of `line_ends`.
    """

    def __init__(self, words: int, widths: Callable[[], Ids] | None = None) -> None:
        self._unigram, self._widths = Unigram(words), widths
        self._tallies = line_ends.new_tallies()
        self._windows, self._lines = Windows(), Column(line_ends.start())
        self._contexts = Column(np.full(LONGEST, NOTHING - 1, np.int32))
        """The last ids that were read."""
        self._states = StreamTable(self._windows, self._contexts, self._lines)

    @property
    def counts(self) -> np.ndarray:
        """The unigram counts, by id."""
        return self._unigram.counts

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        return self._read(self._states.runs(batch), batch.ids, learn)

    def _read(self, runs: RowRuns, ids: Ids, learn: bool) -> Scores:
        base, targets = self._unigram.read(ids, learn)
        windows = self._windows.lay_out(runs, ids, learn, LONGEST)
        _, contexts = self._contexts.slide(runs, ids)
        hits, totals = _count_runs(*windows, learn, runs.edges, contexts, targets)
        probs = _backed_off(base, hits, totals)
        signals = (np.log1p(totals.T[2:].copy() / np.float32(_PRIORS[2])) / np.float32(4)).T
        if not self._widths:
            return Scores(probs, signals)
        lines = self._lines.values, runs.by_token()
        of_ends = line_ends.read(self._tallies, *lines, self._widths(), ids, learn)
        probs = np.column_stack([probs, line_ends.certain(base, targets)])
        return Scores(probs, np.hstack([signals, of_ends]))

    def predict(self, stream: int) -> Scores:
        return self.predict_after(TokenBatch.of(stream, np.empty(0, np.int32)))

    def predict_after(self, context: TokenBatch) -> Scores:
        ids, rows = np.append(context.ids, np.int32(UNKNOWN)), len(context.ids)
        runs = self._states.spare(int(context.streams[0]), len(ids))
        latest = np.append(self._contexts.values[runs.rows[0]], context.ids)[-LONGEST:]
        scored, base = self._read(runs, ids, False), self._unigram.predict()
        probs = np.empty((rows + len(base), scored.probs.shape[1]))
        probs[:rows] = scored.probs[:rows]
        starts, words = self._windows.lay_out(runs, ids, False, LONGEST)
        _distributions(words[: starts[1]], latest, base, probs[rows:])
        if self._widths:
            probs[rows:, CACHES] = line_ends.certain(base, np.arange(len(base), dtype=np.int32))
        return Scores(probs, scored.signals)

    def copy_stream(self, source: int, target: int) -> None:
        self._states.copy(source, target)

    def close_stream(self, stream: int) -> None:
        self._states.close(stream)

    def forget(self, request: Forget) -> None:
        self._unigram.forget(request)
        if len(request.ids):
            self._windows.renumber(request.ids)
            self._contexts.values = renumbered(self._contexts.values, request.ids)

    def save(self) -> Tree:
        rows = self._states.open_rows()
        tree: Tree = {
            "unigram": self._unigram.save(),
            "streams": list(self._states),
            "windows": self._windows.save(rows),
            "contexts": self._contexts.save(rows),
        }
        if self._widths:
            tree |= {"lines": self._lines.save(rows), "ends": self._tallies.copy()}
        return tree

    def load(self, tree: Tree) -> None:
        self._unigram.load(tree["unigram"])
        rows = self._states.rows(tree["streams"])
        self._windows.load(rows, tree["windows"])
        self._contexts.load(rows, tree["contexts"])
        if "ends" in tree:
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
def _weigh(words: Ids, place: int, latest: Ids, weights: Probs) -> None:
    """Set what the word at one place of a window counts for in each cache."""
    age = len(words) - 1 - place
    weights[0], weights[1] = _FAST_BY_AGE[age], _SLOW_BY_AGE[age]
    for back in range(1, LONGEST + 1):
        weights[1 + back] = weights[back] * (words[place - back] == latest[LONGEST - back])


@numba.njit(cache=CACHE, error_model="numpy")
def _distributions(words: Ids, latest: Ids, base: Probs, probs: Probs) -> None:
    """Fill each cache's column for every word, after the ids `latest`.

    Smoothing is linear, so a column is a multiple of `base` plus a term for each place in `words`.
    """
    places = range(max(len(words) - _REACH, LONGEST), len(words))
    weights, totals, scales = np.empty(CACHES), _PRIORS.copy(), np.empty(CACHES)
    for place in places:
        _weigh(words, place, latest, weights)
        for k in range(CACHES):
            totals[k] += weights[k]
    for k in range(CACHES):
        scales[k] = _PRIORS[k] * (1 if k < 2 else scales[k - 1]) / totals[k]
    for word in range(len(base)):
        for k in range(CACHES):
            probs[word, k] = scales[k] * base[word]
    each = 1 / totals
    for place in places:
        _weigh(words, place, latest, weights)
        word, term = words[place] if words[place] < len(base) else UNKNOWN, 0.0
        for k in range(CACHES):
            term = (weights[k] + (0 if k < 2 else _PRIORS[k] * term)) * each[k]
            probs[word, k] += term


@numba.njit(cache=CACHE)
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
