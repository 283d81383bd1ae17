"""All that one user has written, as word numbers: the profile's text and then the document."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggest.document import Document
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.lexicon import Lexicon, Numbers
from foreword.engine.suggest.profile_db import Place
from foreword.protocol.messages import Probs


def _numbers_in(keys: list[str], lexicon: Lexicon) -> Numbers:
    return np.array([lexicon.numbers.get(key, -1) for key in keys], np.intp)


@dataclass(frozen=True)
class ProfileCounts:
    """A profile's word counts and numbers in the base lexicon, cached until either changes."""

    stamp: tuple[Place, int]
    lexicon: Lexicon
    shared: Numbers
    counts: Probs

    @classmethod
    def of(cls, memory: Memory, base: Lexicon, last: "ProfileCounts | None") -> "ProfileCounts":
        stamp = memory.place, len(base)
        if last and last.stamp == stamp:
            return last
        counts = np.bincount(memory.history, minlength=len(memory.lexicon)).astype(float)
        counts[[*memory.older]] += [*memory.older.values()]
        grown = last and last.lexicon is memory.lexicon and last.stamp[1] == len(base)
        known = last.shared if last and grown else np.empty(0, np.intp)
        shared = np.append(known, _numbers_in(memory.lexicon.keys[len(known) :], base))
        return cls(stamp, memory.lexicon, shared, counts)


@dataclass(frozen=True)
class UserText:
    """The profile's text and the document as word numbers. The document's new words come last."""

    history: Numbers
    written: str
    """The end of the history as text."""
    counts: Probs
    shared: Numbers
    """For each word, its number in the base lexicon, or -1."""
    are_words: NDArray[np.bool_]
    parts: Numbers
    """Two rows of word numbers: joined words such as l'école, and below each a part of it."""
    lexicons: tuple[Lexicon, Lexicon]

    @classmethod
    def of(
        cls, profile: ProfileCounts, document: Document, written: str, typed: Numbers, base: Lexicon
    ) -> "UserText":
        memory, fresh = document.memory, document.lexicon
        shared = np.append(profile.shared, _numbers_in(fresh.keys, base))
        counts = np.bincount(typed, minlength=len(shared)).astype(float)
        counts[: len(profile.counts)] += profile.counts
        are_words = np.append(memory.lexicon.are_words, fresh.are_words)
        history, lexicons = np.append(memory.history, typed), (memory.lexicon, fresh)
        return cls(history, written, counts, shared, are_words, memory.parts, lexicons)

    def key(self, number: int) -> str:
        known, fresh = self.lexicons
        return known.keys[number] if number < len(known) else fresh.keys[number - len(known)]

    def last_keys(self, count: int) -> list[str]:
        return [*map(self.key, self.history[-count:].tolist())]

    def last_words(self, count: int) -> Numbers:
        """Return the base lexicon's numbers, or -1, for the words among the last pieces."""
        latest = self.history[-count:]
        return self.shared[latest[self.are_words[latest]]]
