"""When freed memory goes back to the system. These do nothing without glibc."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def _call(name: str, *args: int) -> None:
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), name):
        getattr(libc, name)(*args)


def keep() -> None:
    """Not after every batch, whose arrays would then have to be paged in anew each time."""
    _call("mallopt", _MMAP_THRESHOLD, 32 << 20)
    _call("mallopt", _TRIM_THRESHOLD, 64 << 20)


def trim() -> None:
    """glibc keeps the room of a snapshot's copy. Taking it again is slow, so call it when idle."""
    _call("malloc_trim", 0)
