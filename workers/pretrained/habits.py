"""Corrects each piece's probability by how often it has come, whatever the context."""

import numpy as np

from foreword.protocol.messages import Floats
from foreword.protocol.trees import Tree
from foreword.workers.pretrained.pieces import Path

_PRIOR = 5.0
"""Added to a piece's seen and expected counts, so that its factor starts at 1."""


class Habits:
    """A correction factor for each subword piece: its count over its expected count."""

    def __init__(self, pieces: int) -> None:
        self._seen, self._expected = np.zeros((2, pieces))
        self._factors = np.ones(pieces, np.float32)

    def correct(self, rows: Floats) -> None:
        """Apply the factors to distributions of the next piece, in place."""
        rows *= self._factors
        rows /= rows.sum(axis=1, keepdims=True)

    def count(self, corrected: Floats, pieces: Path) -> None:
        """Count the piece that came after each distribution. The factors wait for `update`."""
        np.add.at(self._seen, np.array(pieces, np.int64), 1)
        self._expected += corrected.sum(axis=0) / self._factors

    def update(self) -> None:
        self._factors[:] = (self._seen + _PRIOR) / (self._expected + _PRIOR)

    def fade(self, share: float) -> None:
        self._seen *= share
        self._expected *= share

    def save(self) -> Tree:
        return {
            "seen": self._seen.copy(),
            "expected": self._expected.copy(),
            "factors": self._factors.copy(),
        }

    def load(self, tree: Tree) -> None:
        self._seen[:], self._expected[:] = tree["seen"], tree["expected"]
        self._factors[:] = tree["factors"]
