"""Reads the times of a batch of records. Minutes and seconds are compiled, and each hour cached."""

import math
from collections.abc import Sequence

import numba
import numpy as np

from foreword.engine.logwatch.clock import Stamp
from foreword.engine.logwatch.evidence import Rows
from foreword.engine.logwatch.masks import Masked
from foreword.engine.text.spans import Places, mixed, next_word
from foreword.protocol.messages import Probs
from foreword.workers.compiling import CACHE

STAMP = [(name, "i8") for name in ("stamp", "offset", "before", "after")]
"""A shape's time is in the masked value `stamp`, if that is not -1, with its minute at `offset`."""
_ZERO, _POINT, _COMMA, _COLON = b"0.,:"
_EPOCH_DIGITS = 10
_MOST_HOURS = 10_000

_hours = dict[int, float]()
"""The start of each hour, by a hash of how it was written."""


def place_of(stamp: Stamp | None, masked: Masked, index: int) -> tuple[int, int, int, int]:
    """Return the fields of `STAMP` for a record's shape."""
    if not stamp:
        return -1, 0, 0, 0
    hole, offset = masked.value_at(index, stamp.minute)
    return hole, offset, stamp.before, stamp.after


@numba.njit(cache=CACHE, forceinline=True)
def _digits(data: bytes, at: int, most: int) -> tuple[float, int]:
    """Return the number that some digits make, and where they end."""
    number, end = 0.0, min(at + most, len(data) - 1)
    while at < end and _ZERO <= data[at] <= _ZERO + 9:
        number, at = 10 * number + data[at] - _ZERO, at + 1
    return number, at


@numba.njit(cache=CACHE)
def _read(
    data: bytes, spans: Places, firsts: Places, shapes: Rows, rows: Places
) -> tuple[Probs, Places]:
    """Return each record's seconds into its hour, and that hour's hash, or 0 for whole times."""
    seconds, hours = np.full(len(rows), np.nan), np.zeros(len(rows), np.int64)
    for record in range(len(rows)):
        shape = shapes[rows[record]]
        if shape.stamp < 0:
            continue
        start = min(spans[firsts[record] + shape.stamp, 0] + shape.offset, len(data) - 2)
        start += int(data[start] == _COLON) - int(data[start + 1] == _COLON)  # As 9:05 and 10:05.
        whole, at = _digits(data, start, 2 if shape.before else _EPOCH_DIGITS)
        if at - start != (2 if shape.before else _EPOCH_DIGITS) or start < shape.before:
            continue
        if shape.before:
            second, at = _digits(data, at + (data[at] in (_COLON, _POINT)), 2)
            whole = 60 * whole + second
        if data[at] in (_POINT, _COMMA) or not shape.before:
            point = at + (data[at] in (_POINT, _COMMA))
            part, at = _digits(data, point, 9)
            whole += part / 10.0 ** (at - point)
        seconds[record] = whole
        if shape.before:
            zone = next_word(data, at, min(at + shape.after, len(data)), True)[0]
            hours[record] = mixed(next_word(data, start - shape.before, start, True)[0], zone)
    return seconds, hours


def times_of(
    masked: Masked, at: slice, shapes: Rows, rows: Places, stamps: Sequence[Stamp | None]
) -> Probs:
    """Return some records' times, or NaN, given their shapes' rows and each row's stamp."""
    seconds, hours = _read(masked.data, masked.spans, masked.firsts[at], shapes, rows)
    if not len(written := hours.nonzero()[0]):
        return seconds
    codes = hours[written]
    changes = np.append(0, (codes[1:] != codes[:-1]).nonzero()[0] + 1)
    if len(_hours) > _MOST_HOURS:
        _hours.clear()
    starts = []
    for code, index in zip(codes[changes].tolist(), written[changes].tolist(), strict=True):
        if (start := _hours.get(code)) is None:
            stamp = stamps[rows[index]]
            start = stamp.hour(masked.records[at.start + index]) if stamp else math.nan
            _hours[code] = start
        starts.append(start)
    seconds[written] += np.repeat(starts, np.diff(changes, append=len(codes)))
    return seconds
