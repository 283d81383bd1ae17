"""Text as whole lines: cutting it to size, and masking what varies from line to line."""

from collections.abc import Iterable, Iterator, Sequence

import regex

from foreword.protocol.errors import InputError

PIECE = 4096
"""Characters in a message: enough to hide the cost of sending, few enough to give others a turn."""
LONGEST_LINE = 1 << 16
"""The most characters of a line in one message. A longer line is sent in parts."""
MASK = "\ufffc"
"""Stands for masked text. As a symbol, it is one token."""


def pieces(text: str, longest: int = LONGEST_LINE) -> Iterator[str]:
    """Cut `text` at line ends into pieces of up to `PIECE` characters, or else of one line."""
    start = 0
    while start < len(text):
        stop = text.rfind("\n", start, start + PIECE) + 1
        stop = stop or text.find("\n", start, start + longest) + 1 or start + longest
        yield text[start:stop]
        start = stop


def whole_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Yield text as it comes, cut only at line ends or at each `LONGEST_LINE` within a line."""
    held = ""
    for block in blocks:
        held += block
        stop = len(held) - (len(held) - held.rfind("\n") - 1) % LONGEST_LINE
        if stop:
            yield held[:stop]
        held = held[stop:]
    if held:
        yield held


def single_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Yield each line without its end. One over `LONGEST_LINE` comes in parts."""
    for block in whole_lines(blocks):
        yield from block.removesuffix("\n").split("\n")


class Masks:
    """Regular expressions whose matches, within a line, are each replaced by `MASK`."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self.patterns: list[regex.Pattern[str]] = []
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise InputError(f"a mask is a string, not {type(pattern).__name__}")
            try:
                self.patterns.append(regex.compile(pattern))
            except (regex.error, RecursionError, OverflowError) as error:
                raise InputError(f"--mask {pattern}: not a regular expression: {error}") from None

    @classmethod
    def union(cls, *lists: Iterable[str]) -> "Masks":
        """Return masks for all these patterns, in order and each once."""
        return cls([*dict.fromkeys(pattern for each in lists for pattern in each)])

    def __bool__(self) -> bool:
        return bool(self.patterns)

    @property
    def sources(self) -> list[str]:
        """The patterns as they were written."""
        return [each.pattern for each in self.patterns]

    def hide(self, text: str) -> str:
        """Return whole lines with the masks applied."""
        return self.apply(text)[0]

    def apply(self, text: str, masked: Sequence[str] = ()) -> tuple[str, Sequence[str]]:
        """Return masked text and what each `MASK` hides. `masked` is what those in `text` hide."""
        for pattern in self.patterns:
            text, masked = mask_matches(pattern, text, masked, 0, len(text))
        return text, masked


class Masked(str):
    """Whole lines that have been masked already. Masking them again could hide more."""


def mask_matches(
    pattern: regex.Pattern[str], text: str, masked: Sequence[str], start: int, stop: int
) -> tuple[str, list[str]]:
    """Return `text[start:stop]` masked, and what each `MASK` hides. The rest is only context."""
    spans, first = list[tuple[int, int]](), 0
    for line in text.split("\n"):
        matches = pattern.finditer(line, max(start - first, 0))
        spans += [(first + each.start(), first + each.end()) for each in matches if each[0]]
        first += len(line) + 1
    earlier, parts, originals = iter(masked), [], list[str]()
    for begin, end in [*(span for span in spans if span[1] <= stop), (stop, stop)]:
        parts.append(text[start:begin])
        originals += [next(earlier, MASK) for _ in range(parts[-1].count(MASK))]
        if end > begin:
            originals.append(_unmask(text[begin:end], earlier))
        start = end
    return MASK.join(parts), originals


def _unmask(text: str, masked: Iterator[str]) -> str:
    first, *rest = text.split(MASK)
    return first + "".join(next(masked, MASK) + part for part in rest)


class Unmasker:
    """Puts masked text back into tokens. `held` is earlier text that the tokeniser still holds."""

    def __init__(self, held: str, masked: Sequence[str]) -> None:
        self._masked = iter([MASK] * held.count(MASK) + list(masked)) if masked else None

    def __bool__(self) -> bool:
        return self._masked is not None

    def restore(self, tokens: list[str]) -> list[str]:
        """Return `tokens` with masked text put back. Call it on all the tokens, in order."""
        if self._masked is None:
            return tokens
        return [_unmask(each, self._masked) if MASK in each else each for each in tokens]
