"""Reads one log in whole lines from a saved position on, through rotation and truncation."""

import logging
import os
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from foreword.engine.logwatch import rotation
from foreword.engine.logwatch.long_lines import bounded
from foreword.engine.logwatch.records import is_severe, lines_of
from foreword.engine.text.reader import BLOCK, STDIN, open_bytes, read_errors, refuse_utf16
from foreword.protocol.errors import InputError

POLL = 0.1
"""Seconds between looks at a file that has been read to its end."""
_PROOF = 512
"""Bytes, at a file's start and again before the read position, that identify it after a rename."""
_TRIES = 100
"""How often a folder is listed while its files are being renamed, before a listing is accepted."""
ABANDONED = 30.0
"""Seconds without a write after which a line that has no end may never get one."""

log = logging.getLogger("foreword")


class Position(NamedTuple):
    """How far a file has been read, up to the end of a line. Offsets are into unpacked bytes."""

    offset: int = 0
    lines: int = 0
    proof: int = 0
    """A checksum of the file's first bytes and those before the offset, which identifies it."""
    unfinished: int = 0
    """Bytes seen after the offset, in a line with no end yet. At offset 0, `proof` covers them."""
    judged: bool = False
    """Whether the unfinished bytes have been judged as if they were a whole line."""
    modified: int = 0
    """When the file had last been written, in nanoseconds. Its successors are no older."""


class Chunk(NamedTuple):
    """Lines read from a log, the first one's line number, and the position after the last."""

    lines: list[str]
    first: int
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
        self.path, self._encoding = path, encoding
        self.is_packed = self._file is not self.stored
        self.position = Position(modified=self.modified())
        self._offset, self._head, self._tail, self._held = 0, b"", b"", bytearray()

    def modified(self) -> int:
        return os.fstat(self.stored.fileno()).st_mtime_ns

    def start(self) -> Position:
        """Return the position before the first line, with a checksum that identifies the file."""
        head = self._file.read(_PROOF)
        modified = self.position.modified if head else time.time_ns()
        return Position(0, 0, zlib.crc32(head), len(head), modified=modified)

    def resume(self, position: Position) -> bool:
        """Seek to a position if its checksum matches this file, and return whether it does."""
        head = self._file.read(min(_PROOF, position.offset or position.unfinished))
        self._file.seek(start := max(position.offset - _PROOF, 0))
        tail = self._file.read(position.offset - start)
        if not head or zlib.crc32(head + tail) != position.proof:
            self._file.seek(0)
            return False
        self.position, self._offset = position, position.offset
        self._head, self._tail = head[: position.offset], tail
        return True

    def is_truncated(self) -> bool:
        """Say whether the bytes last read have gone, even if others have taken their place."""
        size = len(self._tail)
        return not self.is_packed and (
            os.pread(self.stored.fileno(), size, self._offset - size) != self._tail
        )

    def read(self) -> Chunk | None:
        """Return the whole lines that are there, or None at the end of the file."""
        modified, before = self.modified(), self.position.lines
        if not (block := self._file.read1(BLOCK)):
            return None
        if not self._offset:
            refuse_utf16(self.path, block)
        whole, end, rest = block.rpartition(b"\n")
        lines = self._split(self._held + whole) if end else []
        if end:
            self._advance(whole + end)
            proof = zlib.crc32(self._head + self._tail)
            self.position = Position(self._offset, before + len(lines), proof, modified=modified)
            self._held.clear()
        self._advance(rest)
        self._held += rest
        self._held = bounded(self._held)
        return Chunk(lines, before + 1, self.position)

    def rest(self, wait: bool) -> Iterator[Chunk]:
        yield from (each for each in iter(self.read, None) if each.lines)
        yield from self.last_line(wait)

    def last_line(self, wait: bool, seen_before: bool = False) -> list[Chunk]:
        """Return a chunk for a last line that has no end, unless nothing about it has changed.

        To `wait` is to judge it only if it tells of a failure, and its writer seems to have died:
        it has stood for long, or it is `seen_before` by an earlier run.
        """
        old, size = self.position, self._offset - self.position.offset
        if not size or (size == old.unfinished and old.judged):
            return []
        idle = time.time() - self.modified() / 1e9
        stands = idle > ABANDONED or (seen_before and size == old.unfinished)
        lines = self._split(self._held) if stands or not wait else []
        judged = not wait or any(map(is_severe, lines))
        if judged and not old.lines and b"\r" in self._held.rstrip():
            log.warning(f"{self.path}: is read as one line: a CR alone does not end one")
        proof = old.proof if old.offset else zlib.crc32(self._head)
        self.position = old._replace(proof=proof, unfinished=size, judged=judged)
        return [Chunk(lines * judged, old.lines + 1, self.position)] * (self.position != old)

    @property
    def is_waiting(self) -> bool:
        """Whether there is text after the last line end that has not been judged."""
        return bool(self._held.strip(b"\0 \t\r")) and not self.position.judged

    def _advance(self, data: bytes) -> None:
        self._offset += len(data)
        self._head += data[: _PROOF - len(self._head)]
        self._tail = (self._tail + data[-_PROOF:])[-_PROOF:]

    def _split(self, data: bytearray) -> list[str]:
        text = data.decode(self._encoding, "replace")
        return lines_of(text if self.position.lines else text.removeprefix("\ufeff"))


def start_of(path: str) -> Position:
    """Return a position before a file's first line."""
    with read_errors(path), ExitStack() as stack:
        return _Reading(path, "utf-8", stack).start()


def chunks(
    path: str, encoding: str, position: Position | None, follow: bool = False, wait: bool = False
) -> Iterator[Chunk]:
    """Yield a log's lines from a position on, through rotations. A pipe has no position.

    To `follow` a file is never to stop. With `wait`, a later run finishes the last line.
    """
    with read_errors("standard input" if path == STDIN else path):
        if position is None:
            with ExitStack() as stack:
                yield from _Reading(path, encoding, stack).rest(wait=False)
            return
        log_file = _Log(path, encoding, position, follow, wait)
        while (yield from log_file.read()):
            pass


class _Log:
    """A log, which is one file after another under the same name."""

    def __init__(
        self, path: str, encoding: str, position: Position, follow: bool, wait: bool
    ) -> None:
        self._path, self._encoding, self._position = path, encoding, position
        self._follow, self._wait = follow, wait or follow
        self._orphan = list[Chunk]()
        """The unfinished line of a truncated file, to be judged unless a rotated copy has it."""

    def read(self) -> Generator[Chunk, None, bool]:
        """Yield lines up to the end of the file that has the name. Return whether more may come."""
        with ExitStack() as stack:
            reading = self._opened(stack)
            if not (reading and reading.resume(self._position)):
                # This is read before the others are looked for, so that none can slip in between.
                first = reading and reading.read()
                newest = yield from self._rotated(is_over=bool(first))
                if not (reading and first):
                    while self._follow and not self._has_news(newest):
                        time.sleep(POLL)
                    return self._follow
                yield from [first] * bool(first.lines)
            while not reading.is_truncated():
                if chunk := reading.read():
                    yield from [chunk] * bool(chunk.lines)
                elif not self._follow:
                    yield from reading.last_line(self._wait and not reading.is_packed, True)
                    if reading.is_waiting:
                        log.info(f"{self._path}: its unfinished last line is left for the next run")
                    return False
                elif _is_replaced(reading):
                    yield from reading.rest(wait=False)
                    break
                else:
                    yield from reading.last_line(wait=True)
                    time.sleep(POLL)
            self._position = reading.position
            self._orphan = reading.last_line(wait=False)
        return True

    def _opened(self, stack: ExitStack) -> _Reading | None:
        """Open the file, unless it is missing, as it is for a moment during a rotation."""
        with suppress(FileNotFoundError):
            return _Reading(self._path, self._encoding, stack)
        return None

    def _has_news(self, since: int) -> bool:
        """Say whether the empty file has text now, or a rotated one has been written since."""
        with suppress(FileNotFoundError):
            if os.path.getsize(self._path):
                return True
        files = rotation.neighbours(self._path, since)
        return bool(rotation.successors(files, None, since))

    def _rotated(self, is_over: bool) -> Generator[Chunk, None, int]:
        """Yield the rest of the file that was rotated away, and then any later rotated files.

        Unless the last of them `is_over`, its writer may still finish a line there. Return the
        latest time at which any was written.
        """
        with ExitStack() as stack:
            found, readings = self._open_rotated(stack)
            newest = max([self._position.modified, *(each.modified() for each in readings)])
            if not found and self._position.offset:
                log.info(f"{self._path}: was truncated or replaced; reading it from its start")
                self._position = Position(modified=newest)
            yield from [] if found else self._orphan
            self._orphan = []
            for reading in readings:
                wait = self._wait and reading is readings[-1] and not (is_over or reading.is_packed)
                for count, chunk in enumerate(reading.rest(wait)):
                    if not count:
                        log.info(f"{self._path}: was rotated; reading on from {reading.path}")
                    self._position = chunk.position
                    yield chunk
        return newest

    def _open_rotated(self, stack: ExitStack) -> tuple[bool, list[_Reading]]:
        """Open the rotated files, oldest first, and say whether the first was the one being read.

        A file is known by its bytes, whatever its name is now. All is done again if names change
        meanwhile, since a rotation renames one file after another.
        """
        path, position = self._path, self._position
        for tries_left in reversed(range(_TRIES)):
            files = rotation.neighbours(path, position.modified)
            likeliest = sorted(files, key=lambda each: each.is_rotation)[::-1]
            old = next((each for each in likeliest if _holds(each.path, position)), None)
            names = [old.path] if old else []
            names += rotation.successors(files, old, position.modified)
            with suppress(*[FileNotFoundError] * bool(tries_left)), ExitStack() as attempt:
                readings = [_Reading(each, self._encoding, attempt) for each in names]
                found = bool(old) and readings[0].resume(position)
                if not tries_left or rotation.are_same(
                    files, rotation.neighbours(path, position.modified)
                ):
                    stack.push(attempt.pop_all())
                    break
            time.sleep(POLL / 10)
        return found, readings


def _is_replaced(reading: _Reading) -> bool:
    """Say whether the log's writer has moved to a new file. A rename alone does not show that."""
    own = os.fstat(reading.stored.fileno())
    with suppress(FileNotFoundError):
        if os.path.samestat(named := os.stat(reading.path), own):
            return False
        if named.st_size:
            return True
        files = rotation.neighbours(reading.path, own.st_mtime_ns)
        later = rotation.successors(files, None, own.st_mtime_ns)
        return any(not os.path.samestat(os.stat(each), own) for each in later)
    return False


def _holds(path: str, position: Position) -> bool:
    with suppress(InputError), read_errors(path), ExitStack() as stack:
        return _Reading(path, "utf-8", stack).resume(position)
    return False
