"""Defines what a word is, for learning, suggesting, forgetting and secrets alike.

These are Unicode's word boundaries (UAX #29), on the character classes of the `regex` library, with
the tailorings that a keyboard needs:

- A hyphen, a slash or any one symbol joins letters too. The full stop of `end.Next` does not.
- A zero-width space is a space.
- `#tags`, `@names`, `C++`, emoticons and emoji are words.
- In scripts without spaces no rule can find the words, so each grapheme cluster stands for one.
"""

import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

Checksums = NDArray[np.int32]

GAP = "\ufffc"
"""Stands in a profile's text for a secret or a forgotten word."""
NOT_A_WORD = "\0"
"""In a base model, the key of punctuation, a line's end and all else that is never offered."""
LONGEST = 128
"""The most characters in a word that can be offered."""

UNSPACED = r"[[\p{L}\p{Nl}]&&[\p{Ideographic}\p{Han}\p{Hiragana}\p{WB=Katakana}\p{LB=SA}]]"
LETTER = rf"[[\p{{WB=ALetter}}\p{{WB=Hebrew_Letter}}]--{UNSPACED}]"
EXTEND = r"[\p{WB=Extend}\p{WB=ZWJ}]"
APOSTROPHES, HYPHENS = "'\u2019", "-\u2010\u2011\u05be"
PICTURE = r"[\p{RI}[\p{Extended_Pictographic}--[©®™]]]"
SYMBOL = r"[[:/\\*#%\p{Sm}\p{Sc}^`]--[<>\p{Extended_Pictographic}]]"
"""What may stand within a word, as in EU:n, km/h or Ke$ha."""

_ALNUM = rf"[{LETTER}[\p{{N}}--{UNSPACED}]]"
_JOINER = (
    r"[[\p{WB=MidLetter}\p{WB=MidNumLet}\p{WB=Single_Quote}\p{WB=ExtendNumLet}\p{WB=Format}"
    rf"{SYMBOL}@&\{HYPHENS}]--[\ufe13\ufe55\uff1a\u200b\s]]"
)
_HEBREW_QUOTE = r'(?<=\p{WB=Hebrew_Letter})"'
_JOIN = (
    rf"__|::|(?!(?<=\p{{Ll}})\.\p{{Lu}}\p{{Ll}}|:[DPp]\b){_JOINER}"
    rf"|{_HEBREW_QUOTE}(?=\p{{WB=Hebrew_Letter}})|(?<=\d),(?=\d{{3}}\b)"
)
_SIGIL = rf"(?<![{_ALNUM}{EXTEND}])[@#]"
_PART = rf"{_ALNUM}[{_ALNUM}{EXTEND}]*+"
_WORD = rf"(?:{_SIGIL}(?={LETTER}))?{_PART}(?:(?:{_JOIN}){_PART})*+(?:(?:\+\+|#)(?![\w+#]))?"
EMOTICON = (
    r"(?<!\S)(?:>?[:;=]['\-^]?(?:\)+|\(+|[\[\]DPpOo3/\\|*])|</?3|\^[_.\-]?\^|[\->;][_.][\-<;])"
    r"(?![^\s.,!?])"
)
_CLUSTER = r"\X\p{M}*+"
"""A grapheme cluster, with the vowel and tone signs of Burmese, which Unicode leaves out of it."""
PIECE = regex.compile(rf"{_WORD}|{EMOTICON}|\n|(?=[^\s\u200b]){_CLUSTER}", regex.V1)
"""A word, any other grapheme cluster that is not blank, or a line end."""

_OFFERED = regex.compile(
    rf"{_WORD}|{EMOTICON}|(?=[\p{{L}}{PICTURE}]){_CLUSTER}", regex.V1
).fullmatch
_PREFIX = regex.compile(rf"{_WORD}(?:{_JOINER}|::|{_HEBREW_QUOTE})?|{_SIGIL}", regex.V1).fullmatch
_LAST_RUN = regex.compile(r"(?r)\S*", regex.V1).match
_LAST_PART = regex.compile(rf"(?r)[{_ALNUM}{EXTEND}]*", regex.V1).match
_LAST_CLUSTER = regex.compile(rf"(?={UNSPACED}){_CLUSTER}", regex.V1).fullmatch
_PARTS = regex.compile(rf"(?<![{_ALNUM}{EXTEND}]){_PART}(?![{APOSTROPHES}])", regex.V1).findall
is_unspaced = regex.compile(UNSPACED, regex.V1).match
"""Whether a text starts with a letter of a script that has no spaces between words."""
is_initials = regex.compile(r"\p{L}{1,2}(?:\.\p{L}{1,2})+").fullmatch
"""Whether a word is like e.g or z.B, so that a dot after it is its own."""


def key(word: str) -> str:
    """Return a word's lookup key, which is shared by spellings that differ in case or encoding.

    Full case folding would go too far: German Maße is not Masse.
    """
    if word.isascii():
        return word if word.islower() else word.lower()  # A lexicon then needs no copy.
    lower = unicodedata.normalize("NFC", word).replace("İ", "i").lower()
    return unicodedata.normalize("NFC", lower.replace("ς", "σ").replace("\u2019", "'"))


def checksums(keys: Iterable[str]) -> Checksums:
    """Return a number for each key, to find it by without keeping its text."""
    return np.fromiter((zlib.crc32(each.encode()) >> 1 for each in keys), np.int32)


def is_word(piece: str) -> bool:
    """Return whether a piece of text is one word, and short enough to be offered."""
    return len(piece) <= LONGEST and bool((piece.isascii() and piece.isalnum()) or _OFFERED(piece))


def parts(word: str) -> list[str]:
    """Return the words that a longer one is joined from, such as école in l'école."""
    return [] if word.isalnum() else [each for each in _PARTS(word) if len(word) > len(each) > 2]


@dataclass(frozen=True)
class Cursor:
    """The text up to the cursor, split where the word being typed starts."""

    before: str
    prefix: str
    """The word that is being typed."""

    @classmethod
    def after(cls, text: str) -> "Cursor":
        for piece in _last_pieces(text):
            if _PREFIX(text, piece.start()):
                return cls(text[: piece.start()], text[piece.start() :])
        return cls(text, "")

    @property
    def span(self) -> tuple[int, int]:
        """Return where the prefix starts and ends."""
        return len(self.before), len(self.before) + len(self.prefix)

    def last_part(self) -> "Cursor":
        """Return the cursor for what follows the prefix's last hyphen, apostrophe or the like."""
        part = _LAST_PART(self.prefix)
        start = part.start() if part else 0
        return Cursor(self.before + self.prefix[:start], self.prefix[start:])

    def last_cluster(self) -> "Cursor | None":
        """Return the cursor for a last letter of an unspaced script, which may yet get marks."""
        if self.prefix or self.before[-1:].isascii():
            return None
        for piece in _last_pieces(self.before)[-1:]:
            if _LAST_CLUSTER(piece[0]):
                return Cursor(self.before[: piece.start()], piece[0])
        return None


def _last_pieces(text: str) -> list[regex.Match[str]]:
    """Return the pieces since the last white space, but no more than an unfinished word spans."""
    run = _LAST_RUN(text, max(len(text) - 2 * LONGEST, 0))
    return list(PIECE.finditer(text, run.start() if run else 0))[-3:]
