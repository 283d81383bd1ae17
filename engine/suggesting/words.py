"""Words as a typist sees them: whole, with their hyphens, and the same in any case."""

import unicodedata
from dataclasses import dataclass

import regex

from foreword.engine.tokenise import GLYPH, LETTER, LONGEST_WORD

GAP = "\ufffc"
"""Stands in a profile's text for a secret or a forgotten word."""

_WORD = rf"{LETTER}(?:{LETTER}|[\p{{M}}\u200c\u200d]|['\u2019-](?={LETTER}))*+"
PIECE = regex.compile(rf"{_WORD}|{GLYPH}|\n", regex.V1)
"""A word, another character with its marks, or a line end."""
_PREFIX = regex.compile(rf"{_WORD}['\u2019-]?", regex.V1).fullmatch
_OFFERED = regex.compile(
    rf"{_WORD}|(?=[\p{{L}}\p{{RI}}[\p{{Extended_Pictographic}}--[©®™]]])(?:{GLYPH})", regex.V1
).fullmatch
_DIGITS = regex.compile(r"\d").findall
_PLAIN = dict.fromkeys([*range(0x300, 0x370), ord("'"), ord("-")])
_BREAK = r"""(?:\A|\n|[.!?…]["'\u2019”)\]]{0,4}\s)[\s"'\u2018“(\[¿¡*•\-]{0,16}"""
_SENTENCE_START = regex.compile(rf"{_BREAK}\Z", regex.V1).search
_OPENINGS = regex.compile(rf"{_BREAK}({_WORD})", regex.V1).findall


def key(word: str) -> str:
    """The same for all the ways of writing a word that differ only in case or encoding."""
    if word.isascii():
        return word if word.islower() else word.lower()  # A lexicon then needs no copy.
    return unicodedata.normalize("NFC", word.casefold().replace("\u2019", "'"))


def plain(word_key: str) -> str:
    """Without what people leave out in haste: accents, apostrophes and hyphens."""
    if word_key.isascii() and word_key.isalnum():
        return word_key
    return unicodedata.normalize("NFD", word_key).translate(_PLAIN)


def is_word(piece: str) -> bool:
    """An emoji counts, as does a character of a script that is written without spaces."""
    return len(piece) <= LONGEST_WORD and bool(
        (piece.isascii() and piece.isalnum()) or _OFFERED(piece)
    )


def is_secret(piece: str) -> bool:
    """Whether it might be a PIN or a password, or part of a card's or a phone's number."""
    digits = 0 if piece.isalpha() else len(_DIGITS(piece))
    return digits >= 3 or (digits > 0 and len(piece) >= 6)


def starts_sentence(before: str) -> bool:
    return bool(_SENTENCE_START(before[-32:]))


def openings(text: str) -> list[str]:
    """The first word of each sentence."""
    return _OPENINGS(text)


@dataclass(frozen=True)
class Cursor:
    before: str
    prefix: str
    """The word that is being typed."""

    @classmethod
    def after(cls, text: str) -> "Cursor":
        for piece in PIECE.finditer(text, max(len(text) - 4 * LONGEST_WORD, text.rfind(" "), 0)):
            if len(text) - piece.end() <= 1 and _PREFIX(text, piece.start()):
                return cls(text[: piece.start()], text[piece.start() :])
        return cls(text, "")
