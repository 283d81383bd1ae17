"""Reads a file as blocks of whole lines of bytes, so that one bad line spoils no other."""

import codecs
from collections.abc import Callable, Iterator
from typing import NamedTuple

from foreword.engine.text.reader import Source, refuse_utf16

BLOCK = 1 << 17
LONGEST = 1 << 24
"""The most bytes in a line."""


class Block(NamedTuple):
    """Lines that end in LF, numbered from `first`. An empty block stands for one overlong line."""

    first: int
    lines: bytes


def byte_blocks(path: str, progress: Callable[[int], object]) -> Iterator[Block]:
    """Yield the lines as they come. `progress` gets the number of stored bytes in each step."""
    source, position = Source(path), 0
    number, held = 1, bytearray()  # The next line's number, and as much of it as has come.
    for data in source.unpacked(BLOCK):
        progress(source.position - position)
        position = source.position
        if not data and held:
            data = b"\n"
        elif number == 1 and not held:
            refuse_utf16(source.name, data)
            data = data.removeprefix(codecs.BOM_UTF8)
        first, end, rest = data.partition(b"\n")
        if len(held) <= LONGEST:
            held += first
        if not end:
            continue
        if len(held) > LONGEST:
            yield Block(number, b"")
            number, held, end = number + 1, bytearray(), b""
        cut = rest.rfind(b"\n") + 1
        if lines := b"".join([held, end, rest[:cut]]):
            yield Block(number, lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines)
        number, held = number + lines.count(b"\n"), bytearray(rest[cut:])
