"""Running word counts: the distribution to fall back on when context says nothing."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import UNKNOWN, Forget, Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE

MEMORY = 0.998
"""Decay per token of the share of unknown words, which falls as the vocabulary fills."""

_TALLY = np.dtype([("words", "i8"), ("mass", "i8"), ("unknown", "f8"), ("seen", "f8")])


class Unigram:
    """A distribution over `UNKNOWN` and the known words that have not been excluded.

    `UNKNOWN` gets its recent share, and the words split the rest by their counts. Words that are
    known before they are seen start with a count of 1. Those under `first` start out excluded,
    and so do any that the mask `excluded` has. In a `fixed` alphabet, id 0 goes by its count too.
    """

    def __init__(
        self,
        words: int,
        first: int = 1,
        excluded: NDArray[np.bool_] | None = None,
        fixed: bool = False,
    ) -> None:
        self._fixed = fixed
        self._counts = np.ones(words, np.int64)
        self._included = np.ones(words, np.bool_) if excluded is None else ~excluded
        self._included[UNKNOWN + 1 : first] = False
        self._tally = np.array([(words, self._included[1:].sum(), 0.0, 0.0)], _TALLY)
        self._words = self._tally["words"]

    @property
    def words(self) -> int:
        """The number of known ids."""
        return int(self._words.item())

    @property
    def counts(self) -> NDArray[np.int64]:
        return self._counts[: self._words.item()]

    @property
    def mass(self) -> int:
        """The summed counts of the included words."""
        return int(self._tally["mass"][0])

    def include(self, word: int, included: bool) -> None:
        if included != self._included.item(word):
            self._tally["mass"][0] += (1 if included else -1) * self._counts.item(word)
            self._included[word] = included

    def read(self, ids: Ids, learn: bool) -> tuple[Probs, Ids]:
        """Return each id's probability (1 if excluded), and the ids with new ones `UNKNOWN`."""
        room = self.words + len(ids) * (learn and not self._fixed)
        if room > len(self._counts):
            self._counts = np.pad(self._counts, (0, room))
            self._included = np.pad(self._included, (0, room), constant_values=True)
        probs, targets = np.ones(len(ids)), ids.copy()
        _read(self._counts, self._included, self._tally, self._fixed, targets, learn, probs)
        return probs, targets

    def predict(self) -> Probs:
        """Return the probability that `read` would give each known id."""
        return _predict(self._counts, self._included, *self.shares(), self.words)

    def shares(self) -> tuple[float, float]:
        """Return the probability of `UNKNOWN`, and that of any other word for each of its uses."""
        return shares_of(self._counts, self._tally, self._fixed)

    def arrays(self) -> tuple[Any, bool]:
        """Return what `shares_of` takes after the counts."""
        return self._tally, self._fixed

    def forget(self, request: Forget) -> None:
        counts, included = self.counts, self._included[: self.words]
        if len(request.ids):
            old = np.zeros(request.ids.max() + 1, np.intp)
            old[request.ids] = np.arange(len(request.ids))
            old[UNKNOWN] = UNKNOWN
            counts, included = counts[old], included[old]
        if request.share < 1:  # Rounded at random, or small counts would never fade.
            noise = np.random.default_rng(counts.sum()).random(len(counts))
            counts = np.maximum(counts * request.share + noise, 1).astype(np.int64)
        self._counts, self._included = counts, included
        self._tally["words"], self._tally["mass"] = len(counts), counts[included][1:].sum()

    def save(self) -> Tree:
        included = self._included[: self.words].copy()
        return {"counts": self.counts.copy(), "included": included, "tally": self._tally[0].item()}

    def load(self, tree: Tree) -> None:
        self._counts, self._included = tree["counts"], tree["included"]
        self._tally[0] = tuple(tree["tally"])


@numba.njit(cache=CACHE, error_model="numpy", forceinline=True)
def shares_of(counts: NDArray[np.int64], tallies: Any, fixed: bool) -> tuple[float, float]:
    tally = tallies[0]
    share = (tally.unknown + 0.5) / (tally.seen + 1.0) if tally.mass else 1.0
    if fixed:
        share = counts[UNKNOWN] / (counts[UNKNOWN] + tally.mass)
    return share, (1.0 - share) / max(tally.mass, 1)


@numba.njit(cache=CACHE)
def _predict(
    counts: NDArray[np.int64], included: NDArray[np.bool_], share: float, each: float, words: int
) -> Probs:
    probs = np.empty(words)
    for word in range(len(probs)):
        probs[word] = each * counts[word] if included[word] else 1.0
    probs[UNKNOWN] = share
    return probs


@numba.njit(cache=CACHE)
def _read(
    counts: NDArray[np.int64],
    included: NDArray[np.bool_],
    tallies: NDArray[np.void],
    fixed: bool,
    ids: Ids,
    learn: bool,
    probs: Probs,
) -> None:
    tally = tallies[0]
    for t in range(len(ids)):
        word = ids[t]
        unknown = word == UNKNOWN or word >= tally.words
        share, _ = shares_of(counts, tallies, fixed)
        if unknown:
            probs[t], ids[t] = share, UNKNOWN
        elif included[word]:
            probs[t] = (1.0 - share) * counts[word] / tally.mass
        if learn and word <= tally.words:
            tally.words = max(tally.words, word + 1)
            counts[word] += 1
            if included[word]:
                tally.mass += word != UNKNOWN
                tally.unknown = MEMORY * tally.unknown + unknown
                tally.seen = MEMORY * tally.seen + 1.0
