"""Streams' states as the rows of arrays, so that a kernel can move all of them on in one call."""

from collections.abc import Callable
from itertools import accumulate, repeat
from typing import Any, NamedTuple, Self

import numba
import numpy as np

from foreword.protocol.expert import BuiltInExpert, TokenBatch
from foreword.protocol.messages import Close, Copy, Ids, Read, Scores
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE

SPARE, FRESH = 0, 1
"""The rows that no stream has: one to work in, and one that stays as a new stream's would be."""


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
        return self.rows.repeat(self.edges[1:] - self.edges[:-1])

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
        self.values = xp.zeros((0, *fresh.shape), fresh.dtype)

    def grow(self, rows: int) -> None:
        larger = self._xp.zeros((rows, *self._fresh.shape), self._fresh.dtype)
        larger[: len(self.values)] = self.values
        self.values = larger

    def reset(self, rows: Ids) -> None:
        self.values[self._upload(rows)] = self._fresh

    def copy(self, source: int, target: int) -> None:
        """Copy a row to one that holds nothing."""
        self.values[target] = self.values[source]

    def release(self, row: int) -> None:
        """Free anything that a closed stream held outside `values`."""

    def slide(self, runs: RowRuns, ids: Ids) -> tuple[Ids, Ids]:
        """Lay out each run's row of recent ids and then its new ones, and keep the last in the row.

        Return where each new id lies, and the layout.
        """
        return _slide(self.values, *runs, ids)

    def save(self, rows: Ids, download: Callable[[Any], Any] = np.asarray) -> Tree:
        """Return some rows for a snapshot, joined end to end."""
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
        self._columns, self._capacity, self._used = columns, 0, FRESH + 1
        self._row_of: dict[int, int] = {}
        self._free: list[int] = []
        self._make_room()
        for column in columns:
            column.reset(np.array([FRESH], np.int32))

    def has(self, stream: int) -> bool:
        return stream in self._row_of

    def row(self, stream: int) -> int:
        """Return a row to read a stream's state from, without starting the stream."""
        return self._row_of.get(stream, FRESH)

    def rows(self, streams: list[int]) -> Ids:
        """Return the streams' rows. The columns' `values` may be replaced by larger arrays."""
        rows = [*map(self._row_of.get, streams, repeat(SPARE))]
        if SPARE not in rows:
            return np.array(rows, np.int32)
        new = [each for each in dict.fromkeys(streams) if each not in self._row_of]
        started = np.array([*map(self._claim, new)], np.int32)
        for column in self._columns:
            column.reset(started)
        return self.rows(streams)

    def _claim(self, stream: int) -> int:
        if not self._free:
            self._free.append(self._used)
            self._used += 1
            self._make_room()
        row = self._row_of[stream] = self._free.pop()
        return row

    def stored(self) -> tuple[list[int], Ids]:
        """Return the streams that belong in a snapshot, which the temporary do not, and rows."""
        streams = [each for each in self._row_of if each >= 0]
        return streams, self.rows(streams)

    def runs(self, batch: TokenBatch | Read) -> RowRuns:
        edges = np.array([0, *accumulate(batch.lengths.tolist())], np.int32)
        return RowRuns(self.rows(batch.streams.tolist()), edges)

    def spare(self, stream: int, tokens: int) -> RowRuns:
        """Return a run on a copy of a stream's state, without starting the stream.

        It shares whatever a column holds outside `values`, so it must learn nothing.
        """
        row = self.row(stream)
        for column in self._columns:
            column.values[SPARE] = column.values[row]
        return RowRuns.of(SPARE, tokens)

    def copy(self, source: int, target: int) -> None:
        if source == target:
            return
        self.close(target)
        if old := self._row_of.get(source):
            new = self._claim(target)
            for column in self._columns:
                column.copy(old, new)

    def change(self, request: Copy | Close) -> None:
        if isinstance(request, Copy):
            self.copy(request.source, request.target)
        else:
            self.close(request.stream)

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


class TabledExpert(BuiltInExpert):
    """An expert that keeps its streams in the table `states`, and predicts by `predict_after`."""

    states: StreamTable

    def predict(self, stream: int) -> Scores:
        return self.predict_after(TokenBatch.of(stream, np.empty(0, np.int32)))

    def copy_stream(self, source: int, target: int) -> None:
        self.states.copy(source, target)

    def close_stream(self, stream: int) -> None:
        self.states.close(stream)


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
