"""A client's connection: one thread that sends requests, resends them and hands out the replies."""

import itertools
import logging
import math
import os
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from operator import index
from typing import Any

import msgpack
import zmq

from foreword.protocol import api
from foreword.protocol.api import Reply
from foreword.protocol.default_endpoint import default_endpoint
from foreword.protocol.errors import ForewordError, InputError, ProtocolError, Refused, Unreachable
from foreword.protocol.keys import Keys
from foreword.protocol.sockets import Link, split_endpoint

_PING = msgpack.packb({"v": api.VERSION, "op": "ping"})
_PAUSE = 0.1  # Seconds between one connection's end and the next attempt.
_MISSED = 10.0
"""Seconds of silence after which a connection without a timeout says that it is waiting."""

log = logging.getLogger("foreword")


class Connection:
    """Sends requests in order, and resends them after a reconnection until they are answered.

    They fail once the server has been silent for `timeout` seconds, unless that is None. A server
    that is only busy still answers pings, so it slows its clients without failing them.
    """

    def __init__(
        self, endpoint: str | None, timeout: float | None, keys: Keys | None = None
    ) -> None:
        split_endpoint(endpoint := default_endpoint() if endpoint is None else endpoint)
        if not (timeout is None or (isinstance(timeout, int | float) and 0 < timeout < math.inf)):
            raise InputError(f"the timeout must be a positive number of seconds, not {timeout!r}")
        self._endpoint, self._timeout, self._keys = endpoint, timeout or math.inf, keys
        self._missed_since = 0.0
        self._pending: dict[int, tuple[bytes, Future[Reply]]] = {}
        self._ids = itertools.count(1)
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._closed, self._last_heard, self._hint = False, 0.0, ""
        self._rung = False
        """Whether the thread will look at `_pending` again without being woken."""
        self._bell, self._bell_writer = socket.socketpair()
        self._bell_writer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="foreword client", daemon=True)
        self._thread.start()

    def send(self, op: str, **fields: Any) -> Future[Reply]:
        if os.getpid() != self._pid:
            raise Unreachable("a client does not survive a fork: make a new one in this process")
        future: Future[Reply] = Future()
        future.set_running_or_notify_cancel()  # What has been sent cannot be called back.
        with self._lock:
            if self._closed:
                raise Unreachable("the client is closed")
            tag = next(self._ids)
            request = {"v": api.VERSION, "id": tag, "op": op} | fields
            try:
                frame = msgpack.packb(request, default=index)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"the request cannot be encoded: {error}") from None
            # The server could not say which request it meant by these errors.
            api.check(api.read_frame([frame]))
            if not self._pending:
                self._last_heard = time.monotonic()
            self._pending[tag] = frame, future
            if not self._rung:
                self._wake_thread()
        return future

    def close(self) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                self._closed = True
                self._wake_thread()

    def _wake_thread(self) -> None:
        self._rung = True
        with suppress(OSError):
            self._bell_writer.send(b"!")

    def _run(self) -> None:
        with self._bell, self._bell_writer:
            while not self._closed:
                if not self._pending:
                    self._bell.recv(4096)
                    continue
                try:
                    with Link(zmq.DEALER, self._endpoint, self._keys) as link:
                        self._exchange(link)
                    time.sleep(_PAUSE)
                except Exception as error:
                    self._fail(error)
            with self._lock:
                self._fail(Unreachable("the client was closed"))

    def _exchange(self, link: Link) -> None:
        link.wake_on(self._bell.fileno())
        sent, pinged, interval = 0, 0.0, min(1, self._timeout / 4)
        self._bell.setblocking(False)
        try:
            while not (link.ended or self._closed):
                with suppress(BlockingIOError):
                    self._bell.recv(4096)
                with self._lock:
                    self._rung = False
                    new = list(itertools.takewhile(sent.__lt__, reversed(self._pending)))
                    frames = [self._pending[tag][0] for tag in reversed(new)]
                    sent = max(new, default=sent)
                    waiting, heard = bool(self._pending), self._last_heard
                now = time.monotonic()
                if waiting and now - heard > self._timeout:
                    raise Unreachable(self._timeout_message())
                missed = waiting and now - heard > _MISSED and self._timeout == math.inf
                if missed and self._missed_since != heard:
                    self._missed_since = heard
                    log.warning(f"{self._endpoint}: no answer; waiting for the server to come back")
                if waiting and now - max(heard, pinged) > interval:
                    frames.append(_PING)
                    pinged = now
                for frame in frames:
                    link.send(frame)
                for message in link.wait(0 if self._closed else interval / 2 if waiting else 60):
                    self._deliver(message[-1])
        finally:
            self._bell.setblocking(True)
        keys = "do the keys match?" if self._keys else "does it need keys?"
        hint = f"it hangs up at once: is it a --bind socket, and {keys}"
        self._hint = "" if link.greeted else hint

    def _timeout_message(self) -> str:
        cause = self._hint or "is 'foreword serve' running there?"
        return f"{self._endpoint}: no answer for {self._timeout:g} seconds; {cause}"

    def _deliver(self, frame: bytes) -> None:
        try:
            reply = msgpack.unpackb(frame)
            tag, ok, _ = reply.pop("id"), reply.pop("ok"), reply.pop("v")
            error = None if ok else Refused(reply["error"], reply["message"])
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ProtocolError(f"{self._endpoint}: this is not a server's --bind socket") from None
        with self._lock:
            self._last_heard = time.monotonic()
            # A server that is stopping has taken nothing, and the next one gets the request.
            if tag not in self._pending or (error and error.code == "stopping"):
                return
            future = self._pending.pop(tag)[1]
        future.set_exception(error) if error else future.set_result(reply)

    def _fail(self, error: Exception) -> None:
        with self._lock:
            pending, self._pending, self._rung = self._pending, {}, False
        for _, future in pending.values():
            # Each waiting thread gets an exception of its own to put a traceback on.
            own_error = type(error)(*error.args) if isinstance(error, ForewordError) else error
            future.set_exception(own_error)
