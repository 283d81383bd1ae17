"""Runs the compiled monitors of rates and values, and keeps their sources and series."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foreword.engine.logwatch import monitor_kernel
from foreword.engine.logwatch.evidence import CALM, RUN, SIGNAL, Row, Rows
from foreword.engine.logwatch.fields import Fields
from foreword.engine.logwatch.layout import MOST_SLOTS
from foreword.engine.logwatch.masks import Masked
from foreword.engine.logwatch.monitor_kernel import SIGNALS, Numbers
from foreword.engine.logwatch.rate_kernel import SERIES, SOURCE
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.shapes import Shapes
from foreword.engine.logwatch.tables import columns_of, rows_from, with_room
from foreword.protocol.messages import Probs
from foreword.protocol.trees import Tree

MOST_SERIES = 16_384
"""At this many series, the half that has come least is forgotten."""
MOST_SOURCES = 1000
_PER_RECORD = MOST_SLOTS + 3  # The most series that one record is in.


class Signal(NamedTuple):
    """A row of `SIGNAL`."""

    type: int
    record: int
    row: int
    slot: int
    way: int
    is_worse: int
    bits: float
    level: float
    usual: float
    now: float
    amount: float
    seconds: float


class Batch(NamedTuple):
    """One source's records, with what is known of each by its index."""

    masked: Masked
    shapes: Numbers
    times: Probs
    clocks: Probs
    """At each record: the source's tick, the level of surprise that is shown, and the time."""

    @classmethod
    def of(cls, masked: Masked) -> "Batch":
        size = len(masked.shapes)
        return cls(masked, np.empty(size, np.int64), np.empty(size), np.empty((size, 3)))


class Monitors:
    """The series of all sources, within a fixed budget."""

    def __init__(self, settings: Settings, saved: Tree | None = None) -> None:
        saved = saved or {"names": {}, "sources": {}, "series": {}, "dues": np.zeros(0)}
        self._numbers: dict[str, int] = saved["names"]
        """Each source's row, with the one that was used last at the end."""
        self._sources = rows_from(saved["sources"], SOURCE)
        self.series, self._dues = rows_from(saved["series"], SERIES), saved["dues"]
        self._runs = np.zeros(1, RUN)
        self._run = run = self._runs[0]
        run["false_alarms"], run["sensitivity"] = settings.false_alarms, settings.sensitivity
        run["chances"], run["level"] = saved.get("run", (0, np.inf))
        self._keep(np.ones(len(self.series), np.bool_))

    @property
    def level(self) -> float:
        """Return the bits of surprise that were needed at the last record."""
        return float(self._run["level"])

    def tree(self) -> Tree:
        used = self._run["series"]
        return {
            "names": self._numbers,
            "sources": columns_of(self._sources),
            "series": columns_of(self.series[:used]),
            "dues": self._dues[:used],
            "run": [float(self._run["chances"]), self.level],
        }

    def source(self, name: str) -> Row:
        number = self._number(name)
        found: Row = self._sources[number]
        return found

    def _number(self, name: str) -> int:
        """Return a source's row. A new source may replace the one that was used longest ago."""
        number = self._numbers.pop(name, len(self._numbers))
        if number == MOST_SOURCES:
            number = self._numbers.pop(next(iter(self._numbers)))
            self._run["chances"] -= self._sources[number]["chances"]
            self._sources[number] = np.zeros((), SOURCE)
            self._keep(self.series["source"][: self._run["series"]] != number)
        self._numbers[name], self._sources = number, with_room(self._sources, number + 1)
        return number

    def _keep(self, kept: np.ndarray) -> None:
        """Keep some of the series, and leave room for more."""
        used = self._run["series"] = int(kept.sum())
        size = min(max(2 * used, 4 * _PER_RECORD), MOST_SERIES)
        self.series = with_room(self.series[: len(kept)][kept], size)[:size]
        self._dues = np.append(self._dues[: len(kept)][kept], np.zeros(size - used))
        self._index = np.empty(2 << size.bit_length(), np.int32)
        monitor_kernel.reindex(self._index, self.series[:used])
        self._signals: Rows = np.zeros(SIGNALS + size + 4 * _PER_RECORD, SIGNAL)

    def _make_room(self) -> None:
        series = self.series[: self._run["series"]]
        kept = np.ones(len(series), np.bool_)
        if len(self.series) == MOST_SERIES:
            worth = np.where(series["alarm"] == CALM, series["count"], np.inf)
            kept[np.argsort(worth, kind="stable")[: len(series) // 2]] = False
        self._keep(kept)

    def read(
        self, name: str, batch: Batch, span: range, shapes: Shapes, fields: Fields, silent: bool
    ) -> Iterator[Signal]:
        """Read records whose shapes are known. A signal's rows hold until the next is taken."""
        number, run = self._number(name), self._run
        run["record"], run["silent"] = span.start, silent
        records = batch.shapes, batch.times, *batch.masked.columns
        while run["record"] < span.stop:
            if run["series"] + _PER_RECORD > len(self.series):
                self._make_room()
            tables = self.series, self._dues, self._index, fields.rows, shapes.rows, shapes.slots
            state = *tables, self._sources, self._runs, self._signals
            monitor_kernel.read(state, number, records, span.stop, batch.clocks)
            yield from self._taken()

    def wait(self, name: str, seconds: float) -> list[Signal]:
        """Judge a source that has had no line for so long."""
        number, run = self._number(name), self._run
        source = self._sources[number]
        if source["elapsed"] and source["due"] <= source["elapsed"] + seconds:
            run["silent"] = False
            looked_at = self.series, self._dues, number, source, seconds
            monitor_kernel.look(*looked_at, run, self._signals)
        return self._taken()

    def _taken(self) -> list[Signal]:
        count, self._run["signals"] = self._run["signals"], 0
        return [*map(Signal._make, self._signals[:count].tolist())] if count else []
