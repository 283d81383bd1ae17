"""Reads the header of a memory-mapped n-gram file. Importing this does not load numba."""

from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgpack

from foreword.engine.storage import files

KIND, HEAD_SIZE = b"GRAM", 8192


def is_mapped(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(12) == files.MAGIC + KIND
    return False


def read_head(path: Path, file: BinaryIO) -> dict[str, Any]:
    files.check_header(path, file.read(files.HEADER_SIZE), KIND, 0)
    data = file.read(HEAD_SIZE - files.HEADER_SIZE)
    if data != files.checked(data[: -files.CRC.size]):
        raise files.Damaged(f"{path}: is damaged: its head fails its checksum")
    (unpacker := msgpack.Unpacker()).feed(data)
    head: dict[str, Any] = unpacker.unpack()
    return head
