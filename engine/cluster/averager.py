"""Joins what the servers' nets have learnt, whenever one of them asks."""

from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Self

import numpy as np

from foreword.protocol import trees
from foreword.protocol.messages import Floats, Ids
from foreword.protocol.trees import Tree
from foreword.protocol.weights import quantised, restored

_POWER = 0.3
"""A server's progress counts for its share of the text, to this power."""


@dataclass(frozen=True)
class _Copy:
    """One net's weights, as a server had them after an exchange."""

    rows_of: dict[str | int, int]
    weights: Tree

    @classmethod
    def of(cls, weights: Tree) -> Self:
        return cls({word: row for row, word in enumerate(weights["words"])}, weights)

    def places(self, words: list[str | int]) -> Ids:
        """Return each word's row, or -1."""
        return np.fromiter(map(self.rows_of.get, words, repeat(-1)), np.int32, len(words))


class Averager:
    """Keeps the latest joint weights, and each server's weights as of its last exchange.

    A server's progress since then is added to the joint weights, which it then takes for its own.
    Servers that learn side by side make much the same progress, and their sum would overshoot. So
    what the others have added meanwhile is not added again, and the rest counts for less the
    smaller the server's share of the text is.

    None of this need be stored: a new averager starts from the weights of the first server that
    asks, and all servers have the same after a clean stop.
    """

    def __init__(self) -> None:
        self._joint: dict[str, _Copy] = {}
        self._bases: dict[int, tuple[str, dict[str, _Copy]]] = {}

    def exchange(self, server: int, last: str, name: str, share: float, packed: bytes) -> bytes:
        """Return the packed shift that takes a server's packed weights to the joint ones.

        `name` is new, and stands for this exchange. `last` is that of the one before, and `share`
        is the server's part of all the tokens since. A server that has just started has no `last`:
        it only shows where its progress will start from, and gets no shift.
        """
        nets, shift = trees.unpack(packed, copy=False), Tree()
        if not last:
            self._bases[server] = name, {net: _Copy.of(each) for net, each in nets.items()}
            self._joint = self._bases[server][1] | self._joint
            return b""
        known, bases = self._bases.get(server, ("", {}))
        bases = bases if known == last else {}
        for net, weights in nets.items():
            shift[net], after = _join(weights, self._joint.get(net), bases.get(net), share**_POWER)
            self._joint[net] = bases[net] = after
        self._bases[server] = name, bases
        return b"".join(trees.pack(shift))


def _join(own: Tree, joint: _Copy | None, base: _Copy | None, gain: float) -> tuple[Tree, _Copy]:
    """Return one net's shift, and its weights after that."""
    words, copy = own["words"], _Copy.of(own)
    joint = joint or copy
    places = joint.places(words), base.places(words) if base else None
    shift: Tree = {"words": words, "rows": {}, "layers": {}}
    after: Tree = {"rows": {}, "layers": {}}
    for kind in "rows", "layers":
        for name, sent in own[kind].items():
            now = sent.astype(np.float32)
            shared = _aligned(joint.weights[kind][name], places[0] if kind == "rows" else None, now)
            change = shared - now
            if base:  # A word that it has met since is taken to have started at the joint row.
                at = places[1] if kind == "rows" else None
                progress = now - _aligned(base.weights[kind][name], at, shared)
                if kind == "rows":
                    progress[places[0] < 0] = 0
                _remove_overlap(progress, change + progress, by_row=kind == "rows")
                change += np.float32(gain) * progress
            shift[kind][name] = quantised(change)
            after[kind][name] = now + restored(shift[kind][name])
    return shift, _Copy(copy.rows_of, after)


def _remove_overlap(progress: Floats, others: Floats, by_row: bool) -> None:
    """Take from `progress` its projection on the `others`' progress, but no more than all that."""
    dot = partial(np.einsum, "ij,ij->i" if by_row else "ij,ij->")
    overlap = np.clip(dot(progress, others) / (dot(others, others) + np.float32(1e-20)), 0, 1)
    progress -= np.reshape(overlap, (-1, 1)) * others


def _aligned(values: Floats, places: Ids | None, otherwise: Floats) -> Floats:
    """Return a copy of the rows at `places`, or of all, with `otherwise`'s for any at -1."""
    if places is None:
        return values.astype(np.float32)
    if not len(values):
        return otherwise.copy()
    rows = values.take(places, axis=0).astype(np.float32, copy=False)
    rows[places < 0] = otherwise[places < 0]
    return rows
