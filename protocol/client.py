"""The Python clients: one that blocks, and one for asyncio."""

import secrets
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from foreword.protocol import api
from foreword.protocol.api import DEFAULT_STREAM, Reply
from foreword.protocol.connection import Connection
from foreword.protocol.errors import InputError, Refused
from foreword.protocol.keys import PathLike, client_keys
from foreword.protocol.lines import LONGEST_LINE, Masks, pieces
from foreword.protocol.masking import NEW_LINE, OpenLine, mask_piece, mask_tokens
from foreword.protocol.steps import Steps, awaited, wait_for

if TYPE_CHECKING:
    from foreword.protocol.remote_stream import AsyncRemoteStream, RemoteStream

WINDOW = 4
"""Pieces of one feed that may await their acknowledgement."""
_TOKENS_PER_PIECE = 60
"""Tokens per request: this many fit even if each is as long as allowed."""
_IDS_PER_PIECE = 4096

Text = Any
"""A string, a list of tokens, or token ids as a list, an array or bytes."""
Tags = Sequence[str] | None


@dataclass
class _Producer:
    name: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    seq: int = 0


def join_scores(parts: Iterable[Reply]) -> Reply:
    """Join the `scores` of consecutive replies into one."""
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


def _checked(text: Any, tags: Tags) -> Any:
    """Return text, a list of tokens, or an array of ids."""
    if type(text) is str and text.isascii() and tags is None:
        return text  # Commands that send such text need no numpy.
    from foreword.protocol.token_ids import as_input

    if is_list := isinstance(text, list | tuple) and all(type(each) is str for each in text):
        given = {
            "tokens": list(text),
            "tags": list(tags) if isinstance(tags, list | tuple) else None,
        }
        api.check({"v": api.VERSION, "op": "feed"} | given)
    if tags is not None and not (is_list and isinstance(tags, list | tuple)):
        raise InputError("tags are a list, and go with a list of tokens")
    own, tokens = as_input(text)
    return own if isinstance(text, str) else tokens


class _Operations:
    def __init__(
        self,
        endpoint: str | None = None,
        *,
        timeout: float | None = 10.0,
        key: PathLike | None = None,
        server_key: PathLike | None = None,
        masks: Sequence[str] = (),
    ) -> None:
        self._masks = Masks([masks] if isinstance(masks, str) else masks or ())
        self._connection = Connection(endpoint, timeout, client_keys(key, server_key))
        self._finish = weakref.finalize(self, self._connection.close)
        # A producer serves one call at a time, so one thread's failure leaves no gap for another.
        self._idle_producers: deque[_Producer] = deque()
        self._lines: dict[str, OpenLine] = {}
        """By stream, its unfinished line, if there are masks."""

    def close(self) -> None:
        """Send any text that the masks hold back. Calls still waiting fail with `Unreachable`."""
        try:
            for stream in list(self._lines):
                wait_for(self._flush_held(stream))
        finally:
            self._lines.clear()
            self._finish()

    def _inputs(
        self, text: Text, tags: Tags, line: OpenLine, last: bool
    ) -> tuple[list[dict[str, Any]], OpenLine]:
        """Return the fields of a request for each piece, and what the masks hold after them."""
        requests: list[dict[str, Any]] = []
        if not isinstance(text, str | list | tuple):
            starts = range(0, len(text) or 1, _IDS_PER_PIECE)
            return [{"ids": text[at : at + _IDS_PER_PIECE].tobytes()} for at in starts], line
        if not isinstance(text, str):
            for start in range(0, len(text) or 1, _TOKENS_PER_PIECE):
                at = slice(start, start + _TOKENS_PER_PIECE)
                ends = last and at.stop >= len(text)
                tokens, (part, masked, line) = mask_tokens(self._masks, line, text[at], last=ends)
                if tokens or not text:
                    requests.append({"tokens": tokens, "tags": tags[at] if tags else None})
                else:
                    requests.append({"text": part, "masked": masked or None})
            return requests, line
        parts = [*pieces(text)] or [""]
        for i, part in enumerate(parts, 1):
            part, masked, line = mask_piece(self._masks, line, part, last=last and i == len(parts))
            requests.append({"text": part, "masked": masked or None})
        return requests, line

    def _flush_held(self, stream: str) -> Steps[Reply]:
        """Feed what the masks hold back of a stream, as if its line ended here."""
        line = self._lines.get(stream, NEW_LINE)
        if line.withholds:
            yield from self._write("feed", self._inputs("", None, line, True)[0], stream=stream)
        self._lines.pop(stream, None)
        return {}

    def _close_stream(self, stream: str, whole: bool | None = None) -> Steps[Reply]:
        yield from self._flush_held(stream)
        return (yield from self._write("close", [{"whole": whole}], stream=stream))

    def _check_ids(self, inputs: list[dict[str, Any]], ids: Text) -> Steps[Reply]:
        """Have the server refuse an id outside its alphabet before any piece is read."""
        if len(inputs) > 1 and "ids" in inputs[0]:
            yield self._connection.send("predict", ids=[int(ids.max())], k=1)
        return {}

    def _call(self, op: str, **fields: Any) -> Steps[Reply]:
        return (yield self._connection.send(op, **fields))

    def _write(self, op: str, requests: list[dict[str, Any]], **common: Any) -> Steps[Reply]:
        try:
            producer = self._idle_producers.pop()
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
            self._idle_producers.clear()  # The server forgot them, or has another state now.
            return (yield from self._write(op, requests, **common))
        self._idle_producers.append(producer)
        result = {key: value for key, value in replies[-1].items() if key != "duplicate"}
        if common.get("scores"):
            parts = [reply["scores"] for reply in replies]
            result["scores"] = None if None in parts else join_scores(parts)
        return result

    def _feed(
        self, text: Text, tags: Tags, stream: str, scores: bool, whole: bool = False
    ) -> Steps[Reply]:
        text = _checked(text, tags)
        api.check({"v": api.VERSION, "op": "close", "stream": stream})
        inputs, line = self._inputs(text, tags, self._lines.get(stream, NEW_LINE), False)
        inputs[-1]["whole"] = whole or None
        yield from self._check_ids(inputs, text)
        reply = yield from self._write("feed", inputs, stream=stream, scores=scores)
        if line == NEW_LINE:
            self._lines.pop(stream, None)
        else:
            self._lines[stream] = line
        return reply

    def _score(
        self,
        text: Text,
        tags: Tags,
        stream: str,
        more: bool,
        cursor: int | None,
        whole: bool = False,
    ) -> Steps[Reply]:
        text = _checked(text, tags)
        inputs, parts = self._inputs(text, tags, NEW_LINE, True)[0], []
        inputs[-1]["whole"] = whole or None
        yield from self._check_ids(inputs, text)
        for i, fields in enumerate(inputs, 1):
            fields |= {"more": more or i < len(inputs), "cursor": cursor}
            reply = yield self._connection.send("score", stream=stream, **fields)
            parts.append(reply["scores"])
            cursor = reply["cursor"]
        return {"scores": join_scores(parts), "cursor": cursor}

    def _predict(self, text: Text, tags: Tags, stream: str, k: int) -> Steps[Reply]:
        if not isinstance(text := _checked(text, tags), str | list | tuple):
            return self._call("predict", ids=text[-_IDS_PER_PIECE:].tobytes(), stream=stream, k=k)
        if isinstance(text, str):
            return self._call(
                "predict", text=self._masks.hide(text[-LONGEST_LINE:]), stream=stream, k=k
            )
        tokens, piece = mask_tokens(self._masks, NEW_LINE, text, last=True)
        given = {"tokens": tokens, "tags": tags} if tokens else {"text": piece.text}
        return self._call("predict", **given, stream=stream, k=k)

    def _for_stream(self, op: str, **fields: Any) -> Steps[Reply]:
        if op == "close" and not fields["cursor"]:
            return self._close_stream(fields["stream"], whole=True)
        if op in ("feed", "score"):
            read: Callable[..., Steps[Reply]] = self._feed if op == "feed" else self._score
            return read(tags=None, **fields)
        return self._call(op, **fields)


def _or_new(name: str | None) -> str:
    return secrets.token_urlsafe(12) if name is None else name


class Client(_Operations):
    """A blocking client, safe to share between threads. docs/api.md describes each call."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def feed(
        self, text: Text, *, stream: str = DEFAULT_STREAM, scores: bool = False, tags: Tags = None
    ) -> Reply:
        """Learn text or a list of tokens, exactly once. Returns when it is on the server's disk."""
        return wait_for(self._feed(text, tags, stream, scores))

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
        return wait_for(self._score(text, tags, stream, more, cursor))

    def predict(
        self, text: Text = "", *, stream: str = DEFAULT_STREAM, k: int = 10, tags: Tags = None
    ) -> Reply:
        """Return the `k` likeliest tokens after `text`, a line's start, or else after `stream`."""
        return wait_for(self._predict(text, tags, stream, k))

    def stream(self, name: str | None = None) -> "RemoteStream":
        """Return the stream of this name, or else a new one, with the methods of a `Stream`."""
        from foreword.protocol.remote_stream import RemoteStream

        return RemoteStream(self._for_stream, _or_new(name))

    def stats(self) -> Reply:
        return wait_for(self._call("stats"))

    def close_stream(self, stream: str) -> Reply:
        """End a stream's last line and forget its context. What was learnt from it stays."""
        return wait_for(self._close_stream(stream))

    def snapshot(self) -> Reply:
        return wait_for(self._call("snapshot"))


class AsyncClient(_Operations):
    """`Client` for asyncio. Any number of tasks, loops and threads may share one."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def feed(
        self, text: Text, *, stream: str = DEFAULT_STREAM, scores: bool = False, tags: Tags = None
    ) -> Reply:
        return await awaited(self._feed(text, tags, stream, scores))

    async def score(
        self,
        text: Text,
        *,
        stream: str = DEFAULT_STREAM,
        more: bool = False,
        cursor: int | None = None,
        tags: Tags = None,
    ) -> Reply:
        return await awaited(self._score(text, tags, stream, more, cursor))

    async def predict(
        self, text: Text = "", *, stream: str = DEFAULT_STREAM, k: int = 10, tags: Tags = None
    ) -> Reply:
        return await awaited(self._predict(text, tags, stream, k))

    def stream(self, name: str | None = None) -> "AsyncRemoteStream":
        from foreword.protocol.remote_stream import AsyncRemoteStream

        return AsyncRemoteStream(self._for_stream, _or_new(name))

    async def stats(self) -> Reply:
        return await awaited(self._call("stats"))

    async def close_stream(self, stream: str) -> Reply:
        return await awaited(self._close_stream(stream))

    async def snapshot(self) -> Reply:
        return await awaited(self._call("snapshot"))
