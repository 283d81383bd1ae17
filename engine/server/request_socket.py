"""The request socket: checked calls in, replies out, without ever waiting for a client."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import zmq

from foreword.engine.server.access import AccessControl
from foreword.protocol import api
from foreword.protocol.api import TYPING, Call, Reply
from foreword.protocol.errors import Refused
from foreword.protocol.sockets import send_now

MAX_QUEUED = 32 << 20
"""Bytes of calls that may wait their turn. Then the socket is not read, which slows the clients."""
MAX_UNREAD = 64 << 20
"""Bytes of replies kept for clients that are not reading. Past it, the largest queue is dropped."""
OVERHEAD = 1000
"""What any call counts for, in bytes."""
_LARGE, _MAX_SENT = 1 << 16, 8 << 20
"""ZeroMQ's own queue is bounded in messages. Of large replies, it gets so many bytes per client."""
_MAX_FRAME = 64 << 20
"""A frame this large is not even received, so it gets no error."""
_NEEDS_KEY = (
    "over TCP, {} need a key: connect through an ipc:// socket, "
    "or give the server --key and --allow (see 'foreword keygen')"
)


@dataclass(frozen=True)
class Ticket:
    """A checked request, with its sender and the callback that answers it."""

    call: Call
    peer: bytes
    size: int
    """The bytes that it counts towards `MAX_QUEUED` while it waits."""
    answer: Callable[[Reply | Refused], None]
    key: str | None = None
    """The client's public key, if the server has keys."""


class RequestSocket:
    """Receives requests and sends replies, queueing those that a client is slow to read."""

    def __init__(self, access_control: AccessControl, endpoint: str) -> None:
        options = {"rcvhwm": 16, "sndhwm": 64, "router_handover": 1, "maxmsgsize": _MAX_FRAME}
        self.socket = access_control.listen("bind", zmq.ROUTER, endpoint, linger=1000, **options)
        self.unread: dict[bytes, deque[list[bytes]]] = {}
        self._unread_bytes: dict[bytes, int] = {}
        self._sent: dict[bytes, list[tuple[zmq.MessageTracker, int]]] = {}
        """By client, the large replies that ZeroMQ may still hold, and their sizes."""
        self.dropped, self._keyed = 0, access_control.keyed
        self._knows_peers = self._keyed or endpoint.startswith("ipc://")

    def tickets(self) -> Iterator[Ticket]:
        """Yield the requests that have arrived. Pings and bad requests are answered here."""
        for frames, key in islice(iter(self._receive, None), 64):
            # A REQ socket puts an empty frame, and perhaps a number, in front of the request.
            split = frames.index(b"", 1) + 1 if b"" in frames[1:3] else 1
            envelope, tag = frames[:split], None
            try:
                request = api.read_frame(frames[split:])
                tag = request.get("id")
                call = api.check(request)
                if call.op in (*TYPING, "draft") and not self._knows_peers:
                    what = "profiles" if call.op in TYPING else "drafts"
                    raise Refused("forbidden", _NEEDS_KEY.format(what))
            except Refused as error:
                self._reply(envelope, tag, error)
                continue
            answer = partial(self._reply, envelope, tag)
            if call.op == "ping":
                answer({})
            else:
                strings = len(call.tokens) + len(call.tags) + len(call.words) + len(call.masked)
                strings += 0 if isinstance(call.ids, bytes) else len(call.ids)
                size = sum(map(len, frames)) + 60 * strings + OVERHEAD
                yield Ticket(call, frames[0], size, answer, key)

    def _receive(self) -> tuple[list[bytes], str | None] | None:
        """Return the next message, if one is waiting, and its sender's key."""
        try:
            if not self._keyed:
                return self.socket.recv_multipart(zmq.DONTWAIT), None
            frames = self.socket.recv_multipart(zmq.DONTWAIT, copy=False)
        except zmq.Again:
            return None
        return [each.bytes for each in frames], str(frames[-1].get("User-Id"))

    def _reply(self, envelope: list[bytes], tag: int | str | None, result: Reply | Refused) -> None:
        frames, peer = [*envelope, api.reply_frame(tag, result)], envelope[0]
        if peer not in self.unread and self._send(frames):
            return
        self.unread.setdefault(peer, deque()).append(frames)
        self._unread_bytes[peer] = self._unread_bytes.get(peer, 0) + _cost(frames)
        if sum(self._unread_bytes.values()) > MAX_UNREAD:
            worst = max(self._unread_bytes, key=self._unread_bytes.__getitem__)
            self.dropped += len(self.unread.pop(worst))
            del self._unread_bytes[worst]

    def retry(self) -> None:
        self._sent = {
            peer: held
            for peer, replies in self._sent.items()
            if (held := [each for each in replies if not each[0].done])
        }
        for peer, queue in list(self.unread.items()):
            while queue and self._send(queue[0]):
                self._unread_bytes[peer] -= _cost(queue.popleft())
            if not queue:
                del self.unread[peer], self._unread_bytes[peer]

    def _send(self, frames: list[bytes]) -> bool:
        """Try to send a reply. Return False if the client has no room for it yet."""
        peer, size = frames[0], len(frames[-1])
        try:
            if size < _LARGE:
                send_now(self.socket, frames)
            elif sum(each[1] for each in self._sent.get(peer, ())) >= _MAX_SENT:
                return False
            else:
                tracker = self.socket.send_multipart(frames, zmq.DONTWAIT, copy=False, track=True)
                assert tracker
                self._sent.setdefault(peer, []).append((tracker, size))
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:  # A client that has left will ask again.
                raise
        return True


def _cost(frames: list[bytes]) -> int:
    return sum(map(len, frames)) + 200
