"""A growing list of words that can be searched by a prefix, even a mistyped one."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggesting.words import is_word, plain
from foreword.engine.tokenise import LONGEST_WORD

Numbers = NDArray[np.intp]
Letters = NDArray[np.uint16]

TYPO = 2e-4
"""The weight of a word that is one slip away: a letter wrong, missing, extra or out of order."""
SHORTEST_TYPO = 3
_AT_ONCE = 2048
UNMARKED, MISMARKED = 0.3, 0.01
"""Of a word that has accents, apostrophes or hyphens that were not typed; or lacks those typed."""


class Lexicon:
    """Keys, numbered in order of coming. Those that are not words, such as commas, never match."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.keys: list[str] = []
        # By position and then word. Of a code point, the low 16 bits are enough to tell.
        self._letters = np.zeros((LONGEST_WORD + 1, 0), np.uint16)
        self._marked = np.zeros(0, np.bool_)

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, keys: Iterable[str]) -> Numbers:
        """Their numbers, whether or not they are new."""
        numbers, keys, size = self.numbers, list(keys), len(self.keys)
        new = [each for each in dict.fromkeys(keys) if each not in numbers]
        numbers.update(zip(new, range(size, size + len(new)), strict=True))
        self.keys += new
        if len(self) > len(self._marked):
            room = len(new) + size // 4
            self._letters = np.hstack(
                [self._letters, np.zeros((LONGEST_WORD + 1, room), np.uint16)]
            )
            self._marked = np.append(self._marked, np.zeros(room, np.bool_))
        for start in range(size, len(self), _AT_ONCE):
            some = self.keys[at := slice(start, min(start + _AT_ONCE, len(self)))]
            bare = [plain(each) if is_word(each) else "" for each in some]
            codes = np.array(bare, f"U{LONGEST_WORD}").view(np.uint32).reshape(-1, LONGEST_WORD)
            self._letters[:LONGEST_WORD, at] = codes.T
            self._marked[at] = [a != b for a, b in zip(some, bare, strict=True)]
        return np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))

    def match(self, prefix: str) -> tuple[Numbers, NDArray[np.float64]]:
        """The words that a key's start may be meant for, and a weight for how well each fits."""
        letters, bare = self._letters[:, : len(self)], plain(prefix)
        typed = np.array([ord(each) & 0xFFFF for each in bare], np.uint16)
        exact = near = np.empty(0, np.intp)
        if len(self) and SHORTEST_TYPO <= len(typed) <= LONGEST_WORD:
            exact, near = _within_a_slip(letters, typed)
        elif len(typed) < SHORTEST_TYPO:
            exact = (letters[0] == typed[0] if bare else letters[0] > 0).nonzero()[0]
            exact = exact[letters[1, exact] == typed[1]] if bare[1:] else exact
        weights, marked = np.ones(len(exact) + len(near)), bare != prefix
        weights[len(exact) :] = TYPO * MISMARKED**marked
        doubted = np.arange(len(exact)) if marked else self._marked[exact].nonzero()[0]
        if bare and len(doubted):
            fit = [self.keys[each].startswith(prefix) for each in exact[doubted].tolist()]
            weights[doubted] = np.where(fit, 1, MISMARKED if marked else UNMARKED)
        return np.concatenate([exact, near]), weights


def _within_a_slip(letters: Letters, typed: Letters) -> tuple[Numbers, Numbers]:
    """The words that start with `typed`, and those that would but for one slip."""
    (a, b, c), (x, y, z) = letters[:3], typed[:3]
    likely = (a == x) & ((b == y) | (b == z) | (c == y) | (c == z))
    likely |= (c == z) & (b == y) | (b == x) & ((c == y) | (a == y)) | (a == y) & (b == z)
    words, wanted = likely.nonzero()[0], typed[:, None]
    start = letters[: len(typed) + 1].take(words, axis=1)
    same, later, earlier = start[:-1] == wanted, start[1:] == wanted, start[:-2] == wanted[1:]
    wrong, agreed = len(typed) - same.sum(axis=0), np.logical_and.accumulate(same)
    missing, extra = (later | agreed).all(axis=0), (earlier | agreed[:-1]).all(axis=0)
    swapped = (wrong == 2) & (later[:-1] & earlier & ~same[:-1]).any(axis=0)
    return words[wrong == 0], words[(wrong > 0) & ((wrong == 1) | missing | extra | swapped)]
