"""Finds the files that a log may have been rotated into."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from foreword.engine.text.reader import PACKED

_STAMP = r"(?:\d[\dTZ._:+-]*|old|bak|prev)"
_is_archive = re.compile("old|archi|backup|rotat", re.IGNORECASE).search
_COUNTER_DIGITS = 3
"""The most digits in a file name's rotation count, as in app.log.12. A longer number is a date."""


class Neighbour(NamedTuple):
    """A file near a log. The newer of two compares as the greater."""

    modified: int
    rank: int
    """The order that the number in its name implies, which breaks ties in `modified`."""
    name: str
    """The file's name without a suffix of compression, such as .gz."""
    path: str
    inode: int
    is_rotation: bool
    """Whether its name is the log's with a number or a date, as app.log.1 or app-2031.log."""


def neighbours(log: str, since: int) -> list[Neighbour]:
    """Return the files beside a log or in a folder of old logs that are new or named after it."""
    real, found = os.path.realpath(log), dict[str, Neighbour]()
    rotated_name = _rotated_names(os.path.basename(real))
    # A file that is being packed is there twice, and its plain form comes last and so counts.
    for entry in sorted(_files(os.path.dirname(real)), key=lambda each: -len(each.name)):
        stem, suffix = os.path.splitext(entry.path)
        name = os.path.basename(plain := stem if suffix in PACKED else entry.path)
        with suppress(OSError):
            modified = entry.stat().st_mtime_ns
            is_rotation = bool(rotated_name.fullmatch(name))
            if (modified >= since or is_rotation) and os.path.realpath(entry.path) != real:
                found[plain] = Neighbour(
                    modified, _rank(name, log), name, entry.path, entry.inode(), is_rotation
                )
    return sorted(found.values())


def are_same(before: list[Neighbour], after: list[Neighbour]) -> bool:
    """Return whether two lists have the same files under the same names."""
    return {(e.path, e.inode) for e in before} == {(e.path, e.inode) for e in after}


def successors(files: list[Neighbour], old: Neighbour | None, since: int) -> list[str]:
    """Return the paths of the files that were rotated away after `old`, oldest first."""
    if not old:
        newer = (each for each in files if 0 < since < each.modified)
        return [each.path for each in newer if each.is_rotation]
    start = min(since or old.modified, old.modified), old.rank
    later = [each for each in files if each != old and each[:2] > start]
    if old.is_rotation:
        return [each.path for each in later if each.is_rotation]
    return [each.path for each in later if _without_digits(each.name) == _without_digits(old.name)]


def is_rotation_of(log: str, path: str) -> bool:
    """Say whether a file is named and placed as one that a log has been rotated into."""
    (folder, name), (beside, other) = os.path.split(log), os.path.split(path)
    stem, suffix = os.path.splitext(other)
    is_near = beside == folder or (os.path.dirname(beside) == folder and _is_archive(beside))
    return bool(is_near and _rotated_names(name).fullmatch(stem if suffix in PACKED else other))


@lru_cache(4096)
def _rotated_names(name: str) -> re.Pattern[str]:
    stem, suffix = map(re.escape, os.path.splitext(name))
    forms = rf"{stem}{suffix}[._-]{_STAMP}|{stem}[._-]{_STAMP}{suffix}|{_STAMP}[._-]{stem}{suffix}"
    return re.compile(forms)


def _files(folder: str, depth: int = 1) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                yield entry
            elif depth and _is_archive(entry.name):
                yield from _files(entry.path, depth - 1)


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _rank(name: str, log: str) -> int:
    own = os.path.splitext(os.path.basename(log))[0]
    digits = "".join(re.findall("[0-9]", name.replace(own, "", 1)))
    return int(digits or 0) * (-1 if len(digits) <= _COUNTER_DIGITS else 1)
