"""Reads one log in whole lines from a saved position on, through rotation and truncation."""

import codecs
import glob
import io
import logging
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from foreword.engine.logwatch.records import LONGEST_LINE, lines_of
from foreword.engine.text.reader import BLOCK, STDIN, open_bytes, read_errors
from foreword.protocol.errors import InputError

POLL = 0.1
"""Seconds between looks at a file that has been read to its end."""
_PROOF = 512
"""A file is known again by so many bytes at its start, and before the position."""
_KEPT = 4 * LONGEST_LINE + 4
"""Bytes of a line that surely hold its first `LONGEST_LINE` characters and one more."""

log = logging.getLogger("foreword")


class Position(NamedTuple):
    """How far a file has been read. Offsets are into the unpacked bytes."""

    offset: int = 0
    lines: int = 0
    proof: int = 0
    """A checksum of the bytes by which the file is known again."""
    mid_line: bool = False
    """Whether the last line had no end yet, so that its rest is to be passed over."""


class Chunk(NamedTuple):
    """Whole lines, and the position after them."""

    lines: list[str]
    position: Position


def check_encoding(encoding: str) -> None:
    try:
        if "\n".encode(encoding).endswith(b"\n") and b"a\n".decode(encoding) == "a\n":
            return
    except (LookupError, ValueError):
        pass
    raise InputError(f"--encoding {encoding}: a log must be in UTF-8 or another superset of ASCII")


class _Reading:
    """An open file, and the start of a line that has no end yet."""

    def __init__(self, path: str, encoding: str, stack: ExitStack) -> None:
        self.stored, self._file = open_bytes(path, stack)
        self._path, self._encoding = path, encoding
        self._offset = self._lines = 0
        self._head = self._tail = self._held = b""
        self._skipping = False

    @property
    def _proof(self) -> int:
        return zlib.crc32(self._head + self._tail)

    def resume(self, position: Position) -> bool:
        """Go to a position and return True, or return False if it was in another file."""
        self._head = self._file.read(min(_PROOF, position.offset))
        self._file.seek(start := max(position.offset - _PROOF, 0))
        self._tail = self._file.read(position.offset - start)
        self._offset, self._lines, proof, self._skipping = position
        return self._proof == proof

    def is_truncated(self) -> bool:
        """Say whether the bytes last read have gone, even if others have taken their place."""
        if self._file is not self.stored:
            return False
        size = len(self._tail)
        return os.pread(self.stored.fileno(), size, self._offset - size) != self._tail

    def read(self) -> Chunk | None:
        """Return the lines that are there, or None at the end of the file."""
        if not (block := self._file.read1(BLOCK)):
            return None
        if not self._offset and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{self._path}: is in UTF-16: convert it to UTF-8, as with iconv")
        whole, end, rest = block.rpartition(b"\n")
        self._advance(whole + end)
        lines = self._split(self._held + whole) if end else []
        chunk = Chunk(lines, Position(self._offset, self._lines, self._proof))
        self._advance(rest)
        self._held = (rest if end else self._held + rest)[:_KEPT]
        return chunk

    def finish(self) -> Chunk:
        """Return the last line, if it has no end."""
        held, self._held = self._held, b""
        if not self._lines and b"\r" in held.rstrip():
            log.warning(f"{self._path}: is read as one line: a CR alone does not end one")
        lines = self._split(held) if held else []
        return Chunk(lines, Position(self._offset, self._lines, self._proof, bool(held)))

    def _advance(self, data: bytes) -> None:
        self._offset += len(data)
        self._head += data[: _PROOF - len(self._head)]
        self._tail = (self._tail + data[-_PROOF:])[-_PROOF:]

    def _split(self, data: bytes) -> list[str]:
        text = data.decode(self._encoding, "replace")
        lines = lines_of(text if self._lines else text.removeprefix("\ufeff"))[self._skipping :]
        self._lines += len(lines)
        self._skipping = False
        return lines


def chunks(path: str, encoding: str, position: Position, follow: bool) -> Iterator[Chunk]:
    """Yield a log's lines from a position on. To `follow` a file is never to stop."""
    with read_errors("standard input" if path == STDIN else path):
        if position.offset and not _holds(path, position):
            yield from _rest_of_rotated(path, encoding, position)
            position = Position()
        while True:
            with ExitStack() as stack:
                reading = _Reading(path, encoding, stack)
                if position.offset:
                    reading.resume(position)
                yield from _until_replaced(path, reading) if follow else _to_the_end(reading)
                if (last := reading.finish()).lines:
                    yield last
            if not follow:
                return
            position = Position()


def _to_the_end(reading: _Reading) -> Iterator[Chunk]:
    return (each for each in iter(reading.read, None) if each.lines)


def _until_replaced(path: str, reading: _Reading) -> Iterator[Chunk]:
    while not reading.is_truncated():
        if chunk := reading.read():
            yield from [chunk] * bool(chunk.lines)
        elif _is_rotated(path, reading.stored):
            yield from _to_the_end(reading)
            log.info(f"{path}: was rotated; reading the new file")
            return
        else:
            time.sleep(POLL)
    log.info(f"{path}: was truncated; reading it from its start")


def _is_rotated(path: str, file: io.BufferedReader) -> bool:
    """Say whether the name is another file's. Until that has text, the writer may have the old."""
    with suppress(FileNotFoundError):
        named = os.stat(path)
        return named.st_size > 0 and not os.path.samestat(named, os.fstat(file.fileno()))
    return False


def _holds(path: str, position: Position) -> bool:
    with ExitStack() as stack:
        return _Reading(path, "utf-8", stack).resume(position)


def _rest_of_rotated(path: str, encoding: str, position: Position) -> Iterator[Chunk]:
    """Yield what was added to a file before it became app.log.1 or the like, and any newer such."""
    others = filter(os.path.isfile, glob.glob(glob.escape(path) + "[.-][0-9]*"))
    newer = list[str]()
    for other in sorted(others, key=os.path.getmtime, reverse=True):
        if _holds(other, position):
            log.info(f"{path}: was rotated; reading on from {other}")
            yield from chunks(other, encoding, position, follow=False)
            for each in reversed(newer):
                yield from chunks(each, encoding, Position(), follow=False)
            return
        newer.append(other)
    log.info(f"{path}: is not the file that was read before; reading it from its start")
