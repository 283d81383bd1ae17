"""A server's end of its link to the router, which stands in for a front of its own."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgpack
import zmq
from msgspec.msgpack import encode
from msgspec.structs import replace

from foreword.engine.cluster import messages
from foreword.engine.cluster.messages import Answer, Ask, News, Notice, Plan, Published, ToRouter
from foreword.engine.logwatch.counters import Counters
from foreword.engine.server.backlog import Backlog
from foreword.engine.server.front import TICK
from foreword.engine.server.profile_access import Grants
from foreword.engine.server.request_socket import Ticket
from foreword.protocol.api import Reply
from foreword.protocol.errors import Refused
from foreword.protocol.keys import Keys
from foreword.protocol.lines import Masked
from foreword.protocol.sockets import Link


@dataclass
class _Relayed:
    """A `Publisher` whose socket is the router's."""

    name: str
    tell: Callable[[ToRouter], None]
    topics: frozenset[bytes] = frozenset()

    def send(self, topic: bytes, body: bytes) -> None:
        self.tell(Published(self.name, topic, body))


class _Notices(logging.Handler):
    """Keeps what any thread logs, for the one that owns the link."""

    def __init__(self) -> None:
        super().__init__()
        self.kept = deque[Notice]()

    def emit(self, record: logging.LogRecord) -> None:
        self.kept.append(Notice(record.levelno, record.getMessage()))


class Uplink:
    """A `Port` for one server of a cluster. The first also watches for alerts."""

    def __init__(self, plan: Plan, server: int) -> None:
        keys = Keys(*zmq.curve_keypair(), plan.router_key) if plan.router_key else None
        self._link = Link(zmq.DEALER, plan.router, keys)
        self.signals, self.backlog, self.counters = 0, Backlog(), Counters()
        self.events = _Relayed("events", self.tell)
        self.alerts = _Relayed("alerts", self.tell) if plan.alerts and server == 1 else None
        self.grants: Grants = {}
        self.running: list[int] = []
        """At a stop, the servers that are stopping too."""
        self.heard: Callable[[int], int] = lambda _: 0
        """Returns how many of a server's records this one has."""
        self._server, self._held = server, list[Ask]()
        self._notices, log = _Notices(), logging.getLogger("foreword")
        log.handlers, log.propagate = [self._notices], False
        log.setLevel(logging.INFO)

    def tell(self, message: ToRouter) -> None:
        while self._notices.kept:
            self._link.send(encode(self._notices.kept.popleft()))
        self._link.send(encode(message))

    def wait(self, others: Sequence[Any], seconds: float, room: int) -> list[Ticket]:
        """Wait for the router or the `others`. The router sends no more than there is room for."""
        if self._notices.kept:
            self.tell(self._notices.kept.pop())
        wanted = [(each, zmq.POLLIN) for each in (self._link.socket, *others)]
        zmq.zmq_poll(wanted, math.ceil(1000 * min(seconds, TICK)))
        asked, self._held, tickets = self._held, [], []
        for frame, *_ in self._link.wait(0):
            match message := messages.for_server.decode(frame):
                case Ask():
                    asked.append(message)
                case News():
                    self.grants = message.grants
                    for publisher in filter(None, (self.events, self.alerts)):
                        publisher.topics = message.topics[publisher.name]
                case _:
                    self.signals, self.running = message.signals, message.running
        if self._link.ended:  # Answers may be lost. If the router is still there, Ray starts anew.
            os._exit(1)
        for ask in asked:
            if any(self.heard(server) < count for server, count in ask.heard.items()):
                self._held.append(ask)
                continue
            call = replace(ask.call, text=Masked(ask.call.text)) if ask.masked else ask.call
            tickets.append(
                Ticket(call, ask.peer, ask.size, partial(self._answer, ask.tag), ask.key)
            )
        return tickets

    def _answer(self, tag: int, result: Reply | Refused) -> None:
        serial = self.heard(self._server)
        if isinstance(result, Refused):
            self.tell(Answer(tag, b"", (result.code, result.message), serial))
        else:
            self.tell(Answer(tag, msgpack.packb(result), None, serial))

    def stats(self) -> Reply:
        return {"counters": vars(self.counters) | {"alerts": [*self.counters.alerts.items()]}}
