"""Masks text that comes in pieces, with the same result as masking its whole lines.

The end of an unfinished line is held back for as long as a mask might still match it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

from foreword.protocol.lines import LONGEST_LINE, MASK, Masks, mask_matches

LOOKBEHIND = 256
"""Characters of a line's earlier pieces that a mask can look back on."""
_SEARCH_TIMEOUT = 0.05
"""Seconds to search for where a match might start. After that, all of the line is held."""
_LAZY, _LOOKAROUND = regex.compile(r"[*+?}]\?").search, regex.compile(r"\(\?<?[=!]").search
_SYNTAX = regex.compile(r"(\\[bBmMZz]|\$)|\\.|\[\^?\]?(?:\\.|[^\]])*\]", regex.DOTALL)
"""Finds a pattern's assertions about the next character, and skips its escapes and sets."""


@dataclass(frozen=True)
class OpenLine:
    """What the masks remember of an unfinished line. It holds raw text, and is never stored."""

    passed: tuple[str, ...] = ()
    """For each mask, the last text that it has passed on. Empty at the start of a line."""
    held: tuple[str, ...] = ()
    """For each mask, the text that it cannot decide on yet."""
    lost: bool = False
    """Whether held text was given up. One `MASK` then stands for it and the rest of the line."""

    @classmethod
    def after(cls, masks: Masks, text: str) -> "OpenLine":
        """Return the state of a line that begins with `text`, none of which is held back."""
        count = len(masks.patterns) if text else 0
        return cls((text[-LOOKBEHIND:],) * count, ("",) * count)

    @property
    def size(self) -> int:
        return sum(map(len, self.held))

    @property
    def withholds(self) -> bool:
        return self.lost or any(self.held)


NEW_LINE = OpenLine()


class MaskedPiece(NamedTuple):
    """A piece of text after masking, and the state of its unfinished line."""

    text: str
    masked: Sequence[str]
    """What each `MASK` in `text` stands for."""
    line: OpenLine
    """The state to pass to `mask_piece` with the next piece."""


def mask_piece(
    masks: Masks,
    line: OpenLine,
    text: str,
    masked: Sequence[str] = (),
    last: bool = False,
    room: int = LONGEST_LINE,
) -> MaskedPiece:
    """Mask the next piece of a stream. If it is the `last`, no text is held back.

    If more than `room` characters would be held, the rest of their line is masked whole.
    """
    if not masks:
        return MaskedPiece(text, masked, NEW_LINE)
    if line.lost:
        rest, end, text = text.partition("\n")
        if not (end or last):
            return MaskedPiece("", (), line)
        after = mask_piece(masks, NEW_LINE, text, masked[rest.count(MASK) :], last, room)
        return MaskedPiece(MASK + end + after.text, [MASK, *after.masked], after.line)

    passed, held, blank = [], [], ("",) * len(masks.patterns)
    for pattern, before, kept in zip(
        masks.patterns, line.passed or blank, line.held or blank, strict=True
    ):
        whole, masked = before + kept + text, [*[MASK] * kept.count(MASK), *masked]
        first = whole.rfind("\n") + 1  # Of the unfinished line.
        stop = len(whole)
        if not last:
            stop = first + _decided_length(pattern, whole[first:], 0 if first else len(before))
        text, masked = mask_matches(pattern, whole, masked, len(before), stop)
        passed.append(whole[max(first, stop - LOOKBEHIND) : stop])
        held.append(whole[stop:])
    line = OpenLine(tuple(passed), tuple(held)) if any(passed + held) else NEW_LINE
    return MaskedPiece(text, masked, OpenLine(lost=True) if line.size > room else line)


def spaced(words: list[str], previous: str) -> list[str]:
    """Put a space before each word that does not start or end a line."""
    pairs = pairwise([previous, *words])
    return [word if {before, word} & {"\n", ""} else " " + word for before, word in pairs]


def mask_tokens(
    masks: Masks,
    line: OpenLine,
    tokens: Sequence[str],
    written: Callable[[list[str], str], list[str]] = spaced,
    last: bool = False,
    room: int = LONGEST_LINE,
) -> tuple[Sequence[str], MaskedPiece]:
    """Mask tokens by masking their text. `written` restores the spaces between them.

    If no mask touches them, they come back with an empty piece. Otherwise the piece has their
    masked text, and no tokens come back.
    """
    if not masks:
        return tokens, MaskedPiece("", (), NEW_LINE)
    before = "".join([*line.passed[:1], *line.held[:1]])[-1:].strip()
    text = "".join(written([*tokens], before or "\n"))
    piece = mask_piece(masks, line, text, (), last, room)
    if piece.text == text and not (line.withholds or piece.line.withholds):
        return tokens, MaskedPiece("", (), piece.line)
    return (), piece


def _decided_length(pattern: regex.Pattern[str], line: str, start: int) -> int:
    """Return how much of an unfinished line is masked the same way whatever follows."""
    if start == len(line) or not (probe := _probe(pattern)):
        return start
    try:
        undecided = probe.search(line, start, partial=True, timeout=_SEARCH_TIMEOUT)
    except TimeoutError:
        return start
    stop = undecided.start() if undecided else len(line)
    for match in pattern.finditer(line, start):
        if match.start() < stop < match.end():
            return match.start()
    return stop


@cache
def _probe(pattern: regex.Pattern[str]) -> regex.Pattern[str] | None:
    """Return a pattern that only matches partially, where `pattern` reads to the end, or None."""
    if pattern.flags & (regex.REVERSE | regex.POSIX) or r"\K" in pattern.pattern:
        return None
    matches_nothing = any(not each[0] for each in pattern.finditer("a1  "))
    if matches_nothing or (_LAZY(pattern.pattern) and _LOOKAROUND(pattern.pattern)):
        return None  # With these, `regex` misses some partial matches.
    # An assertion such as \b cannot be judged until the next character has come.
    patient = _SYNTAX.sub(lambda m: f"(?:(?=(?s:.)){m[1]})" if m[1] else m[0], pattern.pattern)
    try:
        return regex.compile(rf"(?>{patient})(?s:.)(?!)", pattern.flags)
    except regex.error:  # A verbose pattern that ends in a comment.
        return None
