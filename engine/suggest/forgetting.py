"""Finds a word's forms, even within longer words, so that all of them can be erased or hidden."""

import hashlib
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache

import regex

from foreword.engine.suggest import words
from foreword.engine.suggest.folding import OPTIONAL, plain
from foreword.engine.suggest.words import APOSTROPHES, EXTEND, GAP, LETTER, PIECE

REACH = 12
"""The most parts, or characters of an unspaced script, in a word that is recognised by its hash."""
SHORTEST_NAME = 4

_SILENT = regex.compile(
    rf"\p{{Cf}}|\u0640|(?<=[\p{{Hebrew}}\p{{Arabic}}\p{{Greek}}]){OPTIONAL}+", regex.V1
)
_ACCENT = regex.compile(OPTIONAL, regex.V1)
_IGNORED = rf"[{EXTEND}\p{{Cf}}\u0640]{{0,8}}"
_CASELESS = rf"[{LETTER}--\p{{Cased}}]"
_WITHIN_CASELESS = rf"(?<={_CASELESS}{_IGNORED})(?={_IGNORED}{_CASELESS}|{EXTEND})"
_WITHIN = (
    rf"(?={EXTEND})|(?<=\d)(?=\d)|{_WITHIN_CASELESS}"
    rf"|(?<=\p{{Cased}}{_IGNORED})(?=\p{{Cf}}{{0,8}}\p{{Cased}})(?!(?<=\p{{Ll}}{_IGNORED})\p{{Lu}})"
    rf"|(?<=[nN])(?=[{APOSTROPHES}][tT]\b)|(?<=\w[{APOSTROPHES}])(?=\p{{L}}{{1,2}}\b)"
)
"""Where no word starts or ends: amid letters, but for camelCase, and in endings such as n't."""
_EDGE = regex.compile(rf"(?!{_WITHIN})", regex.V1)
_BEFORE_SUFFIX = regex.compile(_WITHIN_CASELESS, regex.V1)
_AFTER_CLITIC = regex.compile(
    r"(?<=\b(?:(?:[ובכלמשה]\p{M}{0,4}){1,3}|(?:[وفبكل]\p{M}{0,4}){0,2}(?:ا\p{M}{0,4}ل\p{M}{0,4})?))(?=\p{L})\B",
    regex.V1,
)
"""Hebrew and Arabic write their short words, such as "and", "to" and "the", onto the next."""
_is_folded = re.compile("[a-z\u4e00-\u9fff]+").fullmatch
"""A shortcut for the commonest words."""
_RUN = re.compile(r"\S+")


def digest(folded: str) -> str:
    """Hash a forgotten word, so it can be recognised in the shared model without being stored."""
    return hashlib.sha256(folded.encode()).hexdigest()[:32]


def folds(word: str) -> set[str]:
    """Return a word without its case, width, or the points that some scripts may leave out.

    A capital I may be that of Turkish's dotless one, and so there can be two.
    """
    if word.isascii() and "I" not in word:
        return {word.lower()}
    bare = _SILENT.sub("", unicodedata.normalize("NFKD", word))
    bare = unicodedata.normalize("NFC", bare)
    return {words.key(bare), words.key(bare.replace("I", "ı"))} - {""}


def forms(text: str) -> Iterator[str]:
    """Yield the folded words that a text has, alone or within others."""
    for run in set(_RUN.findall(text)):
        for start, end in _spans(run, REACH):
            if _is_folded(word := run[start:end]):
                yield word
            else:
                yield from folds(word)
                # Some stored hashes are of words with full case folding.
                yield unicodedata.normalize("NFC", words.key(word).casefold())


def endings(before: str, key: str) -> set[str]:
    """Return the folded words that a character of an unspaced script would complete."""
    tail = before[-3 * REACH :]
    return {fold for start in range(len(tail)) for fold in folds(tail[start:] + key)}


def _spans(run: str, reach: int) -> Iterator[tuple[int, int]]:
    """Yield the spans a word may have in a run without spaces. Stems have a minimum length."""
    if run.isascii() and run.isalpha() and run[1:].islower():
        yield 0, len(run)
        return
    edges = {each.start() for each in _EDGE.finditer(run)}
    ends = sorted(edges.union(each.start() for each in _BEFORE_SUFFIX.finditer(run)))
    for start in edges.union(each.start() for each in _AFTER_CLITIC.finditer(run)):
        first = bisect_right(ends, start)
        for end in {*ends[first : first + reach], len(run) if len(run) <= words.LONGEST else 0}:
            shortest = 4 if end not in edges else 3 if start not in edges else 0
            if end > start and (not shortest or len(_loose(run[start:end])) >= shortest):
                yield start, end


def _loose(text: str) -> str:
    """Return text without case or marks. A word's result is a substring of each of its forms'."""
    return plain(words.key(text)).lower().replace("ς", "σ")


def _unaccented(text: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFKD", text)).lower()


class Eraser:
    """Replaces with `GAP` each word of a text that is a form of an unwanted word."""

    def __init__(self, unwanted: Sequence[str]) -> None:
        self._folds = {fold for word in unwanted for fold in folds(word)}
        self._loose = {*map(_loose, unwanted)}
        self._capitals = {_loose(word) for word in unwanted if word.isupper()}
        self._names = {_unaccented(word) for word in unwanted if word[0].isupper()}
        self._reach = 3 * max(map(len, unwanted), default=0)
        self._likely = re.compile("|".join(map(re.escape, self._loose))).search
        self._erased = lru_cache(1 << 17)(self._erase_run)

    def erase(self, text: str) -> str:
        return _RUN.sub(lambda run: self._erased(run[0]), text)

    def _erase_run(self, run: str) -> str:
        if not self._likely(_loose(run)):
            return run
        marked = bytearray(len(run))
        for start, end in _spans(run, self._reach):
            if self._is_form(run[start:end]):
                marked[start:end] = b"\1" * (end - start)
        return PIECE.sub(lambda piece: GAP if any(marked[slice(*piece.span())]) else piece[0], run)

    def _is_form(self, word: str) -> bool:
        # Capitals may have lost their accents, and ß becomes SS.
        if folds(word) & self._folds or _loose(word) in (
            self._loose if word.isupper() else self._capitals
        ):
            return True
        # A name may have lost its accents too, or have an ending that is shorter than itself.
        name = _unaccented(word) if word[0].isupper() else ""
        lengths = range(max(SHORTEST_NAME, len(name) // 2 + 1), len(name) + 1)
        return name.isalpha() and any(name[:length] in self._names for length in lengths)
