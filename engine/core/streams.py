"""Feeds named streams of text to the engine. The state depends only on the records taken."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from foreword.engine.core.documents import Documents
from foreword.engine.core.engine import Engine
from foreword.engine.core.mixer import Forecast
from foreword.engine.core.scored import Scored
from foreword.engine.storage.log import Record
from foreword.engine.text.spans import feed_in_bulk
from foreword.engine.text.tokenise import SplitTokeniser, Tokeniser, Tokens, new_tokeniser
from foreword.protocol.lines import PIECE, Masks
from foreword.protocol.messages import Ids
from foreword.protocol.trees import Tree

MAX_PRODUCERS = 100_000
"""Producers whose last `seq` is remembered. The one that has been silent longest makes way."""
CONTEXT = 128
"""Tokens of a prediction's text that are read. Each costs as much as scoring it."""
IN_FLIGHT = 4
"""Messages that the workers may have in hand, so that none waits for the coordinator."""
BULK = 1 << 16
"""Characters in a message where that delays nobody: without neural experts, outside a server."""
WORKERS_PIECE = 1 << 14
"""The same with neural experts, which take about a tenth of a second over it."""
_UNUSED = 0

Job = Iterator[None]
"""Gives the engine a piece of work at each step. Only one that learns may be under way."""


@dataclass
class Stream:
    """A named sequence of text, with its own tokeniser and position."""

    name: str
    number: int
    """The engine's id for the stream."""
    tokeniser: Tokeniser
    position: int = 0
    last: str = "\n"
    unsettled: int = 0
    """Tokens in the tokeniser's held text, as it stands."""
    blank: int = 0
    """Bytes that made no token, to be counted with the next."""
    busy: bool = False
    """Whether tokens have been settled that the engine has not been given yet."""
    withheld: bool = False
    """The `withheld` flag of the stream's last record."""


@dataclass(frozen=True)
class Passage:
    """Scored tokens of one stream."""

    stream: Stream
    position: int
    previous: str
    tokens: Tokens
    scored: Scored

    def shown(self) -> list[str]:
        return self.stream.tokeniser.show([*self.tokens.words], self.previous)


Listener = Callable[[Passage], object]


@dataclass
class Totals:
    """Counts of all that a model has learnt, and each producer's last sequence number."""

    records: int = 0
    piped: int = 0
    """Of the records, those from the text socket."""
    tokens: int = 0
    """Tokens learnt, including those in unfinished lines."""
    bytes: int = 0
    streams: int = 0
    """How many streams have ever been opened."""
    producers: OrderedDict[str, int] = field(default_factory=OrderedDict)


class Learner:
    """Tokenises the text of named streams, feeds it to an engine and keeps the totals."""

    def __init__(self, engine: Engine, saved: Tree | None = None) -> None:
        self.engine, self.totals, self.streams = engine, Totals(), dict[str, Stream]()
        self._tokeniser = partial(new_tokeniser, engine.settings.pretokenized)
        self._documents = Documents(engine)
        self.masks = Masks()
        """What the state's text must be put through before it is logged, learnt or scored."""
        self.spelling: bool | None = None
        """The `spelling` of the `Model` that saved it, if one did."""
        if saved:
            self.masks, self.spelling = Masks(saved.get("masks", ())), saved.get("spelling")
            self.totals = Totals(**saved["totals"], producers=OrderedDict(saved["producers"]))
            for name, number, held, position, last, unsettled in saved["streams"]:
                stream = Stream(name, number, self._tokeniser(held), position, last, unsettled)
                self.streams[name] = stream
            for name in saved.get("withheld", ()):
                self.streams[name].withheld = True

    def save(self, done: Callable[[Tree], None], lend: bool = True) -> Callable[[], None]:
        """Start a snapshot as `Engine.save` does, adding the streams. Call it between records."""
        totals = vars(self.totals).copy()
        own = {
            "settings": asdict(self.engine.settings),
            "producers": totals.pop("producers").copy(),
            "totals": totals,
            "masks": self.masks.sources,
            "spelling": self.spelling,
            "streams": [
                [s.name, s.number, s.tokeniser.held, s.position, s.last, s.unsettled]
                for s in self.streams.values()
            ],
            "withheld": [each.name for each in self.streams.values() if each.withheld],
        }
        self._documents.clear()
        self._documents.paused = True
        copy = self.engine.save(lambda tree: done(own | tree), lend)

        def copy_and_resume() -> None:
            copy()
            self._documents.paused = False

        return copy_and_resume

    def run(self, job: Job) -> None:
        """Give the engine the whole job, as fast as it will take it."""
        for _ in job:
            self.engine.wait(IN_FLIGHT - 1)

    def stream(self, name: str) -> Stream:
        if name not in self.streams:
            self.totals.streams += 1
            self.streams[name] = Stream(name, self.totals.streams, self._tokeniser())
        return self.streams[name]

    def take(self, record: Record, listener: Listener | None = None) -> Job:
        """Learn a record of the log."""
        totals = self.totals
        totals.records += 1
        if record.piped:
            totals.piped += 1
        if record.producer is not None:
            totals.producers[record.producer] = record.seq
            totals.producers.move_to_end(record.producer)
            if len(totals.producers) > MAX_PRODUCERS:
                totals.producers.popitem(last=False)
        if record.close and record.stream not in self.streams:
            return
        stream = self.stream(record.stream)
        stream.withheld = record.withheld
        yield from self.read(
            stream, record.text, record.tokens, True, listener, record.close, record.tags
        )
        if record.close:
            self.engine.close(self.streams.pop(stream.name).number)

    def read(
        self,
        stream: Stream,
        text: str,
        tokens: Sequence[str],
        learn: bool,
        listener: Listener | None,
        end_line: bool = False,
        tags: Sequence[str] = (),
    ) -> Job:
        engine, piece = self.engine, BULK
        if engine.batch or engine.experts.reading_text:
            piece = PIECE
        elif engine.settings.recipes:
            piece = WORKERS_PIECE
        for message in _messages(stream, text, piece, tokens, tags, end_line):
            if learn:
                held = stream.tokeniser.held
                unsettled = len(self._settled(held).words) if held else 0
                self.totals.tokens += len(message.words) + unsettled - stream.unsettled
                self.totals.bytes += message.size
                stream.unsettled = unsettled
            yield from self.pass_on(stream, message, learn, listener)

    def count_only(self, stream: Stream, tokens: Tokens) -> tuple[Ids, Ids]:
        """Count tokens without scoring them, as `Engine.count_only` does, and update totals."""
        self.totals.tokens += len(tokens.words)
        self.totals.bytes += tokens.size
        stream.position += len(tokens.words)
        return self.engine.count_only(stream.number, tokens.words, tokens.tags)

    def pass_on(
        self, stream: Stream, tokens: Tokens, learn: bool, listener: Listener | None
    ) -> Job:
        """Give the engine settled tokens, without counting them in the totals."""
        start = 0
        if not tokens.words:
            stream.blank += tokens.size
        while start < len(tokens.words):
            words = tokens.words[start : start + self.engine.room]
            tags = tokens.tags[start : start + len(words)]
            start += len(words)
            stream.busy = start < len(tokens.words)
            piece = Tokens(words, stream.blank + (0 if stream.busy else tokens.size))
            stream.blank = 0
            passage = partial(Passage, stream, stream.position, stream.last, piece)
            done = listener and partial(_notify, listener, passage)
            self.engine.read(stream.number, words, learn, done, tags)
            stream.position += len(words)
            stream.last = words[-1]
            yield

    def _settled(self, text: str) -> Tokens:
        return _settle(self._tokeniser(text))

    def _unread(self, name: str, new_line: bool) -> tuple[Stream, list[str]]:
        """Return a stream, open or not, and the tokens at its end that the engine has not read."""
        stream = self.streams.get(name) or Stream(name, _UNUSED, self._tokeniser())
        words = [] if stream.busy else [*self._settled(stream.tokeniser.held).words]
        if new_line and [stream.last, *words][-1] != "\n":
            words = [*words, "\n"]
        return stream, words

    def scratch(self, name: str, number: int) -> Stream:
        """Copy a stream under the negative `number`, and move the copy to the start of a line."""
        source, words = self._unread(name, new_line=True)
        self.engine.copy(source.number, number)
        if words:
            self.engine.read(number, words, False, None)
        return Stream(name, number, self._tokeniser())

    def predict(
        self,
        name: str,
        text: str,
        tokens: Sequence[str],
        done: Callable[[Forecast | None], None],
        tags: Sequence[str] = (),
    ) -> None:
        """Predict the word after a new line of `text` or `tokens`, or else after the stream."""
        stream, words = self._unread(name, new_line=bool(text or tokens))
        tags = [""] * len(words) + list(tags[-CONTEXT:]) if tags else ()
        words += tokens[-CONTEXT:] or self.context(text[-CONTEXT * 16 :])[-CONTEXT:]
        self.engine.predict(stream.number, words, done, tags)

    def forecast(self, words: list[str], done: Callable[[Forecast | None], None]) -> None:
        """Predict the word after `words`, which belong to no stream and are not learnt."""
        self._documents.forecast(words, done)

    def context(self, text: str) -> list[str]:
        """Tokenise a context, taking its last word as complete even without a space after it."""
        words = [*self._settled(text).words]
        if words[-1:] == [" "]:
            words.pop()
        elif words and words[-1].strip() and words[-1] + " " in self.engine.vocabulary:
            words[-1] += " "  # A comma, say, which was learnt with its space.
        return words


def _notify(listener: Listener, passage: Callable[[Scored], Passage], scored: Scored) -> None:
    listener(passage(scored))


def _settle(tokeniser: Tokeniser) -> Tokens:
    """Flush a tokeniser: return the tokens of its held text, without a line end."""
    tokens = tokeniser.feed("\n")
    return Tokens(tokens.words[:-1], tokens.size - 1)


def _messages(
    stream: Stream,
    text: str,
    piece: int,
    tokens: Sequence[str],
    tags: Sequence[str],
    end_line: bool,
) -> Iterable[Tokens]:
    tokeniser = stream.tokeniser
    for start in range(0, len(text), piece):
        if len(text) > PIECE // 2 and isinstance(tokeniser, SplitTokeniser):
            yield feed_in_bulk(tokeniser, text[start : start + piece])
        else:
            yield tokeniser.feed(text[start : start + piece])
    if tokens:
        before = _settle(tokeniser)
        tags = [""] * len(before.words) + list(tags) if tags else ()
        yield Tokens([*before.words, *tokens], before.size + len(" ".join(tokens).encode()), tags)
    if end_line and (tokeniser.held or stream.last != "\n"):
        yield tokeniser.feed("\n")
