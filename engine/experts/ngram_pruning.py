"""Shrinks the count table for a process that only predicts. Importing this loads no compiler."""

import numpy as np

from foreword.protocol.trees import Tree

PREFIX, TOTAL = 0, 3
"""Columns of the table, as in `ngram_table`."""
LARGE = 2_000_000
"""A table with no more rows than this is left whole."""
_AT_ONCE = 1 << 15


def prune(table: Tree) -> None:
    """Drop the n-grams of the two highest orders whose context has come only once.

    They are about half of the rows, and smoothing gives them a twentieth of the probability.
    Bigrams stay. This works in place, since the point is not to need the memory.
    """
    rows, order = table["rows"], len(table["spectrum"])
    if len(rows) <= LARGE or order < 4:
        return
    parts = [slice(start, start + _AT_ONCE) for start in range(0, len(rows), _AT_ONCE)]
    prefixes, dropped = rows[:, PREFIX].copy(), rows[:, PREFIX] > 0
    for _ in range(order - 3):
        for part in parts[::-1]:  # A row comes after its prefix.
            dropped[part] = dropped[prefixes[part]]
    once, places, size = rows[:, TOTAL] == 1, prefixes, 0
    for part in parts:
        dropped[part] &= once[prefixes[part]] & (rows[part, TOTAL] <= 1)
        places[part] = size - 1 + np.cumsum(~dropped[part])
        size = int(places[part][-1]) + 1
    size, moved = 0, rows.view("V32")[:, 0]
    for part in parts:
        lost_contexts = rows[part, PREFIX][dropped[part]]
        kept = moved[part][~dropped[part]].view(np.int32).reshape(-1, 8)
        kept[:, PREFIX] = places[kept[:, PREFIX]]
        rows[size : size + len(kept)] = kept
        rows[places[lost_contexts[~dropped[lost_contexts]]], TOTAL:] = 0
        size += len(kept)
    del moved
    rows.resize((size, 8), refcheck=False)
    if "heat" in table:  # Only learning needs it.
        table["heat"] = np.empty(0, np.uint16)
