"""Finds a word in any case, with its clitics or as part of a compound, to erase or hide it."""

import hashlib
import re
import string
import unicodedata
from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache

import regex

from foreword.engine.suggest import words
from foreword.engine.suggest.folding import OPTIONAL, plain
from foreword.engine.suggest.passwords import is_term
from foreword.engine.suggest.words import APOSTROPHES, EXTEND, GAP, HYPHENS, LETTER, PIECE, SYMBOL

REACH = 12
"""The most parts, or characters of an unspaced script, in a word that is recognised by its hash."""

_SILENT = regex.compile(
    rf"\p{{Cf}}|\u0640|(?<=[\p{{Hebrew}}\p{{Arabic}}\p{{Greek}}]){OPTIONAL}+", regex.V1
)
_ACCENT = regex.compile(OPTIONAL, regex.V1)
_IGNORED = rf"[{EXTEND}\p{{Cf}}\u0640]{{0,8}}"
_CASELESS = rf"[{LETTER}--\p{{Cased}}]"
_WITHIN_CASELESS = rf"(?<={_CASELESS}{_IGNORED})(?={_IGNORED}{_CASELESS}|{EXTEND})"
_WITHIN = (
    rf"(?={EXTEND})|(?<=\d)(?=\d)|{_WITHIN_CASELESS}"
    rf"|(?<=[nN])(?=[{APOSTROPHES}][tT]\b)|(?<=\w[{APOSTROPHES}])(?=\p{{L}}{{1,2}}\b)"
    rf"|(?<=\bO[{APOSTROPHES}])|(?<=\p{{Cased}}{_IGNORED})(?=\p{{Cf}}{{0,8}}\p{{Cased}})"
)
"""Where no word starts or ends: amid letters, in endings such as n't, and after the O of O'Neil."""
_EDGE = regex.compile(rf"(?!{_WITHIN})", regex.V1)
_EDGE_IN_HANDLE = regex.compile(rf"(?!{_WITHIN})|(?<=\p{{Ll}}{_IGNORED})(?=\p{{Lu}})", regex.V1)
"""Matches a word's edge in a tag or an address, where a capital starts one: #GoZorvath."""
_PARTICLES = (
    "은 는 이 가 을 를 의 에 에게 에서 한테 께 께서 와 과 랑 하고 도 만 로 으로 부터 까지 처럼 "
    "보다 님 씨 야 아 다 입니다 에요 예요 들 요 ের কে রা তে র ला ने चा ची चे च्या जी "
    "ને નો ની નું கிட்ட க்கு కి కు ని తో గారు ಗೆ ها هم كم نا را"
)
"""Suffixes that Korean, Persian, Arabic and the languages of India attach to a word."""
_BEFORE_SUFFIX = regex.compile(
    rf"(?<={_CASELESS}{_IGNORED})(?=\u200c?(?:{'|'.join(_PARTICLES.split())}){{1,3}}\b)", regex.V1
)
_CASE_ENDINGS = {"а": "ы и е у ой ей", "я": "и е ю ей", "й": "я ю ем е и", "ь": "я ю ем е"}
"""Maps the last letter of a Russian name to the case endings that may replace it."""
_CASE_ENDINGS_AFTER_CONSONANT = "а у ом ем е"
_is_cyrillic_name = regex.compile(r"(?=\p{Lu})\p{Cyrillic}{4,}").fullmatch
_PART = regex.compile(rf"[^\{HYPHENS}_&.{SYMBOL}]+", regex.V1)
_AFTER_CLITIC = regex.compile(
    r"(?<=\b(?:(?:[ובכלמשה]\p{M}{0,4}){1,3}|(?:[وفبكل]\p{M}{0,4}){0,2}(?:ا\p{M}{0,4}ل\p{M}{0,4})?))(?=\p{L})\B",
    regex.V1,
)
"""Matches after a Hebrew or Arabic word, such as "and" or "the", that is joined to the next."""
_is_folded = re.compile("[a-z\u4e00-\u9fff]+").fullmatch
"""Whether a word is in lower-case ASCII or Han, and so needs no folding."""
_RUN = re.compile(r"[^\s\u200b]+")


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


def forgotten_in(text: str, hashes: Container[str]) -> set[str]:
    """Return the folded words of a text that have one of these digests."""
    return {word for word in (forms(text) if hashes else ()) if digest(word) in hashes}


def endings(before: str, key: str) -> set[str]:
    """Return the folded words that a character of an unspaced script would complete."""
    tail = before[-3 * REACH :]
    return {fold for start in range(len(tail)) for fold in folds(tail[start:] + key)}


def _spans(run: str, reach: int) -> Iterator[tuple[int, int]]:
    """Yield the spans a word may have in a run without spaces. Stems have a minimum length."""
    if run.isascii() and run.isalpha() and run[1:].islower():
        yield 0, len(run)
        return
    if is_term(core := run.strip(string.punctuation)):  # The python of python3 is no word.
        yield run.index(core), run.index(core) + len(core)
        return
    edges = {each.start() for each in (_EDGE_IN_HANDLE if _is_handle(run) else _EDGE).finditer(run)}
    ends = sorted(edges.union(each.start() for each in _BEFORE_SUFFIX.finditer(run)))
    for start in edges.union(each.start() for each in _AFTER_CLITIC.finditer(run)):
        first = bisect_right(ends, start)
        for end in {*ends[first : first + reach], len(run) if len(run) <= words.LONGEST else 0}:
            shortest = 4 if end not in edges else 3 if start not in edges else 0
            if end > start and (not shortest or len(_loose(run[start:end])) >= shortest):
                yield start, end


def _loose(text: str) -> str:
    """Return text without case or marks, so that a word is a substring of all its forms."""
    return plain(words.key(text)).lower().replace("ς", "σ")


def _unaccented(text: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFKD", text)).replace("\u2019", "'").casefold()


def _is_handle(text: str) -> bool:
    return "@" in text or "#" in text


def _declined(word: str) -> list[str]:
    """Return the other grammatical cases of a Russian name, or nothing for any other word."""
    if not _is_cyrillic_name(word):
        return []
    if (word := word.lower())[-1] in _CASE_ENDINGS:
        return [word[:-1] + each for each in _CASE_ENDINGS[word[-1]].split()]
    return [word + each for each in _CASE_ENDINGS_AFTER_CONSONANT.split()]


class Eraser:
    """Replaces unwanted words with `GAP`, and collects in `erased` how they were written."""

    def __init__(self, unwanted: Sequence[str]) -> None:
        self.erased: dict[str, None] = {}
        self._folds = {fold for word in unwanted for fold in folds(word)}
        self._unaccented = {*map(_unaccented, unwanted)}
        self._capitals = {_unaccented(word) for word in unwanted if word.isupper()}
        self._declined = {each for word in unwanted for each in _declined(word)}
        self._reach = 3 * max(map(len, unwanted), default=0)
        loose = map(_loose, [*unwanted, *self._declined])
        self._likely = re.compile("|".join(map(re.escape, loose))).search
        self._cached = lru_cache(1 << 17)(self._erase_run)

    def erase(self, text: str) -> str:
        return _RUN.sub(lambda run: self._cached(run[0]), text)

    def _erase_run(self, run: str) -> str:
        if not self._likely(_loose(run)):
            return run
        marked = bytearray(len(run))
        for start, end in _spans(run, self._reach):
            if self._is_form(run[start:end]):
                marked[start:end] = b"\1" * (end - start)
        # A clitic goes with its word, and a handle goes whole. Of a compound the other parts stay.
        for piece in PIECE.finditer(run):
            parts = [piece] if _is_handle(piece[0]) else _PART.finditer(run, *piece.span())
            for start, end in (each.span() for each in parts):
                if any(marked[start:end]):
                    marked[start:end] = b"\1" * (end - start)
        left, done = "", 0
        for gone in re.finditer(b"\1+", marked):
            self.erased[run[gone.start() : gone.end()]] = None
            left, done = left + run[done : gone.start()] + GAP, gone.end()
        return left + run[done:]

    def _is_form(self, word: str) -> bool:
        # Capitals may have lost their accents, and ß becomes SS.
        in_capitals = _unaccented(word) in (self._unaccented if word.isupper() else self._capitals)
        declined = word[0].isupper() and word.lower() in self._declined
        return in_capitals or declined or bool(folds(word) & self._folds)
