"""The events socket: each learnt token's surprise, for whoever is listening."""

import math
from collections.abc import Iterator

import msgpack

from foreword.engine.core.text_stream import Passage
from foreword.engine.server.publisher import Publisher
from foreword.protocol import api

EVENT_BYTES = 8192
"""ZeroMQ bounds a subscriber's queue in messages, so this is what bounds it in bytes."""
_TOKEN_BYTES = 12
"""Bytes allowed for a token's surprise and framing."""
_LONGEST = api.MAX_TOKEN
"""Characters in a token. Only masked text can be longer, and is cut short."""


class Events:
    """Publishes each learnt passage to the subscribers of the events socket."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher

    @property
    def wanted(self) -> bool:
        return bool(self._publisher.topics)

    def publish(self, passage: Passage, shown: list[str]) -> None:
        """Send the passage as one or more events, each of bounded size."""
        name, words = passage.stream.name, passage.tokens.words
        bits = (passage.scored.mixture / -math.log(2)).tolist()
        shown = [
            each if len(str(each)) <= _LONGEST else each[: _LONGEST - 1] + "…" for each in shown
        ]
        for part in _parts(shown):
            event = {
                "v": api.VERSION,
                "stream": name,
                "position": passage.position + part.start,
                "tokens": shown[part],
                "bits": bits[part],
                "separator": passage.stream.tokeniser.separator,
                "line_ends": [i for i, word in enumerate(words[part]) if str(word) == "\n"],
            }
            self._publisher.send(name.encode() + b"\0", msgpack.packb(event))


def _parts(tokens: list[str]) -> Iterator[slice]:
    """Cut tokens into runs of up to `EVENT_BYTES`, or else of one token."""
    start = size = 0
    for i, token in enumerate(tokens):
        cost = len(str(token).encode()) + _TOKEN_BYTES
        if size and size + cost > EVENT_BYTES:
            yield slice(start, i)
            start, size = i, 0
        size += cost
    yield slice(start, len(tokens))
