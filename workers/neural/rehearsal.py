"""A buffer of the latest learnt tokens of all streams, from which to learn them again."""

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foreword.protocol.messages import UNKNOWN, Ids
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.stream_table import RowRuns

NOWHERE = -1


class RehearsalBuffer:
    """A ring of ids, and tags if `tagged`. Each entry links to the previous one of its stream."""

    def __init__(self, capacity: int, tagged: bool = False) -> None:
        self._ring = np.zeros((capacity, 2 + tagged), np.int32)  # Only written pages cost.
        self._count = 0

    @property
    def held(self) -> int:
        return min(self._count, len(self._ring))

    def add(self, ids: Ids, tags: Ids, runs: RowRuns, places: NDArray[np.int64]) -> None:
        """Append tokens, and update `places`, the position of each stream's last token."""
        _append(self._ring, self._count, ids, tags, *runs, places)
        self._count += len(ids)

    def sample(
        self, rng: np.random.Generator, tokens: int, window: int, span: int = 1
    ) -> tuple[Ids, Ids]:
        """Sample tokens uniformly, in runs of `span` consecutive ones.

        Return their ids and tags (tokens, 1 + window), each row latest first.
        """
        oldest, runs = max(self._count - len(self._ring), 0), -(-tokens // span)
        traced = np.full((2, runs, span + window), UNKNOWN, np.int32)
        _trace(self._ring, oldest, rng.integers(oldest, self._count, runs), *traced)
        rows = sliding_window_view(traced, 1 + window, axis=2)[:, :, ::-1]
        grams, tags = rows.reshape(2, -1, 1 + window)[:, :tokens]
        return grams, tags

    def renumber(self, ids: Ids) -> None:
        self._ring[: self._count, 0] = ids[self._ring[: self._count, 0]]

    def save(self) -> Tree:
        return {"ring": self._ring[: self._count].copy(), "count": self._count}

    def load(self, tree: Tree) -> None:
        self._ring[: tree["count"]], self._count = tree["ring"], tree["count"]


@numba.njit(cache=CACHE)
def _append(
    ring: Ids, count: int, ids: Ids, tags: Ids, rows: Ids, edges: Ids, places: NDArray[np.int64]
) -> None:
    for run, row in enumerate(rows):
        for t in range(edges[run], edges[run + 1]):
            entry, gap = ring[(count + t) % len(ring)], count + t - places[row, 0]
            entry[0], entry[1] = ids[t], gap if places[row, 0] != NOWHERE and gap < len(ring) else 0
            if len(entry) > 2:
                entry[2] = tags[t]
            places[row, 0] = count + t


@numba.njit(cache=CACHE)
def _trace(ring: Ids, oldest: int, places: NDArray[np.int64], grams: Ids, tags: Ids) -> None:
    for t, place in enumerate(places):
        for back in range(grams.shape[1]):
            row = ring[place % len(ring)]
            grams[t, back], tags[t, back] = row[0], row[2] if len(row) > 2 else 0
            place -= row[1]
            if not row[1] or place < oldest:
                break
