"""The text socket: joins frames from any number of senders into whole lines."""

from codecs import BOM_UTF8
from collections import OrderedDict
from dataclasses import dataclass, field

import zmq

from foreword.engine.server.access import AccessControl
from foreword.engine.server.backlog import MAX_BACKLOG, Backlog
from foreword.protocol.api import DEFAULT_STREAM, MAX_NAME, is_name
from foreword.protocol.sockets import Monitor

SLICE = 1 << 18
"""Bytes of a frame that are taken at a time, so that a large one holds up no request."""
MAX_HELD = 16 << 20
"""Bytes in the senders' unfinished lines. Past that, the longest is ended."""
MAX_SENDERS = 100_000
"""Pairs of a connection and a stream. Past that, the line of the one idle longest is ended."""


@dataclass
class _Sender:
    """One connection's text for one stream."""

    descriptor: int
    stream: str
    held: bytearray = field(default_factory=bytearray)
    last_frame: int = 0
    mark: bytes = BOM_UTF8
    """What to drop from the start of its next line."""


class TextSocket:
    """Reads raw text into the backlog, keeping each sender's unfinished line apart."""

    def __init__(
        self, access_control: AccessControl, endpoint: str, by_message: bool, backlog: Backlog
    ) -> None:
        self._access_control, self._by_message, self._backlog = access_control, by_message, backlog
        # A frame has no limit, since its sender could not be told of one.
        self.socket = access_control.listen("text", zmq.PULL, endpoint, rcvhwm=16, maxmsgsize=-1)
        self._rest: tuple[_Sender, memoryview] | None = None
        """What is yet to be taken of the latest frame."""
        self.monitor = Monitor(self.socket, zmq.EVENT_DISCONNECTED)
        self._senders = OrderedDict[tuple[int, str], _Sender]()
        """The senders, by their connection's serial number and their stream."""
        self._named: str | None = None
        """The stream of the message that is being received, once its first frame has been."""
        self._hung_up: dict[int, int] = {}
        """For a descriptor, the last serial number given out before it was last closed."""
        self._frames = self._held = 0
        self._departures = False
        """Whether any of the senders may have gone."""

    def note_departures(self) -> None:
        """Record disconnections. Call it before admitting a peer, which may reuse a descriptor."""
        for _, descriptor in self.monitor.events():
            self._hung_up[descriptor] = self._access_control.admitted
            self._departures = True

    def read(self, room: int = MAX_BACKLOG) -> int:
        """Add waiting lines until the backlog reaches `room`. Return how many slices were taken."""
        self.note_departures()
        before, drained = self._frames, False
        while self._backlog.size < room and self._frames < before + 500:
            if not self._rest:
                try:
                    self._begin(self.socket.recv(zmq.DONTWAIT, copy=False))
                except zmq.Again:
                    drained = True
                    break
            if self._rest:
                self._take_slice()
        if self._departures:
            self._departures = not drained
            # ZeroMQ serves connections in turn, so one that has long been passed over has no more.
            overdue = self._frames - 2 * len(self._senders) - 1000
            for key, sender in list(self._senders.items()):
                gone = key[0] <= self._hung_up.get(sender.descriptor, 0)
                if gone and (drained or sender.last_frame < overdue):
                    self._end_line(self._senders.pop(key))
        return self._frames - before

    def finish(self) -> None:
        while self._rest:
            self._take_slice()
        for sender in self._senders.values():
            self._end_line(sender)
        self.monitor.close()
        self.socket.close()

    def _begin(self, frame: zmq.Frame) -> None:
        """Take a frame of text or, if it ends in NUL and more follow, the name of their stream."""
        named, stream = self._named, self._named or DEFAULT_STREAM
        self._named = stream if frame.more else None
        if not named and frame.more and bytes(frame.buffer[-1:]) == b"\0":
            self._named = bytes(frame.buffer[:-1][: 4 * MAX_NAME + 1]).decode(errors="replace")
            if not is_name(self._named):
                self._backlog.complain("bad_name", "read the text after a bad name as 'default'")
                self._named = DEFAULT_STREAM
            return
        if (key := (int(frame.get("User-Id")), stream)) not in self._senders:
            if len(self._senders) >= MAX_SENDERS:
                self._end_line(self._senders.popitem(last=False)[1])
            self._senders[key] = _Sender(int(frame.get(zmq.SRCFD)), stream)
        self._senders.move_to_end(key)
        if self._by_message:
            self._senders[key].mark = BOM_UTF8
        self._rest = self._senders[key], frame.buffer

    def _take_slice(self) -> None:
        assert self._rest
        sender, rest = self._rest
        data, self._rest = bytes(rest[:SLICE]), (sender, rest[SLICE:]) if rest[SLICE:] else None
        if self._by_message and not self._rest:
            data = data.removesuffix(b"\n") + b"\n"
        if cut := data.rfind(b"\n") + 1:
            self._queue_lines(sender, data[:cut])
        sender.held += data[cut:]
        sender.last_frame = self._frames = self._frames + 1
        self._held += len(data) - cut
        while self._held > MAX_HELD:
            self._backlog.complain("long_line", f"ended a line that had passed {MAX_HELD:,} bytes")
            self._end_line(max(self._senders.values(), key=lambda each: len(each.held)))

    def _end_line(self, sender: _Sender) -> None:
        if sender.held:
            self._queue_lines(sender, b"\n")

    def _queue_lines(self, sender: _Sender, rest: bytes) -> None:
        self._backlog.add(sender.stream, (bytes(sender.held) + rest).removeprefix(sender.mark))
        self._held -= len(sender.held)
        sender.held, sender.mark = bytearray(), b""
