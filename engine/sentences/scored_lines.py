"""Formats the plain output of `foreword perplexity` in a compiled loop, for billions of lines."""

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.text.spans import NEWLINE
from foreword.protocol.messages import Ids, Probs
from foreword.workers.compiling import CACHE

Bytes = NDArray[np.uint8]

_TAB, _POINT, _ZERO, _E = b"\t.0e"
_ROOM = 48
"""The most bytes that the three numbers before a line can take."""


@numba.njit(cache=CACHE, forceinline=True)
def _digits(out: Bytes, at: int, number: int, least: int) -> int:
    """Write a whole number with at least `least` digits, and return the next index."""
    width, limit = 1, 10
    while number >= limit or width < least:
        width, limit = width + 1, limit * 10
    rest = np.uint64(number)
    for place in range(at + width - 1, at - 1, -1):
        out[place], rest = _ZERO + rest % np.uint64(10), rest // np.uint64(10)
    return at + width


@numba.njit(cache=CACHE, forceinline=True)
def _decimal(out: Bytes, at: int, number: float) -> int:
    """Write a number with four decimals, and an exponent if it is very large."""
    exponent = int(np.log10(number)) if number >= 1e12 else 0
    scaled = int((number / 10.0**exponent if exponent else number) * 10_000 + 0.5)
    at = _digits(out, at, scaled // 10_000, 1)
    out[at] = _POINT
    at = _digits(out, at + 1, scaled % 10_000, 4)
    if exponent:
        out[at] = _E
        at = _digits(out, at + 1, exponent, 1)
    return at


@numba.njit(cache=CACHE, nogil=True)
def with_figures(
    lines: bytes, perplexities: Probs, tokens: Ids, unknown: Probs, kept: NDArray[np.bool_]
) -> Bytes:
    """Return each `kept` line after its perplexity, token count and unknown rate, with tabs."""
    out, at, start = np.empty(len(lines) + _ROOM * len(kept), np.uint8), 0, 0
    for line in range(len(kept)):
        first = at
        at = _decimal(out, at, perplexities[line])
        out[at] = _TAB
        at = _digits(out, at + 1, tokens[line], 1)
        out[at] = _TAB
        at = _decimal(out, at + 1, unknown[line])
        out[at] = byte = _TAB
        while byte != NEWLINE:
            at += 1
            out[at] = byte = lines[start]
            start += 1
        at = at + 1 if kept[line] else first
    return out[:at]
