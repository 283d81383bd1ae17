"""Compiled loops that parse an ARPA file's n-gram lines. `arpa_reader` handles unusual ones."""

import numba
import numpy as np

from foreword.engine.experts.backoff_table import CLOSED, Cells, fetch, find
from foreword.engine.text.spans import NEWLINE, Codes, is_space, mixed, next_word
from foreword.protocol.messages import Floats
from foreword.workers.compiling import CACHE

_POWERS = 10.0 ** np.arange(-60, 61)
_MINUS, _POINT, _ZERO, _E = b"-.0e"
_AHEAD = 16


@numba.njit(cache=CACHE, forceinline=True)
def _skip(data: bytes, at: int) -> int:
    while data[at] == 32 or data[at] == 9:
        at += 1
    return at


@numba.njit(cache=CACHE, forceinline=True)
def _digits(data: bytes, at: int, value: float) -> tuple[float, int]:
    while _ZERO <= data[at] <= _ZERO + 9:
        value = 10 * value + (data[at] - _ZERO)
        at += 1
    return value, at


@numba.njit(cache=CACHE, forceinline=True)
def _number(data: bytes, at: int) -> tuple[float, int]:
    """Return a number such as -1.5 or 2e-07 and its end, or NaN for anything else."""
    sign, start, power = -1.0 if data[at] == _MINUS else 1.0, at + (data[at] == _MINUS), 0
    value, at = _digits(data, start, 0.0)
    if at > start and data[at] == _POINT:
        value, end = _digits(data, at + 1, value)
        power, at = at + 1 - end, end
    if at > start and data[at] == _E and data[at + 1] == _MINUS and 48 <= data[at + 2] <= 57:
        exponent, at = _digits(data, at + 2, 0.0)
        power -= int(min(exponent, 99))
    if at == start or power < -60 or not is_space(data[at]):
        return np.nan, at
    return sign * value * _POWERS[60 + power], at


@numba.njit(cache=CACHE, nogil=True)
def read_lines(
    cells: Cells, data: bytes, at: int, words: Codes, numbers: Floats
) -> tuple[int, int]:
    """Read a row of `words` and of `numbers` from each line, and stop before one that is unusual.

    `data` ends a line. Return the place of the next line, and how many were read.
    """
    count = 0
    while at < len(data) and count < len(words):
        log, end = _number(data, at)
        for k in range(words.shape[1]):
            start = _skip(data, end)
            words[count, k], end = next_word(data, start, len(data), False)
            if end == start or not find(cells, 0, words[count, k]):
                return at, count
        weight, end = 0.0, _skip(data, end)
        if data[end] != NEWLINE:
            weight, end = _number(data, end)
        if not (data[end] == NEWLINE and -100 <= log <= 0 and -100 <= weight <= 100):
            return at, count
        numbers[count, 0], numbers[count, 1] = log, weight
        at, count = end + 1, count + 1
    return at, count


@numba.njit(cache=CACHE, nogil=True)
def gram_codes(cells: Cells, words: Codes) -> tuple[Codes, bool]:
    """Return each row's n-gram code, for n > 1, and whether the table lists all their contexts.

    If the table lacks some n-gram's suffix, its `CLOSED` cell is cleared.
    """
    count, k = len(words), words.shape[1] - 2
    contexts, suffixes = words[:, 0].copy(), words[:, 1].copy()
    for i in range(count):
        for j in range(1, k + 1):
            contexts[i] = mixed(contexts[i], words[i, j])
            suffixes[i] = mixed(suffixes[i], words[i, j + 1])
    listed = True
    for i in range(count):
        fetch(cells, k, contexts[min(i + _AHEAD, count - 1)])
        fetch(cells, k, suffixes[min(i + _AHEAD, count - 1)])
        listed &= find(cells, k, contexts[i]) != 0
        if not find(cells, k, suffixes[i]):
            cells[CLOSED] = 0
        contexts[i] = mixed(contexts[i], words[i, k + 1])
    return contexts, listed
