"""Decaying word and n-gram caches, which predict that a stream will repeat its recent text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numba
import numpy as np

from foreword.engine.experts import line_ends
from foreword.protocol.expert import joined, renumbered
from foreword.protocol.messages import UNKNOWN, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.stream_model import Runs
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.compiling import CACHE
from foreword.workers.unigram import Unigram

WINDOW = 4096
"""Ids that a stream remembers. They are all of its state: counts are summed from them afresh."""
LONGEST = 3
"""Words of context in the longest cache."""
CACHES = 2 + LONGEST
"""A fast and a slow word cache, and one for each length of context."""

_REACH, _CHAINS = WINDOW - LONGEST, 1 << 13
_FAST_BY_AGE = (0.99 ** np.minimum(np.arange(_REACH), 2000)).astype(np.float32)
_SLOW_BY_AGE = (1 / (1 + np.arange(_REACH) / 70)).astype(np.float32)
_FAST, _SLOW = _FAST_BY_AGE[::-1], _SLOW_BY_AGE[::-1]
_SUMS = np.pad(np.cumsum([_FAST_BY_AGE, _SLOW_BY_AGE], axis=1, dtype=float), [(0, 0), (1, 0)])
"""The summed weights of so many of the latest ids."""
_PRIORS = np.array([10.0, 20.0, 0.01, 0.01, 0.01])
"""How many decayed counts' worth of trust each cache gives to the one it backs off to."""
_NOTHING = -1
_EMPTY = np.full(WINDOW, _NOTHING, np.int32)


@dataclass
class Memory:
    """What the caches remember of one stream."""

    window: Ids
    """The last ids that were learnt, up to WINDOW."""
    context: Ids
    """The last ids that were read."""
    line: Ids
    """The state of `line_ends`."""


class Cache:
    """The `cache` expert. It offers the mixer each cache, smoothed, as a column of its own.

    Remembering is learning, so text that is only scored gives context but does not enter the
    caches. Its signals are the decayed counts of the contexts.

    Given the words' `widths`, it also offers a line end, with the signals of `line_ends`.
    """

    def __init__(self, words: int, widths: Callable[[], Ids] | None = None) -> None:
        self._unigram, self._widths = Unigram(words), widths
        self._tallies = line_ends.new_tallies()

    @property
    def counts(self) -> np.ndarray:
        """The unigram counts, by id."""
        return self._unigram.counts

    def start(self) -> Memory:
        context = np.full(LONGEST, _NOTHING - 1, np.int32)
        return Memory(np.empty(0, np.int32), context, line_ends.start())

    def read(self, runs: Runs[Memory], ids: Ids, learn: bool) -> Scores:
        base, targets = self._unigram.read(ids, learn)
        hits, totals = np.empty((2, len(ids), CACHES), np.float32)
        for state, at in runs:
            contexts = np.concatenate([state.context, ids[at]])
            window = np.concatenate([state.window, ids[at]]) if learn else state.window
            _count(window, len(state.window), learn, contexts, targets[at], hits[at], totals[at])
            state.context[:] = contexts[-LONGEST:]
            if learn:
                state.window = window[-WINDOW:].copy()
        return self._with_line_end(_smoothed(base, hits, totals), base, runs, ids, targets, learn)

    def _with_line_end(
        self, scores: Scores, base: Probs, runs: Runs[Memory], ids: Ids, targets: Ids, learn: bool
    ) -> Scores:
        if not self._widths:
            return scores
        signals, widths = np.empty((len(ids), len(line_ends.SIGNALS)), np.float32), self._widths()
        for state, at in runs:
            line_ends.read(self._tallies, state.line, widths, ids[at], learn, signals[at])
        probs = np.column_stack([scores.probs, line_ends.certain(base, targets)])
        return Scores(probs, np.hstack([scores.signals, signals]))

    def predict(self, state: Memory, ids: Ids) -> Scores:
        context = self.read([(state, slice(None))], ids, learn=False)
        base, window = self._unigram.predict(), _padded(state.window)
        matches = window[LONGEST:] != _NOTHING
        weights = [_FAST * matches, _SLOW * matches]
        for back in range(1, LONGEST + 1):
            matches &= window[LONGEST - back : -back] == state.context[-back]
            weights.append(_SLOW * matches)
        words = np.maximum(window[LONGEST:], UNKNOWN)
        hits = np.array(
            [np.bincount(words, each, len(base)) for each in weights], np.float32
        ).T.copy()
        totals = hits.sum(axis=0, keepdims=True, dtype=float).astype(np.float32)
        every, runs = np.arange(len(base), dtype=np.int32), [(state, slice(None))]
        whole = _smoothed(base, hits, totals)
        return joined([context, self._with_line_end(whole, base, runs, every[:1], every, False)])

    def forget(self, states: Sequence[Memory], request: Forget) -> None:
        self._unigram.forget(request)
        for state in states if len(request.ids) else ():
            state.window = renumbered(state.window, request.ids)
            state.context = renumbered(state.context, request.ids)

    def save(self, states: Sequence[Memory]) -> Tree:
        tree: Tree = {
            "unigram": self._unigram.save(),
            "windows": stack([state.window for state in states]),
            "contexts": stack([state.context for state in states]),
        }
        if self._widths:
            tree |= {"lines": stack([each.line for each in states]), "ends": self._tallies.copy()}
        return tree

    def load(self, tree: Tree) -> list[Memory]:
        self._unigram.load(tree["unigram"])
        windows, self._tallies = unstack(tree["windows"]), tree.get("ends", self._tallies)
        lines = unstack(tree["lines"]) if "lines" in tree else [line_ends.start() for _ in windows]
        return list(map(Memory, windows, unstack(tree["contexts"]), lines))


def _padded(window: Ids) -> Ids:
    return np.concatenate([_EMPTY[len(window) :], window])


def _smoothed(base: Probs, hits: Floats, totals: Floats) -> Scores:
    """Smooth each word's counts. One row of `totals` may serve for all."""
    signals = np.log1p(totals.T[2:].copy() / np.float32(_PRIORS[2])) / np.float32(4)
    return Scores(_backed_off(base, hits, totals), signals.T)


@numba.njit(cache=CACHE, error_model="numpy")
def _backed_off(base: Probs, hits: Floats, totals: Floats) -> Probs:
    probs = np.empty(hits.shape)
    for t in range(len(hits)):
        for k in range(CACHES):
            shorter, total = (
                base[t] if k < 2 else probs[t, k - 1],
                totals[min(t, len(totals) - 1), k],
            )
            probs[t, k] = (hits[t, k] + _PRIORS[k] * shorter) / (total + _PRIORS[k])
    return probs


@numba.njit(cache=CACHE)
def _count(
    window: Ids, old: int, learn: bool, contexts: Ids, targets: Ids, hits: Floats, totals: Floats
) -> None:
    """Sum the decayed counts of each token's contexts, followed by that token and by any word.

    The first `old` ids of the window came before the tokens. Places are chained by their word, so
    only matches are visited, always from the latest, and sums round the same way in any batch.
    """
    words = np.full(LONGEST + len(window), _NOTHING, np.int32)
    latest, links = np.zeros(_CHAINS, np.uint32), np.zeros(len(words), np.uint32)
    for place in range(LONGEST, len(words)):
        words[place] = window[place - LONGEST]
    chained, zero = LONGEST, np.float32(0)
    for t in range(len(targets)):
        now = LONGEST + old + (t if learn else 0)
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
