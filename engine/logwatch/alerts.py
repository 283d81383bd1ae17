"""Alerts, and the queue that holds one back until its burst has been counted."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foreword.engine.logwatch.reports import Finding
from foreword.engine.logwatch.rhythm import GAP

Event = dict[str, Any]
"""An alert, a later count of its burst, or an ordinary line. docs/watch.md lists the fields."""

RECOUNT = 10.0
"""Seconds between updates of an alert's count, while lines of its kind keep coming."""
_MOST_HELD = 1000


def alert(source: str, line: int, record: str, finding: Finding) -> Event:
    marks = [
        {"start": start, "end": end, "text": record[start:end], "expected": [*expected]}
        for (start, end), expected in sorted(finding.marks)
    ]
    return {
        "source": source,
        "line": line,
        "text": record,
        "score": round(finding.score, 4),
        "shown": True,
        "report": finding.report,
        "why": finding.why,
        "marks": marks,
        "count": 1,
    }


@dataclass
class _Open:
    event: Event
    finding: Finding
    since: float

    @property
    def count(self) -> int:
        return self.finding.burst.count if self.finding.burst else 1

    def is_over(self, now: int) -> bool:
        return not self.finding.burst or now - self.finding.burst.last >= GAP


class Bursts:
    """Emits alerts in order, each with a count of like lines, and again if the count grows."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit, self._held, self._growing = emit, deque[_Open](), list[_Open]()

    def add(self, event: Event, finding: Finding) -> None:
        self._held.append(_Open(event, finding, time.monotonic()))

    def release(self, now: int, patience: float) -> None:
        """Emit the alerts whose bursts are over at record `now`, or held for `patience` seconds."""
        clock, held = time.monotonic(), self._held
        for each in self._growing:
            if each.is_over(now) or clock - each.since >= RECOUNT:
                self._recount(each)
        self._growing = [each for each in self._growing if not each.is_over(now)]
        while held and (
            held[0].is_over(now) or clock - held[0].since >= patience or len(held) > _MOST_HELD
        ):
            first = held.popleft()
            first.event["count"], first.since = first.count, clock
            self._emit(first.event)
            if not first.is_over(now):
                self._growing.append(first)

    def close(self, now: int) -> None:
        self.release(now + GAP, 0)

    def _recount(self, burst: _Open) -> None:
        if burst.count > burst.event["count"]:
            burst.event = burst.event | {"count": burst.count}
            burst.since = time.monotonic()
            place = {key: burst.event[key] for key in ("source", "line", "count")}
            self._emit(place | {"shown": False})
