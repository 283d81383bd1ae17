"""Takes the text socket's backlog to the servers, as one producer's feeds."""

import secrets
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from foreword.engine.core.migrations import migrate_spool
from foreword.engine.core.producers import Producers
from foreword.engine.server.backlog import MAX_BACKLOG, Backlog
from foreword.engine.server.open_streams import OpenStreams
from foreword.engine.server.request_socket import OVERHEAD, Ticket
from foreword.engine.server.serve import keep_backlog
from foreword.engine.storage.spool import read_spool, write_spool
from foreword.protocol.api import Call, Reply
from foreword.protocol.errors import Refused
from foreword.protocol.lines import Masks

_RETRY_SECONDS = 1.0


class Piped:
    """Keeps each piece until a server has it on disk. `feed` sends a ticket on its way.

    `first` is the count of piped records in the state, which a cluster never adds to.
    """

    def __init__(
        self,
        backlog: Backlog,
        feed: Callable[[Ticket], None],
        state: Path,
        first: int,
        masks: Masks,
        accepted: Producers,
    ) -> None:
        self._backlog, self._feed, self._state = backlog, feed, state
        self._first, self._masks = first, masks
        self._producer, self._seq = secrets.token_urlsafe(9), 0
        self._sent: dict[int, Ticket] = {}
        self._refused: list[int] = []
        self._size, self._retry_at = 0, 0.0
        if spool := read_spool(state):
            backlog.restore(migrate_spool(spool), first, accepted)
            self.spool()
        self._spooled = len(backlog.texts)
        """The spool is needed until the pieces up to this `seq` are on disk."""

    @property
    def idle(self) -> bool:
        return bool(self._refused) or not (self._sent or self._backlog.texts)

    def attend(self, streams: OpenStreams) -> None:
        if self._refused and time.monotonic() >= self._retry_at:
            again, self._refused = sorted(self._refused), []
            for seq in again:
                self._feed(self._sent[seq])
        while self._backlog.texts and self._size < MAX_BACKLOG and not self._refused:
            name, text = self._backlog.first(streams)
            self._backlog.pop()
            self._seq += 1
            call = Call("feed", name, text, producer=self._producer, seq=self._seq)
            ticket = Ticket(call, b"text", len(text) + OVERHEAD, partial(self._answered, self._seq))
            self._sent[self._seq], self._size = ticket, self._size + ticket.size
            self._feed(ticket)
        if 0 < self._spooled < next(iter(self._sent), self._seq + 1):
            write_spool(self._state, self._first, [], False)
            self._spooled = 0

    def _answered(self, seq: int, result: Reply | Refused) -> None:
        if isinstance(result, Refused):
            self._refused.append(seq)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            self._size -= self._sent.pop(seq).size

    def spool(self, last: bool = False) -> None:
        """Store all that is not known to be on disk. The `last` time, say how much that is."""
        left, self._spooled = Backlog(), 0
        left.texts += [(each.call.stream, each.call.text) for each in self._sent.values()]
        left.texts += self._backlog.texts
        left.size = sum(len(text) for _, text in left.texts)
        unsent = range(self._seq + 1, self._seq + 1 + len(self._backlog.texts))
        receipts = [(self._producer, seq) for seq in (*self._sent, *unsent)]
        if last:
            return keep_backlog(self._state, self._first, left, self._masks, receipts)
        texts = left.masked(self._masks)
        write_spool(self._state, self._first, texts, bool(self._masks), receipts)
