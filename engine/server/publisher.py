"""A socket that publishes maps under streams' names, and knows what its subscribers want."""

from contextlib import suppress
from typing import Protocol

import zmq

from foreword.engine.server.access import AccessControl
from foreword.protocol.sockets import received, send_now


class Publisher(Protocol):
    topics: frozenset[bytes]
    """The beginnings of the topics that someone has subscribed to."""

    def send(self, topic: bytes, body: bytes) -> None:
        """Publish a message. A subscriber that is far behind misses it."""


class PublishingSocket:
    """A `Publisher` that listens on one of the server's endpoints."""

    def __init__(self, access_control: AccessControl, name: str, endpoint: str) -> None:
        self.socket = access_control.listen(
            name, zmq.XPUB, endpoint, sndhwm=10_000, maxmsgsize=4096, linger=1000
        )
        self.topics = frozenset[bytes]()

    def attend(self) -> None:
        """Track subscriptions. XPUB reports a topic's first subscriber, and the end of its last."""
        topics = set(self.topics)
        for frame, *_ in received(self.socket):
            if frame[:1] == b"\1":
                topics.add(frame[1:])
            elif frame[:1] == b"\0":
                topics.discard(frame[1:])
        self.topics = frozenset(topics)

    def send(self, topic: bytes, body: bytes) -> None:
        with suppress(zmq.Again):
            send_now(self.socket, [topic, body])
