"""An ARPA file's table as a file that is mapped into memory, and the cache of such files."""

import hashlib
import logging
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
from zlib_ng import zlib_ng

from foreword.engine.experts.arpa_reader import Arpa, read_arpa
from foreword.engine.experts.backoff_table import is_in_order, is_sound
from foreword.engine.storage import files
from foreword.engine.storage.mapped_head import HEAD_SIZE, KIND, is_mapped, read_head
from foreword.engine.text.reader import Source
from foreword.protocol.errors import StorageError

LARGE = 10**7
"""An ARPA file of so many bytes, as it is stored, is converted once and kept in the cache."""

log = logging.getLogger("foreword")


def write_mapped(arpa: Arpa, path: Path, origin: object = None) -> None:
    """Write a header, the table and the words. In the cache, `origin` names the source file."""
    fields = {"cells": len(arpa.cells), "names": len(arpa.names), "digest": arpa.digest}
    cells = arpa.cells.astype("<u8", copy=False).data
    checksum = zlib_ng.crc32(arpa.names, zlib_ng.crc32(cells))
    head = msgpack.packb(fields | {"origin": origin, "checksum": checksum})
    room = HEAD_SIZE - files.HEADER_SIZE - files.CRC.size
    with files.replacing(path) as file:
        file.write(files.header(KIND, 0) + files.checked(head.ljust(room, b"\0")))
        file.write(cells)
        file.write(arpa.names)


def open_mapped(path: Path) -> Arpa:
    with files.naming(path, "read"), open(path, "rb") as file:
        head = read_head(path, file)
        end = HEAD_SIZE + 8 * head["cells"]
        if os.fstat(file.fileno()).st_size != end + head["names"]:
            raise files.Damaged(f"{path}: is damaged: it is not as long as its head says")
        # Mapping every page now takes far less than a fault for each.
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        memory = mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)
    if not is_sound(cells := np.frombuffer(memory, np.uint64, head["cells"], HEAD_SIZE)):
        raise files.Damaged(f"{path}: is damaged: its table is not whole")
    arpa = Arpa(cells, memoryview(memory)[end:], head["digest"])
    if "checksum" not in head:
        if not is_in_order(cells) or memory.find(bytes(64), end) >= 0:
            raise files.Damaged(f"{path}: is damaged: some of it has been overwritten")
    elif zlib_ng.crc32(memoryview(memory)[HEAD_SIZE:]) != head["checksum"]:
        raise files.Damaged(f"{path}: is damaged: it fails its checksum")
    return arpa


def load(source: Source, waiting: Callable[[], None] = lambda: None) -> Arpa:
    """Open a mapped file, or an ARPA file, through the cache if it is large."""
    if is_mapped(source.path):
        return open_mapped(Path(source.path))
    if (source.size or 0) < LARGE:
        return read_arpa(source, waiting)
    from platformdirs import user_cache_path

    name = hashlib.sha256(os.fsencode(os.path.realpath(source.path))).hexdigest()[:32]
    path = user_cache_path("foreword") / f"arpa-{name}"
    origin = _origin(source.path, source.encoding)
    return _cached(path, origin) or _convert(source, waiting, path, origin)


def _origin(path: str | bytes, encoding: str) -> list[object]:
    status = os.stat(path)
    stamp = status.st_size, status.st_mtime_ns, status.st_ino
    return [os.fsencode(os.path.realpath(path)), encoding, *stamp]


def _cached(path: Path, origin: list[object]) -> Arpa | None:
    with suppress(OSError, StorageError), open(path, "rb") as file:
        head = read_head(path, file)
        if head["origin"] == origin and "checksum" in head:
            return open_mapped(path)
    return None


def _convert(source: Source, waiting: Callable[[], None], path: Path, origin: list[object]) -> Arpa:
    """Convert an ARPA file into the cache, under a lock. If that fails, read it into memory."""
    from filelock import FileLock

    arpa = None
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path.parent / "arpa.lock"):
            if found := _cached(path, origin):
                return found
            log.info(f"{source.name}: converting it once, into {path.parent}")
            arpa = read_arpa(source, waiting)
            _remove_stale(path.parent)
            write_mapped(arpa, path, origin)
            return open_mapped(path)
    except (OSError, StorageError) as error:
        log.warning(f"{source.name}: is not kept in the cache: {error}")
        return arpa or read_arpa(source, waiting)


def _remove_stale(folder: Path) -> None:
    """Remove the conversions of files that have changed or gone, and any left unfinished."""
    for path in folder.glob("arpa-*"):
        with suppress(OSError, StorageError), open(path, "rb") as file:
            origin = read_head(path, file)["origin"]
            if path.suffix != files.UNFINISHED and origin == _origin(*origin[:2]):
                continue
        path.unlink(missing_ok=True)
