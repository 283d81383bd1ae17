"""The text socket: frames from any number of senders to whole lines."""

import logging
from collections import deque
from dataclasses import dataclass, field

import zmq

from foreword.engine.server.gate import Gate
from foreword.protocol.lines import PIECE, pieces
from foreword.protocol.sockets import Monitor

MAX_FRAME = 16 << 20
MAX_HELD = 16 << 20
"""Bytes in the senders' unfinished lines. Past that, the longest is ended."""
MAX_BACKLOG = 4 << 20
"""Characters that may wait their turn. Then the socket is not read, which slows the senders."""
_BOM = b"\xef\xbb\xbf"

log = logging.getLogger("foreword")


@dataclass
class _Sender:
    descriptor: int
    held: bytearray = field(default_factory=bytearray)
    last_frame: int = 0


class Inlet:
    def __init__(self, gate: Gate, endpoint: str, by_message: bool) -> None:
        self._gate, self._by_message = gate, by_message
        self.socket = gate.listen("text", zmq.PULL, endpoint, rcvhwm=16)
        self.monitor = Monitor(self.socket, zmq.EVENT_DISCONNECTED)
        self._senders: dict[int, _Sender] = {}
        """Those in the middle of a line, by serial number."""
        self._hung_up: dict[int, int] = {}
        """For a descriptor, the last serial number given out before it was last closed."""
        self._frames = self._held = 0

    def note_departures(self) -> None:
        """Call it before a connection is let in, since that may be reusing a descriptor."""
        for _, descriptor in self.monitor.events():
            self._hung_up[descriptor] = self._gate.admitted

    def read(self, backlog: "Backlog", room: int = MAX_BACKLOG) -> int:
        """Add the lines that have come, up to a point. Returns the number of frames read."""
        self.note_departures()
        before, dry = self._frames, False
        while backlog.size < room and self._frames < before + 500:
            try:
                frame = self.socket.recv(zmq.DONTWAIT, copy=False)
            except zmq.Again:
                dry = True
                break
            self._frames += 1
            self._take(frame, backlog)
        # ZeroMQ serves connections in turn, so one that has long been passed over has no more.
        overdue = self._frames - 10_000
        for serial, sender in list(self._senders.items()):
            gone = serial <= self._hung_up.get(sender.descriptor, 0)
            if gone and (dry or sender.last_frame < overdue):
                self._end_line(serial, backlog)
        return self._frames - before

    def finish(self, backlog: "Backlog") -> None:
        for serial in list(self._senders):
            self._end_line(serial, backlog)
        self.monitor.close()
        self.socket.close()

    def _take(self, frame: zmq.Frame, backlog: "Backlog") -> None:
        if len(frame) > MAX_FRAME:
            return backlog.complain("too_large", f"dropped a frame of over {MAX_FRAME:,} bytes")
        data = frame.bytes
        if self._by_message:
            return backlog.add(data if data.endswith(b"\n") else data + b"\n")
        serial, cut = int(frame.get("User-Id")), data.rfind(b"\n") + 1
        if cut:
            sender = self._senders.pop(serial, None)
            self._held -= len(sender.held) if sender else 0
            backlog.add((bytes(sender.held) if sender else b"") + data[:cut])
        if cut < len(data):
            sender = self._senders.setdefault(serial, _Sender(int(frame.get(zmq.SRCFD))))
            sender.held += data[cut:]
            sender.last_frame = self._frames
            self._held += len(data) - cut
        while self._held > MAX_HELD:
            backlog.complain("long_line", f"ended a line that had passed {MAX_HELD:,} bytes")
            self._end_line(max(self._senders, key=lambda n: len(self._senders[n].held)), backlog)

    def _end_line(self, serial: int, backlog: "Backlog") -> None:
        held = self._senders.pop(serial).held
        self._held -= len(held)
        backlog.add(bytes(held) + b"\n")


class Backlog:
    """Whole lines from the text socket that are not in the log yet."""

    def __init__(self) -> None:
        self.texts: deque[str] = deque()
        self.size = 0
        self.problems = dict.fromkeys(["not_utf8", "too_large", "long_line"], 0)

    def add(self, lines: bytes) -> None:
        """As a file is read: without the BOM that may start it, and with LF for CRLF."""
        lines = lines.removeprefix(_BOM).replace(b"\r\n", b"\n")
        text = lines.decode(errors="replace")
        if "\ufffd" in text and text.encode() != lines:
            self.complain("not_utf8", "read bytes that are not UTF-8 as U+FFFD")
        for piece in pieces(text, longest=len(text)):
            if self.texts and len(self.texts[-1]) + len(piece) <= PIECE:
                self.texts[-1] += piece
            else:
                self.texts.append(piece)
        self.size += len(text)

    def restore(self, texts: list[str]) -> None:
        """The spool counts its pieces, so they stay as they are."""
        self.texts += texts
        self.size += sum(map(len, texts))

    def pop(self) -> None:
        self.size -= len(self.texts.popleft())

    def complain(self, kind: str, problem: str) -> None:
        """The sender cannot be told. The operator is, less and less often."""
        self.problems[kind] += 1
        if self.problems[kind].bit_count() == 1:
            log.warning(f"text socket: {problem} ({self.problems[kind]:,} so far)")
