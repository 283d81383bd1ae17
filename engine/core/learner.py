"""Feeds named streams of text to the engine. The state depends only on the records taken."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from foreword.engine.alphabets.base import Symbols
from foreword.engine.core import sharing
from foreword.engine.core.batcher import Keep
from foreword.engine.core.engine import Engine
from foreword.engine.core.forecast import Forecast
from foreword.engine.core.migrations import SNAPSHOT
from foreword.engine.core.pending import Pending
from foreword.engine.core.prefix_cache import PrefixCache
from foreword.engine.core.producers import Producers
from foreword.engine.core.stream import Stream
from foreword.engine.core.text_stream import Ends, Job, Listener, TextStream
from foreword.engine.storage.log import Record
from foreword.engine.text.tokenise import Tokens
from foreword.protocol.lines import Masks
from foreword.protocol.messages import Ids
from foreword.protocol.token_ids import WIRE
from foreword.protocol.trees import Tree

IN_FLIGHT = 4
"""Messages that the workers may have in hand, so that none waits for the coordinator."""
_STEP = 8
"""A document's context is kept at multiples of so many tokens. The rest goes with a prediction."""
_DOCUMENTS = 64
"""Contexts that are kept: other users', and earlier ones to go back to after an edit."""
_UNSETTLED = 2
"""Tokens at a document's end that may change as the text goes on."""


@dataclass
class Totals:
    """Counts of all that a model has learnt."""

    records: int = 0
    piped: int = 0
    """Of the records, those from the text socket."""
    tokens: int = 0
    """Tokens learnt, including those in unfinished lines."""
    bytes: int = 0
    streams: int = 0
    """How many streams have ever been opened."""
    servers: list[list[int]] = field(default_factory=list)
    """For each server of a cluster, the records, tokens and bytes that it accepted."""

    def of_server(self, server: int) -> list[int]:
        """Return that row of `servers`, which are numbered from 1."""
        self.servers += ([0, 0, 0] for _ in range(len(self.servers), server))
        return self.servers[server - 1]


class Learner:
    """Keeps a model's named streams, its totals and its masks."""

    def __init__(self, engine: Engine, saved: Tree | None = None) -> None:
        self.engine, self.totals, self.streams = engine, Totals(), dict[str, TextStream]()
        self.producers = Producers({}, {})
        self.empty = self.open()
        """A stream that never reads anything, to be forked."""
        self._documents, self._copying = PrefixCache(_DOCUMENTS), False
        self.masks = Masks(saved["masks"] if saved else ())
        """What the state's text must be put through before it is logged, learnt or scored."""
        self.spelling: bool | None = saved["spelling"] if saved else None
        """The `spelling` of the `Model` that saved it, if one did."""
        if saved:
            self.totals = Totals(**saved["totals"])
            self.producers = Producers(saved["producers"], saved["ahead"])
            for name, number, held, *place in saved["streams"]:
                reading = Stream(engine, number), engine.alphabet.tokeniser(held)
                self.streams[name] = TextStream(engine, *reading, name, Keep.ALL, *place)
            for name in saved["withheld"]:
                self.streams[name].withheld = True

    def save(self, done: Callable[[Tree], None], lend: bool = True) -> Callable[[], None]:
        """Start a snapshot as `Engine.save` does, adding the streams. Call it between records."""
        own = {
            "format": SNAPSHOT,
            "settings": asdict(self.engine.settings),
            **self.producers.save(),
            "totals": asdict(self.totals),
            "masks": self.masks.sources,
            "spelling": self.spelling,
            "streams": [
                [s.name, s.tokens.number, s.tokeniser.held, s.position, s.last, s.unsettled]
                for s in self.streams.values()
            ],
            "withheld": [each.name for each in self.streams.values() if each.withheld],
        }
        self._documents.clear()  # They are users' own text, which an expert might save.
        self._copying = True
        copy = self.engine.save(lambda tree: done(own | tree), lend)

        def copy_and_resume() -> None:
            copy()
            self._copying = False

        return copy_and_resume

    def run(self, job: Job) -> None:
        """Give the engine the whole job, as fast as it will take it."""
        for _ in job:
            self.engine.wait(IN_FLIGHT - 1)

    def open(self, number: int | None = None, name: str = "") -> TextStream:
        """Return a new stream that learns. Without a number it is temporary."""
        engine = self.engine
        return TextStream(engine, Stream(engine, number), engine.alphabet.tokeniser(), name)

    def stream(self, name: str) -> TextStream:
        """Return the stream of this name, opening it if need be."""
        if name not in self.streams:
            self.totals.streams += 1
            self.streams[name] = self.open(self.totals.streams, name)
        return self.streams[name]

    def close(self, name: str) -> None:
        self.streams.pop(name).tokens.close()

    def take(self, record: Record, listener: Listener | None = None) -> Job:
        """Learn a record of the log."""
        totals = self.totals
        totals.records += 1
        if record.shift:
            return sharing.shift(self.engine, record.shift)
        totals.piped += record.piped
        if record.producer is not None:
            self.producers.add(record.producer, record.seq)
        tokens, size = totals.tokens, totals.bytes
        if not record.close or record.stream in self.streams:
            yield from self._take_text(record, listener)
        if record.server:
            row = totals.of_server(record.server)
            row[:] = row[0] + 1, row[1] + totals.tokens - tokens, row[2] + totals.bytes - size

    def _take_text(self, record: Record, listener: Listener | None) -> Job:
        stream = self.stream(record.stream)
        stream.withheld = record.withheld
        ends = Ends.TOKEN if record.whole else Ends.LINE if record.close else Ends.NOTHING
        tokens = np.frombuffer(record.ids, WIRE) if record.ids else record.tokens
        if record.overheard:
            for message in stream.messages(record.text, tokens, record.tags, ends):
                self._add_to_totals(stream, message)
                stream.overhear(message)
        else:
            yield from self.read(stream, record.text, tokens, listener, ends, record.tags)
        if record.close:
            self.close(stream.name)

    def read(
        self,
        stream: TextStream,
        text: str,
        tokens: Symbols = (),
        listener: Listener | None = None,
        ends: Ends = Ends.NOTHING,
        tags: Sequence[str] = (),
    ) -> Job:
        """Read text and then tokens, and add them to the totals if the stream learns."""
        for message in stream.messages(text, tokens, tags, ends):
            if stream.keep == Keep.ALL:
                self._add_to_totals(stream, message)
            yield from stream.pass_on(message, listener)

    def _add_to_totals(self, stream: TextStream, message: Tokens) -> None:
        unsettled = len(stream.settled(stream.tokeniser.held))
        self.totals.tokens += len(message.words) + unsettled - stream.unsettled
        self.totals.bytes += message.size
        stream.unsettled = unsettled

    def count_only(self, stream: TextStream, tokens: Tokens) -> tuple[Ids, Ids]:
        """Count tokens without scoring them, as `Stream.count_only` does, and update totals."""
        self.totals.tokens += len(tokens.words)
        self.totals.bytes += tokens.size
        stream.position += len(tokens.words)
        return stream.tokens.count_only(tokens.words, tokens.tags)

    def forecast(self, words: list[str]) -> Pending[Forecast | None]:
        """Predict the word after a document, reading only what was added since the last time."""
        settled = max(len(words) - _UNSETTLED, 0) // _STEP * _STEP
        read = next((n for n in range(settled, 0, -_STEP) if (*words[:n],) in self._documents), 0)
        stream = self._documents.get((*words[:read],)) if read else self.empty.tokens
        if read < settled and not self._copying:
            stream = self._documents.get((*words[:settled],), stream.fork)
            stream.read(words[read:settled], Keep.CONTEXT)
            read = settled
        return stream.predict(None, words[read:], caches=False)
