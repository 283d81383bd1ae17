"""Finds a cache folder for numba's and CuPy's compiled kernels, and says when they must compile."""

import logging
import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

log = logging.getLogger("foreword.compiling")


def private_folder() -> str | None:
    """Return this user's own folder among the temporary files, or None if there can be none.

    What is cached there gets run, so a folder that anyone else could write to will not do.
    """
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else 0
        folder = Path(tempfile.gettempdir(), f"foreword-kernels-{user}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == user and not status.st_mode & 0o077:
            return str(folder)
    return None


def _numba_has_a_cache() -> bool:
    """Say whether numba can cache in NUMBA_CACHE_DIR, the installed package or the home folder."""
    try:
        numba.njit(cache=True)(private_folder)
    except RuntimeError:
        return False
    return True


def _find_cache() -> bool:
    if not _numba_has_a_cache() and (folder := private_folder()):
        os.environ["NUMBA_CACHE_DIR"] = folder
        numba.core.config.reload_config()
    return _numba_has_a_cache()


CACHE = _find_cache()
"""The `cache` option of every kernel. Without a cache, each run compiles them."""


def is_compiled(kernel: Any) -> bool:
    """Say whether a numba function is compiled, in this run or an earlier one of this install."""
    if kernel.signatures or not CACHE:
        return bool(kernel.signatures)
    source = Path(kernel.py_func.__code__.co_filename)
    indexes = Path(kernel.stats.cache_path).glob(f"{source.stem}.{kernel.__name__}-*.nbi")
    return any(each.stat().st_mtime >= source.stat().st_mtime for each in indexes)


@cache
def announce() -> None:
    """Log, once, that the start is slow because kernels are being compiled."""
    log.info("compiling the kernels, which takes up to a minute on the first run")
