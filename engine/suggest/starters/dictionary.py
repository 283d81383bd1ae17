"""Which spellings are words of a language, offered or not, and so no slips."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from foreword.engine.suggest.starters import word_lists
from foreword.engine.suggest.starters.withheld import Withheld
from foreword.engine.suggest.words import Checksums, checksums
from foreword.protocol.messages import Floats

SURELY = 1.0
"""Stands for the frequency of a spelling that is surely a word."""


@dataclass(frozen=True)
class Dictionary:
    """The checksums of keys, in order, with their frequencies."""

    keys: Checksums
    frequencies: Floats

    @classmethod
    def of(cls, code: str, sure: Iterable[str]) -> Self:
        """Take words that are sure, and all of wordfreq's, of which withheld ones are sure too."""
        shares, withheld = (
            np.fromiter((e for _, e in word_lists.entries(code)), "f"),
            Withheld(code),
        )
        listed = checksums(word for word, _ in word_lists.entries(code))
        commonest = islice(word_lists.entries(code), word_lists.WORDS)
        known = checksums(sure), checksums(word for word, _ in commonest if word in withheld)
        keys, firsts = np.unique(np.concatenate([*known, listed]), return_index=True)
        ones = np.full(sum(map(len, known)), SURELY, np.float32)
        return cls(keys, np.append(ones, shares)[firsts])

    def frequency(self, key: str) -> float:
        """Return how common a spelling is, right or wrong, or else `SURELY`."""
        place = self.keys.searchsorted(wanted := checksums([key])[0])
        found = place < len(self.keys) and self.keys[place] == wanted
        return float(self.frequencies[place]) if found else 0.0
