"""How words that no source knows are spelt: character n-grams, counted from those that are."""

from collections.abc import Sequence

import numpy as np

from foreword.engine.suggest.starters.ngrams import Keys
from foreword.protocol.messages import Probs

END = "\n"
"""Stands for the end of a word, and for its start in a context."""
_ORDER = 4
_BITS = 15  # For each character in an n-gram's key.
_DOUBT = 12.0  # The uses of a context at which it weighs as much as the shorter one.
_COUNTED = 30_000  # The most words that are counted.
_ALWAYS = [
    *map(str, range(0, 2000, 3)),
    *map(str, [*range(30)] * 30),
    *"abcdefghijklmnopqrstuvwxyz",
]
"""Counted beside any lexicon, so that numbers and Latin letters always have a chance."""


class UnknownWords:
    """An interpolated model of the characters of words' keys."""

    def __init__(self, keys: Sequence[str]) -> None:
        text = END.join(["", *keys[:: len(keys) // _COUNTED + 1], *_ALWAYS, ""])
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        alphabet = np.flatnonzero(np.bincount(codes))[: (1 << _BITS) - 2]
        self.alphabet = [*map(chr, alphabet.tolist())]
        self._numbers = {each: number for number, each in enumerate(self.alphabet)}
        padded = np.append(alphabet.searchsorted(codes), [0] * (_ORDER - 1))
        grams = sum(
            padded[at : at + len(codes)] << _BITS * (_ORDER - 1 - at) for at in range(_ORDER)
        )
        self._grams = np.sort(grams)
        """In order, so that those that start alike are a range, whose length is their count."""

    def _count(self, grams: Keys, length: int) -> Keys:
        """Return how often some n-grams of one length occur."""
        shift = _BITS * (_ORDER - length)
        return self._grams.searchsorted(grams + 1 << shift) - self._grams.searchsorted(
            grams << shift
        )

    def _numbered(self, text: str) -> Keys:
        return np.array([self._numbers.get(each, len(self.alphabet)) for each in text], np.int64)

    def _chances(self, text: Keys, places: Keys, came: Keys) -> Probs:
        """Return the chance of each of some characters at a place in a text."""
        probs, context = np.full(len(came), 1 / (len(self.alphabet) + 1)), np.zeros_like(places)
        for length in range(_ORDER):
            hits, uses = (
                self._count(context << _BITS | came, length + 1),
                self._count(context, length),
            )
            probs = np.where(places >= length, (hits + _DOUBT * probs) / (uses + _DOUBT), probs)
            context |= text[np.maximum(places - length - 1, 0)] << _BITS * length
        return probs

    def chance(self, start: str) -> float:
        """Return the chance that an unknown word starts so. Add `END` for it to be the whole."""
        text = self._numbered(END + start)
        return float(self._chances(text, np.arange(1, len(text)), text[1:]).prod())

    def after(self, start: str) -> dict[str, float]:
        """Return the distribution of the next character of an unknown word, or of `END`."""
        text = self._numbered(END + start)
        probs = self._chances(text, np.array([len(text)]), np.arange(len(self.alphabet)))
        return dict(zip(self.alphabet, (probs / probs.sum()).tolist(), strict=True))
