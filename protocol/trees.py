"""Saved state as bytes: a tree of maps, lists, plain values and arrays. Reading one runs no code.

The layout is the length of a msgpack document as 8 bytes, the document, and the arrays' bytes. In
the document an array is an extension value that holds `[dtype, shape, offset]`. All numbers outside
the document are little-endian.
"""

import io
import math
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

Tree = dict[str, Any]

_ARRAY = 1
_DTYPES = ("|b1", "|i1", "<u2", "<i4", "<i8", "<f2", "<f4", "<f8")


def pack(tree: Tree) -> list[memoryview]:
    """Return a tree's bytes, as pieces to write one after another. Arrays are not copied."""
    pieces: list[memoryview] = []
    offset = 0

    def place(array: NDArray[Any]) -> msgpack.ExtType:
        nonlocal offset
        if not isinstance(array, np.ndarray):
            raise TypeError(f"a saved state cannot hold a {type(array).__name__}")
        dtype = array.dtype.newbyteorder("<")
        if dtype.str not in _DTYPES:
            raise TypeError(f"a saved state cannot hold an array of {dtype.name}")
        entry = msgpack.packb([dtype.str, array.shape, offset])
        pieces.append(np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data)
        offset += array.nbytes
        return msgpack.ExtType(_ARRAY, entry)

    document = msgpack.packb(tree, default=place)
    return [memoryview(len(document).to_bytes(8, "little") + document), *pieces]


def unpack(data: bytes | memoryview, copy: bool = True) -> Tree:
    """Decode a tree, or raise `ValueError`. Without `copy`, its arrays are views of `data`."""
    length = int.from_bytes(data[:8], "little")

    def array_at(offset: int, shape: list[int], dtype: str) -> NDArray[Any]:
        view = np.ndarray(shape, dtype, data, 8 + length + offset)
        return view.copy() if copy else view

    return _decode(data[8 : 8 + length], len(data) - 8 - length, array_at)


def read(file: io.BufferedIOBase, size: int) -> Tree:
    """Decode a tree from the next `size` bytes of a file, or raise `ValueError`."""
    length = int.from_bytes(file.read(8), "little")
    start, room = file.tell() + length, size - 8 - length

    def array_at(offset: int, shape: list[int], dtype: str) -> NDArray[Any]:
        file.seek(start + offset)
        array = np.empty(shape, dtype)
        file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    return _decode(file.read(min(length, size)), room, array_at)


def _decode(
    document: bytes | memoryview, room: int, array_at: Callable[[int, list[int], str], NDArray[Any]]
) -> Tree:
    """Decode a document, whose arrays must lie within the `room` bytes after it."""
    if room < 0:
        raise ValueError("not a tree")

    def fetch(code: int, entry: bytes) -> NDArray[Any]:
        dtype, shape, offset = msgpack.unpackb(entry)
        if code != _ARRAY or dtype not in _DTYPES or min(shape, default=0) < 0:
            raise ValueError("not an array")
        if not 0 <= offset <= room - math.prod(shape) * np.dtype(dtype).itemsize:
            raise ValueError("not an array")
        return array_at(offset, shape, dtype)

    try:
        tree = msgpack.unpackb(document, ext_hook=fetch)
    except (TypeError, OverflowError) as error:
        raise ValueError("not an array") from error
    if not isinstance(tree, dict):
        raise ValueError("not a tree")
    return tree
