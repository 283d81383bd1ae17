"""Finds the logs that a folder or a glob stands for, now and as more appear."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from foreword.engine.logwatch.rotation import is_rotation_of
from foreword.engine.text.reader import PACKED, STDIN, open_bytes, read_errors
from foreword.protocol.errors import InputError

MOST_FILES = 1000
_PROBE = 1024  # Bytes at a file's start that tell whether it is text.
_DATE = re.compile(r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d[\dT_.-]*")

log = logging.getLogger("foreword")


def is_pattern(path: str) -> bool:
    """Say whether a path is a folder, or a glob that is not also a file's name."""
    if path == STDIN:
        return False
    return os.path.isdir(path) or (glob.escape(path) != path and not os.path.lexists(path))


def is_superseded(path: str, others: Sequence[str]) -> bool:
    """Say whether a log's name has a date, and another has the same name with a later one."""
    stem = _DATE.sub("", path)
    return stem != path and any(each > path and _DATE.sub("", each) == stem for each in others)


class Finder:
    """Gives each file once. `own` are paths that the watcher writes, which are no logs.

    With `skip_rotated`, files that a log was rotated into are left for that log's reader.
    """

    def __init__(self, paths: Sequence[str], own: Sequence[str], skip_rotated: bool) -> None:
        self._paths, self._skip_rotated = [*dict.fromkeys(paths)], skip_rotated
        self._own = [os.path.realpath(each) for each in own]
        self.patterns = [*filter(is_pattern, self._paths)]
        self._seen, self.found = set[str](), list[str]()

    def first_files(self, may_be_none: bool) -> list[str]:
        """Return the files that there are now, in the order given, and a pattern's oldest first."""
        for path in self._paths:
            if path not in self.patterns:
                self._seen.add(_plain(path))
                self.found.append(path)
            elif not (self._take(path) or may_be_none or any(_matches(path))):
                raise InputError(f"{path}: has no files")
        return [*self.found]

    def new_files(self) -> list[str]:
        return [each for pattern in self.patterns for each in self._take(pattern)]

    def _take(self, pattern: str) -> list[str]:
        paths = [*_matches(pattern)]
        new = [each for each in paths if _plain(each) not in self._seen and not self._is_own(each)]
        taken = []
        for path in sorted(new, key=_age):
            if _plain(path) in self._seen:
                continue
            self._seen.add(_plain(path))
            if self._skip_rotated and any(is_rotation_of(e, path) for e in (*paths, *self.found)):
                continue
            if len(self.found) >= MOST_FILES:
                raise InputError(f"{pattern}: has over {MOST_FILES:,} logs: choose some by a glob")
            if _is_text(path):
                taken.append(path)
                self.found.append(path)
        return taken

    def _is_own(self, path: str) -> bool:
        real = os.path.realpath(path)
        if any(real.startswith((each + os.sep, each + ".")) or real == each for each in self._own):
            return True
        try:  # Its own output may be going to a file there.
            return any(os.path.samestat(os.stat(path), os.fstat(each)) for each in (1, 2))
        except OSError:
            return True


def _matches(pattern: str) -> Iterator[str]:
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), "**")
    return filter(os.path.isfile, glob.iglob(pattern, recursive=True))


def _plain(path: str) -> str:
    """Return what is the same for a file, a link to it, and its packed form."""
    stem, suffix = os.path.splitext(real := os.path.realpath(path))
    return stem if suffix in PACKED else real


def _age(path: str) -> tuple[float, str]:
    try:
        return os.path.getmtime(path), path
    except OSError:
        return 0, path


def _is_text(path: str) -> bool:
    try:
        with read_errors(path), ExitStack() as stack:
            if b"\0" in open_bytes(path, stack)[1].read(_PROBE).lstrip(b"\0"):
                raise InputError(f"{path}: is not text in a superset of ASCII")
    except InputError as error:
        log.warning(f"{error}; it is left out")
        return False
    return True
