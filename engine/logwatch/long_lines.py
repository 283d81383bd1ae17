"""Shortens a line that is too long to judge whole, keeping what it says."""

import re
from typing import TypeVar

from foreword.engine.logwatch import syntax

Line = TypeVar("Line", str, bytearray)

LONGEST_LINE = 1 << 14
"""The most characters of one line that are judged."""
KEPT_ENDS = 1 << 20
"""Characters or bytes kept at each end of a very long line that is still being read."""
_VALUE_ENDS = 200

_QUOTED = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_RUN = re.compile(rf'(?<![^\s"])[^\s"]{{{2 * _VALUE_ENDS + 2},}}+')


def bounded(unfinished: Line) -> Line:
    """Return a line that is still growing, without its middle once it is very long."""
    if len(unfinished) <= 4 * KEPT_ENDS:
        return unfinished
    return unfinished[:KEPT_ENDS] + unfinished[-KEPT_ENDS:]


def shortened(line: str) -> str:
    """Cut out the middle of long values, then a JSON line's lesser fields or another's middle."""
    if len(line) > LONGEST_LINE:
        for long_value in _QUOTED, _RUN:
            line = long_value.sub(lambda each: _ends(each[0], _VALUE_ENDS), line)
    if len(line) > LONGEST_LINE and syntax.is_json(line):
        fields = sorted(syntax.JSON_FIELD.finditer(line), key=lambda each: not _tells(each[1]))
        kept, room = list[str](), LONGEST_LINE - 2
        for each in fields:
            if (room := room - len(text := _ends(each[0], 4 * _VALUE_ENDS)) - 2) < 0:
                break
            kept.append(text)
        return "{" + ", ".join(kept) + "}"
    return _ends(line, LONGEST_LINE // 2)


def _tells(key: str) -> bool:
    """Return whether a JSON key is that of a message, an error or a level."""
    return any(
        each(key) for each in (*syntax.MESSAGE_KEYS, syntax.is_error_key, syntax.is_level_key)
    )


def _ends(text: str, size: int) -> str:
    if len(text) <= 2 * size + 1:
        return text
    # No escape is cut in two, which would change where a string ends.
    start = len(text[: len(text) - size].rstrip("\\"))
    return text[:size].rstrip("\\") + "…" + text[max(start, len(text) - 2 * size) :]
