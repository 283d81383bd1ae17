"""One file of the append-only log.

After the header, each record is its length and its CRC-32, the CRC-32 of those two, and a msgpack
map. Since the length has a checksum of its own, a cut-off end can be told from damage.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgpack

from foreword.engine.storage import files
from foreword.engine.storage.files import CRC, HEADER_SIZE, Damaged, checked, naming
from foreword.protocol.errors import ForewordError

KIND = b"LOG "
_SIZES = struct.Struct("<II")
_FRAME = _SIZES.size + CRC.size
_SECTOR = 512
_BODY = re.compile(rb"[\x81-\x8f]\xa6stream")
"""How every record's map starts."""


@dataclass(frozen=True)
class Record:
    """One accepted feed or close, or a shift of the weights, as the log stores it."""

    stream: str
    text: str = ""
    tokens: Sequence[str] = ()
    close: bool = False
    producer: str | None = None
    seq: int = 0
    piped: bool = False
    """Whether it came through the text socket."""
    tags: Sequence[str] = ()
    withheld: bool = False
    """Whether more of the line has come, which a mask may yet match, and so is only in memory."""
    ids: bytes = b""
    """Token ids, as little-endian 32-bit integers."""
    whole: bool = False
    """Whether the text's last token is complete. A close that has this ends no line."""
    server: int = 0
    """In a cluster, the server that accepted it, counting from 1."""
    serial: int = 0
    """Its number among the records that that server has accepted, counting from 1."""
    overheard: bool = False
    """Whether that is another server than the one whose log this is."""
    shift: bytes = b""
    """A packed change to the weights, from their average over a cluster. Then it has no text."""

    def pack(self) -> bytes:
        return msgpack.packb({key: value for key, value in vars(self).items() if value})


class LogBroken(ForewordError):
    """What the log holds is no longer known, so its writer must stop."""


@dataclass(frozen=True)
class Segment:
    """The contents of one log file."""

    records: list[Record]
    size: int
    """Bytes up to the end of the last whole record."""
    torn: bool
    """Whether an unfinished write follows."""


def read_segment(path: Path, first: int) -> Segment:
    with naming(path, "read"):
        data = path.read_bytes()
    if len(data) < HEADER_SIZE and files.header(KIND, first).startswith(data):
        return Segment([], 0, bool(data))
    files.check_header(path, data, KIND, first)
    records, at = [], HEADER_SIZE
    while at + _FRAME <= len(data):
        length, crc = _SIZES.unpack_from(data, at)
        sound = data[at : at + _FRAME] == checked(data[at : at + _SIZES.size])
        body = data[at + _FRAME : at + _FRAME + length]
        if sound and len(body) < length:
            break
        if not sound or zlib.crc32(body) != crc:
            if _unflushed(data, at, at + _FRAME + (length if sound else 0)):
                break
            raise Damaged(
                f"{path}: is damaged in the record at byte {at}; to give up the text from there "
                f"on, cut the file to {at} bytes and move any later log files away"
            )
        records.append(Record(**msgpack.unpackb(body)))
        at += _FRAME + length
    return Segment(records, at, at < len(data))


def _unflushed(data: bytes, start: int, end: int) -> bool:
    """Return whether the bad bytes from `start` to `end` are a last write cut by a power failure.

    That leaves zeros in place of whole sectors, in any order. If a later record exists, the bad one
    may have been acknowledged, and so counts as damage.
    """
    edges = [start, *range(start - start % _SECTOR + _SECTOR, end + _SECTOR, _SECTOR)]
    sectors = (data[first:stop] for first, stop in pairwise(edges))
    if not any(sector and not sector.strip(b"\0") for sector in sectors):
        return False
    for body in _BODY.finditer(data, end + _FRAME):
        frame = data[body.start() - _FRAME : body.start()]
        if frame == checked(frame[: _SIZES.size]):
            return False
    return True


class Appender:
    """Appends to a file whose first `size` bytes are sound, or to a new one if that is 0."""

    def __init__(self, path: Path, first: int, size: int) -> None:
        if not size:
            files.write_whole(path, [files.header(KIND, first)])
        self.path, self.first, self._size = path, first, size or HEADER_SIZE
        with naming(path, "written"):
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
            self._file.truncate(self._size)
        self.sync()  # The last writer may have died before it could.

    def append(self, record: Record) -> None:
        """Append a record, either whole or not at all."""
        body = record.pack()
        data = memoryview(checked(_SIZES.pack(len(body), zlib.crc32(body))) + body)
        written = 0
        with naming(self.path, "written"):
            try:
                while written < len(data):
                    written += self._file.write(data[written:])
            except OSError:
                self._call_or_break(os.ftruncate, self._size)
                raise
        self._size += written

    def sync(self) -> None:
        self._call_or_break(files.sync)

    def in_place(self) -> bool:
        return os.path.samestat(os.fstat(self._file.fileno()), self.path.stat())

    def _call_or_break(self, call: Callable[..., None], *args: int) -> None:
        try:
            call(self._file.fileno(), *args)
        except OSError as error:
            raise LogBroken(f"{self.path}: the disk has failed: {error.strerror}") from error

    def close(self) -> None:
        self._file.close()
