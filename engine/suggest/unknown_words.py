"""How words that no source knows are spelt: character n-grams, counted from those that are."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.starters.ngrams import Keys
from foreword.protocol.messages import Probs

END = "\n"
"""Stands for the end of a word, and for its start in a context."""
_ORDER = 4
_BITS = 15  # For each character in an n-gram's key.
_LENGTHS = np.arange(_ORDER)[:, None]  # Of the contexts.
_FULL = (1 << _BITS * (_ORDER - 1)) - 1  # All the bits of the longest context.
_DOUBT = 12.0  # The uses of a context at which it weighs as much as the shorter one.
_AT_RANDOM, _ANY_LETTER = 0.05, 1 / 26  # For abbreviations and codes, which no spelling predicts.
_ACCENTED = 0.05  # The least chance of a word with accents, for each of the word without.
_COUNTED = 30_000  # The most words that are counted.
_REMEMBERED = 128  # Contexts whose distributions are cached.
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
        self._after_gram = lru_cache(_REMEMBERED)(self._next)

    def _chances(self, before: Sequence[int], came: Keys) -> Probs:
        """Return the chance of each of some characters, given the n-gram that comes before each."""
        masks = (1 << _BITS * _LENGTHS) - 1
        contexts = np.array(before) & masks
        uses = self._count(contexts, _LENGTHS)
        hits = self._count(contexts << _BITS | came, _LENGTHS + 1)
        probs = np.full(len(came), 1 / (len(self.alphabet) + 1))
        for hit, used in zip(hits, uses + _DOUBT, strict=True):
            probs = (hit + _DOUBT * probs) / used
        return probs

    def _count(self, grams: Keys, lengths: Keys) -> Keys:
        """Return how often some n-grams occur."""
        shift = _BITS * (_ORDER - lengths)
        first, last = self._grams.searchsorted([grams << shift, grams + 1 << shift])
        counts: Keys = last - first
        return counts

    def _read(self, start: str) -> list[int]:
        """Return the n-gram that ends with the word's start, and with each of its characters."""
        grams = [_FULL]  # No character has that number, so no context reaches before the start.
        for each in END + start:
            grams.append((grams[-1] << _BITS | self._numbers.get(each, len(self.alphabet))) & _FULL)
        return grams[1:]

    def chance(self, start: str) -> float:
        """Return the chance that an unknown word starts so."""
        if not start:
            return 1.0
        grams = self._read(start)
        return float(self._chances(grams[:-1], np.array(grams[1:]) & (1 << _BITS) - 1).prod())

    def of_whole(self, key: str) -> float:
        """Return the chance that an unknown word is this one, which may have foreign accents."""
        bare = plain(key)
        at_random = _AT_RANDOM * _ANY_LETTER ** len(key)
        return at_random + max(
            self.chance(key + END), _ACCENTED * self.chance(bare + END) if bare != key else 0
        )

    def after(self, start: str) -> Mapping[str, float]:
        """Return the distribution of the next character of an unknown word, or of `END`."""
        return self._after_gram(self._read(start)[-1])

    def _next(self, gram: int) -> Mapping[str, float]:
        probs = self._chances([gram], np.arange(len(self.alphabet)))
        return dict(zip(self.alphabet, (probs / probs.sum()).tolist(), strict=True))
