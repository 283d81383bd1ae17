"""A drafter's requests on a server. If that is away, drafts are empty, and nothing waits for it."""

import logging
import secrets
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import numpy as np

from foreword.protocol.api import MAX_LIST, Reply
from foreword.protocol.connection import Connection
from foreword.protocol.errors import ForewordError, InputError, Refused
from foreword.protocol.keys import Keys
from foreword.protocol.messages import Ids, Probs

_NO_GUESS = np.empty(0, np.int32), np.empty(0)
_SENT = 4 * MAX_LIST
"""Bytes of ids in one field. A drafter copies from no further back."""

log = logging.getLogger("foreword")


class RemoteTenants:
    def __init__(self, endpoint: str | None, timeout: float, keys: Keys | None) -> None:
        self._connection, self._timeout = Connection(endpoint, max(timeout, 10.0), keys), timeout
        self._overdue: Future[Reply] | None = None
        self._last: Future[Reply] | None = None
        self._failing = self._closed = False
        try:
            size = self.send("stats").result()["settings"]["vocab_size"]
            if not size:
                raise InputError("this server reads words: start it with --vocab-size")
            self.send("draft", stream=secrets.token_hex(12), prompt=b"").result()
        except BaseException:
            self._connection.close()
            raise
        self.vocab_size: int = size

    def begin(self, name: str, prompt: Ids) -> "RemoteRequest":
        self.check_open()
        return RemoteRequest(self, name, prompt)

    def check_open(self) -> None:
        if self._closed:
            raise InputError("this drafter is closed")

    @property
    def away(self) -> bool:
        """Whether the server is known not to answer. Meanwhile one ping at a time asks after it."""
        if (overdue := self._overdue) and overdue.done():
            self._overdue = self.send("ping") if overdue.exception() else None
        return self._closed or bool(self._overdue)

    def send(self, op: str, **fields: Any) -> Future[Reply]:
        self._last = future = self._connection.send(op, **fields)
        return future

    def wait(self, future: Future[Reply]) -> Reply | None:
        """Return a reply, or None if it is a refusal or does not come in time."""
        try:
            reply = future.result(self._timeout)
        except (ForewordError, TimeoutError) as error:
            if not isinstance(error, Refused):
                self._overdue = future
            elif error.code == "expired":
                return None
            if not self._failing:
                log.warning(f"no drafts for now: {str(error) or 'the server does not answer'}")
            self._failing = True
            return None
        self._failing = False
        return reply

    def close(self) -> None:
        if self._last and not self.away:
            self.wait(self._last)
        self._closed = True
        self._connection.close()


class RemoteRequest:
    """Sends accepted ids along with the next call for a draft, so that a step is one round trip."""

    def __init__(self, server: RemoteTenants, tenant: str, prompt: Ids) -> None:
        self._server, self._tenant = server, tenant
        self._sent, self._unsent = bytearray(prompt[-MAX_LIST:].data), bytearray()
        self._name, self._position = "", 0
        """The server's name for it, if that has it, and how many ids it has learnt by that name."""

    def _send(self, **fields: Any) -> Future[Reply]:
        if not self._name:
            self._name, self._position = secrets.token_hex(12), 0
            fields["prompt"] = bytes(self._sent)
        ids, place = bytes(self._unsent), {"stream": self._name, "position": self._position}
        self._sent += ids
        self._position += len(ids) // 4
        del self._sent[:-_SENT], self._unsent[:]
        return self._server.send("draft", tenant=self._tenant, ids=ids, **place, **fields)

    def guess(self, most: int, least: float) -> tuple[Ids, Probs]:
        self._server.check_open()
        for _ in range(1 + bool(self._name)):  # A server that has lost it gets it again.
            if not most or self._server.away:
                break
            if reply := self._server.wait(self._send(more=True, k=most, least=least)):
                return np.array(reply["ids"], np.int32), np.array(reply["chances"])
            self._name = ""
        return _NO_GUESS

    def extend(self, ids: Ids) -> None:
        self._server.check_open()
        self._unsent += ids.data
        while len(self._unsent) > _SENT:
            self._unsent, rest = self._unsent[:_SENT], self._unsent[_SENT:]
            if self._server.away:
                self._sent, self._name = self._unsent, ""
            else:
                self._send(more=True)
            self._unsent = rest

    def close(self) -> None:
        if (self._name or self._unsent) and not self._server.away:
            with suppress(ForewordError):
                self._send()
