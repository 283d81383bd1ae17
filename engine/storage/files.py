"""What all stored files share: a header with the format version, checksums and atomic writes."""

import os
import re
import secrets
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from foreword.protocol import trees
from foreword.protocol.errors import StorageError
from foreword.protocol.trees import Tree

FORMATS = {b"SNAP": 5, b"LOG ": 3, b"SPOO": 2, b"WTCH": 4, b"ALRT": 2, b"GRAM": 2}
"""The format that each kind of file is written in, where that is not 1."""
MAGIC = b"FOREWORD"
UNFINISHED = ".unfinished"
PRIVATE = 0o600
_BLOCK = 1 << 18

_HEAD = struct.Struct("<8s4sIQ")
"""The magic, the file's kind, its format and a record number. Every later format keeps this."""
CRC = struct.Struct("<I")
HEADER_SIZE = _HEAD.size + CRC.size


class Damaged(StorageError):
    """A stored file is missing, or differs from what was written."""


@contextmanager
def naming(path: Path, verb: str) -> Iterator[None]:
    """Turn an `OSError` into a `StorageError` that says "`path`: cannot be `verb`"."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"{path}: cannot be {verb}: {error.strerror}") from error


def numbered(folder: Path, kind: str, number: int) -> Path:
    return folder / f"{kind}-{number:016}"


def numbers(folder: Path, kind: str) -> list[int]:
    """Return the numbers of a folder's `numbered` files of one kind, in order."""
    with naming(folder, "opened as a state directory"):
        names = (re.fullmatch(rf"{kind}-([0-9]{{16}})", path.name) for path in folder.iterdir())
        return sorted(int(name[1]) for name in names if name)


def checked(data: bytes) -> bytes:
    return data + CRC.pack(zlib.crc32(data))


def header(kind: bytes, number: int, version: int | None = None) -> bytes:
    return checked(_HEAD.pack(MAGIC, kind, version or FORMATS.get(kind, 1), number))


def check_header(path: Path, data: bytes, kind: bytes, number: int) -> None:
    if len(data) < HEADER_SIZE or data[:HEADER_SIZE] != checked(data[: _HEAD.size]):
        raise Damaged(f"{path}: is damaged: its header fails its checksum")
    version = _HEAD.unpack_from(data)[2]
    if version > FORMATS.get(kind, 1):
        raise StorageError(f"{path}: is of format {version}, which needs a later release")
    if data[:HEADER_SIZE] != header(kind, number, version):
        raise Damaged(f"{path}: is damaged: it holds another file than its name says")


def open_private(path: str | Path, flags: int) -> int:
    """Open a file so that, if it is new, only its owner can read it. Use it as an `opener`."""
    return os.open(path, flags, PRIVATE)


def make_private(path: Path) -> None:
    """Restrict a file from an earlier release to its owner, if that is allowed."""
    with suppress(OSError):
        if path.stat().st_mode & 0o077:
            path.chmod(PRIVATE)


@contextmanager
def replacing(path: Path, private: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` if the block succeeds, whole and flushed.

    A symbolic link is followed. A device or a pipe, such as /dev/stdout, is written directly.
    """
    with naming(path, "written"):
        if path.exists() and not path.is_file():
            with open(path, "wb") as device:
                yield device
            return
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f"{target.name[:50]}.{secrets.token_hex(4)}{UNFINISHED}")
        try:
            with open(temporary, "xb", opener=open_private if private else None) as file:
                yield file
                file.flush()
                sync(file.fileno())
            os.replace(temporary, target)
            sync_folder(target.parent)
        finally:
            with suppress(OSError):
                temporary.unlink()


def write_whole(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """Write a file atomically: it ends up complete and on disk, or as it was before."""
    with replacing(path) as file:
        file.writelines(pieces)


def sync(descriptor: int) -> None:
    """Flush a file to the disk itself, which on macOS takes more than `fsync`."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            sync(folder)
        finally:
            os.close(folder)


def write_tree(path: Path, kind: bytes, number: int, tree: Tree) -> None:
    """Write a header, the packed tree and the tree's CRC-32, atomically."""
    pieces, crc = trees.pack(tree), 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    write_whole(path, [header(kind, number), *pieces, CRC.pack(crc)])


def read_tree(path: Path, kind: bytes, number: int) -> Tree:
    """Verify a file and return its tree, without holding the whole file in memory as well."""
    with naming(path, "read"), open(path, "rb") as file:
        check_header(path, file.read(HEADER_SIZE), kind, number)
        size, crc = os.fstat(file.fileno()).st_size - HEADER_SIZE - CRC.size, 0
        for start in range(0, size, _BLOCK):
            crc = zlib.crc32(file.read(min(_BLOCK, size - start)), crc)
        if file.read() == CRC.pack(crc):
            file.seek(HEADER_SIZE)
            with suppress(ValueError):
                return trees.read(file, size)
    raise Damaged(f"{path}: is damaged: it fails its checksum")
