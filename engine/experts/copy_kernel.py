"""Finds where a stream's latest ids have come before, and weighs what followed them there.

A *place* is an index into the stream's ids, and its *match* is how many of the ids before it equal
the latest. Places are chained by the ids before them, so that only a few are ever visited.
"""

from typing import Any

import numba
import numpy as np

from foreword.engine.config.kinds import COPY_MATCHES
from foreword.protocol.messages import Floats, Ids, Probs
from foreword.workers.compiling import CACHE

REACH, WINDOW = 1 << 16, 32
"""How far back a place may lie, and how many of the ids before it are compared."""
SPANS = np.array([[0, 8], [0, 4], [0, 2], [0, 1], [1, 2]], np.int32)
"""For each chain, how many of the latest ids it skips, and how many before those it goes by.

The last finds the way back into a copy in which one id was changed.
"""
_VISITS = 10  # Places that count in each chain.
_LEAST = np.array(COPY_MATCHES, np.int32)
LONGEST, ALIKE = len(_LEAST), len(_LEAST) + 1
COLUMNS, SIGNALS = ALIKE + 2, 2 * len(_LEAST) + 6
MOST_FOUND = _VISITS * len(SPANS)
EVEN = 1e-3
SPREAD = np.array([[1.0] * COLUMNS, [EVEN] * (COLUMNS - 1) + [1]])
"""The part of each column that all ids share evenly, if no place is found and if one is.

The last column copies nothing, so that the mixer can doubt every expert.
"""
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LIKENESS = (0.9 ** np.arange(WINDOW)).astype(np.float32)
"""What an equal id counts for, by its distance, when a place is compared despite changes."""


@numba.njit(cache=CACHE, forceinline=True)
def _head(ids: Ids, place: int, chain: int, heads: Ids) -> int:
    code, end = np.uint64(0), place - SPANS[chain, 0]
    for at in range(end - SPANS[chain, 1], end):
        code = (code + np.uint64(ids[at] + 1)) * _ODD
    return int(np.int64(code >> np.uint64(40)) & (heads.shape[1] - 1))


@numba.njit(cache=CACHE)
def chain_up(text: Any, start: int, stop: int) -> None:
    """Chain the places from `start` to `stop`. `text` is a stream's ids, links and heads."""
    ids, links, heads = text
    for place in range(start, stop):
        for chain in range(len(SPANS)):
            head = _head(ids, place, chain, heads)
            links[place, chain], heads[chain, head] = heads[chain, head], place


@numba.njit(cache=CACHE)
def unchain(text: Any, start: int, stop: int) -> None:
    """Undo `chain_up` for the latest places."""
    ids, links, heads = text
    for place in range(stop - 1, start - 1, -1):
        for chain in range(len(SPANS)):
            heads[chain, _head(ids, place, chain, heads)] = links[place, chain]


@numba.njit(cache=CACHE, forceinline=True)
def _match(ids: Ids, place: int, end: int, most: int) -> int:
    length = 0
    while length < most and ids[place - 1 - length] == ids[end - 1 - length] >= 0:
        length += 1
    return length


@numba.njit(cache=CACHE, error_model="numpy")
def look(text: Any, end: int, followers: Ids, shares: Probs, signals: Floats) -> int:
    """Fill in the signals, the ids that may come at `end`, and each one's share of each column.

    Return how many ids there are. `SPREAD` has what the columns leave to others.
    """
    ids, links, heads = text
    found = longest = longest_at = longest_row = 0
    likest, shortest_seen = 0.0, WINDOW + 1
    signals[:] = 0
    for chain in range(len(SPANS)):
        skipped, span = SPANS[chain, 0], SPANS[chain, 1]
        place, visits = heads[chain, _head(ids, end, chain, heads)], 0
        while place > max(end - REACH, 0) and visits < _VISITS:
            at, place = place, links[place, chain]
            length = _match(ids, at, end, min(shortest_seen, WINDOW))
            if (_match(ids, at - skipped, end - skipped, span) if skipped else length) < span:
                continue  # Only its hash is the same.
            visits += 1
            if length >= shortest_seen:
                continue  # It belongs to an earlier chain.
            row = 0
            while row < found and followers[row] != ids[at]:
                row += 1
            if row == found:
                followers[row], shares[row], found = ids[at], 0, found + 1
            recency = 1 / np.sqrt(end - at + 30.0)
            for column in range(LONGEST):
                if length >= _LEAST[column]:
                    shares[row, column] += recency
                    signals[2 * column] += 1
            if length > longest or (length == longest and at > longest_at):
                longest, longest_at, longest_row = length, at, row
            likeness = np.float32(0)
            for back in range(WINDOW):
                same = ids[np.uint32(at - 1 - back)] == ids[np.uint32(end - 1 - back)]
                likeness += _LIKENESS[back] * np.float32(same)
            shares[row, ALIKE] += recency * np.exp(1.5 * likeness)
            likest = max(likest, np.float64(likeness))
        shortest_seen = span
    if not found:
        return 0
    shares[longest_row, LONGEST] = 1
    for turn in range(ALIKE + 1):  # One that has no place repeats the one before it.
        column = (ALIKE + turn) % (ALIKE + 1)
        total = most = 0.0
        for row in range(found):
            total, most = total + shares[row, column], max(most, shares[row, column])
        instead = column - 1 if column else ALIKE
        for row in range(found):
            shares[row, column] = (
                (1 - EVEN) * shares[row, column] / total if total else shares[row, instead]
            )
        if column < LONGEST and total:
            signals[2 * column] = np.log1p(signals[2 * column]) / 2
            signals[2 * column + 1] = most / total
        elif column == ALIKE:
            signals[-6], signals[-5] = most / total, likest / 4
    signals[-4], signals[-3] = np.log1p(longest) / 2, np.log(end - longest_at) / 6
    signals[-2], signals[-1] = shares[longest_row, ALIKE], 1
    return found


@numba.njit(cache=CACHE, error_model="numpy")
def read(text: Any, size: int, new: Ids, known: int, probs: Probs, signals: Floats) -> None:
    """Score each of the `new` ids, and add it to a stream that has `size` and room for them."""
    followers, shares = np.empty(MOST_FOUND, np.int32), np.empty((MOST_FOUND, COLUMNS))
    for t in range(len(new)):
        found = look(text, size + t, followers, shares, signals[t])
        for column in range(COLUMNS):
            probs[t, column] = SPREAD[min(found, 1), column] / known
        for row in range(found):
            if followers[row] == new[t]:
                probs[t] += shares[row]
        text[0][size + t] = new[t]
        chain_up(text, size + t, size + t + 1)
