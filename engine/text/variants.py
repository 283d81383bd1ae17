"""Folds typographic variants, such as curly quotes, into the forms that a model knows best."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from foreword.protocol.messages import Probs

_PLAIN = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u2032\u00b4", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
    **dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", ""),
}
"""Plain forms of the quotes, dashes and invisible characters that NFKC does not fold."""
_CURLY = {"'": ("\u2018", "\u2019"), '"': ("“", "”")}
_NOT_ASCII = re.compile(r"[^\0-\x7f]")
_BLANK = re.compile(r"^[^\S\n]+$", re.MULTILINE)


class Variants:
    """Picks between variants of a character by how often each is in a model's counted words."""

    def __init__(self, words: Sequence[str], counts: Probs) -> None:
        points = np.frombuffer("".join(words).encode("utf-32-le"), "<u4")
        uses = np.bincount(points, np.repeat(counts, [*map(len, words)]))
        self._uses = {chr(each): float(uses[each]) for each in np.flatnonzero(uses).tolist()}
        self._uses[" "] = np.inf
        self._curly = [
            (plain, pair)
            for plain, pair in _CURLY.items()
            if self._count(pair[1]) > self._count(plain)
        ]

    def _count(self, text: str) -> float:
        return min((self._uses.get(each, 0) for each in text), default=np.inf)

    def fold(self, text: str) -> str:
        """Return the text with each variant in its commoner form, and with blank lines emptied."""
        if not text.isascii():
            text = _NOT_ASCII.sub(self._commoner, unicodedata.normalize("NFC", text))
        for plain, (opening, closing) in self._curly:
            text = re.sub(rf"(?<![^\s(\[]){plain}(?=\S)", opening, text).replace(plain, closing)
        return _BLANK.sub("", text)

    def _commoner(self, found: re.Match[str]) -> str:
        plain = _PLAIN.get(found[0], unicodedata.normalize("NFKC", found[0]))
        return plain if self._count(plain) >= self._count(found[0]) else found[0]
