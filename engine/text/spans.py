"""Words as places in UTF-8 bytes, each known by a 64-bit code, so that none needs a Python object.

Stored n-gram tables hold these codes, so `next_word` must never change a word's code.
"""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import overload

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.text.tokenise import LONGEST_FIELD, SplitTokeniser, Tokens
from foreword.workers.compiling import CACHE

Codes = NDArray[np.uint64]
Places = NDArray[np.int64]

ODD = np.uint64(0x9E3779B97F4A7C15)
NEWLINE = 10


@numba.njit(cache=CACHE, forceinline=True)
def is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@numba.njit(cache=CACHE, forceinline=True)
def mixed(code: np.uint64, value: np.uint64) -> np.uint64:
    """Hash `value` into `code`, as in extending an n-gram by a word. The result is never 0."""
    product = ((code ^ (code >> np.uint64(29))) + value) * ODD
    return product if product else ODD


@numba.njit(cache=CACHE, forceinline=True)
def next_word(data: bytes, at: int, end: int, spaced: bool) -> tuple[np.uint64, int]:
    """Return the code and end of the word at `at`. A space ends it, unless `spaced` is set."""
    code, start, eight = ODD, at, np.uint64(0)
    while at < end and (data[at] > 32 or spaced or not is_space(data[at])):
        eight = eight << np.uint64(8) | np.uint64(data[at])
        at += 1
        if not (at - start) & 7:
            code, eight = mixed(mixed(code, eight), ODD), np.uint64(0)
    return mixed(mixed(code, eight), np.uint64(at - start)), at


@numba.njit(cache=CACHE)
def _codes(data: bytes, ends: Places) -> Codes:
    codes, start = np.empty(len(ends), np.uint64), 0
    for i in range(len(ends)):
        codes[i], start = next_word(data, start, ends[i], True)
    return codes


def codes_of(words: Sequence[str]) -> Codes:
    encoded = [each.encode() for each in words]
    ends = np.fromiter(accumulate(map(len, encoded)), np.int64, len(encoded))
    return _codes(b"".join(encoded), ends)


@numba.njit(cache=CACHE, nogil=True)
def _split(data: bytes) -> tuple[Places, Places, Codes]:
    starts, ends = np.empty(len(data), np.int64), np.empty(len(data), np.int64)
    codes, count, at = np.empty(len(data), np.uint64), 0, 0
    while at < len(data):
        if is_space(data[at]) and data[at] != NEWLINE:
            at += 1
            continue
        is_end = data[at] == NEWLINE
        starts[count] = at
        codes[count], at = next_word(data, at, at + 1 if is_end else len(data), is_end)
        ends[count] = at
        count += 1
    return starts[:count], ends[:count], codes[:count]


@numba.njit(cache=CACHE)
def _joined(data: bytes, starts: Places, ends: Places) -> NDArray[np.uint8]:
    """Return the tokens, each with a space after it."""
    out, at = np.full((ends - starts).sum() + len(starts), 32, np.uint8), 0
    for i in range(len(starts)):
        for place in range(starts[i], ends[i]):
            out[at] = data[place]
            at += 1
        at += 1
    return out


@dataclass(frozen=True)
class Spans(Sequence[str]):
    """Tokens that become strings only if they are asked for."""

    data: bytes
    starts: Places
    ends: Places
    codes: Codes

    @classmethod
    def of(cls, text: str) -> "Spans | None":
        """Split text with no unfinished word, or return None if a word is too long."""
        data = text.encode()
        spans = cls(data, *_split(data))
        return spans if (spans.ends - spans.starts).max(initial=0) <= LONGEST_FIELD else None

    @classmethod
    def joined(cls, parts: "Sequence[Spans]") -> "Spans":
        offsets = [*accumulate((len(each.data) for each in parts), initial=0)]
        shifts = np.repeat(offsets[:-1], [*map(len, parts)])
        arrays = zip(*((each.starts, each.ends, each.codes) for each in parts), strict=True)
        starts, ends, codes = map(np.concatenate, arrays)
        return cls(b"".join(each.data for each in parts), starts + shifts, ends + shifts, codes)

    def __len__(self) -> int:
        return len(self.codes)

    @overload
    def __getitem__(self, at: int) -> str: ...

    @overload
    def __getitem__(self, at: slice | Places) -> "Spans": ...

    def __getitem__(self, at: int | slice | Places) -> "str | Spans":
        if isinstance(at, int):
            return self.data[self.starts[at] : self.ends[at]].decode()
        return Spans(self.data, self.starts[at], self.ends[at], self.codes[at])

    def __iter__(self) -> Iterator[str]:
        return iter(_joined(self.data, self.starts, self.ends).tobytes().decode().split(" ")[:-1])


def feed_in_bulk(tokeniser: SplitTokeniser, text: str) -> Tokens:
    """Feed text to a tokeniser, and return its tokens as `Spans` where possible, for speed."""
    whole = tokeniser.held + text
    end = max(map(whole.rfind, string.whitespace)) + 1
    if len(whole) - end > LONGEST_FIELD or not (spans := Spans.of(whole[:end])):
        return tokeniser.feed(text)
    tokeniser.held = whole[end:]
    return Tokens(spans, len(spans.data))
