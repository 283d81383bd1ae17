"""ZeroMQ sockets, set up so that they neither drop a message silently nor hang on closing."""

import itertools
import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from foreword.protocol.errors import InputError, Unreachable
from foreword.protocol.keys import Keys

Socket = zmq.Socket[bytes]
Context = zmq.Context[Socket]

MAX_FRAME_BYTES = 1 << 30
"""The frame size at which ZeroMQ silently hangs up. Our limits are lower, and give an error."""

_LARGE = 1 << 20
"""The size in bytes from which a frame is sent without being copied."""

_MAX_SOCKETS = 1 << 16
"""The most sockets in a process. A client takes three, and ZeroMQ's default is only 1,023."""

_ENDPOINT = re.compile(r"tcp://(?P<host>.+):(?P<port>\*|[0-9]{1,5})|ipc://(?P<path>.+)")
_NOW, _MORE_NOW = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_monitors = itertools.count()


def split_endpoint(endpoint: str) -> dict[str, str]:
    """Parse an endpoint into `host` and `port`, or `path`. The other keys are empty."""
    match = _ENDPOINT.fullmatch(endpoint) if isinstance(endpoint, str) else None
    if not match or not endpoint.isprintable() or int((match["port"] or "").strip("*") or 0) >> 16:
        raise InputError(f"{endpoint}: an endpoint is tcp://HOST:PORT or ipc://PATH")
    if len((match["path"] or "").encode()) > zmq.IPC_PATH_MAX_LEN:
        raise InputError(f"{endpoint}: an ipc path holds at most {zmq.IPC_PATH_MAX_LEN} bytes")
    return match.groupdict("")


@cache
def _shared_context(_process: int) -> Context:
    """Return this process's ZeroMQ context. Each has its own, as none survives a fork."""
    context = Context()
    context.max_sockets = min(context.get(zmq.SOCKET_LIMIT), _MAX_SOCKETS)
    return context


def open_socket(kind: int, context: Context | None = None) -> Socket:
    socket: Socket = (context or _shared_context(os.getpid())).socket(kind)
    socket.linger = 0
    socket.maxmsgsize = MAX_FRAME_BYTES
    # A peer whose machine has vanished is noticed within half a minute.
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 10
    socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 5, 4
    if kind == zmq.ROUTER:
        socket.router_mandatory = 1
    return socket


def send_now(socket: Socket, frames: list[bytes]) -> None:
    """Send a message or raise `zmq.Again`. Faster than `send_multipart`, whose flags are slow."""
    for frame in frames[:-1]:
        socket.send(frame, _MORE_NOW)
    socket.send(frames[-1], _NOW)


def received(socket: Socket, most: int = 1000) -> Iterator[list[bytes]]:
    """Yield the waiting messages, up to `most`, so that a flood cannot keep the caller here."""
    for _ in range(most):
        try:
            yield socket.recv_multipart(zmq.DONTWAIT)
        except zmq.Again:
            return


def received_views(socket: Socket, most: int = 1000) -> Iterator[list[memoryview]]:
    """Yield the waiting messages, up to `most`, without copying their frames."""
    for _ in range(most):
        try:
            yield [each.buffer for each in socket.recv_multipart(_NOW, copy=False)]
        except zmq.Again:
            return


class Monitor:
    """Reports a socket's connections and disconnections. Close it before the socket."""

    def __init__(self, watched: Socket, events: int) -> None:
        self._watched, address = watched, f"inproc://foreword.monitor.{next(_monitors)}"
        watched.monitor(address, events)
        self.socket = open_socket(zmq.PAIR, watched.context)
        self.socket.rcvhwm = 0  # Or ZeroMQ's own thread would wait for this one.
        self.socket.connect(address)

    def events(self) -> Iterator[tuple[int, int]]:
        """Yield each event so far with its value: for a disconnection, the file descriptor."""
        while self.socket.poll(0):
            message = recv_monitor_message(self.socket)
            yield message["event"], int(message["value"])

    def close(self) -> None:
        self._watched.monitor(None, 0)
        self.socket.close()


class Link:
    """A socket that keeps trying to connect, and is used until that one connection ends.

    ZeroMQ's own reconnection would carry on after a silent hole in the messages.
    """

    def __init__(self, kind: int, endpoint: str, keys: Keys | None, identity: bytes = b"") -> None:
        host = split_endpoint(endpoint)["host"]
        self.greeted = self.ended = False
        self._endpoint = endpoint
        self.socket = open_socket(kind)
        self.socket.sndhwm, self.socket.ipv6 = 0, host.startswith("[")
        if identity:
            self.socket.routing_id = identity
        if keys:
            self.socket.curve_publickey, self.socket.curve_secretkey = keys.public, keys.secret
            self.socket.curve_serverkey = keys.server
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        self._monitor = Monitor(self.socket, events | zmq.EVENT_DISCONNECTED)
        self._poller = zmq.Poller()
        for each in self.socket, self._monitor.socket:
            self._poller.register(each, zmq.POLLIN)
        try:
            self.socket.connect(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"{endpoint}: cannot be connected to: {error.strerror}") from None

    def wake_on(self, descriptor: int) -> None:
        self._poller.register(descriptor, zmq.POLLIN)

    def wait(self, seconds: float) -> list[list[bytes]]:
        """Wait for messages and return them. Any event ends the wait early, perhaps with none."""
        ready = dict(self._poller.poll(int(1000 * seconds)))
        if self._monitor.socket in ready:
            for event, _ in self._monitor.events():
                if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                    raise Unreachable(f"{self._endpoint}: this key is not on the allow-list")
                self.greeted |= event == zmq.EVENT_HANDSHAKE_SUCCEEDED
                self.ended |= event == zmq.EVENT_DISCONNECTED
        return list(received(self.socket)) if self.socket in ready else []

    def send(self, frame: bytes) -> None:
        try:
            self.socket.send(frame, _NOW, copy=len(frame) < _LARGE)
        except zmq.Again:  # After a failed handshake there is no queue.
            self.ended = True

    def close(self) -> None:
        self._monitor.close()
        self.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
