"""A `Stream` that takes text, which it tokenises as it comes, as well as tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial

from foreword.engine.alphabets.base import Symbols
from foreword.engine.config.settings import BYTES
from foreword.engine.core.batcher import Keep
from foreword.engine.core.engine import Engine
from foreword.engine.core.forecast import Forecast
from foreword.engine.core.pending import Pending
from foreword.engine.core.scored import Scored
from foreword.engine.core.side_threads import LARGE
from foreword.engine.core.stream import Stream
from foreword.engine.text.spans import feed_in_bulk
from foreword.engine.text.tokenise import SplitTokeniser, Tokeniser, Tokens
from foreword.protocol.letters import starts_word
from foreword.protocol.lines import PIECE

CONTEXT = 128
"""Tokens of a prediction's text that are read. Each costs as much as scoring it."""
BULK = 1 << 16
"""Characters in a message where that delays nobody: without neural experts, outside a server."""
WORKERS_PIECE = 1 << 14
"""Characters in a message with neural experts, which take about a tenth of a second over it.

Text for large batches is also tokenised so much at a time.
"""

Job = Iterator[None]
"""Gives the engine a piece of work at each step. Only one that learns may be under way."""


class Ends(Enum):
    """What the end of some text also ends."""

    NOTHING, TOKEN, LINE = range(3)


@dataclass(frozen=True)
class Passage:
    """Scored tokens of one stream."""

    stream: "TextStream"
    position: int
    previous: str
    tokens: Tokens
    scored: Scored

    def shown(self) -> list[str]:
        return self.stream.tokeniser.show([*self.tokens.words], self.previous)


Listener = Callable[[Passage], object]


@dataclass(slots=True)
class TextStream:
    """A stream with its tokeniser and its position."""

    engine: Engine
    tokens: Stream
    tokeniser: Tokeniser
    name: str = ""
    keep: Keep = Keep.ALL
    position: int = 0
    last: str = "\n"
    """The last word, or always a line end in a model of token ids."""
    unsettled: int = 0
    """Tokens in the tokeniser's held text, as it stands."""
    blank: int = 0
    """Bytes that made no token, to be counted with the next."""
    busy: bool = False
    """Whether tokens have been settled that the engine has not been given yet."""
    withheld: bool = False
    """The `withheld` flag of the stream's last record."""
    spelt: bool = True
    """Whether a new word's score includes its spelling. KenLM's does not."""

    def messages(
        self, text: str, tokens: Symbols, tags: Sequence[str], ends: Ends
    ) -> Iterator[Tokens]:
        """Tokenise text, and then add `tokens`, in pieces of a size that suits the engine."""
        engine, tokeniser, piece = self.engine, self.tokeniser, BULK
        if engine.experts.reading_text or 0 < (engine.batch or 0) < LARGE:
            piece = PIECE
        elif engine.batch or engine.settings.recipes:
            piece = WORKERS_PIECE
        start = tokeniser.held + text[:2]
        before_token = starts_word(start[1:]) or (start == " " and len(tokens))
        if start[:1] == " " and before_token and starts_word(self.last):
            # A space between two words is implied, and a symbol in a list has its own.
            tokeniser.held, text = "", (tokeniser.held + text)[1:]
            yield Tokens((), 1)
        for at in range(0, len(text), piece):
            if len(text) > PIECE // 2 and isinstance(tokeniser, SplitTokeniser):
                yield feed_in_bulk(tokeniser, text[at : at + piece])
            else:
                yield tokeniser.feed(text[at : at + piece])
        if len(tokens) and engine.settings.vocab_size:
            yield Tokens(tokens, len(tokens) * (engine.settings.vocab_size == BYTES))
        elif len(tokens):
            before = _settle(tokeniser)
            tags = [""] * len(before.words) + list(tags) if tags else ()
            size = before.size + len(" ".join(tokens).encode())
            yield Tokens([*before.words, *tokens], size, tags)
        if ends is Ends.LINE and (tokeniser.held or self.last != "\n"):
            yield tokeniser.feed("\n")
        elif ends is Ends.TOKEN and tokeniser.held:
            settled = _settle(tokeniser)
            if settled.words[-1:] == [" "] and starts_word([self.last, *settled.words][-2]):
                tokeniser.held, settled = " ", Tokens(settled.words[:-1], settled.size - 1)
            yield settled

    def pass_on(self, tokens: Tokens, listener: Listener | None) -> Job:
        """Give the engine settled tokens."""
        start = 0
        if not len(tokens.words):
            self.blank += tokens.size
        while start < len(tokens.words):
            words = tokens.words[start : start + min(self.engine.room, BULK)]
            tags = tokens.tags[start : start + len(words)]
            start += len(words)
            self.busy = start < len(tokens.words)
            piece = Tokens(words, self.blank + (0 if self.busy else tokens.size))
            scored = self.tokens.read(words, self.keep, tags, self.spelt)
            if listener:
                passage = partial(Passage, self, self.position, self.last, piece)
                scored.then(partial(_notify, listener, passage))
            self.blank, self.position = 0, self.position + len(words)
            if not self.engine.settings.vocab_size:
                self.last = words[-1]
            yield

    def overhear(self, tokens: Tokens) -> None:
        """Give the engine settled tokens that another server has learnt."""
        if len(tokens.words):
            self.tokens.overhear(tokens.words, tokens.tags)
            self.position += len(tokens.words)
            if not self.engine.settings.vocab_size:
                self.last = tokens.words[-1]

    def settled(self, text: str) -> list[str]:
        """Return the tokens of some text, taken as complete."""
        return [*_settle(self.engine.alphabet.tokeniser(text)).words] if text else []

    def context(self, text: str) -> list[str]:
        """Tokenise a context, taking its last word as complete even without a space after it."""
        if self.engine.settings.vocab_size:
            return [*self.tokeniser.feed(text).words]
        words = self.settled(text)
        if words[-1:] == [" "]:
            words.pop()
        elif words and words[-1].strip() and words[-1] + " " in self.engine.vocabulary:
            words[-1] += " "  # A comma, say, which was learnt with its space.
        return words

    def _rest_of_line(self) -> list[str]:
        """Return the tokens that the engine has yet to read for the stream to start a new line."""
        words = [] if self.busy else self.settled(self.tokeniser.held)
        return words if [self.last, *words][-1] == "\n" else [*words, "\n"]

    def fork(self) -> "TextStream":
        """Return a temporary copy, which remembers what it reads but teaches the model nothing."""
        tokeniser = self.engine.alphabet.tokeniser(self.tokeniser.held)
        place = self.name, Keep.STREAM, self.position, self.last
        return TextStream(self.engine, self.tokens.fork(), tokeniser, *place, spelt=self.spelt)

    def next_line(self) -> "TextStream":
        """Return a temporary copy at the start of the next line, which keeps only its context."""
        fork = self.tokens.fork()
        if words := self._rest_of_line():
            fork.read(words, Keep.CONTEXT, spelt=self.spelt)
        tokeniser = self.engine.alphabet.tokeniser()
        return TextStream(self.engine, fork, tokeniser, self.name, Keep.CONTEXT)

    def predict(
        self, top: int | None, text: str = "", tokens: Symbols = (), tags: Sequence[str] = ()
    ) -> Pending[Forecast | None]:
        """Predict the token after a new line of `text` or `tokens`, or else after the stream."""
        if not (text or len(tokens)):
            held = self.tokeniser.held
            return self.tokens.predict(top, self.context(held) if held and not self.busy else ())
        words = self._rest_of_line()
        tags = [""] * len(words) + list(tags[-CONTEXT:]) if tags else ()
        words += [*tokens[-CONTEXT:]] or self.context(text[-CONTEXT * 16 :])[-CONTEXT:]
        return self.tokens.predict(top, words, tags)


def _notify(listener: Listener, passage: Callable[[Scored], Passage], scored: Scored) -> None:
    listener(passage(scored))


def _settle(tokeniser: Tokeniser) -> Tokens:
    """Flush a tokeniser: return the tokens of its held text, without a line end."""
    tokens = tokeniser.feed("\n")
    return Tokens(tokens.words[:-1], tokens.size - 1)
