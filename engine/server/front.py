"""All that clients can reach, of one server or a cluster, and the signals that stop it."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import zmq

from foreword.engine.config.settings import BYTES, Settings
from foreword.engine.logwatch.counters import Counters
from foreword.engine.server.access import Access, AccessControl
from foreword.engine.server.backlog import MAX_BACKLOG, Backlog
from foreword.engine.server.metrics import Metrics
from foreword.engine.server.profile_access import Grants
from foreword.engine.server.publisher import PublishingSocket
from foreword.engine.server.request_socket import MAX_QUEUED, RequestSocket, Ticket
from foreword.engine.server.text_socket import TextSocket
from foreword.protocol.api import Reply
from foreword.protocol.errors import InputError

TICK = 0.1
"""The most seconds that a loop waits for its sockets."""
_CLOSING_SECONDS, _CLOSING_SILENCE, _CLOSING_BACKLOG = 3.0, 0.25, 64 << 20


@dataclass(frozen=True)
class Sockets:
    """Where to listen, and who may connect."""

    bind: str
    events: str
    alerts: str | None
    text: str | None
    metrics: str | None
    by_message: bool
    access: Access

    def check_model(self, settings: Settings) -> None:
        if settings.vocab_size and (self.alerts or (self.text and settings.vocab_size != BYTES)):
            flag = "--alerts" if self.alerts else "--text"
            raise InputError(f"{flag} is for text, and this model reads token ids")


class Front:
    """Owns the public sockets, and turns what arrives on them into tickets and a backlog."""

    def __init__(self, sockets: Sockets, stack: ExitStack) -> None:
        _allow_many_connections()
        self.signals = 0
        """How many times it has been asked to stop."""
        self._began, self._stack = time.monotonic(), stack
        self._catch_signals()
        self.access_control = control = AccessControl(sockets.access, stack)
        self.endpoints = control.endpoints
        self._requests = RequestSocket(control, sockets.bind)
        self.backlog, self.counters = Backlog(), Counters()
        self.events = PublishingSocket(control, "events", sockets.events)
        self.alerts = (
            PublishingSocket(control, "alerts", sockets.alerts) if sockets.alerts else None
        )
        self._text = None
        if sockets.text:
            self._text = TextSocket(control, sockets.text, sockets.by_message, self.backlog)
        self.metrics = None
        if sockets.metrics is not None:
            metrics = Metrics(sockets.metrics, self.counters if self.alerts else None)
            self.metrics = stack.enter_context(closing(metrics))
            self.endpoints["metrics"] = metrics.endpoint
        self._early: list[Ticket] = []

    def _catch_signals(self) -> None:
        def signalled(*_: object) -> None:
            self.signals += 1

        for number in signal.SIGINT, signal.SIGTERM:
            self._stack.callback(signal.signal, number, signal.signal(number, signalled))

    @property
    def grants(self) -> Grants:
        return self.access_control.grants

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Answer pings from a thread, so that clients wait through a slow start."""
        over = threading.Event()

        def answer() -> None:
            while not over.wait(0.02):
                self._admit()
                if sum(ticket.size for ticket in self._early) < MAX_QUEUED:
                    self._early += self._requests.tickets()

        (thread := threading.Thread(target=answer)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()
        self.access_control.text_welcome = True
        self._admit()

    def _admit(self) -> None:
        self.access_control.attend(self._text.note_departures if self._text else lambda: None)

    def wait(self, others: Sequence[Any], seconds: float, room: int) -> list[Ticket]:
        """Wait for its own sockets or the `others`. Return up to about `room` bytes of calls."""
        requests, text = self._requests, self._text
        publishers = [each for each in (self.events, self.alerts) if each]
        wanted = [self.access_control.socket, *(each.socket for each in publishers), *others]
        if room > 0:
            wanted.append(requests.socket)
        if text:
            wanted.append(text.monitor.socket)
            if self.backlog.size < MAX_BACKLOG:
                wanted.append(text.socket)
        tickets, self._early = self._early, []
        seconds = 0 if tickets else min(seconds, TICK / 20 if requests.unread else TICK)
        ready = dict(zmq.zmq_poll([(s, zmq.POLLIN) for s in wanted], math.ceil(1000 * seconds)))
        if self.access_control.socket in ready:
            self._admit()
        for publisher in publishers:
            if publisher.socket in ready:
                publisher.attend()
        if text:
            text.read()
        for ticket in requests.tickets() if requests.socket in ready else ():
            tickets.append(ticket)
            if (room := room - ticket.size) <= 0:
                break
        requests.retry()
        return [*map(self.metrics.timed, tickets)] if self.metrics else tickets

    def close_text_socket(self) -> None:
        """Read the text still in transit, which will not be sent again, and close the socket."""
        text, self._text = self._text, None
        deadline = time.monotonic() + _CLOSING_SECONDS
        if text:
            heard = time.monotonic()
            while time.monotonic() < min(deadline, heard + _CLOSING_SILENCE):
                self.access_control.attend(text.note_departures)
                if text.read(_CLOSING_BACKLOG):
                    heard = time.monotonic()
                else:
                    time.sleep(0.002)
            text.finish()

    def stats(self) -> Reply:
        """Return its own part of the reply to `stats`."""
        return {
            "uptime": time.monotonic() - self._began,
            "endpoints": self.endpoints,
            "text_errors": self.backlog.problems,
            "dropped_replies": self._requests.dropped,
        }


def _allow_many_connections() -> None:
    """Raise the limit on open files, as 1,024 clients would use up the usual one."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
