"""Whole lines from the text socket that are not in the log yet."""

import logging
from collections import deque
from itertools import zip_longest

from foreword.engine.core.producers import Producers
from foreword.engine.server.open_streams import OpenStreams
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.lines import PIECE, Masked, Masks, pieces
from foreword.protocol.trees import Tree

MAX_BACKLOG = 4 << 20
"""Characters that may wait their turn. Then the socket is not read, which slows the senders."""
_PROBLEMS = "not_utf8", "too_large", "long_line", "bad_name", "too_many_streams"

log = logging.getLogger("foreword")


class Backlog:
    """A queue of text waiting to be logged, with counts of the bad input that was seen."""

    def __init__(self) -> None:
        self.texts: deque[tuple[str, str]] = deque()
        """Each piece of text, after the name of its stream."""
        self.size = 0
        self.problems = dict.fromkeys(_PROBLEMS, 0)

    def add(self, stream: str, lines: bytes) -> None:
        """Decode and queue whole lines, turning CRLF into LF as when a file is read."""
        lines = lines.replace(b"\r\n", b"\n")
        text = lines.decode(errors="replace")
        if "\ufffd" in text and text.encode() != lines:
            self.complain("not_utf8", "read bytes that are not UTF-8 as U+FFFD")
        for piece in pieces(text, longest=len(text)):
            name, last = self.texts[-1] if self.texts else ("", "")
            if name == stream and not isinstance(last, Masked) and len(last) + len(piece) <= PIECE:
                self.texts[-1] = stream, last + piece
            else:
                self.texts.append((stream, piece))
        self.size += len(text)

    def restore(self, spool: Tree, piped: int, producers: Producers) -> None:
        """Queue what is left of a spool after `piped` records. It counts pieces, so none merge."""
        texts = map(Masked if spool["masked"] else str, spool["texts"])
        rows = zip_longest(zip(spool["streams"], texts, strict=True), spool["receipts"])
        left = [piece for piece, receipt in rows if not (receipt and producers.has(*receipt))]
        self.texts += left[max(piped - spool["first"], 0) :]
        self.size = sum(len(text) for _, text in self.texts)

    def masked(self, masks: Masks) -> list[tuple[str, str]]:
        """Return the queued texts with the masks applied, so that they may be stored."""
        return [
            (n, each if isinstance(each, Masked) else masks.hide(each)) for n, each in self.texts
        ]

    def first(self, streams: OpenStreams) -> tuple[str, str]:
        """Return the next piece, after the name of a stream that has room for it."""
        name, text = self.texts[0]
        if streams.has_room_for(name):
            return name, text
        self.complain("too_many_streams", "read a new stream's text as 'default'")
        return DEFAULT_STREAM, text

    def pop(self) -> None:
        self.size -= len(self.texts.popleft()[1])

    def complain(self, kind: str, problem: str) -> None:
        """Count bad input and log it less and less often. Its sender cannot be told."""
        self.problems[kind] += 1
        if self.problems[kind].bit_count() == 1:
            log.warning(f"text socket: {problem} ({self.problems[kind]:,} so far)")
