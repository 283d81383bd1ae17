"""Words to ids, and the cost of a word that has none."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from foreword.engine.spelling import Speller
from foreword.protocol.messages import LINE_END, UNKNOWN, Ids, Probs
from foreword.protocol.trees import Tree


@dataclass(frozen=True)
class Encoded:
    ids: Ids
    unknown: NDArray[np.bool_]
    """Which tokens were outside the vocabulary when they came."""
    spelling: Probs
    """The log probability of each unknown word's spelling, and 0 for the other tokens."""


def _unspaced(words: Iterable[str]) -> list[str]:
    return [word.strip(" ") or word for word in words]


class Vocabulary:
    """Open unless `closed` lists its words.

    While it is open, an unknown word costs `UNKNOWN` plus its spelling, and learning gives it the
    next id. Once closed, all other words are the one word `UNKNOWN`, written `<unk>`, and a
    listed symbol stands for itself however it is spaced.
    """

    def __init__(self, closed: Iterable[str] | None = None) -> None:
        # No token is empty, so "" keeps UNKNOWN's place.
        self._ids = {"": UNKNOWN, "\n": LINE_END}
        self._speller = Speller() if closed is None else None
        for word in _unspaced(closed or ()):
            if word != "<unk>":
                self._ids.setdefault(word, len(self._ids))
        self.words = list(self._ids)
        """By id."""

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def __len__(self) -> int:
        return len(self._ids)

    def ids(self, words: list[str]) -> Ids:
        if not self._speller:
            words = _unspaced(words)
        return np.fromiter(map(self._ids.get, words, repeat(UNKNOWN)), np.int32, len(words))

    def encode(self, words: list[str], learn: bool) -> Encoded:
        ids = self.ids(words)
        unknown, spelling = ids == UNKNOWN, np.zeros(len(words))
        if self._speller and unknown.any():
            if learn:
                for t in np.flatnonzero(unknown).tolist():
                    unknown[t] = words[t] not in self._ids
                    ids[t] = self._ids.setdefault(words[t], len(self._ids))
            new = [words[t] for t in np.flatnonzero(unknown).tolist()]
            spelling[unknown] = self._speller.read(new, learn)
            if learn:
                self.words += new
        return Encoded(ids, unknown, spelling)

    def save(self) -> Tree:
        return {"words": self.words.copy(), "speller": self._speller and self._speller.save()}

    def load(self, tree: Tree) -> None:
        self.words = tree["words"]
        self._ids = {word: i for i, word in enumerate(self.words)}
        if not (self._speller and tree["speller"]):
            return
        if "table" in tree["speller"]:  # An n-gram speller's: teach this one.
            self._speller.read(self.words[LINE_END + 1 :], learn=True)
        else:
            self._speller.load(tree["speller"])
