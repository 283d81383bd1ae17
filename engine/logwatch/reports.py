"""The watcher's settings and findings. Importing this loads no numerical library."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from foreword.engine.logwatch.rhythm import Burst
from foreword.engine.logwatch.syntax import Span

REPORTS = "new", "value", "order", "flood", "silence", "session", "missing"
NEW, VALUE, ORDER, FLOOD, SILENCE, SESSION, MISSING = REPORTS
DIGEST = "digest"
RECOVERED, SETTLED, ONGOING = "recovered", "settled", "ongoing"
"""The states that later events give an incident."""

Event = dict[str, Any]
"""An alert, later news of one, or an ordinary line. docs/watch.md lists the fields."""


@dataclass(frozen=True)
class Settings:
    """Which reports are shown, and how readily."""

    reports: frozenset[str] = frozenset(REPORTS)
    false_alarms: float = 1.0
    """How many a healthy day may have."""
    sensitivity: float = 1.0
    """Divides every threshold."""
    session: str | None = None
    """The key of the field that names a session, if it is not to be found."""
    muted: frozenset[str] = frozenset()
    comparing: bool = False
    """Whether each log is one run of a job, to be compared with the good runs that were learnt."""


class Mark(NamedTuple):
    """A part of a record that surprised, and what was expected there."""

    span: Span
    expected: Sequence[str]


@dataclass(slots=True)
class Finding:
    """One reason for an alert, or with `state` the end of one that has lasted."""

    report: str
    score: float
    why: str
    marks: Sequence[Mark] = ()
    burst: Burst | None = None
    """The burst that its record is in, which may still be growing."""
    key: str = ""
    """Says what it is about, in the same way each time that this happens."""
    kind: int = 0
    level: int = 0
    """The least level of its alert. Its record may give a higher one."""
    lasting: bool = False
    """Whether it is a change that goes on, whose end will be found too."""
    is_worse: bool = False
    """Whether such a change, already found, has become many times larger."""
    seconds: float = 0.0
    """How long it had been going on."""
    usual: str = ""
    now: str = ""
    state: str = ""
    text: str | None = None
    line: int = 0
    """`text` and `line` stand in for those of the record at which it was found."""
    session: str | None = None

    @property
    def id(self) -> str:
        return id_of(self.key)


def id_of(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]


def listed(choices: Sequence[str], most: int = 3) -> str:
    """Join the first few choices for a sentence."""
    if len(choices) > most:
        return f"{', '.join(choices[:most])} or {len(choices) - most} more"
    return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
