"""Decaying word and n-gram caches, which predict that a stream will repeat its recent text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np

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

_AGES = np.arange(WINDOW - LONGEST)[::-1]
_FAST = (0.99 ** np.minimum(_AGES, 2000)).astype(np.float32)
_SLOW = (1 / (1 + _AGES / 70)).astype(np.float32)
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


class Cache:
    """The `cache` expert. It offers the mixer each cache, smoothed, as a column of its own.

    Remembering is learning, so text that is only scored gives context but does not enter the
    caches. Its signals are the decayed counts of the contexts.
    """

    def __init__(self, words: int) -> None:
        self._unigram = Unigram(words)

    @property
    def counts(self) -> np.ndarray:
        """The unigram counts, by id."""
        return self._unigram.counts

    def start(self) -> Memory:
        return Memory(np.empty(0, np.int32), np.full(LONGEST, _NOTHING - 1, np.int32))

    def read(self, runs: Runs[Memory], ids: Ids, learn: bool) -> Scores:
        base, targets = self._unigram.read(ids, learn)
        hits, totals = np.empty((2, len(ids), CACHES), np.float32)
        for state, at in runs:
            contexts = np.concatenate([state.context, ids[at]])
            window = np.concatenate([_padded(state.window), ids[at] if learn else ids[:0]])
            _count(window, int(learn), contexts, targets[at], _FAST, _SLOW, hits[at], totals[at])
            state.context[:] = contexts[-LONGEST:]
            if learn:
                oldest = max(WINDOW - len(state.window), len(window) - WINDOW)
                state.window = window[oldest:].copy()
        return _smoothed(base, hits, totals)

    def predict(self, state: Memory, ids: Ids) -> Scores:
        context = self.read([(state, slice(None))], ids, learn=False)
        base, window = self._unigram.predict(), _padded(state.window)
        matches = window[LONGEST:] != _NOTHING
        weights = [_FAST * matches, _SLOW * matches]
        for back in range(1, LONGEST + 1):
            matches &= window[LONGEST - back : -back] == state.context[-back]
            weights.append(_SLOW * matches)
        words = np.maximum(window[LONGEST:], UNKNOWN)
        hits = np.array([np.bincount(words, each, len(base)) for each in weights]).T
        return joined([context, _smoothed(base, hits, hits.sum(axis=0, keepdims=True))])

    def forget(self, states: Sequence[Memory], request: Forget) -> None:
        self._unigram.forget(request)
        for state in states if len(request.ids) else ():
            state.window = renumbered(state.window, request.ids)
            state.context = renumbered(state.context, request.ids)

    def save(self, states: Sequence[Memory]) -> Tree:
        return {
            "unigram": self._unigram.save(),
            "windows": stack([state.window for state in states]),
            "contexts": stack([state.context for state in states]),
        }

    def load(self, tree: Tree) -> list[Memory]:
        self._unigram.load(tree["unigram"])
        return list(map(Memory, unstack(tree["windows"]), unstack(tree["contexts"])))


def _padded(window: Ids) -> Ids:
    return np.concatenate([_EMPTY[len(window) :], window])


def _smoothed(base: Probs, hits: np.ndarray, totals: np.ndarray) -> Scores:
    probs = np.empty_like(hits, np.float64)
    for k in range(CACHES):
        shorter = base if k < 2 else probs[:, k - 1]
        probs[:, k] = (hits[:, k] + _PRIORS[k] * shorter) / (totals[:, k] + _PRIORS[k])
    return Scores(probs, (np.log1p(totals[:, 2:] / _PRIORS[2:]) / 4).astype(np.float32))


@numba.njit(cache=CACHE, fastmath={"reassoc"})
def _count(
    window: Ids,
    slide: int,
    contexts: Ids,
    targets: Ids,
    fast: Floats,
    slow: Floats,
    hits: Floats,
    totals: Floats,
) -> None:
    """Sum the decayed counts of each token's contexts, followed by that token and by any word.

    Every token's sums run over the same number of places, and so are rounded the same way.
    """
    zero = np.float32(0)
    for t in range(len(targets)):
        past, target = window[t * slide :], targets[t]
        third, second, first = contexts[t], contexts[t + 1], contexts[t + 2]
        h0 = h1 = h2 = h3 = h4 = n0 = n1 = n2 = n3 = n4 = zero
        for i in range(len(slow)):
            word, w0, w1 = past[i + 3], fast[i], slow[i]
            if word == _NOTHING:
                w0 = w1 = zero
            w2 = w1 if past[i + 2] == first else zero
            w3 = w2 if past[i + 1] == second else zero
            w4 = w3 if past[i] == third else zero
            hit = np.float32(word == target)
            n0, n1, n2, n3, n4 = n0 + w0, n1 + w1, n2 + w2, n3 + w3, n4 + w4
            h0, h1, h2 = h0 + hit * w0, h1 + hit * w1, h2 + hit * w2
            h3, h4 = h3 + hit * w3, h4 + hit * w4
        hits[t, 0], hits[t, 1], hits[t, 2], hits[t, 3], hits[t, 4] = h0, h1, h2, h3, h4
        totals[t, 0], totals[t, 1], totals[t, 2], totals[t, 3], totals[t, 4] = n0, n1, n2, n3, n4
