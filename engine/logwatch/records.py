"""Groups a log's lines into records: one line each, with any stack trace that belongs to it."""

import re

import msgspec

from foreword.engine.logwatch.long_lines import LONGEST_LINE, shortened
from foreword.engine.logwatch.syntax import HOLE, SEVERE

MOST_LINES = 1100
"""Lines of a stack trace in one record. The rest of the trace becomes another record."""
LONGEST_RECORD = 1 << 17  # Characters of a stack trace in one record.

_COLOUR = re.compile(r"\x1b\[[0-9;:]{0,40}[mK]")
_NULS, _LEADING_NULS = re.compile(r"\x00+"), re.compile(r"^\x00+", re.MULTILINE)
_PREFIX = (
    r"(?:(?:[A-Z][a-z]{2} [ \d]\d [\d:.]{8,}+|\d{4}-\d\d-\d\dT\S++) "
    r"(?P<from>(?!Caused by:)\S++ \S++(?<=:)) "
    r"|\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]{5}) (?:std(?:out|err) [FP] )?)?+"
)
"""What the journal or a container's runtime puts before every line, even within a trace."""
_FRAME = r"\s++(?:at |File \"|from \S+:\d|\d+: \S+::|\.\.\. \d+ )|#\d+ |Caused by:|goroutine \d+ \["
_OPENING = r"Traceback \(most|[\w.$]*+(?<=Error|ption)(?::|$)|[Ss]tack (?:back)?trace:"
_starts_trace = re.compile(rf"{_PREFIX}(?:(?P<opening>{_OPENING})|{_FRAME})").match
_parts = re.compile(rf"{_PREFIX}(?P<rest>.*)", re.DOTALL).match
_is_frame = re.compile(_FRAME).match
is_severe = re.compile(rf"(?i)\b(?:{SEVERE})\b|exception|fail").search
_CHAINED = "During handling of the above", "The above exception was"
_is_go_call = re.compile(r"created by \S|[\w./-]+\.[\w.()*\[\]]+\(.*\)$|panic\(.*\)$").match
_DOCKER = '{"log":'


class _Wrapped(msgspec.Struct):
    log: str
    stream: str
    time: str


_decode_wrapped = msgspec.json.Decoder(_Wrapped).decode


def lines_of(text: str) -> list[str]:
    """Split text, less its last line end, into lines with no colour codes and of bounded length."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "\r" in text:
        text = text.replace("\r\n", "\n").removesuffix("\r")
    if HOLE in text:  # A truncation or a crash leaves a run of NULs before the next line's text.
        text = _NULS.sub("\ufffd", _LEADING_NULS.sub("", text))
    lines = text.split("\n")
    if _DOCKER in text:
        lines = [_unwrapped(each) if each.startswith(_DOCKER) else each for each in lines]
    if len(text) > LONGEST_LINE < max(map(len, lines)):
        lines = [*map(shortened, lines)]
    return lines


def _unwrapped(line: str) -> str:
    """Return a line of Docker's JSON log as `docker logs --timestamps` would show it."""
    try:
        wrapped = _decode_wrapped(line)
    except msgspec.DecodeError:
        return line
    inner = lines_of(wrapped.log.removesuffix("\n").replace("\n", " "))[0]
    return f"{wrapped.time} {inner}"


class Records:
    """Holds the last record back, since the next line may belong to it."""

    def __init__(self) -> None:
        self._head: str | None = None
        self._trace: list[str] = []
        self._size, self._last = 0, ""
        """The trace's length in characters, and its last non-blank line without `_PREFIX`."""

    def feed(self, lines: list[str]) -> list[str]:
        """Return the records that are now complete. Their lines are joined by line ends."""
        records, head, trace = list[str](), self._head, self._trace
        if not trace and len(lines) > 1 and all(lines) and not any(map(_starts_trace, lines)):
            self._head = lines[-1]
            return lines[:-1] if head is None else [head, *lines[:-1]]
        for line in lines:
            if head is not None:
                if (trace or _starts_trace(line) or not line) and self._joins(head, line):
                    continue
                records.append(self._close(head) if trace else head)
            head = line
        self._head = head
        return records

    def flush(self) -> list[str]:
        head, self._head = self._head, None
        return [] if head is None else [self._close(head)]

    def _close(self, head: str) -> str:
        record = "\n".join([head, *self._trace])
        self._trace.clear()
        self._size = 0
        return record

    def _joins(self, head: str, line: str) -> bool:
        """Add a line to the trace if it belongs there, and say whether it does."""
        first, this = _parts(head), _parts(line)
        assert first
        assert this
        if not self._trace:
            self._last = first["rest"]
        full = len(self._trace) >= MOST_LINES or self._size >= LONGEST_RECORD
        if full or this["from"] not in (None, first["from"]):
            return False
        if not self._continues(first["rest"], this["rest"]):
            return False
        self._trace.append(line)
        self._size += len(line)
        self._last = this["rest"] if this["rest"].strip() else self._last
        return True

    def _continues(self, head: str, rest: str) -> bool:
        is_go = head.startswith(("panic:", "fatal error:"))
        if _is_frame(rest):
            return True
        if not self._trace:
            # An uncaught exception has nothing to do with the last thing that was logged.
            return bool(is_severe(head)) if rest else is_go
        if is_go:
            return not rest or rest[0].isspace() or bool(_is_go_call(rest))
        if not rest.strip() or rest[0].isspace() or rest.startswith(_CHAINED):
            return True
        if rest.startswith("Traceback (most"):
            return self._last.startswith(_CHAINED)
        # Python names the exception last, after a frame's source line.
        is_python = any("Traceback (most" in each for each in (head, self._trace[0]))
        return is_python and self._last[:1].isspace() and bool(re.match(r"[\w.]+(?:: |$)", rest))
