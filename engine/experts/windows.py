"""Every stream's latest ids, in pages of one array, so that a short stream takes little room."""

import numba
import numpy as np

from foreword.protocol.expert import renumbered
from foreword.protocol.messages import Ids
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.stream_table import Column, RowRuns

WINDOW = 4096
"""Ids that a stream remembers."""
NOTHING = -1
_PAGE = 64
_PAGES = WINDOW // _PAGE
_LENGTH, _END = _PAGES, _PAGES + 1
"""A stream's row lists the pages of its ring, then its length and where the next id goes."""


class Windows(Column):
    """A `Column` whose rows hold the last `WINDOW` ids that each stream has learnt."""

    def __init__(self) -> None:
        super().__init__(np.zeros(_END + 1, np.int32))
        self.pages = np.zeros((0, _PAGE), np.int32)
        self._free = np.zeros(1, np.int32)
        """The number of unused pages, and then those pages."""

    def lay_out(self, runs: RowRuns, ids: Ids, learn: bool, gap: int) -> tuple[Ids, Ids]:
        """Lay out, for each run, `gap` places of `NOTHING`, its window and, to `learn`, its ids.

        Those then join the window. Return where each run's part starts and the last ends, and all
        the parts.
        """
        if learn:
            self._make_room(len(runs.rows), len(ids))
        return _lay_out(self.values, self.pages, self._free, *runs, ids, learn, gap)

    def _make_room(self, runs: int, tokens: int) -> None:
        spare, old = int(self._free[0]), len(self.pages)
        wanted = min(runs + tokens // _PAGE, runs * _PAGES)
        if wanted > spare:
            more = wanted + old // 4
            self.pages = np.pad(self.pages, [(0, more), (0, 0)])
            self._free = np.pad(self._free, (0, more))
            self._free[1 + spare :][:more] = np.arange(old, old + more)
            self._free[0] += more

    def release(self, row: int) -> None:
        _release(self.values[row], self._free)

    def copy(self, source: int, target: int) -> None:
        if self._free.item(0) < _PAGES:
            self._make_room(1, WINDOW)
        _copy(self.values, self.pages, self._free, source, target)

    def renumber(self, ids: Ids) -> None:
        self.pages = renumbered(self.pages, ids)

    def save(self, rows: Ids, download: object = None) -> Tree:
        lengths = self.values[rows, _LENGTH]
        values = np.empty(lengths.sum(dtype=np.int64), np.int32)
        _read_all(self.values, self.pages, rows, values)
        return {"values": values, "lengths": lengths}

    def load(self, rows: Ids, tree: Tree) -> None:
        edges = np.append(0, np.cumsum(tree["lengths"], dtype=np.int64))
        self._make_room(len(rows), int(edges[-1]))
        ids = np.asarray(tree["values"], np.int32)
        _append_all(self.values, self.pages, self._free, rows, edges, ids)


@numba.njit(cache=CACHE)
def read_window(row: Ids, pages: Ids, out: Ids) -> int:
    """Copy a stream's window to the start of `out`, oldest first, and return its length."""
    length, done = np.int64(row[_LENGTH]), 0
    while done < length:
        place = (row[_END] - length + done) % WINDOW
        page, part = pages[row[place // _PAGE], place % _PAGE :], out[done:length]
        count = min(len(page), len(part))
        for i in range(count):
            part[i] = page[i]
        done += count
    return int(length)


@numba.njit(cache=CACHE)
def _release(row: Ids, free: Ids) -> None:
    for page in row[: -(-row[_LENGTH] // _PAGE)]:
        free[0] += 1
        free[free[0]] = page


@numba.njit(cache=CACHE)
def _copy(values: Ids, pages: Ids, free: Ids, source: int, target: int) -> None:
    old, new = values[source], values[target]
    new[_LENGTH], new[_END] = old[_LENGTH], old[_END]
    for place in range(-(-old[_LENGTH] // _PAGE)):
        new[place] = free[free[0]]
        free[0] -= 1
        page, copy = pages[old[place]], pages[new[place]]
        for i in range(_PAGE):
            copy[i] = page[i]


@numba.njit(cache=CACHE)
def _append(row: Ids, pages: Ids, free: Ids, ids: Ids) -> None:
    for word in ids[-WINDOW:]:
        place = row[_END]
        if row[_LENGTH] < WINDOW:
            if not place % _PAGE:
                row[place // _PAGE] = free[free[0]]
                free[0] -= 1
            row[_LENGTH] += 1
        pages[row[place // _PAGE], place % _PAGE] = word
        row[_END] = (place + 1) % WINDOW


@numba.njit(cache=CACHE)
def _lay_out(
    values: Ids, pages: Ids, free: Ids, rows: Ids, edges: Ids, ids: Ids, learn: bool, gap: int
) -> tuple[Ids, Ids]:
    starts = np.zeros(len(rows) + 1, np.int32)
    words = np.empty(len(rows) * (gap + WINDOW) + len(ids), np.int32)
    for run, row in enumerate(rows):
        end, new = starts[run] + gap, ids[edges[run] : edges[run + 1] if learn else 0]
        words[starts[run] : end] = NOTHING
        end += read_window(values[row], pages, words[end:])
        for word in new:
            words[end] = word
            end += 1
        _append(values[row], pages, free, new)
        starts[run + 1] = end
    return starts, words


@numba.njit(cache=CACHE, nogil=True)
def _read_all(values: Ids, pages: Ids, rows: Ids, out: Ids) -> None:
    done = 0
    for row in rows:
        done += read_window(values[row], pages, out[done:])


@numba.njit(cache=CACHE)
def _append_all(values: Ids, pages: Ids, free: Ids, rows: Ids, edges: Ids, ids: Ids) -> None:
    for run, row in enumerate(rows):
        _append(values[row], pages, free, ids[edges[run] : edges[run + 1]])
