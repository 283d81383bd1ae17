"""Turns the lines of any number of logs into alerts, with one detector for them all."""

from collections.abc import Callable
from dataclasses import dataclass, field

from foreword.engine.logwatch.alerts import Bursts, Event, alert
from foreword.engine.logwatch.detector import Detector, Verdicts
from foreword.engine.logwatch.records import Records

PAUSE = 0.25
"""After so many seconds without a line, the last record is taken to be complete."""


@dataclass
class _Source:
    name: str
    line: int = 1
    """The number of the next record's first line."""
    records: Records = field(default_factory=Records)


class Watcher:
    """Passes `emit` the alerts, or with `every_line` an event for each line as it is judged."""

    def __init__(
        self, detector: Detector, emit: Callable[[Event], None], every_line: bool = False
    ) -> None:
        self.detector, self._emit, self._every_line = detector, emit, every_line
        self._bursts, self._sources = Bursts(emit), dict[str, _Source]()
        self._next_lines = dict[str, int]()
        self.silent = False
        """While this is true, lines are only learnt."""
        self.lines = self.shown = 0

    def feed(self, name: str, lines: list[str], first: int) -> None:
        """Read a log's next lines, as `lines_of` splits them. `first` is the first one's number."""
        source = self._sources.setdefault(name, _Source(name))
        if self._next_lines.get(name) != first:  # It has been rotated.
            self._judge(source, source.records.flush())
            source.line = first
        self._next_lines[name] = first + len(lines)
        self._judge(source, source.records.feed(lines))

    def settle(self) -> None:
        """Judge each log's last record, which was held back in case a stack trace followed."""
        for source in self._sources.values():
            self._judge(source, source.records.flush())

    def release(self, patience: float) -> None:
        """Emit the alerts whose bursts are over, or that have waited for `patience` seconds."""
        self._bursts.release(self.detector.now, patience)

    def finish(self) -> None:
        self.settle()
        self._bursts.close(self.detector.now)

    def _judge(self, source: _Source, records: list[str]) -> None:
        if not records:
            return
        verdicts = self.detector.read(records, source.name, self.silent)
        first = source.line
        source.line += len(records) + "".join(records).count("\n")
        self.lines += source.line - first
        self.shown += len(verdicts.shown)
        if self._every_line and not self.silent:
            self._emit_lines(source.name, first, records, verdicts)
            return
        line, counted = first, 0
        for index, finding in verdicts.shown.items():
            line += index - counted + "".join(records[counted:index]).count("\n")
            counted = index
            self._bursts.add(alert(source.name, line, records[index], finding), finding)

    def _emit_lines(self, name: str, line: int, records: list[str], verdicts: Verdicts) -> None:
        for index, (record, score) in enumerate(zip(records, verdicts.scores, strict=True)):
            first = line
            for text in record.split("\n"):
                event = {"source": name, "line": line, "text": text, "score": 0.0, "shown": False}
                if line > first:
                    event["record"] = first
                elif finding := verdicts.shown.get(index):
                    event = alert(name, line, record, finding)
                else:
                    event["score"] = round(score, 4)
                self._emit(event)
                line += 1
