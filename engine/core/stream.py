"""`Stream`: the one way in which every job reads tokens into the engine and asks what is next."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foreword.engine.alphabets.base import Symbols
from foreword.engine.core.batcher import Keep
from foreword.engine.core.engine import Engine
from foreword.engine.core.forecast import Forecast
from foreword.engine.core.mixer import Mixed
from foreword.engine.core.pending import Pending
from foreword.engine.core.scored import Scored
from foreword.protocol.messages import BREAK, Close, Copy, CountOnly, Ids, Probs, Read


class Stream:
    """A sequence of tokens with a context of its own. Calls queue, so that streams share batches.

    With the `number` of one that is stored, it goes on from that. Without, it is new and temporary,
    and no snapshot has it.
    """

    __slots__ = ("_engine", "_may_learn", "number")

    def __init__(self, engine: Engine, number: int | None = None, may_learn: bool = True) -> None:
        self._engine, self._may_learn = engine, may_learn
        self.number = next(engine.temporary_numbers) if number is None else number

    def read(
        self, tokens: Symbols, keep: Keep, tags: Sequence[str] = (), spelt: bool = True
    ) -> Pending[Scored]:
        """Score the next tokens. Unless they are `spelt`, a new word's spelling costs nothing.

        The tagger fills in the `tags` that are empty or not given.
        """
        assert self._may_learn or keep < Keep.ALL, "a fork teaches the model nothing"
        pending: Pending[Scored] = Pending(self._engine.drain)
        self._engine.gather(self.number, tokens, tags, keep, spelt, pending.resolve)
        return pending

    def overhear(self, tokens: Symbols, tags: Sequence[str] = ()) -> None:
        """Count tokens that another server has learnt. The counts keep no cache of them."""
        self._engine.gather(self.number, tokens, tags, Keep.COUNTS, False, lambda _: None)

    def interrupt(self) -> Pending[Mixed]:
        """Read a `BREAK`, after which an n-gram model has no context."""
        engine = self._engine
        pending: Pending[Mixed] = Pending(engine.drain)
        tags, text = engine.encoder.describe(self.number, [""], spelt=False)
        run = np.array([self.number], np.int64), np.ones(1, np.int32), np.array([BREAK], np.int32)
        engine.submit(Read(*run, False, tags, text), pending.resolve)
        return pending

    def look_up(self, tokens: Symbols, tags: Sequence[str]) -> tuple[Ids, Ids]:
        """Return the ids and tags of the next tokens, which the experts do not get."""
        return self._engine.alphabet.ids(tokens), self._engine.encoder.tags(
            self.number, tokens, tags
        )

    def count_only(self, words: Sequence[str], tags: Sequence[str]) -> tuple[Ids, Ids]:
        """Count words without scoring them or changing neural weights. Return their ids and tags.

        No word is evicted meanwhile, so the ids stay valid.
        """
        self._engine.flush()
        self._engine.threads.catch_up()
        ids = self._engine.vocabulary.encode(words, True, whole=True).ids
        tag_ids, text = self._engine.encoder.describe(self.number, words, tags, spelt=False)
        self._engine.train(CountOnly(self.number, ids, tag_ids, text), {})
        return ids, tag_ids

    def predict(
        self, top: int | None, after: Symbols = (), tags: Sequence[str] = (), caches: bool = True
    ) -> Pending[Forecast | None]:
        """Predict the `top` tokens, or all, that would follow `after`. The stream stays put.

        The result is None if no expert is there. Without `caches`, the experts that only repeat the
        stream's own text are left out, if there are others.
        """
        engine = self._engine
        pending: Pending[Forecast | None] = Pending(engine.drain)
        if top and caches and not len(after) and (quick := engine.top(self.number, top)):
            pending.resolve(quick)
            return pending

        def done(words: Sequence[Any], mixed: tuple[Probs, Probs] | None) -> None:
            pending.resolve(mixed and Forecast.of(mixed[0], mixed[1], words, top))

        engine.predict(self.number, after, tags, caches, done)
        return pending

    def fork(self) -> "Stream":
        """Return a temporary copy, which can read but not teach the model."""
        fork = Stream(self._engine, may_learn=False)
        self._engine.change(Copy(self.number, fork.number))
        return fork

    def close(self) -> None:
        """Drop the stream's context."""
        self._engine.change(Close(self.number))
