"""Controls when freed memory goes back to the system. Does nothing without glibc."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def _call(name: str, *args: int) -> None:
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), name):
        getattr(libc, name)(*args)


def keep() -> None:
    """Keep freed memory for reuse, so that each batch's arrays need not be paged in anew."""
    _call("mallopt", _MMAP_THRESHOLD, 32 << 20)
    _call("mallopt", _TRIM_THRESHOLD, 64 << 20)


def trim() -> None:
    """Release freed memory, such as a snapshot's copy. Regaining it is slow: call when idle."""
    _call("malloc_trim", 0)
