"""`foreword.Stream`: what `Model.stream` returns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foreword.engine.core.batcher import Keep
from foreword.engine.core.text_stream import Ends, Listener, Passage, TextStream
from foreword.engine.guard import Guard
from foreword.protocol.errors import InputError
from foreword.protocol.masking import NEW_LINE, mask_piece, mask_tokens
from foreword.protocol.messages import Probs
from foreword.protocol.token_ids import UNKNOWN_WORD, as_input, check_count

if TYPE_CHECKING:
    from foreword.engine.core.learner import Learner

_PIECE = 1 << 14
"""Tokens or characters that are read at a time. Ctrl-C and other threads wait for so many."""


class Stream:
    """A sequence of tokens that a `Model` reads, with a context of its own.

    >>> with Model(vocab_size=256).stream() as stream:
    ...     logprobs = stream.read(b"abcabcabcab")
    ...     chr(stream.predict(1)[0][0])
    'c'
    """

    __slots__ = ("_before_learning", "_dropped", "_guard", "_learner", "_line", "_text")

    def __init__(
        self,
        learner: "Learner",
        text: TextStream,
        guard: Guard,
        before_learning: Callable[[], None],
        dropped: list[TextStream],
    ) -> None:
        """Make one while holding `guard`. `dropped` gathers the streams that nobody closed."""
        self._learner, self._guard, self._before_learning = learner, guard, before_learning
        self._text: TextStream | None = text
        self._dropped, self._line = dropped, NEW_LINE
        while dropped:
            dropped.pop().tokens.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._text:  # This thread may be holding the guard, so it is closed later.
            self._dropped.append(self._text)

    def _open(self) -> TextStream:
        if not self._text:
            raise InputError("this stream is closed")
        return self._text

    def read(self, tokens: Any, *, more: bool = False) -> Probs:
        """Score each token and then learn it. Return their natural log probabilities.

        `tokens` are ids, text, or a list of words. Text ends with a whole token, unless there is
        `more` of it: then the scores of its last tokens come with a later call.
        """
        stream, (text, tokens) = self._open(), as_input(tokens)
        stream.engine.alphabet.check(text, tokens)
        passages, size = list[Passage](), len(text) or len(tokens)
        for start in range(0, size or 1, _PIECE):
            at, whole = slice(start, start + _PIECE), not more and start + _PIECE >= size
            with self._guard:
                self._read(text[at], tokens[at], whole, passages.append)
        return np.concatenate([[], *(each.scored.mixture for each in passages)])

    def _read(
        self, text: str, tokens: Any, whole: bool, done: Listener | None, last: bool = False
    ) -> None:
        stream, learner = self._open(), self._learner
        if stream.keep == Keep.ALL:
            self._before_learning()
        if learner.masks and len(tokens):
            tokens, piece = mask_tokens(learner.masks, self._line, tokens, stream.tokeniser.written)
            text, _, self._line = piece
        elif learner.masks:
            text, _, self._line = mask_piece(learner.masks, self._line, text, last=last)
        learner.run(learner.read(stream, text, tokens, done, Ends.TOKEN if whole else Ends.NOTHING))
        learner.engine.drain()

    def predict(self, k: int | None = 10) -> list[tuple[Any, float]]:
        """Return the `k` likeliest next tokens with their probabilities, best first.

        With None it returns all of them, and they sum to 1.
        """
        check_count(k)
        with self._guard:
            stream = self._open()
            forecast = stream.predict(int(k or len(stream.engine.alphabet))).result()
        assert forecast
        tokens, words = forecast.ids.tolist(), forecast.words
        if not isinstance(words, range):
            tokens = [words[each] or UNKNOWN_WORD for each in tokens]
        return [*zip(tokens, forecast.probs.tolist(), strict=True)]

    def fork(self) -> "Stream":
        """Return a copy that reads on by itself, and teaches the model nothing."""
        with self._guard:
            shared = self._guard, self._before_learning, self._dropped
            fork = Stream(self._learner, self._open().fork(), *shared)
        fork._line = self._line
        return fork

    def close(self) -> None:
        """Learn any text that is waiting for more, and drop the context. What was learnt stays."""
        with self._guard:
            if stream := self._text:
                if stream.keep == Keep.ALL and (stream.tokeniser.held or self._line.withholds):
                    self._read("", (), True, None, last=True)
                self._text = None
                stream.tokens.close()
