"""Judges a finished session by how often it had each kind of line, beside the usual sessions."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from foreword.engine.logwatch.evidence import novelty
from foreword.engine.logwatch.kinds import Kind

Signature = tuple[tuple[int, int], ...]
"""A session's kinds, in order of their numbers, each with its count."""

_MOST_SIGNATURES, _MOST_KINDS = 2000, 256
_COMMON = 3
_GRAVE_BITS = 5.0
"""A rare warning or error is so many bits likelier than other rare lines to come from a fault."""


class Oddity(NamedTuple):
    """A count that no usual session had, or none that had the kind `beside`."""

    bits: float
    kind: int
    uses: int
    usual: list[int]
    beside: int = 0
    others: int = 0
    """The few sessions that did have a warning or an error."""


def signature_of(steps: Iterable[int]) -> Signature:
    return tuple(sorted(Counter(steps).items()))


class UsualCounts:
    """The signatures of the sessions that were not reported, and how many had each."""

    def __init__(self, signatures: Iterable[tuple[Signature, int]] = ()) -> None:
        self.rows, self._columns = dict[Signature, int](), dict[int, int]()
        self._counts, self.weights = np.zeros((0, _MOST_KINDS), np.uint8), list[int]()
        for signature, count in signatures:
            self.add(signature, count)

    def __contains__(self, signature: Signature) -> bool:
        """Say whether a signature is too common to be worth judging."""
        return signature in self.rows and self.weights[self.rows[signature]] >= _COMMON

    def add(self, signature: Signature, count: int = 1) -> None:
        """Count a signature, or with a count of -1 take it back."""
        if (row := self.rows.get(signature)) is not None:
            self.weights[row] = max(self.weights[row] + count, 0)
            return
        kinds = len(self._columns.keys() | dict(signature))
        if count < 0 or len(signature) > _MOST_KINDS / 2:
            return
        if len(self.rows) >= _MOST_SIGNATURES or kinds > _MOST_KINDS:
            self._shrink()
        row = self.rows[signature] = len(self.rows)
        self.weights.append(count)
        if row == len(self._counts):
            self._counts = np.pad(self._counts, [(0, row + 16), (0, 0)])
        for kind, uses in signature:
            self._counts[row, self._columns.setdefault(kind, len(self._columns))] = uses

    def _shrink(self) -> None:
        """Keep the commonest signatures that fit in half of the room."""
        ranked = sorted(zip(self.rows, self.weights, strict=True), key=lambda each: -each[1])
        self.rows, self._columns, self.weights = {}, {}, []
        self._counts[:] = 0
        for signature, count in ranked[: _MOST_SIGNATURES // 2]:
            if len(self._columns.keys() | dict(signature)) <= _MOST_KINDS / 2:
                self.add(signature, count)

    def oddities(self, signature: Signature, known: Mapping[int, Kind]) -> Iterator[Oddity]:
        """Yield each way in which a signature is new. Only `known` kinds can be lacking."""
        weights, own = np.array(self.weights, float), dict(signature)
        counts, total = self._counts[: len(weights), : len(self._columns)], weights.sum()
        for kind in own.keys() - self._columns.keys():
            yield Oddity(novelty(total, 1.0, 0.0), kind, own[kind], [0])
        if not self._columns:
            return
        kinds = [*self._columns]
        wanted = np.array([own.get(kind, 0) for kind in kinds])
        for column in np.flatnonzero(weights @ (counts == wanted) == 0).tolist():
            seen = np.bincount(counts[:, column], weights)
            usual, singles = np.flatnonzero(seen).tolist(), float(np.count_nonzero(seen == 1))
            is_spread = len(usual) > 2 and usual[0] <= wanted[column] <= 2 * usual[-1]
            if kinds[column] in known and not is_spread:
                bits = novelty(total, float(len(usual)), singles)
                yield Oddity(bits, kinds[column], int(wanted[column]), usual)
        has, present = counts > 0, np.flatnonzero(wanted)
        uses, together = weights @ has, (has[:, present].T * weights) @ has
        for column in present.tolist():
            if (kind := kinds[column]) in known and known[kind].level and uses[column]:
                bits = math.log2(total / uses[column]) + _GRAVE_BITS
                yield Oddity(bits, kind, own[kind], [0], others=int(uses[column]))
        always = (together == uses[present, None]) & (wanted == 0)
        never = (together == 0) & (wanted > 0)
        for place, column in np.argwhere(always | never).tolist():
            chances = min(uses[present[place]], uses[column])
            if kinds[column] in known and chances:
                usual = [] if always[place, column] else [0]
                bits, beside = novelty(chances, 1.0, 0.0), kinds[present[place]]
                yield Oddity(bits, kinds[column], int(wanted[column]), usual, beside)
