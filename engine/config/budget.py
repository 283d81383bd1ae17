"""Divides `--memory` between words and n-grams. Importing this loads no numerical library."""

import re
import sys
from dataclasses import dataclass

from foreword.protocol.errors import InputError

ROW, WORD = 40, 240
"""Bytes for an n-gram, and for a word in the vocabulary and in the default experts' counts."""
KEPT = 0.8
"""The share of a full table or vocabulary that an eviction leaves."""
COOLING = 0.97
"""An eviction scales the survivors' uses by this, so that old favourites go in the end."""
LEAST_MEMORY, MOST_MEMORY = 10**6, 10**15
LEAST_HALF_LIFE, MOST_HALF_LIFE = 1000, 10**15
STEPS = 4
"""Counts are scaled down this many times in a half-life."""
_BASELINE = 700 * 10**6
"""Bytes that a server of the default preset takes outside its budget, over all its processes."""
_SMALLEST_DEFAULT = 16 * 10**6


@dataclass(frozen=True)
class Budget:
    """Limits on memory and the age of counts. Words take up to a quarter, and n-grams the rest."""

    memory: int = 0
    """Bytes, or 0 for no limit."""
    half_life: int = 0
    """Tokens, or 0 for none."""

    def __bool__(self) -> bool:
        return bool(self.memory or self.half_life)

    @property
    def words(self) -> int:
        return self.memory // 4 // WORD or sys.maxsize

    @property
    def text(self) -> int:
        """Return the bytes allowed for the words' own characters."""
        return self.memory // 32 or sys.maxsize

    def rows(self, words: int) -> int:
        """Return how many n-grams fit beside `words` learnt words."""
        if not self.memory:
            return sys.maxsize
        return (self.memory - self.text) // ROW - min(words, self.words) * (WORD // ROW)

    @property
    def period(self) -> int:
        """Return the number of tokens from one scaling of the counts to the next."""
        return self.half_life // STEPS or sys.maxsize


def parse_size(text: str) -> int:
    """Parse a size such as 64MB, 1.5G or 512MiB into bytes. `none` is 0."""
    return _parse(text, "b?", "--memory must be a size such as 64MB or 2GiB, or none")


def parse_tokens(text: str) -> int:
    return _parse(text, "", "--half-life must be a number of tokens such as 50000 or 2M, or none")


def _parse(text: str, unit: str, problem: str) -> int:
    if text.lower() == "none":
        return 0
    found = re.fullmatch(rf"([0-9]{{1,18}}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?{unit}", text.lower())
    if not (found and float(found[1])):
        raise InputError(problem)
    scale: int = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    return max(round(float(found[1]) * scale), 1)


def default_memory(available: int) -> int:
    """Return the budget of a server's new state: a quarter of the memory, or less of a little."""
    return (
        max(min(available // 4, (available - _BASELINE) // 2), _SMALLEST_DEFAULT) // 10**6 * 10**6
    )
