"""Finds the field that names a log's sessions, such as its requests, traces or blocks.

Each *form* of id is a pattern. The best is the one whose ids, by grouping the records, make their
kinds most predictable. Its ids must also keep being new, as those of users and hosts do not.
"""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_BETWEEN = r"""["']?(?:\s?[=:]\s?|\[| #?)["']?"""
_ID = r"-?\w[\w-]*"
_find_ids = re.compile(
    rf"(?<![\w.-])(?:([A-Za-z_@][\w.-]*+){_BETWEEN}(?=-?[\w-]*\d))?(?=-?[\w-]*\d)({_ID})(?![.:/]\w)"
).findall
_prefixed = re.compile(r"([A-Za-z]{1,12}[_-])-?\w*\d").match
_is_uuid, _is_hex = re.compile(_UUID).fullmatch, re.compile(r"(?!\d*$)[0-9a-f]{6,64}").fullmatch
_is_no_name = re.compile(r"(?i).*(?:time|date|stamp|size|bytes|port)|ts|@?t|at").fullmatch
_READ = 1000  # Characters of a record in which ids are looked for.
_FEWEST = 25  # Sessions of several kinds of line that a form needs.
_LEAST_START = 0.4  # Bits by which sessions' first kinds must differ from the kinds of all lines.
_END = 0


@dataclass(frozen=True, slots=True)
class Sighting:
    """A record, as far as sessions go."""

    source: str
    kind: int
    tick: float
    ids: dict[str, bytes]
    """The digest of its id of each form."""


@lru_cache(4096)
def digest(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=8).digest()


def form_of_key(key: str) -> str:
    """Return the pattern for `--session`, whose key comes before the id or is its start."""
    word = re.escape(key.rstrip("=:_- ") or key)
    return rf"(?<!\w)(?:{word}{_BETWEEN}({_ID}(?:[.@]\w+)*)|({word}[_-]-?\w*\d[\w-]*))"


@lru_cache(1024)
def _forms(key: str, prefix: str, digits: int) -> list[str]:
    forms = [rf"{re.escape(key)}{_BETWEEN}({_ID})"] * bool(key and not _is_no_name(key))
    forms += [rf"({prefix}{_ID})"] * bool(prefix)
    forms += [f"({_UUID})" if digits < 0 else rf"([0-9a-f]{{{digits}}})(?![\w-])"] * bool(digits)
    return [rf"(?<![\w.-]){each}" for each in forms]


def ids_in(record: str) -> dict[str, bytes]:
    """Return the digest of a record's first id of each form."""
    found = dict[str, bytes]()
    for key, name in _find_ids(record, 0, _READ):
        prefix = _prefixed(name)
        digits = -1 if _is_uuid(name) else len(name) if _is_hex(name) else 0
        for form in _forms(key, prefix[1] if prefix and not digits else "", digits):
            found.setdefault(form, digest(name))
    return found


def best_form(sightings: Sequence[Sighting]) -> str | None:
    """Return the form of id that names sessions, if any does."""
    groups = defaultdict[str, dict[tuple[str, bytes], list[int]]](dict)
    for place, each in enumerate(sightings):
        for form, name in each.ids.items():
            groups[form].setdefault((each.source, name), []).append(place)
    kinds = [each.kind for each in sightings]
    gains = {form: _gain([*places.values()], kinds) for form, places in groups.items()}
    best = max(gains, key=gains.__getitem__, default=None)
    return best if best and gains[best] > 0 else None


def _steps(kinds: list[int]) -> Iterator[tuple[int, int]]:
    return zip([_END, *kinds], [*kinds, _END], strict=True)


def _gain(groups: list[list[int]], kinds: list[int]) -> float:
    """Return the bits that a chain of kinds for each group saves, or 0 if they are no sessions."""
    sessions = [[kinds[place] for place in each] for each in groups]
    several = sum(len({*each}) > 1 for each in sessions)
    if several < max(_FEWEST, len(sessions) / 3):
        return 0
    later = (groups[0][0] + 2 * max(each[-1] for each in groups)) / 3
    firsts = [each[0] for each in groups if each[-1] > later]
    if 3 * sum(each > later for each in firsts) < len(firsts):
        return 0
    pairs = Counter(pair for each in sessions for pair in _steps(each))
    uses = Counter(kind for each in sessions for kind in (*each, _END))
    total, lines = uses.total(), uses.total() - len(sessions)
    starts = {kind: n / len(sessions) for (last, kind), n in pairs.items() if last == _END}
    if sum(p * math.log2(p * lines / uses[kind]) for kind, p in starts.items()) < _LEAST_START:
        return 0
    # Each step is predicted from all the others.
    return sum(
        count * math.log2((count - 1 + uses[kind] / total) / uses[last] * total / uses[kind])
        for (last, kind), count in pairs.items()
    )
