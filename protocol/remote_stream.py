"""What a client's `stream` returns: a stream of a server's model, with a `Stream`'s methods."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np

from foreword.protocol.api import MAX_K, Reply
from foreword.protocol.errors import InputError, Unreachable
from foreword.protocol.messages import Probs
from foreword.protocol.steps import Steps, awaited, wait_for
from foreword.protocol.token_ids import UNKNOWN_WORD, check_count

Predictions = list[tuple[Any, float]]


class _Operations:
    """A named stream or, with a `cursor`, a fork. `call` starts one of a client's operations."""

    def __init__(
        self, call: Callable[..., Steps[Reply]], name: str, cursor: int | None = None
    ) -> None:
        self._call, self.name, self._cursor, self._closed = call, name, cursor, False

    def _ask(self, operation: str, **fields: Any) -> Steps[Reply]:
        if self._closed:
            raise InputError("this stream is closed")
        return self._call(operation, stream=self.name, **fields)

    def _read(self, tokens: Any, more: bool) -> Steps[Probs]:
        given = {"text": tokens, "whole": not more}
        if self._cursor:
            reply = yield from self._ask("score", more=True, cursor=self._cursor, **given)
            self._cursor = reply["cursor"]
        else:
            reply = yield from self._ask("feed", scores=True, **given)
        if reply["scores"] is None:
            raise Unreachable("the connection broke: all was learnt, but some scores were lost")
        return np.array(reply["scores"]["logprobs"], np.float64)

    def _predict(self, k: int | None) -> Steps[Predictions]:
        check_count(k)
        asked = {"k": int(k)} if k and k <= MAX_K else {"all": True}
        reply = yield from self._ask("predict", cursor=self._cursor, **asked)
        if "k" in asked:
            pairs = [(each["token"], each["probability"]) for each in reply["predictions"]]
        else:
            probs = np.frombuffer(reply["probabilities"], "<f8").tolist()
            pairs = [*zip(reply["tokens"] or range(len(probs)), probs, strict=True)]
        if reply["unknown"]:
            pairs.insert(0, (UNKNOWN_WORD, reply["unknown"]))
        return sorted(pairs, key=lambda pair: -pair[1])[:k]

    def _fork(self) -> Steps[Self]:
        reply = yield from self._ask("fork", cursor=self._cursor)
        return type(self)(self._call, self.name, reply["cursor"])

    def _close(self, after_error: object = None) -> Steps[None]:
        with suppress(*[Unreachable] * bool(after_error)):  # The first error says more.
            if not self._closed:
                yield from self._ask("close", cursor=self._cursor)
                self._closed = True


class RemoteStream(_Operations):
    """The stream of a `Client`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        wait_for(self._close(error))

    def read(self, tokens: Any, *, more: bool = False) -> Probs:
        """Score each token and then learn it. Return their natural log probabilities."""
        return wait_for(self._read(tokens, more))

    def predict(self, k: int | None = 10) -> Predictions:
        """Return the `k` likeliest next tokens with their probabilities, or with None all."""
        return wait_for(self._predict(k))

    def fork(self) -> Self:
        """Return a copy that reads on by itself, and teaches the model nothing."""
        return wait_for(self._fork())

    def close(self) -> None:
        """Drop the context. What was learnt stays."""
        wait_for(self._close())


class AsyncRemoteStream(_Operations):
    """The stream of an `AsyncClient`, for one task at a time."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        await awaited(self._close(error))

    async def read(self, tokens: Any, *, more: bool = False) -> Probs:
        return await awaited(self._read(tokens, more))

    async def predict(self, k: int | None = 10) -> Predictions:
        return await awaited(self._predict(k))

    async def fork(self) -> Self:
        return await awaited(self._fork())

    async def close(self) -> None:
        await awaited(self._close())
