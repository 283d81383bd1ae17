"""Streams' states as the rows of arrays, so that a kernel can move all of them on in one call."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple, Self

import numba
import numpy as np

from foreword.protocol.expert import TokenBatch
from foreword.protocol.messages import Ids, Read
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE

SPARE = 0
"""The row that no stream has."""


class RowRuns(NamedTuple):
    """Run i is the tokens from `edges[i]` to `edges[i + 1]`, and its state is in row `rows[i]`.

    A row may come more than once.
    """

    rows: Ids
    edges: Ids

    @classmethod
    def of(cls, row: int, tokens: int) -> Self:
        return cls(np.array([row], np.int32), np.array([0, tokens], np.int32))

    def by_token(self) -> Ids:
        """Return each token's row."""
        return np.repeat(self.rows, np.diff(self.edges))

    def clipped(self, start: int, stop: int) -> "RowRuns":
        """Return the runs of the tokens from `start` to `stop`, counted from `start`."""
        first = int(self.edges.searchsorted(start, "right")) - 1
        last = min(int(self.edges.searchsorted(stop)), len(self.rows))
        edges = self.edges[first : last + 1] - np.int32(start)
        edges[0], edges[-1] = 0, min(edges[-1], stop - start)
        return RowRuns(self.rows[first:last], edges)


class Column:
    """One part of every stream's state. A stream's row of `values` starts as `fresh`.

    For an array on a GPU, give CuPy as `xp` and the way to `upload` to it.
    """

    def __init__(self, fresh: Any, xp: Any = np, upload: Callable[[Any], Any] = np.asarray) -> None:
        self._fresh, self._xp, self._upload = fresh, xp, upload
        self.values = xp.empty((0, *fresh.shape), fresh.dtype)

    def grow(self, rows: int) -> None:
        larger = self._xp.empty((rows, *self._fresh.shape), self._fresh.dtype)
        larger[: len(self.values)] = self.values
        self.values = larger

    def reset(self, rows: Ids) -> None:
        self.values[self._upload(rows)] = self._fresh

    def copy(self, source: int, target: int) -> None:
        self.values[target] = self.values[source]

    def release(self, row: int) -> None:
        """Free anything that a closed stream held outside `values`."""

    def slide(self, runs: RowRuns, ids: Ids) -> tuple[Ids, Ids]:
        """Lay out each run's row of recent ids and then its new ones, and keep the last in the row.

        Return where each new id lies, and the layout.
        """
        return _slide(self.values, *runs, ids)

    def save(self, rows: Ids, download: Callable[[Any], Any] = np.asarray) -> Tree:
        """Return some rows, in the form of `trees.stack`."""
        first, *rest = self._fresh.shape
        values = download(self.values[self._upload(rows)]).reshape(len(rows) * first, *rest)
        return {"values": values, "lengths": np.full(len(rows), first, np.int32)}

    def load(self, rows: Ids, tree: Tree) -> None:
        if len(rows):
            values = tree["values"].reshape(len(rows), *self._fresh.shape)
            self.values[self._upload(rows)] = self._upload(values)


class StreamTable:
    """Gives each stream a row in all of `columns`. A stream starts when it is first used."""

    def __init__(self, *columns: Column) -> None:
        self._columns, self._capacity, self._used = columns, 0, SPARE + 1
        self._row_of: dict[int, int] = {}
        self._free: list[int] = []
        self._make_room()

    def __iter__(self) -> Iterator[int]:
        return iter(self._row_of)

    def rows(self, streams: list[int]) -> Ids:
        """Return the streams' rows. The columns' `values` may be replaced by larger arrays."""
        rows = np.fromiter(map(self._row_of.get, streams, repeat(SPARE)), np.int32, len(streams))
        if rows.all():
            return rows
        new = [each for each in dict.fromkeys(streams) if each not in self._row_of]
        for stream in new:
            self._row_of[stream] = self._free.pop() if self._free else self._used
            self._used = max(self._used, self._row_of[stream] + 1)
        self._make_room()
        started = self.rows(new)
        for column in self._columns:
            column.reset(started)
        return self.rows(streams)

    def open_rows(self) -> Ids:
        """Return every stream's row, in the order in which the table lists the streams."""
        return np.fromiter(self._row_of.values(), np.int32)

    def runs(self, batch: TokenBatch | Read) -> RowRuns:
        edges = np.zeros(len(batch.lengths) + 1, np.int32)
        batch.lengths.cumsum(out=edges[1:])
        return RowRuns(self.rows(batch.streams.tolist()), edges)

    def spare(self, stream: int, tokens: int) -> RowRuns:
        """Return a run on a copy of a stream's state, without starting the stream.

        It shares whatever a column holds outside `values`, so it must learn nothing.
        """
        runs = RowRuns.of(SPARE, tokens)
        for column in self._columns:
            if stream in self._row_of:
                column.values[SPARE] = column.values[self._row_of[stream]]
            else:
                column.reset(runs.rows)
        return runs

    def copy(self, source: int, target: int) -> None:
        if source not in self._row_of:
            return self.close(target)
        old, new = self.rows([source, target]).tolist()
        for column in self._columns:
            column.copy(old, new)

    def close(self, stream: int) -> None:
        if stream in self._row_of:
            self._free.append(self._row_of.pop(stream))
            for column in self._columns:
                column.release(self._free[-1])

    def _make_room(self) -> None:
        if self._used > self._capacity:
            self._capacity = max(self._used * 3 // 2, 8)
            for column in self._columns:
                column.grow(self._capacity)


@numba.njit(cache=CACHE)
def _slide(recent: Ids, rows: Ids, edges: Ids, new: Ids) -> tuple[Ids, Ids]:
    size, places = recent.shape[1], np.empty(len(new), np.int32)
    history = np.empty(len(rows) * size + len(new), np.int32)
    for run in range(len(rows)):
        row, first, tokens = recent[rows[run]], run * size + edges[run], edges[run + 1] - edges[run]
        before, after = history[first:], history[first + tokens :]
        for j in range(size):
            before[j] = row[j]
        for t in range(edges[run], edges[run + 1]):
            places[t] = (run + 1) * size + t
            history[places[t]] = new[t]
        for j in range(size):
            row[j] = after[j]
    return places, history
