"""The words of a script without spaces, whose text does not show where the last one began."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from foreword.engine.suggest.words import is_unspaced
from foreword.protocol.messages import Floats, Ids
from foreword.protocol.trees import Tree

LONGEST = 10  # Characters in a word.
_READ = 14  # The latest characters that are cut into words.
_BOUND_FIRST = 0.005  # Scales a particle where no word is before it.
_UNLISTED = 1e-9  # The share of a character that is no word by itself.


def starting_with(listed: list[str], start: str) -> slice:
    """Return the places in a sorted list of the strings that start with `start`."""
    return slice(bisect_left(listed, start), bisect_left(listed, start + "\U0010ffff"))


@dataclass(frozen=True)
class WholeWords:
    """A sorted word list with frequencies, which predicts characters and the rest of a word."""

    words: list[str]
    shares: Floats
    characters: Ids
    """A row for each place in a word, with the ids of the characters there, or 0 past its end."""
    firsts: Floats
    """The chance of each id where a word has just ended."""
    openers: Floats
    """The same after a mark, a line's start or を, where no particle can stand."""

    @classmethod
    def of(
        cls, listed: Mapping[str, float], ids: Mapping[str, int], punctuation: float, bound: str
    ) -> Self:
        """Take the words whose characters have ids. One in Latin letters has an id of its own.

        `bound` lists those that need a word before them.
        """
        words = sorted(
            word
            for word in listed
            if len(word) <= LONGEST and all(each in ids and is_unspaced(each) for each in word)
        )
        characters = np.zeros((LONGEST + 1, len(words)), np.int32)
        for number, word in enumerate(words):
            characters[: len(word), number] = [ids[each] for each in word]
        shares = np.array([listed[word] for word in words])
        firsts = np.bincount(characters[0], shares, len(ids))
        for word, share in listed.items():
            if word in ids and not is_unspaced(word):
                firsts[ids[word]] += share
        scale = (1 - punctuation) / firsts.sum()
        firsts = np.append(punctuation, scale * firsts[1:] + _UNLISTED)
        openers = firsts.astype(float)
        for word in {*bound.split()}.intersection(words):
            openers[ids[word[0]]] -= (1 - _BOUND_FIRST) * scale * listed[word]
        openers /= openers.sum()
        arrays = (scale * shares).astype("f"), characters, firsts.astype("f"), openers.astype("f")
        return cls(words, *arrays)

    def tree(self) -> Tree:
        return vars(self) | {"words": "\n".join(self.words)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(**tree | {"words": tree["words"].split("\n")})

    def _share(self, word: str) -> float:
        place = bisect_left(self.words, word)
        listed = self.words[place : place + 1] == [word]
        return float(self.shares[place]) if listed else _UNLISTED * (len(word) == 1)

    def _beginnings(self, text: str) -> dict[str, float]:
        """Return each end of a text that the last word may be so far, with the rest's chance."""
        text = text[-_READ:]
        text = text[max((at + 1 for at, c in enumerate(text) if not is_unspaced(c)), default=0) :]
        chances = [1.0]
        for end in range(1, len(text) + 1):
            starts = range(max(end - LONGEST, 0), end)
            chances.append(sum(chances[at] * self._share(text[at:end]) for at in starts))
        last = range(max(len(text) - LONGEST, 0), len(text) + 1)
        return {text[at:]: chances[at] / chances[-1] for at in last}

    def next_characters(self, text: str) -> Floats:
        """Return the distribution of the next id, within the last word or after it."""
        probs = (self.firsts if text[-1:].isalnum() and text[-1] != "を" else self.openers).copy()
        for begun, chance in self._beginnings(text).items():
            if begun and (some := starting_with(self.words, begun)).stop > some.start:
                ids = self.characters[len(begun), some]
                probs[1:] += chance * np.bincount(ids, self.shares[some], len(probs))[1:]
        probs /= probs.sum()
        return probs

    def rests(self, text: str, most: int) -> dict[str, float]:
        """Return the likeliest ways to finish the word that a text ends in, "" among them."""
        found, total = {"": 1.0}, 1.0
        for begun, chance in self._beginnings(text).items():
            if begun and (some := starting_with(self.words, begun)).stop > some.start:
                shares = chance * self.shares[some] * (self.characters[len(begun), some] > 0)
                total += float(shares.sum())
                for each in np.argsort(-shares)[:most].tolist():
                    rest = self.words[some.start + each][len(begun) :]
                    found[rest] = found.get(rest, 0) + float(shares[each])
        return {rest: weight / total for rest, weight in found.items()}
