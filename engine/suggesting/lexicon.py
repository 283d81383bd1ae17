"""A growing list of words that can be searched by a prefix, even a mistyped one."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggesting.words import is_word, plain
from foreword.engine.tokenise import LONGEST_WORD

Numbers = NDArray[np.intp]

TYPO = 2e-4
"""The weight of a word that is one slip away: a letter wrong, missing, extra or out of order."""
SHORTEST_TYPO = 3
UNMARKED, MISMARKED = 0.3, 0.01
"""Of a word that has accents, apostrophes or hyphens that were not typed; or lacks those typed."""


class Lexicon:
    """Keys, numbered in order of coming. Those that are not words, such as commas, never match."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.keys: list[str] = []
        # By position and then word. Of a code point, the low 16 bits are enough to tell.
        self._letters = np.zeros((LONGEST_WORD + 2, 0), np.uint16)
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
            self._letters = np.pad(self._letters, ((0, 0), (0, room)))
            self._marked = np.pad(self._marked, (0, room))
        bare = [plain(each) if is_word(each) else "" for each in new]
        codes = np.array(bare, f"U{LONGEST_WORD}").view(np.uint32).reshape(-1, LONGEST_WORD)
        self._letters[:LONGEST_WORD, size : len(self)] = codes.T
        self._marked[size : len(self)] = [a != b for a, b in zip(new, bare, strict=True)]
        return np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))

    def match(self, prefix: str) -> tuple[Numbers, NDArray[np.float64]]:
        """The words that a key's start may be meant for, and a weight for how well each fits."""
        letters, bare = self._letters[:, : len(self)], plain(prefix)
        typed = [np.uint16(ord(each) & 0xFFFF) for each in bare]
        if len(typed) > LONGEST_WORD:
            return np.empty(0, np.intp), np.empty(0)
        exact = np.flatnonzero(letters[0] == typed[0] if typed else letters[0])
        slips = [exact[:0]]
        for at in range(len(typed)):
            if not at and len(typed) >= SHORTEST_TYPO:
                slips += self._slips(None, 0, typed)
            elif at and len(exact):
                right = letters[at, exact] == typed[at]
                if len(typed) >= SHORTEST_TYPO:
                    slips += self._slips(exact[~right], at, typed[at:])
                exact = exact[right]
        weights, marked = np.ones(len(exact)), bare != prefix
        if typed:
            doubted = np.arange(len(exact)) if marked else np.flatnonzero(self._marked[exact])
            fit = [self.keys[each].startswith(prefix) for each in exact[doubted].tolist()]
            weights[doubted] = np.where(fit, 1, MISMARKED if marked else UNMARKED)
        near = np.unique(np.concatenate(slips))
        return np.append(exact, near), np.append(
            weights, np.full(len(near), TYPO * MISMARKED**marked)
        )

    def _slips(self, words: Numbers | None, at: int, rest: list[np.uint16]) -> list[Numbers]:
        """Of `words`, which first differ from what was typed at `at`, those that one slip explains.

        None stands for all that differ in the first letter.
        """
        letters, found = self._letters[:, : len(self)], []
        ways = [(at + 1, rest[1:]), (at + 1, rest), (at, rest[1:]), (at, [*rest[1::-1], *rest[2:]])]
        for start, wanted in ways[: 4 if len(rest) > 1 else 1]:
            left = words
            if left is None:
                left = np.flatnonzero((letters[start] == wanted[0]) & (letters[0] != rest[0]))
            for place, letter in enumerate(wanted, start):
                if len(left):
                    left = left[letters[place, left] == letter]
            found.append(left)
        return found
