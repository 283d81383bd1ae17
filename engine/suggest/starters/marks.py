"""What comes between words in a sample text: which punctuation, and with which spaces."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import regex

from foreword.engine.suggest.sentences import ends_sentence
from foreword.protocol.messages import Floats

GAPS = regex.compile(r"(?<=\w)(?!['\u2019\-.:/@&]\w)[^\w\ufffc]{1,6}+(?=\w|(?<=\n)\Z)")
"""Finds what stands between two words."""
_KINDS = ".。", "?？", "!！", ",，、", "\n"
_COMMONEST = 3000  # Words whose effect on the marks after them is kept.
_READ = 500_000  # Characters that are enough to count gaps in.
_DOUBT = 4.0  # The uses of a word at which its own marks weigh as much as all words' do.


@lru_cache(1024)
def kind_of(gap: str) -> int:
    """Return the number of a gap's first mark: a stop, a comma or the like, or else another."""
    first = gap.lstrip(" ")[:1]
    return next((at for at, each in enumerate(_KINDS) if first and first in each), len(_KINDS))


@dataclass(frozen=True)
class Marks:
    """The gaps between a sample's words, and how the words of a sentence choose among them."""

    gaps: dict[str, int]
    """How often each occurs."""
    factors: Floats
    """For a sentence's first word and for its last so far, by id, a factor for each `kind_of`."""

    @classmethod
    def of(cls, text: str, keys: Iterable[str], ids: Mapping[str, int]) -> Self:
        """Count a text, given also as its pieces' keys."""
        counts = np.zeros((2, _COMMONEST + 1, len(_KINDS) + 1))
        first = last = None
        for piece in keys:
            if piece[0].isalnum():
                last = min(ids.get(piece, _COMMONEST), _COMMONEST)
                first = last if first is None else first
            elif last is not None:
                kind = kind_of(piece)
                counts[0, first, kind] += 1
                counts[1, last, kind] += 1
                first, last = None if ends_sentence(piece) or piece == "," else first, None
        usual = (counts[0].sum(axis=0) + 1) / counts[0].sum()
        factors = (counts / usual + _DOUBT) / (counts.sum(axis=2, keepdims=True) + _DOUBT)
        factors[:, _COMMONEST] = 1
        return cls(
            dict(Counter(GAPS.findall(text, 0, _READ)).most_common(40)), factors.astype(np.float32)
        )

    def kind_factors(self, first: int | None, last: int | None) -> Floats:
        """Return a factor for each kind of mark, given a clause's first and last words' ids."""
        rows = [min(each or _COMMONEST, _COMMONEST) for each in (first, last)]
        factors: Floats = self.factors[[0, 1], rows].prod(axis=0)
        return factors
