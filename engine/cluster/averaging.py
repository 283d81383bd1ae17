"""Sends a server's weights to the averager now and then, and logs the shift that comes back."""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from foreword.engine.core import sharing
from foreword.engine.core.text_stream import Job
from foreword.engine.server.background import Background
from foreword.engine.server.service import Service
from foreword.engine.storage.log import Record
from foreword.protocol import trees
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.trees import Tree

PERIOD = 8000
"""Between a server's exchanges, the cluster learns so many tokens for each of its servers, and a
second passes."""
_SHORTEST, _YOUTH = 1000, 1_500_000
"""A new model changes fast, so both are less in proportion until it has learnt `_YOUTH` tokens."""

Exchange = Callable[[str, str, float, bytes], bytes]
"""Calls `Averager.exchange` for this server, and waits for it."""


class Averaging:
    """A source of jobs. The server goes on learning while its weights are away."""

    def __init__(
        self,
        service: Service,
        server: int,
        servers: int,
        exchange: Exchange,
        background: Background,
    ) -> None:
        self._service, self._exchange, self._background = service, exchange, background
        self._totals, self._server, self._servers = service.learner.totals, server, servers
        self._marks = self._counts()
        self._due = self._totals.tokens + self._period() * server  # So that the servers take turns.
        self._not_before, self._last, self._away = 0.0, "", False
        self._is_urgent, self._tokens_at_start = True, self._totals.tokens
        self._shift: tuple[str, bytes] | None = None
        self.bytes = 0
        """How much has been sent and received."""

    def _counts(self) -> tuple[int, int]:
        return self._totals.of_server(self._server)[1], self._totals.tokens

    def _period(self) -> int:
        return max(PERIOD * min(self._totals.tokens, _YOUTH) // _YOUTH, _SHORTEST)

    def job(self) -> Job | None:
        if self._shift:
            return self._apply(*self._shift)
        due = self._totals.tokens >= self._due and time.monotonic() >= self._not_before
        return self._share() if (due or self._is_urgent) and not self._away else None

    def hurry(self) -> None:
        """Ask for one more exchange at once, if anything has been learnt since the start."""
        self._is_urgent |= self._totals.tokens > self._tokens_at_start

    def is_settled(self) -> bool:
        return not (self._is_urgent or self._away)

    def _share(self) -> Job:
        own, every = np.subtract(marks := self._counts(), self._marks).tolist()
        self._marks, self._away, self._is_urgent = marks, True, False
        turn = self._period() * self._servers
        self._due += turn * max(1 + (marks[1] - self._due) // turn, 0)
        share = min(max(own, 0) / max(every, 1), 1)
        sharing.share(
            self._service.learner.engine,
            lambda weights: self._background.start(self._back, self._send, weights, share),
        )
        yield

    def _send(self, weights: Tree, share: float) -> tuple[str, bytes]:
        for net in weights.values():
            for kind in "rows", "layers":
                net[kind] = {name: each.astype(np.float16) for name, each in net[kind].items()}
        name, packed = secrets.token_hex(8), b"".join(trees.pack(weights))
        shift = self._exchange(self._last, name, share, packed)
        self.bytes += len(packed) + len(shift)
        return name, shift

    def _back(self, future: Future[tuple[str, bytes]]) -> None:
        self._shift = future.result()

    def _apply(self, name: str, shift: bytes) -> Job:
        record = shift and self._service.handlers.append(Record(DEFAULT_STREAM, shift=shift))
        self._last, self._shift, self._away = name, None, False
        if record:
            self._not_before = time.monotonic() + self._period() / PERIOD
            yield from self._service.learner.take(record)
