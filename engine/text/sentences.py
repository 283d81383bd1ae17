"""Validates the text that callers give `Model`, and handles KenLM's `<s>` and `</s>` markers."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from foreword.protocol.errors import InputError

Text = str | bytes
BULK = 1 << 16
"""Characters in a block that is learnt at once."""

_SPACE = r"[ \t\r\v\f]"
_MARKER = re.compile(r"(?<![^ \t\r\v\f\n])</?s>(?![^ \t\r\v\f\n])")
_WRAPPED = re.compile(rf"{_SPACE}*(<s>(?:{_SPACE}+|$))?(.*?)((?<![^ \t\r\v\f])</s>{_SPACE}*)?")


def as_text(text: object) -> str:
    """Return a string or UTF-8 bytes as a valid string without a BOM."""
    if isinstance(text, bytes | bytearray):
        try:
            text = text.decode()
        except UnicodeError as error:
            raise InputError(f"the text's bytes are not UTF-8: {error}") from None
    if not isinstance(text, str):
        raise InputError(f"text must be a string or bytes, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeError:
        raise InputError("the text has a lone surrogate, which is no character") from None
    return text.removeprefix("\ufeff")


def unwrapped(line: str) -> tuple[str, bool, bool]:
    """Take `<s>` off a line's start and `</s>` off its end, and say which of them were there."""
    if "s>" not in line or not (found := _WRAPPED.fullmatch(line)):
        return line, False, False
    words = found[2].rstrip(" \t\r\v\f") if found[3] else found[2]
    return words, bool(found[1]), bool(found[3])


def _without_markers(line: str) -> str:
    """Strip a line's outer `<s>` and `</s>`, unless it has more inside, as HTML may."""
    words = unwrapped(line)[0]
    return line if _MARKER.search(words) else words


def _cut(text: str) -> Iterator[str]:
    """Cut a long text at line ends, so that Ctrl-C need not wait for all of it."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start + BULK) + 1 or len(text)
        yield text[start:stop]
        start = stop


def batches(sentences: Iterable[Text]) -> Iterator[bytes]:
    """Yield sentences as UTF-8, a line each, some tens of kilobytes at a time."""
    sentences, count = iter(sentences), 64
    while some := [*islice(sentences, count)]:
        try:
            data = "\n".join([*some, ""]).encode()  # type: ignore[list-item]
        except (TypeError, UnicodeError):
            data = b""
        if data.count(b"\n") != len(some):
            lines = (as_text(each).rstrip("\r\n").replace("\n", " ") for each in some)
            data = "\n".join([*lines, ""]).encode()
        yield data
        count = max(len(some) * BULK // len(data), 1)


def blocks(lines: Iterable[Text]) -> Iterator[str]:
    """Join lines into blocks. If a line is bad or unreadable, yield those before it, then raise."""
    block = ""
    try:
        for line in lines:
            text = as_text(line).replace("\r\n", "\n").removesuffix("\n")
            if "s>" in text:
                text = "\n".join(map(_without_markers, text.split("\n")))
            block += text + "\n"
            if len(block) >= BULK:
                full, block = block, ""
                yield from _cut(full)
    except Exception:
        yield block
        raise
    yield block
