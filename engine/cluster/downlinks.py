"""The router's ends of its links. What a server leaves unanswered goes to its successor."""

import itertools
import logging
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import msgpack
import zmq
from msgspec.msgpack import encode

from foreword.engine.cluster import messages
from foreword.engine.cluster.messages import (
    Answer,
    Ask,
    Joined,
    News,
    Notice,
    Published,
    Ready,
    Stop,
    ToRouter,
)
from foreword.engine.server.front import Front
from foreword.engine.server.request_socket import MAX_QUEUED, Ticket
from foreword.protocol.errors import Refused
from foreword.protocol.lines import Masked
from foreword.protocol.sockets import open_socket, received, send_now

STALLED = 5.0
"""Seconds without an answer after which other servers' requests no longer wait for its room."""

log = logging.getLogger("foreword")


@dataclass
class Downlink:
    """What the router knows of one server."""

    number: int
    state: str = "starting"
    """Then `ready`, and `down` or `stopped`."""
    identity: bytes = b""
    joined: Joined | None = None
    restarts: int = 0
    serial: int = 0
    """How many records it had accepted at its last answer."""
    pending: dict[int, tuple[bytes, Ticket]] = field(default_factory=dict)
    queued: int = 0
    heard: float = 0.0

    @property
    def stalled(self) -> bool:
        return self.state != "ready" or time.monotonic() - self.heard > STALLED


class Downlinks:
    """Listens for the servers: at a private path, or with encryption on the address `host`."""

    def __init__(self, servers: int, front: Front, host: str | None, stack: ExitStack) -> None:
        self.servers = [Downlink(number) for number in range(1, servers + 1)]
        self._front, self._tags = front, itertools.count(1)
        self._by_identity: dict[bytes, Downlink] = {}
        self.on_ready: Callable[[Downlink, Ready], None] = lambda *_: None
        self.socket = stack.enter_context(open_socket(zmq.ROUTER))
        self.socket.sndhwm, self.key = 0, None
        if host:
            self.key, self.socket.curve_secretkey = zmq.curve_keypair()
            self.socket.curve_server, self.socket.ipv6 = True, ":" in host
            self.socket.bind(f"tcp://[{host}]:*" if ":" in host else f"tcp://{host}:*")
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="foreword-"))
            self.socket.bind(f"ipc://{folder}/router")
        self.endpoint = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._news = self._latest_news()
        self._stop: Stop | None = None

    @property
    def room(self) -> int:
        """Bytes of requests that may be taken before a server that is at work has too many."""
        queues = (each.queued for each in self.servers if not each.stalled)
        return MAX_QUEUED - max(queues, default=0)

    def ask(self, number: int, ticket: Ticket, heard: Mapping[int, int] | None = None) -> int:
        """Have a server answer a ticket, now or once it is back. Return a tag for `withdraw`."""
        server, tag = self.servers[number - 1], next(self._tags)
        if server.queued > MAX_QUEUED and server.stalled:
            ticket.answer(Refused("unavailable", f"server {number} is away: try again"))
            return tag
        call, masked = ticket.call, isinstance(ticket.call.text, Masked)
        ask = Ask(tag, call, ticket.peer, ticket.size, ticket.key, masked, {**(heard or {})})
        if not server.pending:
            server.heard = time.monotonic()
        server.pending[tag] = (frame := encode(ask, enc_hook=str)), ticket
        server.queued += ticket.size
        if server.state == "ready":
            self._send(server, frame)
        return tag

    def withdraw(self, server: Downlink, tag: int) -> Ticket | None:
        """Stop waiting for an answer, and return its ticket if that had none yet."""
        if tag not in server.pending:
            return None
        ticket = server.pending.pop(tag)[1]
        server.queued -= ticket.size
        return ticket

    def stop(self, signals: int) -> None:
        """Tell every server to stop, as if it had had so many signals."""
        self._tell_all(encode(self._news))  # This finds out which have gone.
        self._stop = Stop(signals, [each.number for each in self.servers if each.state == "ready"])
        self._tell_all(encode(self._stop))

    @property
    def stopped(self) -> bool:
        self._tell_all(encode(self._news))
        return not any(each.identity for each in self.servers)

    def attend(self) -> None:
        """Pass on what has changed at the front, and what the servers have sent."""
        if (news := self._latest_news()) != self._news:
            self._news = news
            self._tell_all(encode(news))
        for identity, frame in received(self.socket):
            message = messages.for_router.decode(frame)
            if isinstance(message, Joined):
                self._admit(identity, message)
            elif server := self._by_identity.get(identity):
                server.heard = time.monotonic()
                self._take(server, message)

    def _latest_news(self) -> News:
        front = self._front
        alerts = front.alerts.topics if front.alerts else frozenset()
        return News({"events": front.events.topics, "alerts": alerts}, front.access_control.grants)

    def _admit(self, identity: bytes, joined: Joined) -> None:
        server = self.servers[joined.server - 1]
        if server.joined:
            server.restarts += 1
            log.warning(
                f"server {server.number} was lost; Ray has started another on {joined.node}"
            )
        self._by_identity = {k: each for k, each in self._by_identity.items() if each is not server}
        self._by_identity[identity] = server
        server.state, server.identity, server.joined = "starting", identity, joined
        for message in filter(None, (self._news, self._stop)):
            self._send(server, encode(message))

    def _take(self, server: Downlink, message: ToRouter) -> None:
        match message:
            case Answer(tag, reply, refusal, serial):
                server.serial = serial
                if ticket := self.withdraw(server, tag):
                    ticket.answer(Refused(*refusal) if refusal else msgpack.unpackb(reply))
            case Published(name, topic, body):
                getattr(self._front, name).send(topic, body)
            case Notice(level, text):
                log.log(level, f"server {server.number}: {text}")
            case Ready():
                server.state = "ready"
                self.on_ready(server, message)
                for frame, _ in server.pending.values():
                    self._send(server, frame)
            case _:
                server.state, server.identity = "stopped", b""

    def _tell_all(self, frame: bytes) -> None:
        for server in self.servers:
            self._send(server, frame)

    def _send(self, server: Downlink, frame: bytes) -> None:
        try:
            if server.identity:
                send_now(self.socket, [server.identity, frame])
        except zmq.ZMQError:
            server.state, server.identity = "down", b""
