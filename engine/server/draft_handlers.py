"""Answers `draft` requests in a thread, apart from the server's own model. A key is a tenant."""

import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from foreword.engine.config.settings import Settings
from foreword.engine.drafting.request import checked_ids
from foreword.engine.drafting.tenants import LocalRequest, Tenants
from foreword.engine.server.background import Background
from foreword.engine.server.request_socket import Ticket
from foreword.protocol.api import Call, Reply
from foreword.protocol.errors import InputError, Refused, StorageError
from foreword.protocol.token_ids import WIRE

IDLE = 60.0
"""Seconds after which a silent request is ended. Its client can start it again."""
MOST_BYTES = 256 << 20
"""What the open requests may hold, past which the one that has been silent longest is ended."""


@dataclass
class _Open:
    request: LocalRequest
    position: int = 0
    nbytes: int = 0
    used: float = 0.0


class DraftHandlers:
    def __init__(self, settings: Settings, state: Path) -> None:
        self._size, self._warm = settings.vocab_size or 0, False
        self._tenants = Tenants(self._size, settings.memory, state) if self._size else None
        self._background = Background(1, "foreword drafts")
        self.bell, self.attend = self._background.bell, self._background.attend
        self._open, self._held = dict[tuple[str, str], _Open](), 0
        self.queued = 0
        """The size of the requests that have not been answered."""

    def add(self, ticket: Ticket) -> None:
        if not self._tenants:
            return ticket.answer(Refused("bad_request", "drafts need a server with --vocab-size"))
        self.queued += ticket.size
        tenant = tenant_of(ticket)
        self._background.start(partial(self._done, ticket), self._draft, tenant, ticket.call)

    def _done(self, ticket: Ticket, future: Future[Reply]) -> None:
        self.queued -= ticket.size
        try:
            ticket.answer(future.result())
        except Refused as error:
            ticket.answer(error)
        except StorageError as error:
            ticket.answer(Refused("storage", str(error)))
        except InputError as error:
            ticket.answer(Refused("bad_request", str(error)))

    def _draft(self, tenant: str, call: Call) -> Reply:
        assert self._tenants
        if not self._warm:
            self._tenants.warm_up()
            self._warm = True
        self._end_oldest()
        given = np.frombuffer(call.ids, WIRE) if isinstance(call.ids, bytes) else call.ids
        ids, key = checked_ids(given, self._size), (tenant, call.stream)
        if key not in self._open and call.prompt is not None:
            prompt = checked_ids(np.frombuffer(call.prompt, WIRE), self._size)
            self._open[key] = _Open(self._tenants.begin(tenant, prompt))
        found = self._open.get(key)
        if not found or found.position not in (call.position, call.position + len(ids)):
            raise Refused("expired", "this request is not open there: send its prompt again")
        if found.position == call.position:  # Or it has been sent twice.
            found.request.extend(ids)
            found.position += len(ids)
        if not call.more:
            self._end(key)
            return {"ids": [], "chances": []}
        guessed, chances = found.request.guess(call.k, call.least)
        self._open[key], self._held = self._open.pop(key), self._held - found.nbytes
        found.nbytes, found.used = found.request.nbytes, time.monotonic()
        self._held += found.nbytes
        return {"ids": guessed.tolist(), "chances": chances.tolist()}

    def _end_oldest(self) -> None:
        while key := next(iter(self._open), None):
            if self._held <= MOST_BYTES and self._open[key].used > time.monotonic() - IDLE:
                return
            with suppress(StorageError):  # It is another tenant's trouble.
                self._end(key)

    def _end(self, key: tuple[str, str]) -> None:
        self._held -= (ended := self._open.pop(key)).nbytes
        ended.request.close()

    def close(self) -> None:
        self._background.close()
        if self._tenants:
            self._tenants.close()


def tenant_of(ticket: Ticket) -> str:
    """Return the name of a request's tenant, which no other key can give."""
    return f"{ticket.key}\0{ticket.call.tenant}" if ticket.key else ticket.call.tenant
