"""Finds words' ids by their codes, for text that comes as `Spans`."""

from collections.abc import Sequence

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.text.spans import Codes, Spans, codes_of
from foreword.protocol.messages import UNKNOWN, Ids
from foreword.workers.compiling import CACHE
from foreword.workers.kernels.tiles import prefetch

_AHEAD = 12


class WordIndex:
    """An open-addressed table of a growing list of words, which it catches up with when used."""

    def __init__(self) -> None:
        self._cells, self._size = np.zeros((1024, 2), np.uint64), 0

    def ids(self, words: Sequence[str], spans: Spans) -> Ids:
        if len(words) > self._size:
            self._add(codes_of(words[self._size :]))
        ids = np.empty(len(spans), np.int32)
        _look_up(self._cells, spans.codes, ids, False)
        return ids

    def _add(self, codes: Codes) -> None:
        size = self._size + len(codes)
        if 2 * size > len(self._cells):
            old = self._cells[self._cells[:, 0] != 0]
            self._cells = np.zeros((2 << size.bit_length(), 2), np.uint64)
            _look_up(self._cells, old[:, 0].copy(), old[:, 1].astype(np.int32), True)
        _look_up(self._cells, codes, np.arange(self._size, size, dtype=np.int32), True)
        self._size = size


@numba.njit(cache=CACHE, nogil=True)
def _look_up(cells: NDArray[np.uint64], codes: Codes, ids: Ids, store: bool) -> None:
    """Set `ids` from the table, or `store` them in it."""
    mask = len(cells) - 1
    for t in range(len(codes)):
        prefetch(cells, 2 * (np.int64(codes[min(t + _AHEAD, len(codes) - 1)] >> 32) & mask))
        place = np.int64(codes[t] >> 32) & mask
        while cells[place, 0] and cells[place, 0] != codes[t]:
            place = (place + 1) & mask
        if store:
            cells[place, 0], cells[place, 1] = codes[t], ids[t]
        else:
            ids[t] = cells[place, 1] if cells[place, 0] else UNKNOWN
