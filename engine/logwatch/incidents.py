"""Joins the findings that belong together into one alert, and later says what became of it."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from foreword.engine.logwatch.clock import duration, iso
from foreword.engine.logwatch.digest import Digest, brief
from foreword.engine.logwatch.levels import LEVELS, level_of
from foreword.engine.logwatch.reports import (
    FLOOD,
    NEW,
    ONGOING,
    RECOVERED,
    VALUE,
    Event,
    Finding,
    Settings,
)
from foreword.engine.logwatch.rhythm import GAP, Burst

RECOUNT = 10.0
"""Seconds between updates of an alert's count, while lines of its kind keep coming."""
_NEAR, _AT_ONCE, _NEAR_RECORDS = 60.0, 5.0, 200
"""Seconds within which others join a lasting change, and a single finding; or else records."""
_REPEATED, _REPEAT_RECORDS = 3, 2000
"""From so many lines, a new kind goes on. So many like sessions are shown in so many records."""
_CROWD = 3
"""A new kind that comes at once with so many others is one event with them, such as a shutdown."""
_MOST_HELD, _MOST_REMEMBERED, _MOST_PARTS = 1000, 200, 10


def alert(source: str, line: int, record: str, finding: Finding, seconds: float) -> Event:
    """Return the event for a finding at a record, whose time is 0 if it has none."""
    text = record if finding.text is None else finding.text
    marks = [
        {"start": start, "end": end, "text": text[start:end], "expected": [*expected]}
        for (start, end), expected in sorted(finding.marks)
    ]
    own = level_of(text) if finding.text is None else 0
    more = {"usual": finding.usual, "now": finding.now, "session": finding.session}
    return {
        "source": source,
        "line": finding.line or line,
        "text": text,
        "score": round(finding.score, 4),
        "shown": True,
        "report": finding.report,
        "id": finding.id,
        "level": LEVELS[max(finding.level, own)],
        "time": iso(seconds - finding.seconds) if seconds else None,
        "why": finding.why,
        "marks": marks,
        "count": 1,
    } | {name: value for name, value in more.items() if value}


@dataclass(eq=False)
class Incident:
    """An alert, with what tells whether a later finding belongs to it. Times are NaN if unknown."""

    event: Event
    kind: int
    record: int
    began: float
    noticed: float
    burst: Burst | None = None
    going_on: list[str] = field(default_factory=list)
    """Its lasting findings that have not ended, each as its source and id."""
    has_lasted: bool = False
    ended: float | None = None
    is_sent: bool = False
    """Whether it went out by itself, and was neither muted nor put in a digest."""
    since: float = 0.0
    is_muted: bool = False
    is_worse: bool = False

    @property
    def count(self) -> int:
        return self.burst.count if self.burst else 1

    @property
    def level(self) -> int:
        return LEVELS.index(self.event["level"])

    def is_growing(self, now: int) -> bool:
        return bool(self.burst and now - self.burst.last < GAP)

    def is_near(self, other: "Incident", seconds: float) -> bool:
        if math.isnan(self.noticed + other.noticed):
            return abs(self.record - other.record) <= _NEAR_RECORDS
        return max(self.began - other.noticed, other.began - self.noticed) <= seconds

    def is_new_with(self, other: "Incident") -> bool:
        """Say whether both are of new kinds, and came at once by the clock."""
        both = all(e.event["report"] == NEW and "session" not in e.event for e in (self, other))
        return (
            both and not math.isnan(self.noticed + other.noticed) and self.is_near(other, _AT_ONCE)
        )

    def explains(self, later: "Incident", others: int = 0) -> bool:
        """Say whether a later finding is a part of this incident. `others` are new with it."""
        if later.is_worse:
            is_alike = self.is_worse and self.is_muted == later.is_muted
            return is_alike and abs(later.noticed - self.noticed) <= _NEAR
        if self.is_muted != later.is_muted and not (self.is_muted and self._repeats(later)):
            return False
        if "session" in self.event or "session" in later.event:
            return self.event["id"] == later.event["id"] and later.has_lasted
        if self.ended is not None and not later.noticed <= self.ended:
            return False
        if self.event["id"] == later.event["id"] and (self.going_on or later.has_lasted):
            return bool(self.going_on) or self.is_near(later, _NEAR)
        if max(others, len(self.event.get("also", ()))) >= _CROWD and self.is_new_with(later):
            return True
        is_timed = not math.isnan(self.noticed + later.noticed)
        go_on = all(each.has_lasted or each.count >= _REPEATED for each in (self, later))
        if self.has_lasted or later.has_lasted:
            is_related = go_on or self.kind == later.kind or (is_timed and self.has_lasted)
            return self.is_near(later, _NEAR if is_related else _AT_ONCE) and (
                is_related or is_timed
            )
        is_pair = {self.event["report"], later.event["report"]} == {NEW, VALUE}
        return is_timed and (go_on or is_pair) and self.is_near(later, _AT_ONCE)

    def _repeats(self, other: "Incident") -> bool:
        """Say whether two findings are about the same lines, so that muting one mutes the other."""
        are_floods = self.event["report"] == other.event["report"] == FLOOD
        is_same = self.kind == other.kind if self.kind and other.kind else are_floods
        return is_same and other.level <= self.level

    def add(self, other: "Incident") -> None:
        self.going_on += other.going_on
        self.has_lasted |= other.has_lasted

    def absorb(self, other: "Incident") -> None:
        """Take in a finding before either has gone out. The graver is told, the other listed."""
        self.add(other)
        also, told, listed = self.event.pop("also", []), self.event, other.event
        listed["count"] = other.count
        if told["id"] == listed["id"]:
            if other.has_lasted and "usual" in listed:
                told |= {name: listed[name] for name in ("usual", "now")}
                told["why"] += f"; {listed['why']}"
        else:
            if other.level > self.level:
                told["count"] = self.count
                told, listed, self.kind, self.burst = listed, told, other.kind, other.burst
            if len(also) < _MOST_PARTS or not other.has_lasted:
                also.append(brief(listed))
        self.event = told | ({"also": also} if also else {})


@dataclass
class Remembered:
    """What must outlast a restart: the incidents that have gone out, and the digest."""

    incidents: list[Incident] = field(default_factory=list)
    digest: Digest = field(default_factory=Digest)


@dataclass(frozen=True)
class _End:
    part: str
    state: str
    time: float


class Incidents:
    """Holds each finding briefly, and then emits it in order, as an alert or as a part of one."""

    def __init__(
        self, emit: Callable[[Event], None], settings: Settings, remembered: Remembered
    ) -> None:
        self._emit, self._settings = emit, settings
        self._past, self.digest = remembered.incidents, remembered.digest
        self._held, self._growing = deque[Incident | _End](), list[Incident]()

    @property
    def open(self) -> int:
        return sum(bool(each.going_on) for each in self._past)

    def holds(self, event: Event) -> bool:
        return any(isinstance(each, Incident) and each.event is event for each in self._held)

    def add(self, event: Event, finding: Finding, record: int, seconds: float) -> None:
        """Take a finding at a record. `seconds` is its time, or NaN if its source has no clock."""
        part = f"{event['source']}\n{finding.id}"
        if finding.state:
            return self._held.append(_End(part, finding.state, seconds))
        incident = Incident(event, finding.kind, record, seconds - finding.seconds, seconds)
        incident.burst, incident.since = finding.burst, time.monotonic()
        incident.going_on, incident.has_lasted = [part] * finding.lasting, finding.lasting
        incident.is_muted, incident.is_worse = finding.id in self._settings.muted, finding.is_worse
        return self._held.append(incident)

    def release(self, now: int, patience: float) -> None:
        """Emit what is complete at record `now`, or has been held for `patience` seconds."""
        clock, held = time.monotonic(), self._held
        for each in self._growing:
            if not each.is_growing(now) or clock - each.since >= RECOUNT:
                self._recount(each)
        self._growing = [each for each in self._growing if each.is_growing(now)]
        while held:
            if isinstance(first := held[0], Incident):
                waits = first.is_growing(now) or now - first.record < _NEAR_RECORDS
                if waits and clock - first.since < patience and len(held) <= _MOST_HELD:
                    break
            held.popleft()
            if isinstance(first, _End):
                self._end(first)
            else:
                self._gather(first)
                self._send(first, now)
        if self.digest.is_due(is_live=patience < math.inf):
            self._emit(self.digest.take())

    def close(self, now: int) -> None:
        self.release(now + GAP, 0)
        if self.digest.held:
            self._emit(self.digest.take())

    def _gather(self, first: Incident) -> None:
        """Take in the held findings that belong to an incident, up to where it ends."""
        again = True
        others = sum(isinstance(each, Incident) and first.is_new_with(each) for each in self._held)
        while again:
            had_lasted, kept, is_over = first.has_lasted, deque[Incident | _End](), False
            for each in self._held:
                is_over |= isinstance(each, _End) and each.part in first.going_on
                if isinstance(each, Incident) and not is_over and first.explains(each, others):
                    first.absorb(each)
                else:
                    kept.append(each)
            self._held.clear()
            self._held += kept
            again = first.has_lasted != had_lasted

    def _send(self, incident: Incident, now: int) -> None:
        event = incident.event
        event["count"], incident.since = incident.count, time.monotonic()
        for earlier in reversed(self._past):
            if earlier.explains(incident) and earlier.level >= incident.level:
                return self._join(earlier, incident)
        for earlier in self._past if incident.is_worse else ():
            if not {*earlier.going_on}.isdisjoint(incident.going_on):  # It ends only once.
                incident.add(earlier)
                incident.began, earlier.going_on = earlier.began, []
        self._past.append(incident)
        if len(self._past) > _MOST_REMEMBERED:
            self._past.remove(next((e for e in self._past if not e.going_on), self._past[0]))
        if event["id"] in self._settings.muted:
            return None
        repeats = sum(
            each.event["id"] == event["id"] and incident.record - each.record < _REPEAT_RECORDS
            for each in self._past
        )
        if not self._settings.comparing and "session" in event and repeats > _REPEATED:
            self.digest.hold(event)
        elif self._settings.comparing or self.digest.admits(event, incident.has_lasted):
            incident.is_sent = True
            self._emit(event)
            self._growing += [incident] * incident.is_growing(now)
        return None

    def _join(self, earlier: Incident, later: Incident) -> None:
        earlier.add(later)
        earlier.ended = None if earlier.going_on else earlier.ended
        event, parts = later.event, earlier.event.get("also", [])
        if event["id"] in (earlier.event["id"], *self._settings.muted, *(e["id"] for e in parts)):
            return
        if later.has_lasted and (len(parts) >= _MOST_PARTS or later.kind in (0, earlier.kind)):
            return
        earlier.event = earlier.event | {"also": [*parts, brief(event)][:_MOST_PARTS]}
        if earlier.is_sent:
            self._emit(event | {"shown": False, "state": ONGOING, "id": earlier.event["id"]})
        elif earlier.event["id"] not in self._settings.muted:
            self.digest.hold(event)

    def _end(self, end: _End) -> None:
        for incident in (each for each in self._past if end.part in each.going_on):
            incident.going_on = [each for each in incident.going_on if each != end.part]
            if incident.going_on:
                continue
            incident.ended, event = end.time, incident.event
            if incident.is_sent and (event["report"] != NEW or incident.level):
                self._recount(incident)
                lasted = end.time - incident.began
                why = "back to usual" if end.state == RECOVERED else "now taken to be usual"
                why += f" after {duration(lasted)}" * (lasted > 0)
                news = {"shown": False, "state": end.state, "time": iso(end.time), "why": why}
                self._emit(incident.event | news)

    def _recount(self, incident: Incident) -> None:
        if incident.count > incident.event["count"]:
            incident.event = incident.event | {"count": incident.count}
            incident.since = time.monotonic()
            place = {key: incident.event[key] for key in ("source", "line", "id", "count")}
            self._emit(place | {"shown": False})
