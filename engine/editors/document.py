"""An editor's open document, addressed as the Language Server Protocol does.

pygls has such a class, but it also ends lines at form feeds and U+2028, which the protocol does
not, and it splits the whole text again at each keystroke.
"""

import copy
import re

from lsprotocol import types

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
"""For each position encoding, Python's name for it and the bytes in one of its units."""
_LINE_END = re.compile(r"\r\n|\r|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _split(text: str) -> list[str]:
    """Split text into lines. Half a surrogate pair becomes U+FFFD, which takes as many units."""
    return _LINE_END.split(_SURROGATE.sub("\ufffd", text))


class Document:
    """A text as lines. Columns count code points, and LSP positions count the encoding's units."""

    def __init__(self, text: str, encoding: str) -> None:
        self.lines = _split(text)
        self._codec, self._unit_size = _CODECS[encoding]

    def copy(self) -> "Document":
        """Return the document as it is now, untouched by later changes."""
        twin = copy.copy(self)
        twin.lines = self.lines.copy()
        return twin

    def text(self) -> str:
        return "\n".join(self.lines)

    def text_before(self, row: int, column: int) -> str:
        return "\n".join([*self.lines[:row], self.lines[row][:column]])

    def locate(self, position: types.Position) -> tuple[int, int]:
        """Return a position's row and column, clamped to the end of its line and of the text."""
        if position.line >= len(self.lines):
            return len(self.lines) - 1, len(self.lines[-1])
        encoded = self.lines[position.line].encode(self._codec)
        before = encoded[: position.character * self._unit_size]
        return position.line, len(before.decode(self._codec, "ignore"))

    def position(self, row: int, column: int) -> types.Position:
        before = self.lines[row][:column].encode(self._codec)
        return types.Position(row, len(before) // self._unit_size)

    def apply(self, change: types.TextDocumentContentChangeEvent) -> None:
        lines = _split(change.text)
        if not isinstance(change, types.TextDocumentContentChangePartial):
            self.lines = lines
            return
        first, start = self.locate(change.range.start)
        last, end = self.locate(change.range.end)
        lines[0] = self.lines[first][:start] + lines[0]
        lines[-1] += self.lines[last][end:]
        self.lines[first : last + 1] = lines
