"""Splits text into tokens, with the same result however the text is divided as it arrives."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import regex

from foreword.protocol.letters import LETTER, LONGEST_WORD, starts_word
from foreword.protocol.masking import spaced

LONGEST_FIELD = 4096
"""Characters in a word of pretokenized text. A longer run is cut into pieces."""

GLYPH = r"\p{RI}\p{RI}|\S(?:[\p{M}\p{Emoji_Modifier}]|\u200d\p{Extended_Pictographic}){0,12}"
_RUNS = "|".join(f"{re.escape(mark)}{{2,{LONGEST_WORD}}}" for mark in string.punctuation)


def _token(letter: str, mark: str, glyph: str) -> str:
    """Build the token pattern from the patterns for a letter, a combining mark and a glyph."""
    inner = rf"(?:{letter}|{mark}|['\u2019](?={letter}))"
    # A piece of full length may run on into the next, so it spells out its space as a symbol does.
    word = rf"{letter}{inner}{{0,{LONGEST_WORD - 2}}}(?:{inner} ?)?"
    symbol = rf" ?(?!{letter})(?:(?=[!-~]{{2}})(?:{_RUNS})|{glyph}) ?"
    blank = rf"\n|[^\S\n]{{1,{LONGEST_WORD}}}"
    common = rf"[a-zA-Z0-9]{{1,{LONGEST_WORD - 1}}}+(?=[ -&(-/\n])|\n| ?[!-/] "  # Only a shortcut.
    return rf"({common}|{word}|{symbol}|{blank})(?: (?<!\s )(?={letter}))?+"


_TOKEN = regex.compile(_token(LETTER, r"[\p{M}\u200c\u200d]", GLYPH), regex.V1)
_ASCII_TOKEN = re.compile(_token("[a-zA-Z0-9]", "(?!)", r"\S"), re.ASCII)
"""`_TOKEN` for ASCII text, on which `re` is several times as fast."""
_FOREIGN = re.compile(r"[^\0-\x7f]")
_GAP, _LAST_GAP = re.compile("[a-z] [a-z]"), regex.compile("(?r)[a-z] [a-z]")
"""A token starts at the second letter, and those before it depend on nothing later."""
_SETTLED = 2 * LONGEST_WORD
"""No token depends on text this far past its start."""
_FIELD = re.compile(r"\S+", re.ASCII)
_OTHER_SPACE = re.compile(r"[^\S \t-\r]")


def _has_other_spaces(text: str) -> bool:
    """Return whether `str.split`, which is faster than `_FIELD`, would split in extra places."""
    if text.isascii():
        return any(each in text for each in "\x1c\x1d\x1e\x1f")
    return bool(_OTHER_SPACE.search(text))


def _cut(text: str) -> list[str]:
    """Return `_TOKEN.findall(text)`, using the faster `_ASCII_TOKEN` wherever it can."""
    words, start = list[str](), 0
    while not text.isascii() and (foreign := _FOREIGN.search(text, start)):
        if gap := _LAST_GAP.search(text, start, foreign.start()):
            words += _ASCII_TOKEN.findall(text, start, gap.end())[:-1]
            start = gap.end() - 1
        if not (after := _GAP.search(text, foreign.end())):
            return words + _TOKEN.findall(text, start)
        words += _TOKEN.findall(text, start, after.end())[:-1]
        start = after.end() - 1
    return words + _ASCII_TOKEN.findall(text, start)


@dataclass(frozen=True)
class Tokens:
    """A run of tokens, with their size in the source text and any part-of-speech tags."""

    words: Any
    """A sequence of strings, or an array of token ids."""
    size: int
    """Bytes of UTF-8 text that they account for."""
    tags: Sequence[str] = ()
    """The tags that the caller supplied, if any."""


class Tokeniser(Protocol):
    """An incremental tokeniser, which holds text back until later text cannot change its tokens."""

    separator: str
    """What goes between tokens as they are shown, to make them text."""
    held: str
    """The text that is not settled yet. It is all of the state."""

    def feed(self, text: str) -> Tokens:
        """Add text and return the tokens now final. A line end, the token "\\n", flushes all."""

    def show(self, words: list[str], previous: str = "\n") -> list[str]:
        """Return the display form of tokens that follow the token `previous`."""

    def written(self, words: list[str], previous: str) -> list[str]:
        """Return tokens with the spaces before them, so that they join into text."""


class RawTokeniser:
    """A lossless tokeniser for raw text: `show` gives back the original.

    A word is the same token wherever it stands, because spaces are kept off it. One space between
    two words is implied. Any other token includes the space on either side of it.
    """

    separator = ""

    def __init__(self, held: str = "") -> None:
        self.held = held

    def feed(self, text: str) -> Tokens:
        text = self.held + text
        words, end = _cut(text), len(text)
        while words and words[-1] != "\n" and len(text) - end < _SETTLED:
            word = words.pop()
            end -= len(word) + (not text.endswith(word, 0, end))  # Plus an implied space.
        self.held = text[end:]
        return Tokens(words, len(text[:end].encode()))

    def show(self, words: list[str], previous: str = "\n") -> list[str]:
        shown, after_word = [], False
        for word in previous, *words:
            lettered = bool(starts_word(word))
            shown.append(" " + word if lettered and after_word else word)
            after_word = lettered and len(word) < LONGEST_WORD
        return shown[1:]

    def written(self, words: list[str], previous: str) -> list[str]:
        return self.show(words, previous)


class SplitTokeniser:
    """Splits on ASCII white space, as KenLM does. Only a line end ends a sentence."""

    separator = " "

    def __init__(self, held: str = "") -> None:
        self.held = held

    def feed(self, text: str) -> Tokens:
        text = self.held + text
        words, lines = list[str](), text.split("\n")
        split = _FIELD.findall if _has_other_spaces(text) else str.split
        for line in lines:
            words += split(line)
            words.append("\n")
        words.pop()
        if max(map(len, lines)) > LONGEST_FIELD < max(map(len, words), default=0):
            step = LONGEST_FIELD
            words = [word[i : i + step] for word in words for i in range(0, len(word), step)]
        self.held = words.pop() if text and text[-1] not in string.whitespace else ""
        return Tokens(words, len(text.encode()) - len(self.held.encode()))

    def show(self, words: list[str], previous: str = "\n") -> list[str]:
        return ["</s>" if word == "\n" else word for word in words]

    def written(self, words: list[str], previous: str) -> list[str]:
        return spaced(words, previous)


def new_tokeniser(pretokenized: bool, held: str = "") -> Tokeniser:
    return SplitTokeniser(held) if pretokenized else RawTokeniser(held)
