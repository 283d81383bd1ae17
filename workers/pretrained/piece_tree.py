"""The pieces of many steps of one stream, which the transformer scores in one pass."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Floats, Probs
from foreword.workers.pretrained.corrector import Corrector
from foreword.workers.pretrained.lattice import Lattice
from foreword.workers.pretrained.pieces import Path, Pieces
from foreword.workers.pretrained.word_ends import Ending, stops

_LEAST = 1e-38
"""The floor of a float32 probability that has underflowed."""


@lru_cache(64)
def _weights(pieces: Pieces, tail: bytes, ending: Ending) -> tuple[NDArray[np.int64], Floats]:
    """Return the pieces that may follow a branch, and how likely each is to end the token."""
    numbers, following = pieces.extending(tail)
    return numbers, stops(ending)[following]


class PieceTree:
    """A stream's successive lattices, with a node for each piece of their branches."""

    def __init__(self, pieces: Pieces, first: Lattice) -> None:
        self._pieces, self.lattices = pieces, [first]
        self._children: dict[tuple[int, int], int] = {}
        """Each node but the root, by its parent and its piece, in order."""
        self._trunk = [0]
        """The nodes of the latest context, from the root."""
        self._tips = [self._grow_branches(first)]

    def __len__(self) -> int:
        return len(self._children) + 1

    def add(self, lattice: Lattice) -> None:
        self._trunk += self._grow(lattice.context[len(self.lattices[-1].context) :])[1:]
        self.lattices.append(lattice)
        self._tips.append(self._grow_branches(lattice))

    def _grow(self, path: Path) -> list[int]:
        nodes = self._trunk[-1:]
        for piece in path:
            nodes.append(self._children.setdefault((nodes[-1], piece), len(self)))
        return nodes

    def _grow_branches(self, lattice: Lattice) -> list[int]:
        return [self._grow(branch.path)[-1] for branch in lattice.branches]

    def evaluate(self, corrector: Corrector) -> None:
        """Run the transformer. `teach`, `summary` and `next_pieces` need this first."""
        parents, pieces = [key[0] for key in self._children], [key[1] for key in self._children]
        self._reading = corrector.run(self.lattices[0].context, pieces, parents, self._trunk)
        self._next, self._logs = self._reading.rows, [0.0]
        for parent, piece in self._children:
            self._logs.append(self._logs[parent] + math.log(max(self._next[parent, piece], _LEAST)))

    def teach(self, corrector: Corrector) -> None:
        """Teach `corrector` the pieces that all branches have come to agree on in this tree."""
        settled = self.lattices[-1].context[len(self.lattices[0].context) :]
        corrector.teach(self._reading, self._trunk[:-1], settled, len(self.lattices) - 1)

    def summary(self, step: int) -> tuple[float, list[float]]:
        """Return the log probability of the text up to a lattice, and the signals after it.

        The signals are the next piece's top probability, its collision entropy, and the log of the
        context's length, each scaled to about 1.
        """
        lattice, tips = self.lattices[step], self._tips[step]
        scale = max(self._logs[node] for node in tips)
        total, top, squares = _LEAST, 0.0, _LEAST**2
        for branch, node in zip(lattice.branches, tips, strict=True):
            numbers, weights = _weights(self._pieces, branch.tail, lattice.ending)
            share, probs = math.exp(self._logs[node] - scale), self._next[node][numbers] * weights
            total += share * float(probs.sum())
            top = max(top, share * float(probs.max()))
            squares += share**2 * float(np.square(probs).sum())
        entropy = min(-math.log(squares / total**2), 12)
        signals = [top / total, entropy / 2 - 1, math.log(len(lattice.context)) / 4 - 1]
        return scale + math.log(total), signals

    def next_pieces(self) -> dict[bytes, Probs]:
        """Return the next piece's probability after the last lattice, for each branch's tail."""
        lattice, whole = self.lattices[-1], self.summary(-1)[0]
        by_tail: dict[bytes, Probs] = {}
        for branch, node in zip(lattice.branches, self._tips[-1], strict=True):
            numbers, weights = _weights(self._pieces, branch.tail, lattice.ending)
            probs = by_tail.setdefault(branch.tail, np.zeros(self._next.shape[1]))
            probs[numbers] += (
                math.exp(self._logs[node] - whole) * self._next[node][numbers] * weights
            )
        return by_tail
