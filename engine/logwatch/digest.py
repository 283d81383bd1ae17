"""Holds alerts back while they come too often, and sends those as one."""

import time
from collections import Counter
from dataclasses import dataclass, field

from foreword.engine.logwatch.levels import ERROR, LEVELS
from foreword.engine.logwatch.reports import DIGEST, Event, id_of

_AT_ONCE = 10.0
"""Alerts of one sort that may come close together. One more is allowed for each period."""
_PERIOD = 1000, 600.0
"""A period has at least so many records, and where there is a clock so many seconds."""
_LONGEST_WAIT = 300.0  # Seconds for which an alert is held in a live log.
_MOST_HELD = 1000
_BRIEF = "id", "report", "level", "source", "line", "time", "why", "count", "session"
_TEXT = 300  # Characters of an alert's first line that are kept in brief.


def brief(alert: Event) -> Event:
    """Return what is said of an alert that is a part of another."""
    text = alert["text"].partition("\n")[0][:_TEXT]
    return {name: alert[name] for name in _BRIEF if name in alert} | {"text": text}


@dataclass
class Digest:
    """Lasting incidents, errors and the rest each have an allowance, so none crowds out another."""

    allowances: list[float] = field(default_factory=lambda: [_AT_ONCE] * 3)
    held: list[Event] = field(default_factory=list)
    periods: float = 0.0
    """How many have passed since the first of those was held."""
    since: float = 0.0

    def advance(self, records: int, seconds: float | None, per_day: float) -> None:
        """Note that a log has moved on. A slow one is allowed `per_day` more alerts each day."""
        periods = records / _PERIOD[0]
        if seconds is not None:
            periods = min(periods, seconds / _PERIOD[1])
        more = periods + per_day * (seconds or 0) / 86400
        self.allowances = [min(each + more, _AT_ONCE) for each in self.allowances]
        self.periods += periods

    def admits(self, alert: Event, is_lasting: bool) -> bool:
        """Say whether an alert may go out by itself. If not, it is held."""
        sort = 2 if is_lasting else int(LEVELS.index(alert["level"]) >= ERROR)
        if self.allowances[sort] >= 1:
            self.allowances[sort] -= 1
            return True
        self.hold(alert)
        return False

    def hold(self, alert: Event) -> None:
        if not self.held:
            self.periods, self.since = 0.0, time.time()
        self.held += [brief(alert), *alert.get("also", ())]

    def is_due(self, is_live: bool) -> bool:
        waited = is_live and time.time() - self.since >= _LONGEST_WAIT
        return bool(self.held) and (self.periods >= 1 or waited or len(self.held) >= _MOST_HELD)

    def take(self) -> Event:
        """Return the alerts that are held as one, which has the highest of their levels."""
        held, self.held = self.held, []
        counts = Counter(each["report"] for each in held)
        parts = ", ".join(f"{count:,} {report}" for report, count in counts.most_common())
        return {name: held[0][name] for name in ("source", "line", "time")} | {
            "text": "\n".join(each["text"] for each in held),
            "score": 0.0,
            "shown": True,
            "report": DIGEST,
            "id": id_of(DIGEST),
            "level": max((each["level"] for each in held), key=LEVELS.index),
            "why": f"alerts came too often to send each: {parts}",
            "marks": [],
            "count": len(held),
            "also": held,
        }
