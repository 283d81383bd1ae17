"""Learns where lines end, at a margin or in a metre, since a transformer counts only roughly."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Floats
from foreword.protocol.trees import Tree
from foreword.workers.pretrained.pieces import Path

_KINDS = _LINE_END, _BLANK, _SYMBOL, _WORD = range(4)
_LONGEST_PIECE, _LONGEST_LINE = 12, 256
"""Bytes beyond these are not counted."""
_RECENT = 24
"""The margin is at the longest of so many lines."""
_MARGINS = [-20, -8, -4, 0]
"""Divide up where a piece would end, in bytes past the margin."""
_SYLLABLES = range(7, 13)
"""Divide up how many syllables the line has so far."""
_SYLLABLE = re.compile(rb"[aeiouy]+(?:[^aeiouy ]+e[sd]?\b)?", re.IGNORECASE)
"""Roughly a syllable: a run of vowels, with any silent e."""
_RATE, _PRIOR = 0.8, 5.0


def _shape(piece: bytes) -> tuple[int, int]:
    """Return a piece's kind, and the bytes that it adds to its line."""
    if b"\n" in piece:
        return _LINE_END, 0
    first = piece.lstrip()[:1]
    kind = _BLANK if not first else _WORD if first.isalnum() or not first.isascii() else _SYMBOL
    return kind, min(len(piece), _LONGEST_PIECE)


class _Page(NamedTuple):
    """The line so far, and the lengths of those before it."""

    line: bytes = b""
    lengths: tuple[int, ...] = ()

    def after(self, text: bytes) -> "_Page":
        *ended, line = (self.line + text).split(b"\n")
        lengths = self.lengths + tuple(len(each[:_LONGEST_LINE].rstrip()) for each in ended)
        return _Page(line[:_LONGEST_LINE], lengths[-_RECENT:])


class LineEnds:
    """A bias for each kind of piece by its place against the margin, and another by syllables."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = pieces
        shapes, self._shape_of = np.unique([*map(_shape, pieces)], axis=0, return_inverse=True)
        self._kinds, self._lengths = shapes.T
        self._members = np.eye(len(shapes), dtype=np.float32)[self._shape_of]
        cells = (len(_MARGINS) + len(_SYLLABLES) + 2) * len(_KINDS)
        self._biases, self._slopes, self._curvatures = self._table = np.zeros((3, cells))

    def cells(
        self, context: Path, pieces: Sequence[int], parents: Sequence[int]
    ) -> NDArray[np.int64]:
        """Return the two biases' places for each node of a tree and each shape of piece."""
        pages = [_Page().after(b"".join(self._pieces[each] for each in context))]
        for piece, parent in zip(pieces, parents, strict=True):
            pages.append(pages[parent].after(self._pieces[piece]))
        past = np.array([[len(each.line) - max(each.lengths, default=0)] for each in pages])
        syllables = np.array([[len(_SYLLABLE.findall(each.line))] for each in pages])
        by_margin = np.searchsorted(_MARGINS, past + self._lengths)
        by_metre = np.searchsorted(_SYLLABLES, syllables, "right") + len(_MARGINS) + 1
        places = np.stack(np.broadcast_arrays(by_margin, by_metre))
        return np.asarray(places * len(_KINDS) + self._kinds, np.int64)

    def correct(self, rows: Floats, cells: NDArray[np.int64]) -> None:
        """Apply the biases to distributions of the next piece, in place, without normalising."""
        factors = np.exp(self._biases[cells].sum(axis=0), dtype=np.float32)
        for row, own in zip(rows, factors, strict=True):
            row *= own.take(self._shape_of)

    def count(self, corrected: Floats, cells: NDArray[np.int64], pieces: Path) -> None:
        """Count the piece that came after each distribution. The biases wait for `update`."""
        errors = self._members[[*pieces]] - corrected @ self._members
        np.add.at(self._slopes, cells, errors[None])
        np.add.at(self._curvatures, cells, abs(errors[None]) / 2)

    def update(self) -> None:
        self._biases += _RATE * self._slopes / (self._curvatures + _PRIOR)
        self._slopes[:] = 0

    def fade(self, share: float) -> None:
        self._table *= share

    def save(self) -> Tree:
        return {"table": self._table.copy()}

    def load(self, tree: Tree) -> None:
        self._table[:] = tree["table"]
