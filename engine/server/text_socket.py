"""The text socket: joins frames from any number of senders into whole lines."""

from codecs import BOM_UTF8
from dataclasses import dataclass, field

import zmq

from foreword.engine.server.access import AccessControl
from foreword.engine.server.backlog import MAX_BACKLOG, Backlog
from foreword.protocol.sockets import Monitor

MAX_FRAME = 16 << 20
MAX_HELD = 16 << 20
"""Bytes in the senders' unfinished lines. Past that, the longest is ended."""
_HARD_LIMIT = 256 << 20
"""A frame this large is not even received, so it cannot be reported."""


@dataclass
class _Sender:
    descriptor: int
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
        self.socket = access_control.listen(
            "text", zmq.PULL, endpoint, rcvhwm=16, maxmsgsize=_HARD_LIMIT
        )
        self.monitor = Monitor(self.socket, zmq.EVENT_DISCONNECTED)
        self._senders: dict[int, _Sender] = {}
        """By serial number."""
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
        """Add waiting lines until the backlog reaches `room`. Return the number of frames read."""
        self.note_departures()
        before, drained = self._frames, False
        while self._backlog.size < room and self._frames < before + 500:
            try:
                frame = self.socket.recv(zmq.DONTWAIT, copy=False)
            except zmq.Again:
                drained = True
                break
            self._frames += 1
            self._add_frame(frame)
        if self._departures:
            self._departures = not drained
            # ZeroMQ serves connections in turn, so one that has long been passed over has no more.
            overdue = self._frames - 2 * len(self._senders) - 1000
            for serial, sender in list(self._senders.items()):
                gone = serial <= self._hung_up.get(sender.descriptor, 0)
                if gone and (drained or sender.last_frame < overdue):
                    self._end_line(self._senders.pop(serial))
        return self._frames - before

    def finish(self) -> None:
        for sender in self._senders.values():
            self._end_line(sender)
        self.monitor.close()
        self.socket.close()

    def _add_frame(self, frame: zmq.Frame) -> None:
        backlog = self._backlog
        if len(frame) > MAX_FRAME:
            return backlog.complain("too_large", f"dropped a frame of over {MAX_FRAME:,} bytes")
        data = frame.bytes
        if self._by_message:
            return backlog.add(data.removeprefix(BOM_UTF8).removesuffix(b"\n") + b"\n")
        serial, cut = int(frame.get("User-Id")), data.rfind(b"\n") + 1
        if serial not in self._senders:
            self._senders[serial] = _Sender(int(frame.get(zmq.SRCFD)))
        sender = self._senders[serial]
        if cut:
            self._queue_lines(sender, data[:cut])
        sender.held += data[cut:]
        sender.last_frame = self._frames
        self._held += len(data) - cut
        while self._held > MAX_HELD:
            backlog.complain("long_line", f"ended a line that had passed {MAX_HELD:,} bytes")
            self._end_line(max(self._senders.values(), key=lambda each: len(each.held)))

    def _end_line(self, sender: _Sender) -> None:
        if sender.held:
            self._queue_lines(sender, b"\n")

    def _queue_lines(self, sender: _Sender, rest: bytes) -> None:
        self._backlog.add((bytes(sender.held) + rest).removeprefix(sender.mark))
        self._held -= len(sender.held)
        sender.held, sender.mark = bytearray(), b""
