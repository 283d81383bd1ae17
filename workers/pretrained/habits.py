"""Corrects a transformer, which sees only its window, by all the text that has been learnt."""

import numpy as np

from foreword.protocol.messages import Floats
from foreword.protocol.trees import Tree

PERIOD = 256
"""Steps between changes to the factors. It is fixed, so that batching moves no score."""
_PRIOR = 5.0
"""Added to a piece's seen and expected counts, so that its factor starts at 1."""


class Habits:
    """A correction factor for each subword piece: its count over its expected count."""

    def __init__(self, pieces: int) -> None:
        self._seen, self._expected = np.zeros((2, pieces))
        self._factors = np.ones(pieces, np.float32)
        self.steps = 0
        """How many steps have been learnt since the factors last changed."""

    def correct(self, rows: Floats) -> None:
        """Apply the factors to distributions of the next piece, in place."""
        rows *= self._factors
        rows /= rows.sum(axis=1, keepdims=True)

    def count(self, corrected: Floats, piece: int) -> None:
        """Count the piece that came after a distribution."""
        self._seen[piece] += 1
        self._expected += corrected / self._factors

    def advance(self, steps: int) -> None:
        """Record that `steps` more steps were counted, and update the factors if that is due."""
        self.steps += steps
        if self.steps >= PERIOD:
            self.steps = 0
            self._factors[:] = (self._seen + _PRIOR) / (self._expected + _PRIOR)

    def fade(self, share: float) -> None:
        self._seen *= share
        self._expected *= share

    def save(self) -> Tree:
        return {
            "seen": self._seen.copy(),
            "expected": self._expected.copy(),
            "factors": self._factors.copy(),
            "steps": self.steps,
        }

    def load(self, tree: Tree) -> None:
        self._seen[:], self._expected[:] = tree["seen"], tree["expected"]
        self._factors[:], self.steps = tree["factors"], tree["steps"]
