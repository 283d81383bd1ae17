"""Models the spelling of new words, learning from the new words before them.

A word is its UTF-8 bytes and an end mark, predicted a bit at a time. Each of several contexts keeps
a running probability for the bit, and a logistic mixer combines those. Contexts are counted in
characters and ignore case, so that they reach as far in every script.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Floats, Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.kernels.tiles import prefetch

Cells = NDArray[np.uint16]

BUCKETS, MARKS = 1 << 19, 1 << 22
"""These bound the memory. A rare context gives way to a new one."""
RATE, FLOOR = 0.012, 1e-5

_ORDERS = np.array([0, 1, 2, 3, 4, 6, 64, 1])
"""Characters in each context. The last one keeps their case."""
_END = 0xFF
"""UTF-8 never uses this byte."""
_FOLDED = np.array([ord(chr(point).lower()[0]) for point in range(0x2000)], np.int32)
# A bucket is a context's check, and a cell for each of the 15 decisions in half a byte. A cell is
# a probability in its top 12 bits, and below them how often it has been used.
_STRETCH = np.log((np.arange(4096) + 0.5) / (4095.5 - np.arange(4096))).astype(np.float32)
_USES = 15
_PACES = 1 / np.append(np.arange(_USES) + 1.5, 48)


class Speller:
    """A distribution over all byte strings. It learns that known words are never spelt."""

    def __init__(self) -> None:
        self._cells = np.zeros((BUCKETS, 16), np.uint16)
        self._marks = np.zeros(MARKS, np.bool_)  # The hashes of the known words.
        self._trust = np.full((len(_ORDERS), _USES + 1, 2), 0.15, np.float32)
        self._depth = np.zeros((len(_ORDERS) + 1, len(_ORDERS)), np.float32)
        self._whole = np.zeros((2, 256), np.float32)

    def read(self, words: list[str], learn: bool) -> Probs:
        """Return the log probability of each word's spelling, and learn the words if `learn`."""
        text, logs = "".join(words), np.zeros(len(words))
        data, points = np.frombuffer(text.encode(), np.uint8), text.encode("utf-32-le")
        ends = np.cumsum([len(word) for word in words], dtype=np.int32)
        model = self._cells, self._marks, self._trust, self._depth, self._whole
        _spell(*model, data, np.frombuffer(points, np.int32), _FOLDED, ends, learn, logs)
        return logs

    def unmark(self, words: list[str]) -> None:
        """Mark words as no longer known, so that they may be spelt again."""
        points = np.frombuffer("".join(words).encode("utf-32-le"), np.int32)
        _unmark(self._marks, points, np.cumsum([len(word) for word in words], dtype=np.int32))

    def save(self) -> Tree:
        used = np.flatnonzero(self._cells[:, 0]).astype(np.int32)
        return {
            "buckets": used,
            "cells": self._cells[used].view(np.int32),
            "marks": np.flatnonzero(self._marks).astype(np.int32),
            "mixer": [self._trust.copy(), self._depth.copy(), self._whole.copy()],
        }

    def load(self, tree: Tree) -> None:
        self._cells[tree["buckets"]] = tree["cells"].view(np.uint16)
        self._marks[tree["marks"]] = True
        self._trust, self._depth, self._whole = tree["mixer"]


@numba.njit(cache=CACHE, forceinline=True)
def _mix(key: int, value: int) -> int:
    mixed = (np.uint64(key) + np.uint64(value + 1)) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64((mixed ^ (mixed >> np.uint64(29))) >> np.uint64(1)))


@numba.njit(cache=CACHE)
def _unmark(marks: NDArray[np.bool_], points: Ids, ends: Ids) -> None:
    start = 0
    for end in ends:
        spelt = 0
        for point in points[start:end]:
            spelt = _mix(spelt, point)
        marks[spelt & (len(marks) - 1)], start = False, end


@numba.njit(cache=CACHE, forceinline=True)
def _bucket(cells: Cells, key: int, claim: bool) -> int:
    """Return a context's bucket, one of a pair. If it has none, `claim` one or return -1."""
    first, check = key & (len(cells) - 1), ((key >> 40) & 0xFFFF) | 1
    for place in first, first ^ 1:
        if cells[place, 0] == check:
            return place
    if not claim:
        return -1
    place = first if cells[first, 1] & _USES <= cells[first ^ 1, 1] & _USES else first ^ 1
    cells[place, 1:], cells[place, 0] = 0x8000, check
    return place


@numba.njit(cache=CACHE, error_model="numpy", nogil=True)
def _spell(
    cells: Cells,
    marks: NDArray[np.bool_],
    trust: Floats,
    depth: Floats,
    whole: Floats,
    data: NDArray[np.uint8],
    points: Ids,
    folded: Ids,
    ends: Ids,
    learn: bool,
    logs: Probs,
) -> None:
    """Add each word's log probability to `logs`, and learn the words if `learn`.

    A context's weight depends on how often it has been used, and on how many others have.
    """
    n, at, start = len(_ORDERS), 0, 0
    keys, places, uses = np.zeros((3, n), np.int64)
    odds, lean = np.zeros((2, n), np.float32)
    for w in range(len(ends)):
        spelt = 0
        for c in range(start, ends[w] + 1):
            for k in range(n):
                keys[k] = _mix(k, c - start < _ORDERS[k])
                for point in points[max(start, c - _ORDERS[k]) : c]:
                    fold = k < n - 1 and point < len(folded)
                    keys[k] = _mix(keys[k], folded[point] if fold else point)
            last, known = c == ends[w], int(marks[spelt & (len(marks) - 1)])
            point = 0 if last else points[c]
            for b in range(1 + (point > 0x7F) + (point > 0x7FF) + (point > 0xFFFF)):
                byte, path, chance = _END if last else data[at], 1, 1.0
                at += not last
                for nibble in byte >> 4, byte & 15:
                    for k in range(n):
                        prefetch(cells, 16 * (keys[k] & (len(cells) - 1)))
                    for k in range(n):
                        places[k] = _bucket(cells, keys[k], learn)
                        keys[k] = _mix(keys[k], nibble)
                    for shift in range(3, -1, -1):
                        node, bit = (nibble | 16) >> (shift + 1), (nibble >> shift) & 1
                        seen, ending = 0, known * (b == 0)
                        for k in range(n):
                            cell = cells[places[k], node] if places[k] >= 0 else 0x8000
                            uses[k] = cell & _USES
                            odds[k] = _STRETCH[cell >> 4] if uses[k] else 0
                            lean[k] = ((cell >> 4) - 2048) / 1024
                            seen += uses[k] > 0
                        logit = whole[ending, path]
                        for k in range(n):
                            logit += (trust[k, uses[k], 0] + depth[seen, k]) * odds[k]
                            logit += trust[k, uses[k], 1] * lean[k]
                        p = min(max(1 / (1 + np.exp(-logit)), FLOOR), 1 - FLOOR)
                        chance *= p if bit else 1 - p
                        if learn:
                            step = RATE * (bit - p)
                            whole[ending, path] += (1 + 16 * ending) * step
                            for k in range(n):
                                trust[k, uses[k], 0] += step * odds[k] / 4
                                trust[k, uses[k], 1] += step * lean[k] / 4
                                depth[seen, k] += step * odds[k] / 4
                                level = np.int64(cells[places[k], node] >> 4)
                                level = level if uses[k] else np.int64(4095 * p)
                                pace = _PACES[uses[k]]
                                level += int(np.floor((4095 * bit - level) * pace + 0.95 * bit))
                                cells[places[k], node] = level << 4 | min(uses[k] + 1, _USES)
                        path = 2 * path + bit
                logs[w] += np.log(chance)
            spelt = spelt if last else _mix(spelt, point)
        marks[spelt & (len(marks) - 1)] |= learn
        start = ends[w]
