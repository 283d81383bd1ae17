"""Adds one count table to another, as if that had read the other's text too."""

from typing import Any

import numba
import numpy as np

from foreword.engine.experts.ngram_table import (
    COUNT,
    PREFIX,
    ROOT,
    ROWS,
    START_ROW,
    TOTAL,
    WORD,
    Index,
    Table,
    extended,
    find,
    home,
    insert,
    row_bits,
)
from foreword.protocol.messages import Ids
from foreword.workers.compiling import CACHE
from foreword.workers.kernels.tiles import prefetch

_AHEAD = 16


@numba.njit(cache=CACHE)
def suffix_rows(rows: Table, index: Index) -> Ids:
    """Return for each n-gram the row of the one that lacks its first word."""
    suffixes, mask = np.zeros(len(rows), np.int32), row_bits(index)
    codes = np.zeros(len(rows), np.uint64)
    for row in range(2, len(rows)):
        prefix, word = rows[row, PREFIX], rows[row, WORD]
        if prefix != ROOT:
            shorter = suffixes[prefix]
            suffixes[row] = find(rows, index, mask, extended(codes[shorter], word), shorter, word)
        codes[row] = extended(codes[prefix], word)  # No suffix has START, so its code is no matter.
    return suffixes


@numba.njit(cache=CACHE, forceinline=True)
def _add(table: Any, row: int, k: int, more: int) -> None:
    """Add to the count of a row of order k + 1."""
    rows, _, _, unigrams, _, spectrum = table
    context, old = rows[row, PREFIX], rows[row, COUNT]
    rows[row, COUNT] = new = old + more
    rows[context, TOTAL] += more
    rows[context, TOTAL + min(new, 3)] += 1
    spectrum[k, min(new, 4)] += new < 5
    if old:
        rows[context, TOTAL + min(old, 3)] -= 1
        spectrum[k, min(old, 4)] -= old < 5
    if not k:
        unigrams[rows[row, WORD]] = new


@numba.njit(cache=CACHE, nogil=True)
def merge(table: Any, other: Table, suffixes: Ids, ids: Ids, with_starts: bool) -> None:
    """Add the rows of `other`, whose words have these `ids` here. `table` must have room.

    Raw counts add up, and an n-gram that is new gives its suffix one more continuation. Those that
    begin with START are left out, unless `with_starts`.
    """
    rows, index, _, _, sizes, spectrum = table
    size, mask = len(other), row_bits(index)
    codes, orders = np.zeros(size, np.uint64), np.zeros(size, np.int8)
    places, starts = np.zeros(size, np.int32), np.zeros(size, np.bool_)
    codes[START_ROW] = extended(codes[ROOT], other[START_ROW, WORD])
    orders[START_ROW], places[START_ROW], starts[START_ROW] = 1, START_ROW, True
    for row in range(2, size):
        prefix = other[row, PREFIX]
        codes[row] = extended(codes[prefix], ids[other[row, WORD]])
        orders[row], starts[row] = orders[prefix] + 1, starts[prefix]
    for row in range(2, size):
        prefetch(index, home(index, codes[min(row + _AHEAD, size - 1)]))
        if starts[row] and not with_starts:
            continue
        prefix, word, k = places[other[row, PREFIX]], ids[other[row, WORD]], orders[row] - 1
        place = find(rows, index, mask, codes[row], prefix, word)
        if not place:
            place = sizes[ROWS]
            sizes[ROWS] += 1
            rows[place] = 0
            rows[place, PREFIX], rows[place, WORD] = prefix, word
            insert(index, mask, codes[row], place)
            if k:
                _add(table, places[suffixes[row]], k - 1, 1)
        places[row] = place
        if starts[row] or k + 1 == len(spectrum):
            _add(table, place, k, other[row, COUNT])
