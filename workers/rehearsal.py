"""The last tokens that were learnt, of all streams, for learning them again."""

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import UNKNOWN, Ids
from foreword.protocol.trees import Tree

NOWHERE = -1


class Past:
    """A ring of ids. Each says how far back its stream's previous one is, or 0 for none."""

    def __init__(self, capacity: int) -> None:
        self._ring = np.zeros((capacity, 2), np.int32)  # Pages cost nothing until they are written.
        self._count = 0

    def add(self, ids: Ids, after: int) -> int:
        """Append a run that follows the token numbered `after`. Returns the number of its last."""
        if not len(ids):
            return after
        rows = np.column_stack([ids, np.ones(len(ids), np.int32)])
        gap = self._count - after
        rows[0, 1] = gap if after != NOWHERE and gap < len(self._ring) else 0
        self._ring[np.arange(self._count, self._count + len(ids)) % len(self._ring)] = rows
        self._count += len(ids)
        return self._count - 1

    def sample(self, rng: np.random.Generator, tokens: int, window: int) -> Ids:
        """(tokens, 1 + window): ids drawn evenly, each followed by its context, latest first."""
        oldest = max(self._count - len(self._ring), 0)
        places: NDArray[np.int64] = rng.integers(oldest, self._count, tokens)
        grams = np.empty((tokens, 1 + window), np.int32)
        for column in grams.T:
            ids, gaps = self._ring[places % len(self._ring)].T
            held = places >= oldest
            column[:] = np.where(held, ids, UNKNOWN)
            places = np.where(held & (gaps > 0), places - gaps, NOWHERE)
        return grams

    def save(self) -> Tree:
        return {"ring": self._ring[: self._count].copy(), "count": self._count}

    def load(self, tree: Tree) -> None:
        self._ring[: tree["count"]], self._count = tree["ring"], tree["count"]
