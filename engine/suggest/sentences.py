"""Finds where sentences start, since a capital there says nothing about a word's spelling."""

from collections import Counter
from collections.abc import Callable

import regex

from foreword.engine.suggest.starters.conventions import all_titles
from foreword.engine.suggest.words import PIECE, key

_STOP = r"(?:[\p{SB=STerm}…]|(?<!\b\p{L}{1,2}\.\p{L}{1,2})\.)"
"""Matches the mark that ends a sentence, but not the last stop of an abbreviation like "e.g."."""
_BREAK = rf"""(?:\A|\n|{_STOP}["'\u2019”»)\]]{{0,4}}\s)[\s"'\u2018“„«(\[¿¡*•\-]{{0,16}}"""
_SENTENCE_START = regex.compile(rf"{_BREAK}\Z", regex.V1).search
_OPENINGS = regex.compile(rf"{_BREAK}(?=[\p{{L}}\p{{N}}])", regex.V1).finditer
_STOPPED = regex.compile(
    r"\b(\p{L}{1,12}+|(?<![.,:])\d\d?)\. +(?=(\p{Cased})|\Z)", regex.V1
).findall
_BETWEEN = regex.compile(
    rf"""\s*\n\s*|(?<={_STOP}["'\u2019”»)\]]{{0,4}})\s+(?!\p{{Ll}})|(?<=[。！？])""", regex.V1
).finditer
_title_before = regex.compile(r"(?r)\b(\p{Lu}\p{Ll}{0,5})\.").match
ends_sentence = regex.compile(r"[\p{SB=STerm}\p{SB=ATerm}…\n]").fullmatch
"""Whether a piece of text is a line end or the mark at a sentence's end."""


def starts_sentence(before: str, is_abbreviation: Callable[[str], bool]) -> bool:
    stopped = [word for word, following in _STOPPED(before[-32:]) if not following]
    if stopped and is_abbreviation(key(stopped[-1])):
        return False
    return bool(_SENTENCE_START(before[-32:]))


def split(text: str) -> list[str]:
    """Cut a text into sentences, without the spaces between them. The last may be empty."""
    found, start = [], 0
    for gap in _BETWEEN(text):
        title = "\n" not in gap[0] and _title_before(text, start, gap.start())
        if not (title and key(title[1]) in all_titles()):
            found.append(text[start : gap.start()])
            start = gap.end()
    return [*found, text[start:]]


def openings(text: str) -> list[str]:
    """Return the first word of each sentence."""
    return [piece[0] for each in _OPENINGS(text) if (piece := PIECE.match(text, each.end()))]


def count_abbreviations(text: str, abbreviations: Counter[str]) -> None:
    """Count a word up if lower case follows its full stop, and down if a capital does."""
    for word, following in _STOPPED(text):
        if following:
            abbreviations[key(word)] += 1 if following.islower() else -1
