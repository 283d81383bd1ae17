"""Whole lines from the text socket that are not in the log yet."""

import logging
from collections import deque

from foreword.protocol.lines import PIECE, Masked, Masks, pieces

MAX_BACKLOG = 4 << 20
"""Characters that may wait their turn. Then the socket is not read, which slows the senders."""

log = logging.getLogger("foreword")


class Backlog:
    """A queue of text waiting to be logged, with counts of the bad input that was seen."""

    def __init__(self) -> None:
        self.texts: deque[str] = deque()
        self.size = 0
        self.problems = dict.fromkeys(["not_utf8", "too_large", "long_line"], 0)

    def add(self, lines: bytes) -> None:
        """Decode and queue whole lines, turning CRLF into LF as when a file is read."""
        lines = lines.replace(b"\r\n", b"\n")
        text = lines.decode(errors="replace")
        if "\ufffd" in text and text.encode() != lines:
            self.complain("not_utf8", "read bytes that are not UTF-8 as U+FFFD")
        for piece in pieces(text, longest=len(text)):
            last = self.texts[-1] if self.texts else None
            if last and not isinstance(last, Masked) and len(last) + len(piece) <= PIECE:
                self.texts[-1] += piece
            else:
                self.texts.append(piece)
        self.size += len(text)

    def restore(self, texts: list[str]) -> None:
        """Queue texts from the spool file without merging them: the spool counts pieces."""
        self.texts += texts
        self.size += sum(map(len, texts))

    def masked(self, masks: Masks) -> list[str]:
        """Return the queued texts with the masks applied, so that they may be stored."""
        return [each if isinstance(each, Masked) else masks.hide(each) for each in self.texts]

    def pop(self) -> None:
        self.size -= len(self.texts.popleft())

    def complain(self, kind: str, problem: str) -> None:
        """Count bad input and log it less and less often. Its sender cannot be told."""
        self.problems[kind] += 1
        if self.problems[kind].bit_count() == 1:
            log.warning(f"text socket: {problem} ({self.problems[kind]:,} so far)")
