"""Applies feed, close, score, fork and predict to the learner, and builds the replies."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from foreword.engine.alphabets.base import Symbols
from foreword.engine.core.forecast import Forecast
from foreword.engine.core.learner import Learner
from foreword.engine.core.text_stream import Ends, Job, Passage, TextStream
from foreword.engine.evaluation.metrics import ScoreTotals
from foreword.engine.evaluation.report import score_columns
from foreword.engine.server.alerts import Alerts
from foreword.engine.server.events import Events
from foreword.engine.server.open_lines import OpenLines
from foreword.engine.server.open_streams import OpenStreams, Policy
from foreword.engine.server.persistence import Persistence
from foreword.engine.storage.log import Record
from foreword.protocol.api import Call, Reply
from foreword.protocol.errors import InputError, Refused
from foreword.protocol.lines import LONGEST_LINE, Unmasker
from foreword.protocol.masking import NEW_LINE, OpenLine
from foreword.protocol.messages import UNKNOWN
from foreword.protocol.token_ids import WIRE

MAX_CURSORS = 1024
"""Forks that are kept for all clients together."""
CURSOR_BITS = 44
"""A cluster needs the rest of a cursor's 53 bits to tell its servers apart."""
NO_EXPERT = Refused("unavailable", "no expert is running just now: try again")

Answer = Callable[[Reply | Refused], None]


def out_of_order(due: int) -> Refused:
    return Refused("out_of_order", f"this producer's next seq is {due}")


class _Collector:
    """Gathers a request's passages, with masked text put back, and calls back after the last."""

    def __init__(self, stream: TextStream | None, masked: Sequence[str], keep: bool) -> None:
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
        self._experts = learner.engine.settings.experts
        self.totals = ScoreTotals(self._experts)
        learner.engine.on_learnt = partial(self.totals.add, size=0)
        self.predicting = 0
        self.open_streams = OpenStreams(policy, learner.streams)
        self.log: Callable[[Record], Record] = self.append
        """Logs a request's record, and returns it as it was logged."""
        self._cursors = OrderedDict[int, tuple[TextStream, OpenLine]]()
        self._open_lines = OpenLines(learner.masks, learner.empty.tokeniser)

    def append(self, record: Record) -> Record:
        """Log the record that the learner is about to take, and watch it for alerts."""
        self._persistence.append(record)
        if self._alerts:
            self._alerts.take(record, self._learner.totals.records + 1)
        return record

    def write(self, call: Call, answer: Answer, piped: bool = False) -> Job:
        """Log and learn a feed or a close, and answer once it is on disk."""
        learner, name, close = self._learner, call.stream, call.op == "close"
        stream, ids = learner.streams.get(name), self._tokens(call)
        if call.producer and (call.repeated or learner.producers.has(call.producer, call.seq)):
            reply = {"duplicate": True, "position": stream.position if stream else 0}
            no_scores = {"scores": None} if call.scores else {}
            self._persistence.when_durable(partial(answer, reply | no_scores))
            return
        before = call.seq - 1 if call.after is None else call.after
        if call.producer and not learner.producers.has(call.producer, before):
            raise out_of_order(before if call.after else learner.producers.next(call.producer))
        if not close:
            self.open_streams.check_room_for(name)
        call, line = self._open_lines.mask(call, self._open_lines.line(stream), last=close)
        fields = call.text, call.tokens, close, call.producer, call.seq, piped, call.tags
        raw = np.asarray(ids).tobytes() if call.ids else b""
        record = self.log(Record(name, *fields, line.withholds, raw, call.whole))
        self._open_lines.keep(name, None if close else line)

        collector = _Collector(stream, call.masked, keep=call.scores)
        stream = stream if close else learner.stream(name)
        yield from learner.take(record, partial(self._on_learnt, collector))
        (self.open_streams.drop if close else self.open_streams.use)(name)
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

    def _tokens(self, call: Call) -> Symbols:
        """Return a request's words or ids, if the model can read all of its input."""
        tokens: Symbols = call.tokens
        if ids := call.ids:
            tokens = np.frombuffer(ids, WIRE) if isinstance(ids, bytes) else np.array(ids, WIRE)
        try:
            self._learner.engine.alphabet.check(call.text, tokens)
        except InputError as error:
            raise Refused("bad_request", str(error)) from None
        return tokens

    def _source(self, call: Call) -> tuple[TextStream, OpenLine]:
        """Return the fork or the stream that a request names, and its unfinished line."""
        if call.cursor is None:
            stream = self._learner.streams.get(call.stream)
            return stream or self._learner.empty, self._open_lines.line(stream)
        if call.cursor not in self._cursors:
            raise Refused("expired", "this cursor has been used, or forgotten: start again")
        self._cursors.move_to_end(call.cursor)
        return self._cursors[call.cursor]

    def _keep(self, fork: TextStream, line: OpenLine) -> int:
        """Return a new cursor for a fork. The one that has been idle longest may make way."""
        if len(self._cursors) == MAX_CURSORS:
            self._cursors.popitem(last=False)[1][0].tokens.close()
        self._cursors[cursor := 1 + secrets.randbits(CURSOR_BITS)] = fork, line
        return cursor

    def fork(self, call: Call, answer: Answer) -> Job:
        stream, line = self._source(call)
        answer({"cursor": self._keep(stream.fork(), line)})
        yield

    def drop(self, call: Call, answer: Answer) -> Job:
        """Close the fork of a cursor, if that is still kept."""
        if kept := self._cursors.pop(call.cursor or 0, None):
            kept[0].tokens.close()
        answer({"duplicate": False, "position": kept[0].position if kept else 0})
        yield

    def score(self, call: Call, answer: Answer) -> Job:
        ids, (stream, line) = self._tokens(call), self._source(call)
        if not self._cursors.pop(call.cursor or 0, None):
            stream, line = stream.next_line(), NEW_LINE
        call, line = self._open_lines.mask(call, line, last=not call.more)
        collector = _Collector(stream, call.masked, keep=True)
        ends = Ends.TOKEN if call.whole else Ends.NOTHING if call.more or call.tokens else Ends.LINE
        tokens = ids if call.ids else call.tokens
        yield from self._learner.read(stream, call.text, tokens, collector.add, ends, call.tags)
        cursor = self._keep(stream, line) if call.more else None
        if not cursor:
            stream.tokens.close()
        collector.when_at(
            stream.position, lambda: answer(self._scores(collector) | {"cursor": cursor})
        )

    def predict(self, call: Call, answer: Answer) -> None:
        def done(forecast: Forecast | None) -> None:
            self.predicting -= 1
            answer(self._prediction(forecast, call) if forecast else NO_EXPERT)

        try:
            ids, (stream, _) = self._tokens(call), self._source(call)
        except Refused as error:
            return answer(error)
        self.predicting += 1
        call, _ = self._open_lines.mask(
            replace(call, text=call.text[-LONGEST_LINE:]), NEW_LINE, True
        )
        top, tokens = None if call.all else call.k + 1, ids if call.ids else call.tokens
        stream.predict(top, call.text, tokens, call.tags).then(done)

    def _prediction(self, forecast: Forecast, call: Call) -> Reply:
        """Return the reply to `predict`. Of words, `UNKNOWN` is told apart from the others."""
        of_words = not self._learner.engine.settings.vocab_size
        listed = forecast.ids != UNKNOWN if of_words else slice(None)
        ids, probs = forecast.ids[listed], forecast.probs[listed]
        weights = dict(zip(self._experts, forecast.weights.tolist(), strict=True))
        reply: Reply = {"unknown": forecast.unknown * of_words, "weights": weights}
        if call.all:
            tokens = forecast.words[1 : len(ids) + 1] if of_words else None
            return reply | {"tokens": tokens, "probabilities": probs.astype("<f8").tobytes()}
        pairs = zip(ids.tolist()[: call.k], probs.tolist(), strict=False)
        best = [{"token": forecast.words[each], "probability": p} for each, p in pairs]
        return reply | {"predictions": best}
