"""Turns the lines of any number of logs into alerts, with one detector for them all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from time import monotonic
from time import time as wall_time

from foreword.engine.logwatch.context import Context
from foreword.engine.logwatch.detector import Detector, Reading, Verdicts
from foreword.engine.logwatch.incidents import Incidents, Remembered, alert
from foreword.engine.logwatch.records import Records
from foreword.engine.logwatch.reports import Event, Finding
from foreword.engine.logwatch.runs import Run

PAUSE = 0.25
"""After so many seconds without a line, the last record is taken to be complete."""
_LONGEST_TURN = 1.0
"""Seconds between calls of `wait` that count as a silence. In more, lines may have gone unread."""
_BACKLOG = 5.0, 100
"""A log's past has been read once it pauses, or after so many seconds gives under so many lines."""


@dataclass
class _Source:
    name: str
    known_as: str
    """The name under which the detector has its clock, its rates and its sessions."""
    line: int = 1
    """The number of the next record's first line."""
    next_line: int = 0
    records: Records = field(default_factory=Records)
    context: Context = field(default_factory=Context)
    run: Run = field(default_factory=Run)
    is_whole: bool = True
    """Whether it has been read from its start."""
    time: float = 0.0
    is_timed: bool = False
    opened_at: float = field(default_factory=monotonic)
    is_live: bool = False
    is_current: bool = False
    """Whether its lines are read as they are written."""
    waited: float = 0.0
    waited_at: float = 0.0


class Watcher:
    """Passes `emit` the alerts, or with `every_line` an event for each line as it is judged."""

    def __init__(
        self,
        detector: Detector,
        emit: Callable[[Event], None],
        every_line: bool = False,
        remembered: Remembered | None = None,
    ) -> None:
        self.detector, self._emit, self._every_line = detector, emit, every_line
        self.incidents = Incidents(self._emit_news, detector.settings, remembered or Remembered())
        self._sources = dict[str, _Source]()
        self._any_timed = False
        self.silent = False
        """While this is true, lines are only learnt."""
        self.known_as: str | None = None
        """If this is set, the detector takes all sources that are opened for one of this name."""
        self.on_verdicts: Callable[[Verdicts, Sequence[int]], None] | None = None
        """Is given all that is judged, with its lines. Then alerts have their context too."""
        self.lines = self.news = 0
        """`news` counts the findings and events so far, each of which is a reason to save."""

    def _emit_news(self, event: Event) -> None:
        self.news += 1
        self._emit(event)

    def _known_as(self, name: str) -> str:
        return name if self.known_as is None else self.known_as

    def feed(self, name: str, lines: list[str], first: int) -> None:
        """Read a log's next lines, as `lines_of` splits them. `first` is the first one's number."""
        if not (source := self._sources.get(name)):
            source = self._sources[name] = _Source(name, self._known_as(name))
            source.is_whole = first == 1
            if source.is_whole:
                self.detector.restart(source.known_as)
        if source.next_line != first:  # It has been rotated.
            self._judge(source, source.records.flush())
            source.line = first
        source.next_line, source.waited, source.waited_at = first + len(lines), 0, monotonic()
        is_trickle = source.waited_at - source.opened_at > _BACKLOG[0] and len(lines) < _BACKLOG[1]
        source.is_current |= is_trickle and source.is_live
        self._judge(source, source.records.feed(lines))

    def settle(self) -> None:
        """Judge each log's last record, which was held back in case a stack trace followed."""
        for source in self._sources.values():
            self._judge(source, source.records.flush())

    def wait(self, is_finished: Callable[[str], bool] = lambda _: False) -> None:
        """Judge the time since each live log's last line. Call this several times a second."""
        now = monotonic()
        for source in self._sources.values():
            source.waited += min(now - source.waited_at, _LONGEST_TURN)
            source.waited_at = now
            source.is_live = True
            if source.waited >= PAUSE:
                self._judge(source, source.records.flush())
                source.is_current = True
            if source.waited >= _LONGEST_TURN and not is_finished(source.name):
                self._add_at_end(source, self.detector.wait(source.known_as, source.waited))

    def end(self, name: str) -> None:
        """Judge a log that is over: its last sessions, and when comparing, the lines it lacks."""
        source = self._sources.pop(name, None) or _Source(name, self._known_as(name))
        self._judge(source, source.records.flush())
        detector, source.waited = self.detector, 0
        found = detector.end(source.known_as, self.silent)
        if self.silent and source.is_whole:
            detector.good_runs.add(source.run)
        elif detector.settings.comparing and not self.silent:
            found += detector.missing(source.run)
        self._add_at_end(source, found)

    def release(self, patience: float) -> None:
        """Emit the alerts that are complete, or that have waited for `patience` seconds."""
        self.incidents.release(self.detector.now, patience)
        for source in self._sources.values():
            source.context.drop(self.incidents.holds)

    def finish(self) -> None:
        self.settle()
        self.incidents.close(self.detector.now)

    def _add_at_end(self, source: _Source, found: list[Finding]) -> None:
        seconds, line = source.time and source.time + source.waited, max(source.line - 1, 1)
        for each in found:
            self._add(source, alert(source.name, line, "", each, seconds), each, 0, seconds)

    def _add(self, source: _Source, event: Event, found: Finding, ago: int, seconds: float) -> None:
        if not self._every_line:
            # An error log's first line has a time that has not moved yet, but is no less real.
            clock = seconds if source.is_timed or (seconds and self._any_timed) else math.nan
            self.news += 1
            self.incidents.add(event, found, self.detector.now - ago, clock)
        elif not found.state and found.id not in self.detector.settings.muted:
            self._emit(event)

    def _judge(self, source: _Source, records: list[str]) -> None:
        if not records:
            return
        first, settings = source.line, self.detector.settings
        lines: Sequence[int] = range(first, first + len(records) + 1)
        if "\n" in "".join(records):
            lines = [*accumulate((each.count("\n") + 1 for each in records), initial=first)]
        arrived = wall_time() - source.waited if source.is_current else math.nan
        verdicts = self.detector.read(
            records, Reading(source.known_as, self.silent, lines, arrived)
        )
        source.line, self.lines = lines[-1], self.lines + lines[-1] - first
        passed = max(verdicts.times[-1] - (source.time or verdicts.times[0] or math.inf), 0)
        source.time, source.is_timed = verdicts.times[-1], verdicts.is_timed
        self._any_timed |= verdicts.is_timed
        if settings.comparing:
            source.run.take(verdicts.shapes)
        if self.silent:
            return
        seconds = passed if source.is_timed else None
        self.incidents.digest.advance(len(records), seconds, settings.false_alarms)
        alerts = [
            (at, each, alert(source.name, lines[at], records[at], each, verdicts.times[at]))
            for at, each in verdicts.found
        ]
        if self.on_verdicts:
            self.on_verdicts(verdicts, lines)
        if self._every_line:
            return self._emit_lines(source, records, lines, verdicts, alerts)
        joined = []
        if settings.comparing or self.on_verdicts:
            own = [(at, event) for at, each, event in alerts if not (each.state or each.line)]
            joined = source.context.read(records, lines, own, join=settings.comparing)
        for at, each, event in alerts:
            if not any(event is other for other in joined):
                self._add(source, event, each, len(records) - 1 - at, verdicts.times[at])
        return None

    def _emit_lines(
        self,
        source: _Source,
        records: list[str],
        lines: Sequence[int],
        verdicts: Verdicts,
        alerts: list[tuple[int, Finding, Event]],
    ) -> None:
        """Emit an event for each line, and one more for each alert that is not about its record."""
        muted, by_index = self.detector.settings.muted, dict[int, list[tuple[Finding, Event]]]()
        for index, found, event in alerts:
            if not found.state and found.id not in muted:
                by_index.setdefault(index, []).append((found, event))
        for index, (record, score) in enumerate(zip(records, verdicts.scores, strict=True)):
            here = by_index.get(index, ())
            own = [each for each in here if each[0].text is None][:1]
            for found, event in [*(each for each in here if each[0].text is not None), *own]:
                self._add(source, event, found, 0, 0)
            for line, text in enumerate(record.split("\n"), first := lines[index]):
                event = {"source": source.name, "line": line, "text": text, "score": 0.0}
                if line > first:
                    self._emit(event | {"shown": False, "record": first})
                elif not own:
                    self._emit(event | {"score": round(score, 4), "shown": False})
