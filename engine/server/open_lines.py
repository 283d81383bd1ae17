"""The server's masks, applied to each stream as a whole and not request by request."""

from collections.abc import Sequence

from foreword.engine.core.streams import Stream
from foreword.protocol.lines import LONGEST_LINE, Masked, Masks
from foreword.protocol.masking import LOOKBEHIND, NEW_LINE, MaskedPiece, OpenLine, mask_piece

MAX_HELD = 4 << 20
"""Characters that all streams may hold back. Past that, each has room for `LOOKBEHIND`."""


class OpenLines:
    """Tracks what the masks remember of each stream's unfinished line, in memory only."""

    def __init__(self, masks: Masks) -> None:
        self._masks, self._lines, self._held = masks, dict[str, OpenLine](), 0

    def mask(
        self, stream: Stream | None, text: str, masked: Sequence[str], last: bool
    ) -> MaskedPiece:
        """Mask a stream's next text. Nothing changes until `keep` is given the result's line."""
        line = self._line(stream) if stream and self._masks else NEW_LINE
        if isinstance(text, Masked):
            before = mask_piece(self._masks, line, "", last=True)
            return MaskedPiece(before.text + text, before.masked, NEW_LINE)
        room = LONGEST_LINE if self._held < MAX_HELD else LOOKBEHIND
        return mask_piece(self._masks, line, text, masked, last, room)

    def keep(self, name: str, line: OpenLine | None) -> None:
        self._held -= self._lines.pop(name, NEW_LINE).size
        if line and line != NEW_LINE:
            self._lines[name] = line
            self._held += line.size

    def _line(self, stream: Stream) -> OpenLine:
        """Return a stream's unfinished line. After a restart, rebuild it from the stream."""
        if stream.name in self._lines:
            return self._lines[stream.name]
        if stream.withheld:
            return OpenLine(lost=True)
        last = "" if stream.last == "\n" else stream.last + stream.tokeniser.separator
        return OpenLine.after(self._masks, last + stream.tokeniser.held)
