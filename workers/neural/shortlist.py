"""The bounded vocabulary of a neural model."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.protocol.expert import renumbered
from foreword.protocol.messages import UNKNOWN, Forget, Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.unigram import Unigram

ESCAPE = 0
"""The slot that all words without one of their own share."""
MIN_COUNT = 2
MARGIN = 2
"""A word takes another's slot when it is this many times as frequent, so that slots settle."""
_RISE = 1.5
"""The same for a place in the head."""
_VACANT = 1e-30
"""The count of a slot whose word has left the vocabulary."""
_NO_SLOTS = np.empty(0, np.int32)


class Shortlist:
    """Gives frequent words a slot each. The rest share `ESCAPE`, in proportion to their counts."""

    def __init__(self, capacity: int, words: int, fixed: bool = False) -> None:
        self.size = 1
        self._tail = Unigram(words, fixed=fixed)
        self._word_of = np.full(capacity, UNKNOWN, np.int32)
        self._slot_of = np.full(words, ESCAPE, np.int32)
        self._candidates: list[int] = []

    def read(self, ids: Ids, learn: bool) -> tuple[Ids, Probs]:
        """Return each id's slot, and its share of that slot's probability."""
        shares, targets = self._tail.read(ids, learn)
        if self._tail.words > len(self._slot_of):
            self._slot_of = np.pad(self._slot_of, (0, self._tail.words), constant_values=ESCAPE)
        slots = self._slot_of[targets]
        if learn:
            self._candidates += targets[(slots == ESCAPE) & (targets != UNKNOWN)].tolist()
        return slots, shares

    def count(self, ids: Ids) -> None:
        """Learn ids, where `promote` may not follow for a long time."""
        self.read(ids, learn=True)
        if len(self._candidates) > 2 * self._tail.words:
            self._candidates = [*dict.fromkeys(self._candidates)]

    @property
    def ids(self) -> Ids:
        """The id in each slot, or `UNKNOWN` where that is no word's own."""
        return self._word_of[: self.size]

    def slots(self, ids: Ids) -> Ids:
        """Return the slots of ids that have been learnt."""
        return self._slot_of[ids]

    def expand(self, columns: Sequence[Probs]) -> Probs:
        """Turn distributions over slots into columns of distributions over the known ids."""
        whole, tail = np.empty((len(columns), self._tail.words)), self._tail.shares()
        for probs, out in zip(columns, whole, strict=True):
            _expand(probs, self._word_of, self._tail.counts, *tail, out)
        return whole.T

    def vacant(self) -> Ids:
        return np.flatnonzero(self._word_of[1 : self.size] == UNKNOWN).astype(np.int32) + 1

    def counts(self) -> Probs:
        """Return how often each slot's words have occurred. Every count is positive."""
        return _counts(self._tail.counts, self._word_of[: self.size], self._tail.mass)

    def promote(self) -> None:
        """Give slots to the words that have earned one since the last call.

        When all are taken, the rarest word gives up its slot. Its weights, which have had the
        fewest updates, stay as the newcomer's starting point.
        """
        words = np.array([*dict.fromkeys(self._candidates)], np.int32)
        self._candidates.clear()
        moves = _promote(self._tail.counts, words, self._word_of, self._slot_of, self.size)
        for word, slot, loser in moves:
            self.size = max(self.size, slot + 1)
            self._tail.include(word, False)
            if loser != UNKNOWN:
                self._tail.include(loser, True)

    def reorder(self, head: int) -> tuple[Ids, Ids]:
        """Swap words so that the commonest have the first `head` slots. Return the moves' ends."""
        if not _any_rising(self._tail.counts, self._word_of[: self.size], head):
            return _NO_SLOTS, _NO_SLOTS
        counts = self.counts()
        rising = head + np.flatnonzero(counts[head:] > _RISE * counts[1:head].min(initial=np.inf))
        rising = rising[np.argsort(-counts[rising], kind="stable")][: head - 1]
        falling = 1 + np.argsort(counts[1:head], kind="stable")[: len(rising)]
        swapped = counts[rising] > _RISE * counts[falling]
        sources = np.append(rising[swapped], falling[swapped]).astype(np.int32)
        targets = np.roll(sources, len(sources) // 2)
        self._word_of[targets] = words = self._word_of[sources]
        self._slot_of[words], self._slot_of[UNKNOWN] = targets, ESCAPE
        return sources, targets

    def forget(self, request: Forget) -> None:
        self._tail.forget(request)
        self._word_of = renumbered(self._word_of, request.ids)
        candidates = renumbered(np.array(self._candidates, np.int32), request.ids)
        self._candidates = candidates[candidates != UNKNOWN].tolist()
        self._rebuild_slot_of()

    def save(self) -> Tree:
        words, candidates = self._word_of[: self.size].copy(), self._candidates.copy()
        return {"tail": self._tail.save(), "words": words, "candidates": candidates}

    def load(self, tree: Tree) -> None:
        self._tail.load(tree["tail"])
        self.size, self._candidates = len(tree["words"]), tree["candidates"]
        self._word_of[: self.size] = tree["words"]
        self._rebuild_slot_of()

    def _rebuild_slot_of(self) -> None:
        self._slot_of = np.full(self._tail.words, ESCAPE, np.int32)
        self._slot_of[self._word_of[: self.size]] = np.arange(self.size)
        self._slot_of[UNKNOWN] = ESCAPE


@numba.njit(cache=CACHE)
def _expand(
    probs: Probs, word_of: Ids, counts: NDArray[np.int64], unknown: float, each: float, out: Probs
) -> None:
    escaped = probs[ESCAPE] * each
    for word in range(len(counts)):
        out[word] = escaped * counts[word]
    for slot in range(1, len(probs)):
        out[np.uint32(word_of[slot])] = probs[slot]
    out[UNKNOWN] = probs[ESCAPE] * unknown


@numba.njit(cache=CACHE)
def _counts(by_word: NDArray[np.int64], word_of: Ids, escaped: int) -> Probs:
    counts = np.empty(len(word_of))
    for slot, word in enumerate(word_of):
        counts[slot] = _VACANT if word == UNKNOWN else by_word[np.uint32(word)]
    counts[ESCAPE] = by_word[UNKNOWN] + escaped
    return counts


@numba.njit(cache=CACHE)
def _weakest(counts: NDArray[np.int64], word_of: Ids, size: int) -> int:
    """Return the last vacant slot, or else a new one, or else the first of the rarest."""
    vacant = np.int32(ESCAPE)
    for slot, word in enumerate(word_of[:size]):
        vacant = max(vacant, np.int32(slot if word == UNKNOWN else ESCAPE))
    if vacant != ESCAPE or size < len(word_of):
        return int(vacant) if vacant != ESCAPE else size
    weakest, least = ESCAPE, np.iinfo(np.int64).max
    for slot in range(1, size):
        if counts[np.uint32(word_of[slot])] < least:
            weakest, least = slot, counts[word_of[slot]]
    return weakest


@numba.njit(cache=CACHE)
def _promote(
    counts: NDArray[np.int64], words: Ids, word_of: Ids, slot_of: Ids, size: int
) -> list[Any]:
    """Give slots to those of `words` that earn one. List each with its slot and the last holder."""
    moves, weakest = [], ESCAPE
    for word in words:
        if counts[word] < MIN_COUNT:
            continue
        if weakest == ESCAPE:
            weakest = _weakest(counts, word_of, size)
            size = max(size, weakest + 1)
        loser = word_of[weakest]
        if loser == UNKNOWN or counts[word] // MARGIN >= counts[loser]:
            slot_of[loser], slot_of[word], word_of[weakest] = ESCAPE, weakest, word
            moves.append((np.int64(word), weakest, np.int64(loser)))
            weakest = ESCAPE
    return moves


@numba.njit(cache=CACHE)
def _any_rising(counts: NDArray[np.int64], word_of: Ids, head: int) -> bool:
    least, most = np.iinfo(np.int64).max, 0
    for word in word_of[1:head]:
        least = min(least, counts[np.uint32(word)] * (word != UNKNOWN))
    for word in word_of[head:]:
        most = max(most, counts[np.uint32(word)] * (word != UNKNOWN))
    return bool(most > _RISE * least)
