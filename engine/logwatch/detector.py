"""Scores each record of a log, finds what is worth an alert, and then learns from it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from foreword.engine.core.learner import Learner
from foreword.engine.logwatch import evidence, explain
from foreword.engine.logwatch.kinds import Kind, Kinds
from foreword.engine.logwatch.levels import ERROR, FATAL
from foreword.engine.logwatch.masks import Masked
from foreword.engine.logwatch.monitor_kernel import UNTIMED
from foreword.engine.logwatch.monitors import MOST_SOURCES, Batch, Monitors, Signal
from foreword.engine.logwatch.reports import (
    FLOOD,
    NEW,
    ORDER,
    REPORTS,
    VALUE,
    Finding,
    Mark,
    Settings,
)
from foreword.engine.logwatch.rhythm import GAP, Burst, first_followed
from foreword.engine.logwatch.runs import GoodRuns, Run
from foreword.engine.logwatch.session_judge import SessionJudge
from foreword.engine.logwatch.session_key import digest
from foreword.engine.logwatch.sessions import Sessions
from foreword.engine.logwatch.shapes import Shape
from foreword.engine.logwatch.stamps import times_of
from foreword.engine.logwatch.syntax import writer_of
from foreword.engine.logwatch.token_model import new_model, surprises
from foreword.engine.logwatch.wording import SURELY_NEW, Wording

WARM_UP = 200
"""Lines that are only learnt."""
_BITS_PER_MISS = 1 / math.log(2)
"""An order scores at most this for each time that it would have come by chance, and did not."""
_SETTLING = 3
"""Records after a finding in which the order is not judged, since that finding upset it."""
_ECHO = 2000
"""The same odd value is reported once in so many records."""


class Reading(NamedTuple):
    """Where some records come from."""

    source: str
    silent: bool = False
    """Whether they are only learnt."""
    lines: Sequence[int] | None = None
    """The number of each one's first line."""
    arrived: float = math.nan
    """The time for a source that gives none."""


@dataclass
class Verdicts:
    """What was found in a run of records. All goes by a record's index."""

    scores: list[float] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    """The latest time that its source had given, or 0."""
    found: list[tuple[int, Finding]] = field(default_factory=list)
    orders: list[tuple[int, Finding, float]] = field(default_factory=list)
    """Those that await the engine's surprise, each with bits to add to that."""
    is_timed: bool = False
    """Whether the source's clock has ever moved."""


@dataclass
class Trail:
    """Where one source's sequence of kinds stands."""

    last: Kind | None = None
    settled: int = 0
    """The record from which its order is judged again."""
    has_times: bool = False
    writer: str = ""
    """The process or thread that its last record named."""


class Detector:
    """One model of any sources of records. Its results do not depend on how they are cut."""

    def __init__(
        self,
        settings: Settings,
        wording: Wording | None = None,
        models: tuple[Learner, Learner] | None = None,
        monitors: Monitors | None = None,
    ) -> None:
        self.settings, self.wording = settings, wording or Wording(Kinds(), new_model())
        self.kinds, self.monitors = self.wording.kinds, monitors or Monitors(settings)
        self.sequence, of_sessions = models or (new_model(), new_model())
        """A model that reads each record as one token, its kind, in a stream for each source."""
        self.sessions = Sessions(SessionJudge(settings, self.kinds, of_sessions), settings.session)
        self.trails, self.good_runs = dict[str, Trail](), GoodRuns()
        self.now = 0
        """How many records it has read."""
        self.warm_up = WARM_UP
        """How many more lines are only learnt."""
        self.open_bursts = dict[str, list[Burst]]()
        """By source, the bursts that its next records may add to."""
        self.echoes = dict[str, int]()
        """When each of the latest odd values came."""

    def read(self, records: Sequence[str], reading: Reading) -> Verdicts:
        """Judge and learn a source's next records, of which there must be some."""
        batch, verdicts, trail = Batch.of(Masked(records)), Verdicts(), self._trail(reading.source)
        start, codes, known = self.now, batch.masked.shapes, self.wording.shapes.known
        warm, found, at = self._warm_up(records), verdicts.found, 0
        while at < len(records):
            if codes[at] not in known:
                new = self.wording.read_shape(batch.masked, at, self.now + 1)
                found += [(at, each) for each in new]
            end = warm if at < warm else len(records)
            verdicts.shapes += filter(None, takewhile(bool, map(known.get, codes[at:end])))
            stop = len(verdicts.shapes)
            silent = reading.silent or at < warm
            self._read_known(batch, range(at, stop), reading._replace(silent=silent), verdicts)
            at = stop
        kinds = [each.kind for each in verdicts.shapes]
        bits = surprises(self.sequence, reading.source, [each.token for each in kinds])
        for index, order, more in verdicts.orders:
            order.score = min(order.score, bits[index] + more)
            found.append((index, order))
        candidates = [*found, *self.sessions.judge.findings()]
        candidates.sort(key=lambda e: (e[0], REPORTS.index(e[1].report), -e[1].score))
        verdicts.found, verdicts.is_timed = (
            [],
            bool(self.monitors.source(reading.source)["elapsed"]),
        )
        for index, each in candidates:
            passes = self._passes(each, start + index + 1, batch.clocks[index, 1], trail)
            if each.report in self.settings.reports:
                if each.text is None:
                    verdicts.scores[index] = max(verdicts.scores[index], each.score)
                is_fatal = each.report == NEW and verdicts.shapes[index].level == FATAL
                if passes and not reading.silent and (index >= warm or is_fatal):
                    self._show(each, index, records[index], reading.source, verdicts)
        self._pause_others(reading.source, kinds, start)
        return verdicts

    def restart(self, source: str) -> None:
        """Note that a source starts again, so that no time has passed and sessions may be cut."""
        row = self.monitors.source(source)
        row["time"] = 0
        self.sessions.starts[source] = row["elapsed"] or UNTIMED * row["lines"]

    def wait(self, source: str, seconds: float) -> list[Finding]:
        """Judge a live source that has had no line for so long."""
        if self.warm_up:
            return []
        found = [
            self._of_series(each, source, None) for each in self.monitors.wait(source, seconds)
        ]
        if elapsed := self.monitors.source(source)["elapsed"]:
            self.sessions.close_idle(source, elapsed + seconds, 0, silent=False)
        found += [each for _, each in self.sessions.judge.findings()]
        return [each for each in found if each and each.report in self.settings.reports]

    def end(self, source: str, silent: bool) -> list[Finding]:
        """Judge the sessions of a source whose log is over."""
        if not self.sessions.form:
            self.sessions.find_key()
        self.sessions.close_all(source, silent or bool(self.warm_up))
        found = (each for _, each in self.sessions.judge.findings())
        return [each for each in found if each.report in self.settings.reports]

    def missing(self, run: Run) -> list[Finding]:
        """Report the lines that every good run has, and this one lacks."""
        found = self.good_runs.missing(run, self.kinds, self.monitors.level)
        return [each for each in found if each.report in self.settings.reports]

    def _warm_up(self, records: Sequence[str]) -> int:
        """Count records towards the warm-up, and return how many were in it."""
        count = 0
        while self.warm_up and count < len(records):
            self.warm_up = max(self.warm_up - records[count].count("\n") - 1, 0)
            count += 1
        return count

    def _read_known(self, batch: Batch, span: range, reading: Reading, verdicts: Verdicts) -> None:
        """Read records whose shapes are known."""
        source, trail, records = reading.source, self.trails[reading.source], batch.masked.records
        shapes, at = verdicts.shapes[span.start :], slice(span.start, span.stop)
        tables = self.wording.shapes, self.kinds.fields
        batch.shapes[at] = [each.row for each in shapes]
        times = times_of(batch.masked, at, tables[0].rows, batch.shapes[at], tables[0].stamps)
        trail.has_times = trail.has_times or not np.isnan(times).all()
        batch.times[at] = times if trail.has_times else reading.arrived
        floods = dict[int, Finding]()
        for signal in self.monitors.read(source, batch, span, *tables, reading.silent):
            place = batch.masked, verdicts.shapes[signal.record]
            if signal.type <= evidence.SETTLED:
                finding = self._of_series(signal, source, place)
            else:
                finding = explain.of_field(signal, self.kinds, *place, self.settings.comparing)
            if finding:
                verdicts.found.append((signal.record, finding))
                if finding.report == FLOOD and finding.kind and not finding.state:
                    floods[signal.record] = finding

        ticks, _, clock = batch.clocks[at].T.tolist()
        verdicts.times += clock
        now, before = self.now, trail.last
        rarity, score = float(NEW in self.settings.reports), verdicts.scores.append
        for index, shape, time in zip(span, shapes, clock, strict=True):
            now += 1
            kind = shape.kind
            rhythm = kind.rhythm
            if before and kind.number in (followers := before.rhythm.followers):
                followers[kind.number] += 1
            elif before and (order := self._order(before, kind, now, records[index])):
                # The lines of processes that run side by side have no order.
                earlier = writer_of(records[index - 1]) if index > span.start else trail.writer
                if earlier == writer_of(records[index]):
                    verdicts.orders.append((index, *order))
            before, burst = kind, rhythm.burst
            if now - burst.last > GAP:
                burst = rhythm.burst = Burst(now, now)
            if floods and index in floods:
                floods[index].burst = burst
            burst.last = kind.seen = now
            burst.count += 1
            rhythm.count += 1
            rhythm.first_time, rhythm.last_time = rhythm.first_time or time, time
            score(rarity / rhythm.count)
        self.now, trail.last = now, before
        if span:
            trail.writer = writer_of(records[span[-1]])
        lines = (reading.lines or range(span.stop))[at]
        self.sessions.read(
            source,
            zip(span, records[at], shapes, ticks, lines, strict=True),
            len(span),
            reading.silent,
        )

    def _of_series(
        self, signal: Signal, source: str, place: tuple[Masked, Shape] | None
    ) -> Finding | None:
        series = self.monitors.series[signal.row]
        return explain.of_series(signal, series, self.kinds, source, place)

    def _pause_others(self, source: str, kinds: Sequence[Kind], start: int) -> None:
        """Move other sources' bursts on by the records since `start`, which are no gap in them."""
        latest = [*self.open_bursts.pop(source, ()), *(each.rhythm.burst for each in kinds[-GAP:])]
        for burst in _distinct(each for some in self.open_bursts.values() for each in some):
            if start - GAP < burst.last <= start:
                burst.first, burst.last = burst.first + len(kinds), burst.last + len(kinds)
        self.open_bursts[source] = _distinct(each for each in latest if self.now - each.last < GAP)

    def _trail(self, source: str) -> Trail:
        """Return a source's trail, as the latest used. A new one may replace the oldest."""
        if not (trail := self.trails.pop(source, None)):
            trail = Trail()
            if len(self.trails) >= MOST_SOURCES:
                del self.trails[oldest := next(iter(self.trails))]
                self.sequence.close(oldest)
        self.trails[source] = trail
        return trail

    def _order(
        self, before: Kind, kind: Kind, now: int, record: str
    ) -> tuple[Finding, float] | None:
        """Learn that one kind has followed another for the first time, and say if that is odd."""
        followers = before.rhythm.followers
        usual = self.kinds.by_number.get(max(followers, key=followers.__getitem__, default=0))
        settled = first_followed(followers, kind.number)
        # A session's lines have an order of their own, and anything may follow an error.
        if self.sessions.name_in(record) or before.level >= ERROR:
            return None
        if not settled or (misses := before.rhythm.count * kind.rhythm.count / now) < 1:
            return None
        expected = [usual.message] if usual and usual is not before else []
        why = f'never came after "{before.message}"'
        why += "".join(f'; expected "{each}"' for each in expected)
        found = Finding(ORDER, _BITS_PER_MISS * misses, why, [Mark((0, len(record)), expected)])
        found.key, found.kind = f"order\n{before.key}\n{kind.key}", kind.number
        return found, math.log2(settled)

    def _passes(self, found: Finding, now: int, level: float, trail: Trail) -> bool:
        """Say whether a finding is sure enough to show, and is no echo of another."""
        if found.lasting or found.state or found.session:
            return True
        if found.score < (SURELY_NEW / self.settings.sensitivity if found.report == NEW else level):
            return False
        if found.report == VALUE:
            before = self.echoes.pop(found.id, -_ECHO)
            self.echoes[found.id] = now
            if len(self.echoes) > _ECHO:
                del self.echoes[next(iter(self.echoes))]
            return now - before >= _ECHO
        if found.report == ORDER and now < trail.settled:
            return False
        trail.settled = now + 1 + _SETTLING
        return True

    def _show(
        self, found: Finding, index: int, record: str, source: str, verdicts: Verdicts
    ) -> None:
        """Add a finding, unless it is one more that is about its record alone."""
        if not (found.lasting or found.state or found.session):
            if any(at == index and not each.lasting for at, each in verdicts.found[-1:]):
                return
            found.session = self.sessions.name_in(record)
            if session := found.session and self.sessions.open.get((source, digest(found.session))):
                session.reported = True
        verdicts.found.append((index, found))


def _distinct(bursts: Iterable[Burst]) -> list[Burst]:
    """Return each burst once. Two may be equal and still be of different kinds."""
    return [*{id(each): each for each in bursts}.values()]
