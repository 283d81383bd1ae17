"""Reads a file as blocks of whole lines of bytes, so that one bad line spoils no other."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from foreword.engine.text.reader import STDIN, open_bytes, read_errors
from foreword.protocol.errors import InputError

BLOCK, LONGEST = 1 << 17, 1 << 24
"""Bytes that are read at a time, and in the longest line."""


class Block(NamedTuple):
    """Lines that all end in LF alone. With none, the line numbered `first` was too long."""

    first: int
    lines: bytes


def byte_blocks(path: str, progress: Callable[[int], object]) -> Iterator[Block]:
    """Yield the lines as they come. `progress` gets the number of stored bytes in each step."""
    name = "standard input" if path == STDIN else path
    with read_errors(name), ExitStack() as stack:
        stored, file = open_bytes(path, stack)
        number, held, size, position = 1, list[bytes](), 0, 0
        while (data := file.read1(BLOCK)) or size:
            if number == 1 and not size:
                if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise InputError(f"{name}: is in UTF-16: convert it to UTF-8, as with iconv")
                data = data.removeprefix(codecs.BOM_UTF8)
            before, position = (
                position,
                stored.tell() if stored.seekable() else position + len(data),
            )
            progress(position - before)
            whole, end, rest = (data or b"\n").rpartition(b"\n")
            if end and size + (first := (whole + end).index(b"\n")) > LONGEST:
                yield Block(number, b"")
                number, held, whole = number + 1, [], (whole + end)[first + 1 :]
            else:
                whole += end
            if end and (lines := b"".join([*held, whole])):
                yield Block(number, lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines)
                number += lines.count(b"\n")
            held, size = ([], 0) if end else (held, size)
            size += len(rest)
            held += [rest] * (size <= LONGEST)
