"""The bounded vocabulary of a neural model."""

import numpy as np

from foreword.protocol.expert import renumbered
from foreword.protocol.messages import UNKNOWN, Forget, Ids, Probs
from foreword.protocol.trees import Tree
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


class Shortlist:
    """Gives frequent words a slot each. The rest share `ESCAPE`, in proportion to their counts."""

    def __init__(self, capacity: int, words: int) -> None:
        self.size = 1
        self._tail = Unigram(words)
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

    def slots(self, ids: Ids) -> Ids:
        """Return the slots of ids that have been learnt."""
        return self._slot_of[ids]

    def expand(self, probs: Probs) -> Probs:
        """Turn columns of distributions over slots into distributions over the known ids."""
        whole = np.empty((self._tail.words, probs.shape[1]))
        slots, shares = self._slot_of[: len(whole)], self._tail.predict()
        for column in range(probs.shape[1]):  # Numpy is slow along a short last axis.
            np.multiply(probs[:, column].take(slots), shares, out=whole[:, column])
        return whole

    def vacant(self) -> Ids:
        return np.flatnonzero(self._word_of[1 : self.size] == UNKNOWN).astype(np.int32) + 1

    def counts(self) -> Probs:
        """Return how often each slot's words have occurred. Every count is positive."""
        counts = self._tail.counts[self._word_of[: self.size]].astype(np.float64)
        counts[ESCAPE] += self._tail.mass
        counts[self.vacant()] = _VACANT
        return counts

    def promote(self) -> None:
        """Give slots to the words that have earned one since the last call.

        When all are taken, the rarest word gives up its slot. Its weights, which have had the
        fewest updates, stay as the newcomer's starting point.
        """
        counts = self._tail.counts
        words = [word for word in dict.fromkeys(self._candidates) if counts[word] >= MIN_COUNT]
        self._candidates.clear()
        if not words:
            return
        held, vacant = counts[self._word_of], self.vacant().tolist()
        held[ESCAPE] = np.iinfo(held.dtype).max
        if self.size == len(held) and not vacant:  # Most have no chance, so spare them the loop.
            words = np.compress(counts[words] // MARGIN >= held.min(), words).tolist()
        for word in words:
            if vacant:
                slot = vacant.pop()
            elif self.size < len(self._word_of):
                slot = self.size
                self.size += 1
            else:
                slot = int(held.argmin())
                if counts[word] // MARGIN < held[slot]:
                    continue
                self._slot_of[self._word_of[slot]] = ESCAPE
                self._tail.include(self._word_of[slot], True)
            self._slot_of[word], self._word_of[slot], held[slot] = slot, word, counts[word]
            self._tail.include(word, False)

    def reorder(self, head: int) -> tuple[Ids, Ids]:
        """Swap words so that the commonest have the first `head` slots. Return the moves' ends."""
        counts = self.counts()
        rising = head + np.flatnonzero(counts[head:] > _RISE * counts[1:head].min(initial=np.inf))
        rising = rising[np.argsort(-counts[rising], kind="stable")][: head - 1]
        falling = (
            1 + np.argsort(counts[1:head], kind="stable")[: len(rising)] if len(rising) else rising
        )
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
