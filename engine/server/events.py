"""The events socket: each learnt token's surprise, for whoever is listening."""

import math

import msgpack
import zmq

from foreword.engine.learner import Passage
from foreword.engine.server.gate import Gate
from foreword.protocol import api
from foreword.protocol.sockets import received


class Events:
    def __init__(self, gate: Gate, endpoint: str) -> None:
        self.socket = gate.listen(
            "events", zmq.XPUB, endpoint, sndhwm=10_000, maxmsgsize=4096, linger=1000
        )
        self._subscriptions = 0

    @property
    def wanted(self) -> bool:
        return self._subscriptions > 0

    def attend(self) -> None:
        """XPUB reports a topic's first subscriber and its last."""
        for frame, *_ in received(self.socket):
            change = {b"\1": 1, b"\0": -1}.get(frame[:1], 0)
            self._subscriptions = max(self._subscriptions + change, 0)

    def publish(self, passage: Passage, shown: list[str]) -> None:
        name = passage.stream.name
        event = {
            "v": api.VERSION,
            "stream": name,
            "position": passage.position,
            "tokens": shown,
            "bits": (passage.scored.mixture / -math.log(2)).tolist(),
            "separator": passage.stream.tokeniser.separator,
            "line_ends": [i for i, word in enumerate(passage.tokens.words) if word == "\n"],
        }
        self.socket.send_multipart([name.encode() + b"\0", msgpack.packb(event)], zmq.DONTWAIT)
