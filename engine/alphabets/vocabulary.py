"""Maps words to ids, and scores the spelling of words that have none."""

import itertools
import struct
import zlib
from array import array
from collections.abc import Iterable, Sequence
from functools import partial
from operator import call

import numpy as np
from numpy.typing import NDArray

from foreword.engine.alphabets.base import Alphabet, Encoded, Runner, Symbols
from foreword.engine.alphabets.spelling import Speller
from foreword.engine.alphabets.word_index import WordIndex
from foreword.engine.config.budget import COOLING, KEPT, Budget
from foreword.engine.text.spans import Spans
from foreword.engine.text.tokenise import Tokeniser, new_tokeniser
from foreword.protocol.errors import InputError
from foreword.protocol.letters import starts_word
from foreword.protocol.messages import LINE_END, UNKNOWN, Ids, Probs
from foreword.protocol.trees import Tree

_TAUGHT = 50_000
"""Given words that the speller learns from, which takes about a second."""
_USUAL_WIDTH = 7
"""What an unknown word is taken to add to a line."""


def _unspaced(words: Iterable[str]) -> list[str]:
    return [word.strip(" ") or word for word in words]


def _shuffle_key(word: str) -> int:
    return zlib.crc32(word.encode())


def _size(word: str) -> int:
    """Return the most bytes that Python needs for a word's characters."""
    return len(word) if word.isascii() else 4 * len(word)


def _spell(
    speller: Speller, words: list[str], learn: bool, out: Probs, at: NDArray[np.bool_]
) -> None:
    out[at] = speller.read(words, learn)


class Vocabulary(Alphabet):
    """A map of words to ids that starts with those `given`. It is open unless `closed` is passed.

    While it is open, an unknown word costs `UNKNOWN` plus its spelling, and learning gives it the
    next id. Once closed, all other words are the one word `UNKNOWN`, written `<unk>`, and a
    listed symbol stands for itself however it is spaced. With `split`, text is pretokenized.
    """

    words: list[str]

    def __init__(
        self, closed: Iterable[str] | None = None, given: Sequence[str] = (), split: bool = False
    ) -> None:
        self._split = split
        # No token is empty, so "" keeps UNKNOWN's place.
        self._ids = {"": UNKNOWN, "\n": LINE_END}
        self._speller = Speller() if closed is None else None
        for word in [*given, *(each for each in _unspaced(closed or ()) if each != "<unk>")]:
            self._ids.setdefault(word, len(self._ids))
        self.words = list(self._ids)
        self.fixed = len(self.words)
        self._budget, self._text_bytes, self._uses = Budget(), 0, np.zeros(0)
        self._untaught = True
        """Whether the speller has yet to learn from the given words."""
        self._taught = self.fixed
        """The speller has yet to learn the words from this id on, as no spelling was wanted."""
        self._index = WordIndex()
        self._widths = array("i", [-_USUAL_WIDTH])

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def tokeniser(self, held: str = "") -> Tokeniser:
        return new_tokeniser(self._split, held)

    def check(self, text: str, tokens: Symbols) -> None:
        if isinstance(tokens, np.ndarray) and len(tokens):
            raise InputError("this model reads words: one for token ids is made with a vocab size")

    @property
    def full(self) -> bool:
        learnt = len(self._ids) - self.fixed
        return learnt >= self._budget.words or self._text_bytes >= self._budget.text

    def limit(self, budget: Budget, counts: Probs) -> None:
        self._budget = budget
        if not (budget.memory and len(self._uses)):
            self._uses = counts if budget.memory else np.zeros(0)
        self._text_bytes = sum(map(_size, self.words[self.fixed :])) if budget.memory else 0

    def widths(self) -> Ids:
        """The result must be dropped before the next call."""
        new = self.words[len(self._widths) :]
        self._widths.fromlist([-len(each) if starts_word(each) else len(each) for each in new])
        return np.frombuffer(self._widths, np.int32)

    def ids(self, words: Symbols) -> Ids:
        if isinstance(words, Spans):
            return self._index.ids(self.words, words)
        if not self._speller:
            words = _unspaced(words)
        ids = np.empty(len(words), np.int32)  # `fromiter` would take a third longer.
        struct.pack_into(
            f"{len(words)}i", ids.data, 0, *map(self._ids.get, words, itertools.repeat(UNKNOWN))
        )
        return ids

    def encode(
        self,
        words: Symbols,
        learn: bool,
        spelt: bool = True,
        run: Runner = call,
        whole: bool = False,
    ) -> Encoded:
        """Unless `whole`, it stops at a word that fills the vocabulary."""
        ids, filled = self.ids(words), False
        unknown, spelling = ids == UNKNOWN, np.zeros(len(words))
        if self._speller and (learn or spelt) and len(places := np.flatnonzero(unknown)):
            if spelt:
                self._catch_up(run)
            new = (
                [*words[places]]
                if isinstance(words, Spans)
                else [words[t] for t in places.tolist()]
            )
            if learn:
                added, new, filled = self._add(new, whole)
                ids[places[: len(added)]] = added
                _, firsts = np.unique(added, return_index=True)
                unknown[:] = False
                unknown[places[firsts]] = True
                if filled:
                    end = places[len(added) - 1] + 1
                    ids, unknown, spelling = ids[:end], unknown[:end], spelling[:end]
            if spelt:
                run(partial(_spell, self._speller, new, learn, spelling, unknown))
                self._taught = len(self.words)
        if learn and self._budget.memory:
            if len(self.words) > len(self._uses):
                self._uses = np.pad(self._uses, (0, len(self.words)))
            np.add.at(self._uses, ids, 1.0)
        return Encoded(ids, unknown, spelling, filled)

    def _add(self, unknown: list[str], whole: bool) -> tuple[list[int], list[str], bool]:
        """Number new words. Return their ids, the distinct ones, and whether that filled it."""
        new, filled, known = [*dict.fromkeys(unknown)], False, self._ids
        for count, word in enumerate(new if self._budget.memory else (), 1):
            known[word] = len(known)
            self._text_bytes += _size(word)
            if filled := self.full and not whole:
                new, unknown = new[:count], unknown[: unknown.index(word) + 1]
                break
        known.update(zip(new, itertools.count(len(self.words))))
        self.words += new
        return [*map(known.__getitem__, unknown)], new, filled

    def _catch_up(self, run: Runner = call) -> None:
        """Teach the speller the words that it has missed. This is put off until it is needed."""
        assert self._speller
        if self._untaught and (given := self.words[LINE_END + 1 : self.fixed]):
            # Not in an ARPA file's order, which may be the alphabet's.
            run(partial(self._speller.read, sorted(given, key=_shuffle_key)[:_TAUGHT], True))
        if missed := self.words[self._taught :]:
            run(partial(self._speller.read, missed, True))
        self._untaught, self._taught = False, len(self.words)

    def fade(self, share: float) -> None:
        self._uses *= share

    def evict_if_full(self) -> Ids | None:
        """The newest words move into the gaps, so the rest keep their ids."""
        if not self.full:
            return None
        self._catch_up()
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
        self._widths = self._widths[:1]
        self.words, self._taught, self._index = words, len(words), WordIndex()
        self._ids.update(zip(words, range(len(words)), strict=True))

    def save(self) -> Tree:
        return {
            "words": self.words.copy(),
            "speller": self._speller and self._speller.save(),
            "fixed": self.fixed,
            "taught": self._taught,
            "uses": self._uses[: len(self.words)].copy(),
        }

    def load(self, tree: Tree) -> None:
        self._set_words(tree["words"])
        self.fixed, self._uses, self._taught = tree["fixed"], tree["uses"], tree["taught"]
        if self._speller and tree["speller"]:
            self._untaught = not len(tree["speller"]["buckets"])
            self._speller.load(tree["speller"])
