"""Masks the values in log records: any run of text with a digit, a slash or an @ in it.

A record with `HOLE` for each of its values is its shape. This is the one loop over every byte.
"""

import string
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.logwatch.syntax import HOLE, Span
from foreword.engine.logwatch.units import CODES, DIMENSIONS, OTHER, PLAIN, SECONDS, SIZES
from foreword.engine.text.spans import ODD, Codes, Places, mixed, next_word
from foreword.protocol.messages import Probs
from foreword.workers.compiling import CACHE


def _among(characters: str) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), [*characters.encode()])


_LETTER = _among(string.ascii_letters + "_")
_DIGIT = _among(string.digits)
_TRIGGER = _among(string.digits + "/\\@\0")
_IN_VALUE = _among(string.ascii_letters + string.digits + "_.:@+-")
_IN_PATH = ~_among(string.whitespace + "\"',;|()[]{}<>\0")
_DASH, _POINT, _COLON, _SLASH, _BACKSLASH, _QUOTE, _ZERO, _AT = b'-.:/\\"0@'
_MOST_DIGITS, _MOST_DECIMALS = 16, 12
_TIMERS = 4  # From so many numbers between slashes, the last is their total, as in HAProxy's log.


class Masked:
    """A batch of records, cut into shapes and values. Values are numbered across the batch."""

    def __init__(self, records: Sequence[str]) -> None:
        self.records = records
        self.data = HOLE.join([*records, ""]).encode()
        shapes, self._ends, self.firsts, self.spans, codes = _cut(self.data, len(records))
        self.shapes: list[int] = shapes.tolist()
        """A hash of each record's shape."""
        self.columns = self.firsts, codes.view(np.int64), *_quantities(self.data, self.spans)
        """Each record's first value, and each value's hash, number, last digit and dimension."""

    def value(self, number: int) -> str:
        start, end = self.spans[number].tolist()
        return self.data[start:end].decode()

    def values(self, record: int) -> list[str]:
        return [*map(self.value, range(self.firsts[record], self.firsts[record + 1]))]

    def value_at(self, record: int, place: int) -> tuple[int, int]:
        """Return which of a record's values has one of its characters, and the offset in that."""
        start = self._ends[record - 1] + 1 if record else 0
        at = start + len(self.records[record][:place].encode())
        starts = self.spans[self.firsts[record] : self.firsts[record + 1], 0]
        number = int(starts.searchsorted(at, "right")) - 1
        return number, int(at - starts[number])

    def shape(self, record: int) -> str:
        inner = self.spans[self.firsts[record] : self.firsts[record + 1]].ravel().tolist()
        edges = [self._ends[record - 1] + 1 if record else 0, *inner, self._ends[record]]
        fixed = zip(edges[::2], edges[1::2], strict=True)
        return b"\0".join(self.data[start:end] for start, end in fixed).decode()

    def in_record(self, record: int, spans: Iterable[Span]) -> list[Span]:
        """Return where parts of a record's shape are in the record itself."""
        shape = self.shape(record)
        added = [0, *accumulate(len(each) - 1 for each in self.values(record))]
        return [
            (start + added[shape.count(HOLE, 0, start)], end + added[shape.count(HOLE, 0, end)])
            for start, end in spans
        ]


@numba.njit(cache=CACHE, forceinline=True)
def _value_end(data: bytes, at: int) -> int:
    while _IN_VALUE[data[at]]:
        at += 1
    if data[at] in (_SLASH, _BACKSLASH):
        while _IN_PATH[data[at]]:
            at += 1 + (data[at] == _BACKSLASH and data[at + 1] in (_QUOTE, _BACKSLASH))
    return at


@numba.njit(cache=CACHE, forceinline=True)
def _starts_key(data: bytes, at: int) -> bool:
    """Say whether this is the @ of a JSON key such as "@timestamp"."""
    if data[at] != _AT or not at or data[at - 1] != _QUOTE:
        return False
    at += 1
    while _LETTER[data[at]]:
        at += 1
    return data[at] == _QUOTE and data[at + 1] == _COLON


@numba.njit(cache=CACHE, forceinline=True)
def _quantity(data: bytes, at: int, end: int) -> tuple[float, float, int]:
    """Read a value such as 12, 0.5, 30ms or 1m30s, as `_quantities` gives it."""
    total, step, dimension = 0.0, 1.0, PLAIN
    while True:
        start, number, scale = at, 0.0, 0.0
        while _DIGIT[data[at]] or (data[at] == _POINT and not scale and _DIGIT[data[at + 1]]):
            if data[at] == _POINT:
                scale = 1.0
            else:
                number, scale = 10 * number + (data[at] - _ZERO), 10 * scale
            at += 1
        if at == start or at - start > _MOST_DIGITS + _MOST_DECIMALS * (scale > 0):
            return np.inf, 1.0, PLAIN
        letters, size, found = 0, 1.0, -1
        while _LETTER[data[at]]:
            at, letters = at + 1, min(letters, 1 << 54) << 8 | data[at]
        for unit in range(len(CODES) if letters else 0):
            if CODES[unit] == letters:
                size, found = SIZES[unit], DIMENSIONS[unit]
        if (letters and found < 0) or (dimension and found != SECONDS):
            return np.inf, 1.0, PLAIN
        step, dimension = size / max(scale, 1.0), max(found, PLAIN) or OTHER * (scale > 0)
        total += number * step
        if at + (data[at] in (_POINT, _COLON)) >= end:
            return total, step, dimension
        if dimension != SECONDS:
            return np.inf, 1.0, PLAIN


@numba.njit(cache=CACHE, forceinline=True)
def _last_timer(data: bytes, start: int, end: int) -> int:
    """Return where the last number of 0/0/1/49/50 starts, or for any other value its own start."""
    count, last = 1, start
    for at in range(start, end):
        if data[at] == _SLASH:
            count, last = count + 1, at + 1
        elif not (_DIGIT[data[at]] or data[at] == _DASH):
            return start
    return last if count >= _TIMERS else start


@numba.njit(cache=CACHE, nogil=True)
def _quantities(data: bytes, spans: Places) -> tuple[Probs, Probs, Places]:
    """Return each value's number or else infinity, its last digit's worth, and its dimension."""
    numbers, steps = np.empty(len(spans)), np.empty(len(spans))
    dimensions = np.empty(len(spans), np.int64)
    for at in range(len(spans)):
        start, end = _last_timer(data, spans[at, 0], spans[at, 1]), spans[at, 1]
        numbers[at], steps[at], dimensions[at] = _quantity(data, start, end)
    return numbers, steps, dimensions


@numba.njit(cache=CACHE, nogil=True)
def _cut(data: bytes, records: int) -> tuple[Codes, Places, Places, Places, Codes]:
    """Find the shapes and values of NUL-ended records, as the arrays that `Masked` keeps."""
    shapes, ends = np.empty(records, np.uint64), np.empty(records, np.int64)
    firsts, spans = np.zeros(records + 1, np.int64), np.empty((len(data), 2), np.int64)
    codes = np.empty(len(spans), np.uint64)
    at = count = 0
    for record in range(records):
        shape = ODD
        while True:
            fixed = at
            while not _TRIGGER[data[at]] or _starts_key(data, at):
                at += 1
            if not data[at]:
                break
            while at > fixed and (
                _LETTER[data[at - 1]]
                or data[at - 1] == _DASH
                or (data[at - 1] == _POINT and at > fixed + 1 and _LETTER[data[at - 2]])
            ):
                at -= 1
            shape, end = mixed(shape, next_word(data, fixed, at, True)[0]), _value_end(data, at)
            spans[count, 0], spans[count, 1] = at, end
            codes[count] = next_word(data, at, end, True)[0]
            at, count = end, count + 1
        shapes[record], ends[record] = mixed(shape, next_word(data, fixed, at, True)[0]), at
        at, firsts[record + 1] = at + 1, count
    return shapes, ends, firsts, spans[:count], codes[:count]
