"""The watcher's settings and findings. Importing this loads no numerical library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foreword.engine.logwatch.rhythm import Burst
from foreword.engine.logwatch.syntax import Span

REPORTS = NEW, VALUE, ORDER, FLOOD = "new", "value", "order", "flood"


@dataclass(frozen=True)
class Settings:
    """Which reports are shown, and how readily. The same kinds and values are learnt anyway."""

    reports: frozenset[str] = frozenset(REPORTS)
    sensitivity: float = 1.0


class Mark(NamedTuple):
    """A part of a record that surprised, and what was expected there."""

    span: Span
    expected: Sequence[str]


@dataclass(slots=True)
class Finding:
    """One reason to show a record: it is new, has an odd value, is out of order or is a flood."""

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
