"""Request handlers: apply feed, close, score and predict to the learner, and build replies."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from foreword.engine.core.mixer import Forecast
from foreword.engine.core.streams import Job, Learner, Passage, Stream
from foreword.engine.evaluation.metrics import ScoreTotals
from foreword.engine.evaluation.report import score_columns
from foreword.engine.server.alerts import Alerts
from foreword.engine.server.events import Events
from foreword.engine.server.open_lines import OpenLines
from foreword.engine.server.persistence import Persistence
from foreword.engine.storage.log import Record
from foreword.protocol.api import DEFAULT_STREAM, Call, Reply
from foreword.protocol.errors import Refused
from foreword.protocol.lines import LONGEST_LINE, Unmasker
from foreword.protocol.masking import NEW_LINE, OpenLine
from foreword.protocol.messages import UNKNOWN

MAX_CURSORS = 64
NO_EXPERT = Refused("unavailable", "no expert is running just now: try again")

Answer = Callable[[Reply | Refused], None]


@dataclass(frozen=True)
class Policy:
    """The server's limits on open streams."""

    max_streams: int
    idle_timeout: float


class _Collector:
    """Gathers a request's passages, with masked text put back, and calls back after the last."""

    def __init__(self, stream: Stream | None, masked: Sequence[str], keep: bool) -> None:
        self._unmasker = Unmasker(stream.tokeniser.held if stream else "", masked)
        self._keep, self._passed = keep, stream.position if stream else 0
        self._awaited: tuple[int, Callable[[], None]] | None = None
        self.passages: list[tuple[Passage, list[str]]] = []

    def add(self, passage: Passage, show: bool = False) -> list[str] | None:
        shown = None
        if show or self._keep or self._unmasker:
            shown = self._unmasker.restore(passage.shown())
            if self._keep:
                self.passages.append((passage, shown))
        self._passed += len(passage.tokens.words)
        if self._awaited:
            self.when_at(*self._awaited)
        return shown

    def when_at(self, position: int, then: Callable[[], None]) -> None:
        self._awaited = None if self._passed == position else (position, then)
        if not self._awaited:
            then()


class Handlers:
    """Turns requests into jobs, which raise `Refused` only at their first step, before changes."""

    def __init__(
        self,
        learner: Learner,
        persistence: Persistence,
        events: Events,
        alerts: Alerts | None,
        policy: Policy,
    ) -> None:
        self._learner = learner
        self._persistence = persistence
        self._events, self._alerts = events, alerts
        self._policy = policy
        self._experts = learner.engine.settings.experts
        self.totals = ScoreTotals(self._experts)
        learner.engine.on_learnt = partial(self.totals.add, size=0)
        self.predicting = 0
        self._last_used = OrderedDict.fromkeys(learner.streams, time.monotonic())
        self._last_used.pop(DEFAULT_STREAM, None)
        self._cursors: dict[int, tuple[Stream, OpenLine]] = {}
        self._open_lines = OpenLines(learner.masks, learner.engine.settings.pretokenized)

    def idle_stream(self) -> str | None:
        """Return the name of a stream that has been idle long enough to close, if any."""
        name = next(iter(self._last_used), None)
        if name and time.monotonic() - self._last_used[name] > self._policy.idle_timeout:
            return name
        return None

    def write(self, call: Call, answer: Answer, piped: bool = False) -> Job:
        """Log and learn a feed or a close, and answer once it is on disk."""
        learner, name, close = self._learner, call.stream, call.op == "close"
        stream = learner.streams.get(name)
        last = learner.totals.producers.get(call.producer or "", 0)
        if call.producer and call.seq <= last:
            reply = {"duplicate": True, "position": stream.position if stream else 0}
            no_scores = {"scores": None} if call.scores else {}
            self._persistence.when_durable(partial(answer, reply | no_scores))
            return
        if call.producer and call.seq != last + 1:
            raise Refused("out_of_order", f"this producer's next seq is {last + 1}")
        opens_stream = not (stream or close or name == DEFAULT_STREAM)
        if opens_stream and (count := len(self._last_used)) >= self._policy.max_streams:
            problem = f"the server's --max-streams, {count:,}, are all open: idle ones expire"
            raise Refused("too_many_streams", problem)
        call, line = self._open_lines.mask(call, self._open_lines.line(stream), last=close)
        withheld = line.withholds
        record = Record(
            name, call.text, call.tokens, close, call.producer, call.seq, piped, call.tags, withheld
        )
        self._persistence.append(record)
        self._open_lines.keep(name, None if close else line)
        if self._alerts:
            self._alerts.take(record, learner.totals.records + 1)

        collector = _Collector(stream, call.masked, keep=call.scores)
        stream = stream if close else learner.stream(name)
        yield from learner.take(record, partial(self._on_learnt, collector))
        self._last_used.pop(name, None)
        if not close and name != DEFAULT_STREAM:
            self._last_used[name] = time.monotonic()
        position = stream.position if stream else 0
        reply = {"duplicate": False, "position": position}
        if call.scores:
            collector.when_at(
                position,
                lambda: self._persistence.when_durable(
                    partial(answer, reply | self._scores(collector))
                ),
            )
        else:
            self._persistence.when_durable(partial(answer, reply))

    def _on_learnt(self, collector: _Collector, passage: Passage) -> None:
        self.totals.bytes += passage.tokens.size
        shown = collector.add(passage, show=self._events.wanted)
        if shown and self._events.wanted:
            self._events.publish(passage, shown)

    def _scores(self, collector: _Collector) -> Reply:
        shown = [word for _, words in collector.passages for word in words]
        size = sum(passage.tokens.size for passage, _ in collector.passages)
        scored = [passage.scored for passage, _ in collector.passages]
        return {"scores": score_columns(shown, scored, self._experts) | {"bytes": size}}

    def score(self, call: Call, answer: Answer) -> Job:
        if call.cursor is None:
            if len(self._cursors) == MAX_CURSORS:
                del self._cursors[next(iter(self._cursors))]
            taken = {stream.number for stream, _ in self._cursors.values()}
            number = next(n for n in range(-MAX_CURSORS, 0) if n not in taken)
            stream, line = self._learner.scratch(call.stream, number), NEW_LINE
        elif call.cursor in self._cursors:
            stream, line = self._cursors.pop(call.cursor)
        else:
            raise Refused(
                "expired", "this cursor has been used, or forgotten: score from the start"
            )
        call, line = self._open_lines.mask(call, line, last=not call.more)
        collector = _Collector(stream, call.masked, keep=True)
        end_line = not (call.more or call.tokens)
        yield from self._learner.read(
            stream, call.text, call.tokens, False, collector.add, end_line, call.tags
        )
        cursor = 1 + secrets.randbits(52) if call.more else None
        if cursor:
            self._cursors[cursor] = stream, line
        collector.when_at(
            stream.position, lambda: answer(self._scores(collector) | {"cursor": cursor})
        )

    def predict(self, call: Call, answer: Answer) -> None:
        def done(forecast: Forecast | None) -> None:
            self.predicting -= 1
            if forecast is None:
                return answer(NO_EXPERT)
            probs, k = forecast.mixture[UNKNOWN + 1 :], min(call.k, len(forecast.mixture) - 1)
            best = np.sort(np.argpartition(-probs, k - 1)[:k])
            best = best[np.argsort(-probs[best], kind="stable")]
            words = forecast.words
            predictions = [{"token": words[i + 1], "probability": float(probs[i])} for i in best]
            weights = dict(zip(self._experts, forecast.weights.tolist(), strict=True))
            unknown = float(forecast.mixture[UNKNOWN])
            answer({"predictions": predictions, "unknown": unknown, "weights": weights})

        self.predicting += 1
        call, _ = self._open_lines.mask(
            call._replace(text=call.text[-LONGEST_LINE:]), NEW_LINE, True
        )
        self._learner.predict(call.stream, call.text, call.tokens, done, call.tags)
