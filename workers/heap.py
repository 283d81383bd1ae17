"""Giving freed memory back to the system."""

import ctypes
import sys


def trim() -> None:
    """glibc keeps the room of a snapshot's copy. Taking it again is slow, so call it when idle."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
