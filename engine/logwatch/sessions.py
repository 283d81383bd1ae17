"""Follows a log's interleaved sessions by their ids, and decides when each has ended.

Times are *ticks*: a source's elapsed seconds, or where it has no clock a multiple of its lines.
"""

import math
import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterable

from foreword.engine.logwatch import session_key
from foreword.engine.logwatch.session_judge import END, Session, SessionJudge
from foreword.engine.logwatch.session_key import Sighting, digest
from foreword.engine.logwatch.shapes import Shape

MOST_SESSIONS = 20_000
"""Sessions that are remembered. Those that have ended go first, and then the oldest."""
MOST_STEPS = 200  # Lines of a session that are judged.
_PATIENCE, _LEAST_PATIENCE = 4.0, 10.0
"""A session ends after so many times the longest wait after its last kind, or so many ticks."""
_TEXT = 300  # Characters that are kept of a session's last line.
_TRIES = 250, 500, 1000, 2000, 4000
"""The sizes of the first sample at which the sessions' key is looked for."""
_LATER_SAMPLE, _BETWEEN_SAMPLES = 2000, 100_000
_USUAL_END = 0.1  # The share of sessions that a kind must end, for one to end there with the log.

Key = tuple[str, bytes]
Record = tuple[int, str, Shape, float, int]
"""Its index in its batch, its text, its shape, its tick and its line."""


class Sessions:
    """Until it knows which field names them, it keeps a sample of records to find that from."""

    def __init__(self, judge: SessionJudge, key: str | None) -> None:
        self.judge, self.form, self.any_named = judge, "", False
        self.sample, self.sampled = list[Sighting](), 0
        """`sampled` counts the records that have come while no form was known."""
        self.open, self.ended = OrderedDict[Key, Session](), OrderedDict[Key, Session]()
        self.waits = dict[int, list[float]]()
        """By kind, the two longest waits for a session's next line."""
        self.starts = dict[str, float]()
        """By source, the tick before which sessions may have had lines that were not seen."""
        self._queues = defaultdict[str, dict[int, OrderedDict[bytes, Session]]](dict)
        self.due = defaultdict[str, float](float)
        if key:
            self.use(session_key.form_of_key(key))

    def use(self, form: str) -> None:
        self.form, self._search = form, re.compile(form).search

    def name_in(self, record: str) -> str | None:
        found = self._search(record) if self.form else None
        return found[found.lastindex or 0] if found else None

    def read(self, source: str, records: Iterable[Record], count: int, silent: bool) -> None:
        """Read so many of a source's records."""
        place = self.sampled % _BETWEEN_SAMPLES
        if not self.form and _TRIES[-1] <= place < _BETWEEN_SAMPLES - count:
            self.sampled += count
            return
        for index, record, shape, tick, line in records:
            if not self.form:
                self._take_sample(source, record, shape.kind.number, tick)
                continue
            if tick >= self.due[source]:
                self.close_idle(source, tick, index, silent)
            if found := self._search(record):
                name, self.any_named = found[found.lastindex or 0], True
                session = self._step(source, digest(name), shape.kind.number, tick)
                session.name, session.text, session.line = name[:_TEXT], record[:_TEXT], line

    def _take_sample(self, source: str, record: str, kind: int, tick: float) -> None:
        self.sampled += 1
        place = self.sampled % _BETWEEN_SAMPLES
        size = _TRIES[-1] if place == self.sampled else _LATER_SAMPLE
        if 0 < place <= size:
            self.sample.append(Sighting(source, kind, tick, session_key.ids_in(record)))
            if place == size or self.sampled in _TRIES:
                self.find_key()
            if place == size:
                self.sample.clear()

    def find_key(self) -> None:
        """Look for the sessions' key in the sample, and if there is one, learn from them there."""
        if form := session_key.best_form(self.sample):
            self.use(form)
            self.starts = {each.source: each.tick for each in reversed(self.sample)}
            for each in self.sample:
                if each.tick >= self.due[each.source]:
                    self.close_idle(each.source, each.tick, 0, silent=True)
                if form in each.ids:
                    self._step(each.source, each.ids[form], each.kind, each.tick)
            self.sample.clear()

    def _step(self, source: str, name: bytes, kind: int, tick: float) -> Session:
        if session := self.open.pop(key := (source, name), None):
            del self._queues[source][session.steps[-1]][name]
        elif (session := self.ended.pop(key, None)) and not self.judge.starts_anew(session, kind):
            self.judge.resume(session)
        else:
            session = Session(source, name, tick)
            self._make_room()
        if session.steps:
            longest = self.waits.setdefault(session.steps[-1], [0.0, 0.0])
            if (wait := tick - session.tick) > longest[1]:
                longest[:] = max(wait, longest[0]), min(wait, longest[0])
        if len(session.steps) < MOST_STEPS:
            session.steps.append(kind)
        session.tick = tick
        self.add(session)
        return session

    def add(self, session: Session) -> None:
        """Have an open session wait for its next line."""
        self.open[session.source, session.key] = session
        queues, last = self._queues[session.source], session.steps[-1]
        if last not in queues:
            queues[last] = OrderedDict()
        queues[last][session.key] = session

    def _unqueue(self, session: Session) -> None:
        del self.open[session.source, session.key]
        del self._queues[session.source][session.steps[-1]][session.key]

    def _make_room(self) -> None:
        if len(self.open) + len(self.ended) < MOST_SESSIONS:
            return
        if self.ended:
            self.ended.popitem(last=False)
        else:
            self._unqueue(oldest := next(iter(self.open.values())))
            self.starts[oldest.source] = math.inf

    def _patience(self, kind: int) -> float:
        longest, second = self.waits.get(kind, (0, 0))
        return max(_PATIENCE * (second or longest), _LEAST_PATIENCE)

    def close_idle(self, source: str, tick: float, index: int, silent: bool) -> None:
        """End the sessions of a source that have waited for too long."""
        due, queues, idle = tick + _LEAST_PATIENCE, self._queues[source], list[Session]()
        for kind, queue in [*queues.items()]:
            patience = self._patience(kind)
            for session in queue.values():
                if session.tick + patience > tick:
                    due = min(due, session.tick + patience)
                    break
                idle.append(session)
            if not queue:
                del queues[kind]
        for session in sorted(idle, key=lambda each: (each.tick, each.key)):
            self._close(session, index, True, silent)
        self.due[source] = math.floor(max(due, tick + 1))

    def close_all(self, source: str, silent: bool) -> None:
        """End a source's sessions with its log. One that it may have cut short lacks nothing."""
        sessions = [each for each in self.open.values() if each.source == source]
        lasts = [each.steps[-1] for each in sessions]
        ends = dict.fromkeys(lasts, 0)
        for kind in lasts:
            ends[kind] += 1
        least = _USUAL_END * (len(sessions) + self.judge.count)
        for session in sessions:
            last = session.steps[-1]
            ended = ends[last] + self.judge.followers.get(last, {}).get(END, 0)
            self._close(session, 0, ended >= least, silent)
        for key in [key for key in self.ended if key[0] == source]:
            del self.ended[key]
        self._queues.pop(source, None)

    def _close(self, session: Session, index: int, is_over: bool, silent: bool) -> None:
        self._unqueue(session)
        self.ended[session.source, session.key] = session
        if self.judge.lacks_start(session):
            longest = max(map(self._patience, self.waits), default=_LEAST_PATIENCE)
            if session.began <= self.starts.get(session.source, 0) + longest:
                return
        self.judge.judge(session, index, is_over, silent)
