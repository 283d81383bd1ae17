"""The records that a server has accepted, kept until every other server has them on disk."""

import math
import threading
from collections import deque
from collections.abc import Iterable
from itertools import islice

import msgpack

MAX_OUTBOX = 256 << 20
"""Bytes that may wait for another server, after which this one takes no more text."""
_BATCH = 1 << 20
_PATIENCE = 5.0
"""Seconds for which a fetch waits for a record."""


class Outbox:
    """The server's loop adds to it, and the other servers `fetch` from it in threads of Ray's."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._records = deque[tuple[int, bytes]]()
        """Each one's place in the log, and its packed form."""
        self._count: int | None = None
        """The last one's serial, or None until the server has recovered."""
        self._safe: dict[int, int] = {}
        """The serial up to which each of the others has them on disk."""
        self._closed, self.size = False, 0

    def open(self, others: Iterable[int], records: list[tuple[int, bytes]], count: int) -> None:
        """Start with the server's latest records, of which the last has the serial `count`."""
        with self._changed:
            self._safe, self._count = dict.fromkeys(others, 0), count - len(records)
            for each in records:
                self.add(*each)
            self._changed.notify_all()

    def add(self, place: int, packed: bytes) -> None:
        """Offer the next record. It must be on disk, or a crash could put another in its place."""
        with self._changed:
            assert self._count is not None
            self._count += 1
            if self._safe:
                self._records.append((place, packed))
                self.size += len(packed)
                self._changed.notify_all()

    def close(self) -> None:
        """Say that no more will be added."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    @property
    def needed_from(self) -> float:
        """The place in the log from which a restart would have to fill it again."""
        with self._changed:
            return self._records[0][0] if self._records else math.inf

    def fetch(self, server: int, have: int, safe: int) -> bytes:
        """Return, packed, some records after serial `have`, whether there are more, and if none
        will follow. In place of the records is None if they are not to be had.
        """
        with self._changed:
            if not self._changed.wait_for(lambda: self._count is not None, _PATIENCE):
                return msgpack.packb(([], False, False))
            self._safe[server], kept = max(safe, self._safe[server]), self._records
            while kept and self._before() < min(self._safe.values()):
                self.size -= len(kept.popleft()[1])
            self._changed.wait_for(lambda: self._count != have or self._closed, _PATIENCE)
            # A server that has been replaced may still have a fetch waiting here.
            if not 0 <= (start := have - self._before()) <= len(kept):
                return msgpack.packb((None, False, False))
            batch, size = [], 0
            for _, packed in islice(kept, start, None):
                batch.append(packed)
                if (size := size + len(packed)) > _BATCH:
                    break
            more = start + len(batch) < len(kept)
            return msgpack.packb((batch, more, self._closed and not more))

    def _before(self) -> int:
        """Return how many records came before those that are kept."""
        return (self._count or 0) - len(self._records)
