"""What is said about a record. Importing this loads no numerical library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foreword.engine.logwatch.rhythm import Burst
from foreword.engine.logwatch.syntax import Span

REPORTS = NEW, VALUE, ORDER, FLOOD = "new", "value", "order", "flood"


@dataclass(frozen=True)
class Settings:
    """What is shown. Neither changes which kinds and values are learnt."""

    reports: frozenset[str] = frozenset(REPORTS)
    sensitivity: float = 1.0


class Mark(NamedTuple):
    """A part of a record that surprised, and what was expected there."""

    span: Span
    expected: Sequence[str]


@dataclass(slots=True)
class Finding:
    """One report on one record."""

    report: str
    score: float
    why: str
    marks: Sequence[Mark] = ()
    burst: Burst | None = None
    """For a new kind or a flood, the burst that the record is in. It may still be growing."""


def listed(choices: Sequence[str], most: int = 3) -> str:
    """Join the first few choices for a sentence."""
    if len(choices) > most:
        return f"{', '.join(choices[:most])} or {len(choices) - most} more"
    return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
