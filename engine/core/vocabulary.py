"""Maps words to ids, and scores the spelling of words that have none."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.budget import COOLING, KEPT, Budget
from foreword.engine.core.spelling import Speller
from foreword.protocol.messages import LINE_END, UNKNOWN, Ids, Probs
from foreword.protocol.trees import Tree

_TAUGHT = 50_000
"""Given words that the speller learns from, which takes about a second."""


@dataclass(frozen=True)
class Encoded:
    """The ids of a run of tokens, with the spelling cost of the unknown ones."""

    ids: Ids
    unknown: NDArray[np.bool_]
    """Which tokens were outside the vocabulary when they came."""
    spelling: Probs
    """The log probability of each unknown word's spelling, and 0 for the other tokens."""
    filled: bool = False
    """Whether it stops at a new word that has filled the vocabulary."""


def _unspaced(words: Iterable[str]) -> list[str]:
    return [word.strip(" ") or word for word in words]


def _shuffle_key(word: str) -> int:
    return zlib.crc32(word.encode())


def _size(word: str) -> int:
    """Return the most bytes that Python needs for a word's characters."""
    return len(word) if word.isascii() else 4 * len(word)


class Vocabulary:
    """A map of words to ids that starts with those `given`. It is open unless `closed` is passed.

    While it is open, an unknown word costs `UNKNOWN` plus its spelling, and learning gives it the
    next id. Once closed, all other words are the one word `UNKNOWN`, written `<unk>`, and a
    listed symbol stands for itself however it is spaced.
    """

    def __init__(self, closed: Iterable[str] | None = None, given: Sequence[str] = ()) -> None:
        # No token is empty, so "" keeps UNKNOWN's place.
        self._ids = {"": UNKNOWN, "\n": LINE_END}
        self._speller = Speller() if closed is None else None
        for word in [*given, *_unspaced(closed or ())]:
            if word != "<unk>":
                self._ids.setdefault(word, len(self._ids))
        self.words = list(self._ids)
        """The words by id. The list only grows, until `evict` replaces it with another."""
        self.fixed = len(self.words)
        """How many of the first words are never evicted, and are outside the budget."""
        self._budget, self._text_bytes, self._uses = Budget(), 0, np.zeros(0)
        self._untaught = True
        """Whether the speller has yet to learn from the given words."""

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def full(self) -> bool:
        learnt = len(self._ids) - self.fixed
        return learnt >= self._budget.words or self._text_bytes >= self._budget.text

    def limit(self, budget: Budget, counts: Probs) -> None:
        """Apply a budget. `counts` stands in for the words' uses, if none have been kept yet."""
        self._budget = budget
        if not (budget.memory and len(self._uses)):
            self._uses = counts if budget.memory else np.zeros(0)
        self._text_bytes = sum(map(_size, self.words[self.fixed :])) if budget.memory else 0

    def ids(self, words: list[str]) -> Ids:
        if not self._speller:
            words = _unspaced(words)
        ids = np.empty(len(words), np.int32)  # `fromiter` would take a third longer.
        struct.pack_into(f"{len(words)}i", ids.data, 0, *map(self._ids.get, words, repeat(UNKNOWN)))
        return ids

    def encode(self, words: list[str], learn: bool, whole: bool = False) -> Encoded:
        """Encode words, adding new ones if `learn`. Unless `whole`, stop on becoming `full`."""
        ids, filled = self.ids(words), False
        unknown, spelling = ids == UNKNOWN, np.zeros(len(words))
        if self._speller and unknown.any():
            if self._untaught:
                self._teach_given_words(self._speller)
            for t in np.flatnonzero(unknown).tolist() if learn else ():
                unknown[t] = fresh = words[t] not in self._ids
                ids[t] = self._ids.setdefault(words[t], len(self._ids))
                if fresh and self._budget.memory:
                    self._text_bytes += _size(words[t])
                    if filled := self.full and not whole:
                        ids, unknown, spelling = ids[: t + 1], unknown[: t + 1], spelling[: t + 1]
                        break
            new = [words[t] for t in np.flatnonzero(unknown).tolist()]
            spelling[unknown] = self._speller.read(new, learn)
            if learn:
                self.words += new
        if learn and self._budget.memory:
            if len(self.words) > len(self._uses):
                self._uses = np.pad(self._uses, (0, len(self.words)))
            np.add.at(self._uses, ids, 1.0)
        return Encoded(ids, unknown, spelling, filled)

    def _teach_given_words(self, speller: Speller) -> None:
        """Teach the speller an ARPA file's words. This is put off until a word needs spelling."""
        self._untaught = False
        if given := self.words[LINE_END + 1 : self.fixed]:
            # Not in the file's order, which may be the alphabet's.
            speller.read(sorted(given, key=_shuffle_key)[:_TAUGHT], learn=True)

    def fade(self, share: float) -> None:
        self._uses *= share

    def evict(self) -> Ids:
        """Drop the words that have been used least of late, and return each old id's new one.

        The newest words move into the gaps, so the rest keep their ids.
        """
        words, budget = np.array(self.words, object), self._budget
        newest_first = self._uses[self.fixed : len(words)][::-1]
        ranked = len(words) - 1 - np.argsort(-newest_first, kind="stable")
        sizes = np.cumsum([_size(word) for word in words[ranked]])
        kept = min(int(KEPT * budget.words), int(np.searchsorted(sizes, KEPT * budget.text)))
        size, gone = self.fixed + kept, np.sort(ranked[kept:])
        gaps, moved = gone[gone < size], np.sort(ranked[:kept][ranked[:kept] >= size])
        ids = np.arange(len(words), dtype=np.int32)
        ids[gone], ids[moved] = UNKNOWN, gaps
        assert self._speller
        self._speller.unmark(words[gone].tolist())
        words[gaps], self._uses[gaps] = words[moved], self._uses[moved]
        self._uses = COOLING * self._uses[:size]
        self._text_bytes = int(sizes[kept - 1]) if kept else 0
        self._set_words(words[:size].tolist())
        return ids

    def _set_words(self, words: list[str]) -> None:
        self._ids.clear()
        self.words = words
        self._ids.update(zip(words, range(len(words)), strict=True))

    def save(self) -> Tree:
        return {
            "words": self.words.copy(),
            "speller": self._speller and self._speller.save(),
            "fixed": self.fixed,
            "uses": self._uses[: len(self.words)].copy(),
        }

    def load(self, tree: Tree) -> None:
        self._set_words(tree["words"])
        self.fixed, self._uses = tree.get("fixed", self.fixed), tree.get("uses", self._uses)
        if not (self._speller and tree["speller"]):
            return
        self._untaught = not len(tree["speller"].get("buckets", [0]))
        if "table" in tree["speller"]:  # An n-gram speller's: teach this one.
            self._speller.read(self.words[LINE_END + 1 :], learn=True)
        else:
            self._speller.load(tree["speller"])
