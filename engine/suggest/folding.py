"""Reduces a word to the keystrokes that type it, with or without its accents and other marks."""

import unicodedata
from functools import lru_cache

import regex
from anyascii import anyascii

OPTIONAL = r"[[\p{Mn}&&[\p{Inherited}\p{Hebrew}\p{Arabic}\p{Syriac}]]\p{ccc=Nukta}\p{Cf}\u0640]"
"""Marks that users may omit: accents, vowel points and invisibles, but no Indic or Thai vowels."""
_LEFT_OUT = rf"[{OPTIONAL}'\"·\u05f3\u05f4\u02bc\-\u2010\u2011\u05be]"
_left_out = regex.compile(_LEFT_OUT, regex.V1).match
_latin = regex.compile(r"\p{Latin}").match
_HANGUL = regex.compile(r"\p{Hangul}+")
_DIPHTHONGS = {"WA": "O-A", "WAE": "O-AE", "OE": "O-I", "WEO": "U-EO", "WE": "U-E", "WI": "U-I"}
_DIPHTHONGS |= {"YI": "EU-I"}
"""Maps each Korean vowel that takes two keys to those keys, all by their Unicode names."""


def strokes(word_key: str) -> str:
    """Spell out Korean syllables letter by letter, since they change as they are typed."""
    if word_key.isascii():
        return word_key
    return _HANGUL.sub(lambda run: "".join(map(_hangul_letters, run[0])), word_key)


def plain(word_key: str) -> str:
    """Drop what hurried users omit: accents, vowel points, strokes, apostrophes and hyphens."""
    if word_key.isascii() and word_key.isalnum():
        return word_key
    return "".join(map(_plain, word_key))


def with_more_marks(prefix: str) -> regex.Pattern[str]:
    """Return a pattern for decomposed keys with all the marks of `prefix`, and perhaps others."""
    characters = map(regex.escape, unicodedata.normalize("NFD", prefix))
    return regex.compile(f"{_LEFT_OUT}*".join(characters), regex.V1, cache_pattern=False)


@lru_cache(1 << 14)
def _plain(character: str) -> str:
    if _HANGUL.match(character):
        return _hangul_letters(character)
    kept = (each for each in unicodedata.normalize("NFKD", character) if not _left_out(each))
    return "".join(anyascii(each).lower() if _latin(each) else each for each in kept)


@lru_cache(1 << 14)
def _hangul_letters(character: str) -> str:
    """Split a Korean syllable into keystrokes. Initial and final consonants share a key."""
    letters = ""
    for jamo in unicodedata.normalize("NFD", character):
        name = unicodedata.name(jamo, "").rpartition(" ")[2]
        try:
            names = _DIPHTHONGS.get(name, name).split("-")
            letters += "".join(unicodedata.lookup(f"HANGUL LETTER {each}") for each in names)
        except KeyError:  # It is archaic.
            letters += jamo
    return letters
