"""The server's masks, applied to each stream as a whole and not request by request."""

from msgspec.structs import replace

from foreword.engine.core.text_stream import TextStream
from foreword.engine.text.tokenise import Tokeniser
from foreword.protocol.api import Call
from foreword.protocol.lines import LONGEST_LINE, Masked, Masks
from foreword.protocol.masking import (
    LOOKBEHIND,
    NEW_LINE,
    MaskedPiece,
    OpenLine,
    mask_piece,
    mask_tokens,
)

MAX_HELD = 4 << 20
"""Characters that all streams may hold back. Past that, each has room for `LOOKBEHIND`."""


class OpenLines:
    """Tracks what the masks remember of each stream's unfinished line, in memory only."""

    def __init__(self, masks: Masks, tokeniser: Tokeniser) -> None:
        self._masks, self._lines, self._held = masks, dict[str, OpenLine](), 0
        self._written = tokeniser.written

    def mask(self, call: Call, line: OpenLine, last: bool) -> tuple[Call, OpenLine]:
        """Mask a request that goes on from `line`. Return it, and the line as it then stands.

        A server that has masks shows no original, whether it or the client did the masking.
        """
        if not self._masks:
            return call, NEW_LINE
        room = LONGEST_LINE if self._held < MAX_HELD else LOOKBEHIND
        tokens = call.tokens
        if tokens:
            tokens, piece = mask_tokens(self._masks, line, tokens, self._written, last, room)
        elif isinstance(call.text, Masked):
            before = mask_piece(self._masks, line, "", last=True)
            piece = MaskedPiece(before.text + call.text, (), NEW_LINE)
        else:
            piece = mask_piece(self._masks, line, call.text, (), last, room)
        tags = call.tags if tokens else ()
        return replace(call, text=piece.text, tokens=tokens, tags=tags, masked=()), piece.line

    def keep(self, name: str, line: OpenLine | None) -> None:
        self._held -= self._lines.pop(name, NEW_LINE).size
        if line and line != NEW_LINE:
            self._lines[name] = line
            self._held += line.size

    def line(self, stream: TextStream | None) -> OpenLine:
        """Return a stream's unfinished line. After a restart, rebuild it from the stream."""
        if not (stream and self._masks):
            return NEW_LINE
        if stream.name in self._lines:
            return self._lines[stream.name]
        if stream.withheld:
            return OpenLine(lost=True)
        last = "" if stream.last == "\n" else stream.last + stream.tokeniser.separator
        return OpenLine.after(self._masks, last + stream.tokeniser.held)
