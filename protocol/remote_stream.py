"""What `Client.stream` returns: a stream of a server's model, with the methods of a `Stream`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np

from foreword.protocol.api import MAX_K, Reply
from foreword.protocol.errors import InputError, Unreachable
from foreword.protocol.messages import Probs
from foreword.protocol.token_ids import UNKNOWN_WORD, check_count


class RemoteStream:
    """A named stream or, with a `cursor`, a fork. `call` carries out a client's operation."""

    def __init__(self, call: Callable[..., Reply], name: str, cursor: int | None = None) -> None:
        self._call, self.name, self._cursor, self._closed = call, name, cursor, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with suppress(*[Unreachable] * bool(error)):  # The first error says more.
            self.close()

    def _ask(self, operation: str, **fields: Any) -> Reply:
        if self._closed:
            raise InputError("this stream is closed")
        return self._call(operation, stream=self.name, **fields)

    def read(self, tokens: Any, *, more: bool = False) -> Probs:
        """Score each token and then learn it. Return their natural log probabilities."""
        if self._cursor:
            reply = self._ask("score", text=tokens, more=True, cursor=self._cursor, whole=not more)
            self._cursor = reply["cursor"]
        elif (reply := self._ask("feed", text=tokens, scores=True, whole=not more))[
            "scores"
        ] is None:
            raise Unreachable("the connection broke: all was learnt, but some scores were lost")
        return np.array(reply["scores"]["logprobs"], np.float64)

    def predict(self, k: int | None = 10) -> list[tuple[Any, float]]:
        """Return the `k` likeliest next tokens with their probabilities, or with None all."""
        check_count(k)
        asked = {"k": int(k)} if k and k <= MAX_K else {"all": True}
        reply = self._ask("predict", cursor=self._cursor, **asked)
        if "k" in asked:
            pairs = [(each["token"], each["probability"]) for each in reply["predictions"]]
        else:
            probs = np.frombuffer(reply["probabilities"], "<f8").tolist()
            pairs = [*zip(reply["tokens"] or range(len(probs)), probs, strict=True)]
        if reply["unknown"]:
            pairs.insert(0, (UNKNOWN_WORD, reply["unknown"]))
        return sorted(pairs, key=lambda pair: -pair[1])[:k]

    def fork(self) -> "RemoteStream":
        """Return a copy that reads on by itself, and teaches the model nothing."""
        return RemoteStream(self._call, self.name, self._ask("fork", cursor=self._cursor)["cursor"])

    def close(self) -> None:
        """Drop the context. What was learnt stays."""
        if not self._closed:
            self._ask("close", cursor=self._cursor)
            self._closed = True
