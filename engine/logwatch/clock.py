"""Reads the time that a log record gives itself, in the formats that programs commonly write."""

import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import islice

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_REST = r"[:.]([0-5]\d)[:.]([0-6]\d(?:[.,]\d+)?)"
_ZONE = r"( ?(?:Z|UTC|GMT|[+-][01]\d(?::?[0-5]\d)?)\b)?"
_FORMATS = {
    rf"(\d{{4}}[-/.]\d\d[-/.]\d\d(?:[T\t _-]| - )\d\d){_REST}{_ZONE}": "%Y %m %d %H",
    rf"(?<!\d)(\d\d?\.\d\d?\.\d{{4}},? \d?\d){_REST}{_ZONE}": "%d %m %Y %H",
    rf"(?<!\d)(\d\d?[-/]\d\d?[-/]\d{{4}},? \d?\d){_REST}( [AP]M)?": "%m %d %Y %H|%d %m %Y %H",
    rf"(\d\d[-/ ]{_MONTH}[-/ ]\d{{4}}[: ]\d\d){_REST}{_ZONE}": "%d %b %Y %H",
    rf"({_MONTH} [ \d]?\d \d\d){_REST}( 20\d\d\b)?": "%b %d %H",
    rf"({_MONTH} \d?\d, \d{{4}} \d?\d){_REST}( [AP]M)?": "%b %d %Y %H",
    rf"(?<!\d)(\d\d/\d\d/\d\d \d\d){_REST}()": "%y %m %d %H",
    rf"(?<![\d-])(\d\d[-.]\d\d \d\d){_REST}()": "%m %d %H",
    rf"^[IWEF](\d{{4}} \d\d){_REST}()": "%m%d %H",
    r"^(\d{6} \d\d)([0-5]\d)([0-5]\d)\b()": "%y%m%d %H",
}
"""Each pattern's groups are the date and hour, the minute, the second, and a zone or the like.

A date that has two forms is the later of those that have come.
"""
_KEY = r"""(?i:[\w@.]*(?:time|ts|date)\w*|@?t)["']?\s*[:=]\s*(?:\{"\$date":\s*)?["']?"""
_find_epochs = re.compile(rf"(?:^\W{{0,2}}|{_KEY})([12]\d{{9}})\.?(\d{{0,9}})\b").finditer
_ends_in_key = re.compile(rf"(?<![\w@.]){_KEY}\Z").search
_ends_in_any_key = re.compile(r"""[\w"']\s*[:=]\s*["']?\Z""").search
_ends_in_own_key = re.compile(
    r"""(?i)(?<![\w@.])@?(?:t|ts|time|timestamp|asctime|datetime)["']?\s*[:=]\s*["']?\Z"""
).search
"""Whether what follows is the record's own time, and not that of something it tells of."""
_SEARCHES = [(re.compile(pattern).finditer, form) for pattern, form in _FORMATS.items()]
_HEADER = 120  # Characters in which a time may start without a key before it.
_MOST_TIMES = 8  # Of one form in one record.
_READ = 4000  # Characters of a record that are searched.


@dataclass(frozen=True, slots=True)
class Stamp:
    """Where a record has its time. Others of its shape have it within the same masked value."""

    find: Callable[..., Iterator[re.Match[str]]]
    skipped: int
    """How many times of the same form come before it."""
    form: str
    """How its date and hour are written, or "" for seconds since 1970."""
    minute: int
    """Where its minute starts, or else its first digit."""
    before: int = 0
    after: int = 0
    """The characters of its date and hour before the minute, and of its zone after the second."""

    def hour(self, record: str) -> float:
        """Return the start of a record's hour in seconds since 1970, or NaN."""
        found = next(islice(self.find(record, 0, _READ), self.skipped, None), None)
        return _hour(self.form, found[1], found[4]) if found else math.nan


def stamp_of(record: str) -> Stamp | None:
    """Find a record's time: its first, unless that is a field and another is named as its own."""
    first, found = record[:_READ].partition("\n")[0], list[tuple[int, Stamp]]()

    def ends_in(key: Callable[[str], object], start: int) -> bool:
        return bool(key(first[max(start - 40, 0) : start]))

    for find, form in _SEARCHES:
        for skipped, match in enumerate(islice(find(first), _MOST_TIMES)):
            if (start := match.start()) < _HEADER or ends_in(_ends_in_key, start):
                place = match.start(2), match.start(2) - start, len(match[4] or "")
                found.append((start, Stamp(find, skipped, form, *place)))
    for skipped, match in enumerate(islice(_find_epochs(first), _MOST_TIMES)):
        found.append((match.start(1), Stamp(_find_epochs, skipped, "", match.start(1))))
    found.sort(key=lambda each: each[1].minute)
    if found and ends_in(_ends_in_any_key, found[0][0]):
        found.sort(key=lambda each: not ends_in(_ends_in_own_key, each[0]))
    return found[0][1] if found else None


@lru_cache(256)
def _hour(form: str, text: str, more: str | None) -> float:
    """Return an hour's start. Without a zone it is local, and without a year it is the latest."""
    if "|" in form:
        starts = (_hour(each, text, more) for each in form.split("|"))
        known = [each for each in starts if not math.isnan(each)]
        return max(known, key=lambda each: (each < time.time() + 86400, each), default=math.nan)
    text, more = re.sub(r"[-/_:,\s]+|(?<=\d)[T.]", " ", text), (more or "").strip()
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
