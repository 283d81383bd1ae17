"""The Python clients. Each operation is written once, as a generator of the futures it awaits."""

import asyncio
import secrets
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Self

from foreword.protocol import api
from foreword.protocol.api import DEFAULT_ENDPOINT, DEFAULT_STREAM, Reply
from foreword.protocol.connection import Connection
from foreword.protocol.errors import InputError, Refused
from foreword.protocol.keys import PathLike, client_keys
from foreword.protocol.lines import LONGEST_LINE, Masks, pieces

WINDOW = 4
"""Pieces of one feed that may await their acknowledgement."""
_TOKENS_A_PIECE = 60
"""So many of the longest tokens fit in a request."""

Text = str | Sequence[str]
Tags = Sequence[str] | None
Steps = Generator[Future[Reply], Reply, Reply]


@dataclass
class _Producer:
    name: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    seq: int = 0


def join_scores(parts: Iterable[Reply]) -> Reply:
    """The `scores` of consecutive replies as one."""
    whole: Reply = {}
    for part in parts:
        for key, value in part.items():
            if isinstance(value, dict):
                for name, column in value.items():
                    whole.setdefault(key, {}).setdefault(name, []).extend(column)
            elif isinstance(value, list):
                whole.setdefault(key, []).extend(value)
            else:
                whole[key] = whole.get(key, 0) + value
    return whole


def _check(text: Text, tags: Tags) -> None:
    if not isinstance(text, str | list | tuple):
        raise InputError(f"expected a string or a list of tokens, not {type(text).__name__}")
    if tags is not None and (isinstance(text, str) or not isinstance(tags, list | tuple)):
        raise InputError("tags are a list, and go with a list of tokens")
    if not isinstance(text, str):
        given = {"tokens": list(text), "tags": None if tags is None else list(tags)}
        api.check({"v": api.VERSION, "op": "feed"} | given)
    try:
        (text if isinstance(text, str) else "".join(text)).encode()
    except UnicodeEncodeError:
        raise InputError(
            "the text is not valid Unicode: was it read in the wrong encoding?"
        ) from None


class _Operations:
    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        timeout: float = 10.0,
        key: PathLike | None = None,
        server_key: PathLike | None = None,
        masks: Sequence[str] = (),
    ) -> None:
        self._masks = Masks([masks] if isinstance(masks, str) else masks or ())
        self._connection = Connection(endpoint, timeout, client_keys(key, server_key))
        self._finish = weakref.finalize(self, self._connection.close)
        # A producer serves one call at a time, so one thread's failure leaves no gap for another.
        self._idle: deque[_Producer] = deque()

    def close(self) -> None:
        """Calls that are still waiting fail with `Unreachable`."""
        self._finish()

    def _inputs(self, text: Text, tags: Tags) -> list[dict[str, Any]]:
        """The fields of a request for each piece. Bad input is refused before any is sent."""
        _check(text, tags)
        if isinstance(text, str):
            applied = map(self._masks.apply, pieces(text) if text else [""])
            return [{"text": piece, "masked": masked or None} for piece, masked in applied]
        cuts = (slice(i, i + _TOKENS_A_PIECE) for i in range(0, len(text) or 1, _TOKENS_A_PIECE))
        return [{"tokens": text[at], "tags": tags[at] if tags else None} for at in cuts]

    def _call(self, op: str, **fields: Any) -> Steps:
        return (yield self._connection.send(op, **fields))

    def _write(self, op: str, requests: list[dict[str, Any]], **common: Any) -> Steps:
        try:
            producer = self._idle.pop()
        except IndexError:
            producer = _Producer()
        used, replies, waiting = producer.seq, [], deque[Future[Reply]]()
        try:
            for fields in requests:
                producer.seq += 1
                numbered = fields | {"producer": producer.name, "seq": producer.seq}
                waiting.append(self._connection.send(op, **common, **numbered))
                if len(waiting) == WINDOW:
                    replies.append((yield waiting.popleft()))
            while waiting:
                replies.append((yield waiting.popleft()))
        except Refused as error:
            if error.code != "out_of_order" or replies or not used:
                raise
            self._idle.clear()  # The server has forgotten them, or has another state now.
            return (yield from self._write(op, requests, **common))
        self._idle.append(producer)
        result = {key: value for key, value in replies[-1].items() if key != "duplicate"}
        if common.get("scores"):
            parts = [reply["scores"] for reply in replies]
            result["scores"] = None if None in parts else join_scores(parts)
        return result

    def _feed(self, text: Text, tags: Tags, stream: str, scores: bool) -> Steps:
        return self._write("feed", self._inputs(text, tags), stream=stream, scores=scores)

    def _score(self, text: Text, tags: Tags, stream: str, more: bool, cursor: int | None) -> Steps:
        inputs, parts = self._inputs(text, tags), []
        for i, fields in enumerate(inputs, 1):
            fields |= {"more": more or i < len(inputs), "cursor": cursor}
            reply = yield self._connection.send("score", stream=stream, **fields)
            parts.append(reply["scores"])
            cursor = reply["cursor"]
        return {"scores": join_scores(parts), "cursor": cursor}

    def _predict(self, text: Text, tags: Tags, stream: str, k: int) -> Steps:
        _check(text, tags)
        if not isinstance(text, str):
            return self._call("predict", tokens=text, tags=tags, stream=stream, k=k)
        return self._call(
            "predict", text=self._masks.apply(text[-LONGEST_LINE:])[0], stream=stream, k=k
        )


class Client(_Operations):
    """A blocking client, safe to share between threads. docs/clients.md describes each call."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps) -> Reply:
        try:
            future = next(steps)
            while True:
                error = future.exception()
                future = steps.throw(error) if error else steps.send(future.result())
        except StopIteration as stop:
            return dict(stop.value)

    def feed(
        self, text: Text, *, stream: str = DEFAULT_STREAM, scores: bool = False, tags: Tags = None
    ) -> Reply:
        """Learn text or a list of tokens, exactly once. Returns when it is on the server's disk."""
        return self._run(self._feed(text, tags, stream, scores))

    def score(
        self,
        text: Text,
        *,
        stream: str = DEFAULT_STREAM,
        more: bool = False,
        cursor: int | None = None,
        tags: Tags = None,
    ) -> Reply:
        """Score lines as if they came next in `stream`, without learning them."""
        return self._run(self._score(text, tags, stream, more, cursor))

    def predict(
        self, text: Text = "", *, stream: str = DEFAULT_STREAM, k: int = 10, tags: Tags = None
    ) -> Reply:
        """The `k` likeliest tokens after a line that starts with `text`, or else after `stream`."""
        return self._run(self._predict(text, tags, stream, k))

    def stats(self) -> Reply:
        return self._run(self._call("stats"))

    def close_stream(self, stream: str) -> Reply:
        """End its last line and forget its context. What it has taught stays."""
        return self._run(self._write("close", [{}], stream=stream))

    def snapshot(self) -> Reply:
        return self._run(self._call("snapshot"))


class AsyncClient(_Operations):
    """`Client` for asyncio. Any number of tasks, loops and threads may share one."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _run(self, steps: Steps) -> Reply:
        try:
            future = next(steps)
            while True:
                try:
                    reply = await asyncio.wrap_future(future)
                except Refused as error:
                    future = steps.throw(error)
                else:
                    future = steps.send(reply)
        except StopIteration as stop:
            return dict(stop.value)

    async def feed(
        self, text: Text, *, stream: str = DEFAULT_STREAM, scores: bool = False, tags: Tags = None
    ) -> Reply:
        return await self._run(self._feed(text, tags, stream, scores))

    async def score(
        self,
        text: Text,
        *,
        stream: str = DEFAULT_STREAM,
        more: bool = False,
        cursor: int | None = None,
        tags: Tags = None,
    ) -> Reply:
        return await self._run(self._score(text, tags, stream, more, cursor))

    async def predict(
        self, text: Text = "", *, stream: str = DEFAULT_STREAM, k: int = 10, tags: Tags = None
    ) -> Reply:
        return await self._run(self._predict(text, tags, stream, k))

    async def stats(self) -> Reply:
        return await self._run(self._call("stats"))

    async def close_stream(self, stream: str) -> Reply:
        return await self._run(self._write("close", [{}], stream=stream))

    async def snapshot(self) -> Reply:
        return await self._run(self._call("snapshot"))
