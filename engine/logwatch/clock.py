"""Reads the time that a log record gives itself, in the formats that programs commonly write."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_REST = r"[:.]([0-5]\d)[:.]([0-6]\d(?:[.,]\d+)?)"
_ZONE = r"( ?(?:Z|UTC|GMT|[+-][01]\d(?::?[0-5]\d)?)\b)?"
_FORMATS = {
    rf"(\d{{4}}[-/]\d\d[-/]\d\d[T _-]\d\d){_REST}{_ZONE}": "%Y %m %d %H",
    rf"(\d\d[-/ ]{_MONTH}[-/ ]\d{{4}}[: ]\d\d){_REST}{_ZONE}": "%d %b %Y %H",
    rf"({_MONTH} [ \d]?\d \d\d){_REST}( 20\d\d\b)?": "%b %d %H",
    rf"({_MONTH} \d?\d, \d{{4}} \d?\d){_REST}( [AP]M)?": "%b %d %Y %H",
    rf"(?<!\d)(\d\d/\d\d/\d\d \d\d){_REST}()": "%y %m %d %H",
    rf"(?<![\d-])(\d\d[-.]\d\d \d\d){_REST}()": "%m %d %H",
    rf"^[IWEF](\d{{4}} \d\d){_REST}()": "%m%d %H",
    r"^(\d{6} \d\d)([0-5]\d)([0-5]\d)\b()": "%y%m%d %H",
}
"""Each pattern's groups are the date and hour, the minute, the second, and a zone or the like."""
_KEY = r"""(?i:[\w@.]*(?:time|ts|date)\w*|@?t)["']?\s*[:=]\s*(?:\{"\$date":\s*)?["']?"""
_find_epoch = re.compile(rf"(?:^\W{{0,2}}|{_KEY})([12]\d{{9}})\.?(\d{{0,9}})\b").search
_ends_in_key = re.compile(rf"(?<![\w@.]){_KEY}\Z").search
_SEARCHES = [(re.compile(pattern).search, form) for pattern, form in _FORMATS.items()]
_HEADER = 120  # Characters in which a time may start without a key before it.
_READ = 4000  # Characters of a record that are searched.


@dataclass(frozen=True, slots=True)
class Stamp:
    """Where a record has its time. Others of its shape have it within the same masked value."""

    search: Callable[..., re.Match[str] | None]
    form: str
    """How its date and hour are written, or "" for seconds since 1970."""
    minute: int
    """Where its minute starts, or else its first digit."""
    before: int = 0
    after: int = 0
    """The characters of its date and hour before the minute, and of its zone after the second."""

    def hour(self, record: str) -> float:
        """Return the start of a record's hour in seconds since 1970, or NaN."""
        found = self.search(record, 0, _READ)
        return _hour(self.form, found[1], found[4]) if found else math.nan


def stamp_of(record: str) -> Stamp | None:
    """Find a record's time, if it has one."""
    first, found = record[:_READ].partition("\n")[0], list[Stamp]()
    for search, form in _SEARCHES:
        if (match := search(first)) and (
            (start := match.start()) < _HEADER or _ends_in_key(first[start - 40 : start])
        ):
            minute = match.start(2)
            found.append(Stamp(search, form, minute, minute - start, len(match[4] or "")))
    if match := _find_epoch(first):
        found.append(Stamp(_find_epoch, "", match.start(1)))
    return min(found, key=lambda each: each.minute, default=None)


@lru_cache(256)
def _hour(form: str, text: str, more: str | None) -> float:
    """Return an hour's start. Without a zone it is local, and without a year it is the latest."""
    text, more = re.sub(r"[-/_:, ]+|(?<=\d)[T.]", " ", text), (more or "").strip()
    if more in ("AM", "PM"):
        form, text = form.replace("%H", "%I %p"), f"{text} {more}"
    elif more and not more.isdigit():
        form, text = f"{form} %z", f"{text} {'Z' if more.isalpha() else more.ljust(5, '0')}"
    years = [""]
    if "%y" not in form.lower():
        form, now = f"%Y {form}", datetime.now().year
        years = [f"{more} "] if more else [f"{now} ", f"{now - 1} "]
    for year in years:
        try:
            start = datetime.strptime(year + text, form).timestamp()
        except (ValueError, OverflowError, OSError):
            continue
        if year == years[-1] or start < time.time() + 86400:
            return start
    return math.nan


def iso(seconds: float) -> str | None:
    """Write a time in the local zone, with its offset."""
    try:
        return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError):
        return None


def duration(seconds: float) -> str:
    """Write a length of time in a unit that suits it."""
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.3g} {unit}"
    for unit, part in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= 0.9995 * part:
            return f"{seconds / part:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"
