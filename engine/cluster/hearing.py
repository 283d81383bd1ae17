"""Fetches the other servers' text, and has it logged and counted here."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

import msgpack

from foreword.engine.core.text_stream import Job
from foreword.engine.server.background import Background
from foreword.engine.server.service import Service
from foreword.engine.storage.log import Record
from foreword.protocol.errors import StorageError

INTERVAL = 0.5
"""Seconds between fetches from one server. Each costs a millisecond, however little it brings."""

Fetch = Callable[[int, int, int], bytes]
"""Calls `Outbox.fetch` on the server of this number, with `have` and `safe`, and waits for it."""


@dataclass
class _Other:
    number: int
    safe: int
    """How many of its records are on this server's disk."""
    waiting: deque[bytes] = field(default_factory=deque)
    due: float = 0.0
    fetching: bool = False
    ended: bool = False


class Hearing:
    """Keeps a fetch under way for each of the other servers."""

    def __init__(
        self, service: Service, others: Iterable[int], fetch: Fetch, background: Background
    ) -> None:
        self._service, self._fetch, self._background = service, fetch, background
        self._others = [_Other(each, self.count(each)) for each in others]
        self.bytes = 0
        """How much has been fetched."""

    def count(self, server: int) -> int:
        """Return how many of a server's records have been taken."""
        return self._service.learner.totals.of_server(server)[0]

    def has_all_of(self, servers: list[int]) -> bool:
        """Say whether these servers have stopped, and all of their records have been taken."""
        return all(o.ended and not o.waiting for o in self._others if o.number in servers)

    def attend(self) -> None:
        """Start the fetches that are due."""
        now = time.monotonic()
        for other in self._others:
            if now >= other.due and not (other.fetching or other.waiting or other.ended):
                other.fetching = True
                asked = other.number, self.count(other.number), other.safe
                self._background.start(partial(self._fetched, other), self._fetch, *asked)

    def _fetched(self, other: _Other, future: Future[bytes]) -> None:
        self.bytes += len(packed := future.result())
        records, more, other.ended = msgpack.unpackb(packed)
        if records is None:
            raise StorageError(
                f"its log does not fit server {other.number}'s: were they restored from different "
                "times? Starting once with --servers 1 keeps the first server's model"
            )
        other.waiting += records
        other.fetching = False
        other.due = time.monotonic() + INTERVAL * bool(records and not more)

    def job(self) -> Job | None:
        """Return a job that takes all that has been fetched, if anything has."""
        return self._take() if any(other.waiting for other in self._others) else None

    def _take(self) -> Job:
        service = self._service
        for other in self._others:
            while other.waiting:
                record = Record(**msgpack.unpackb(other.waiting[0]), overheard=True)
                yield from service.learner.take(service.handlers.append(record))
                other.waiting.popleft()
                yield
            count = self.count(other.number)
            service.persistence.when_durable(partial(setattr, other, "safe", count))
