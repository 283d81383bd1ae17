"""Finds Chinese words by their pinyin, typed without tones."""

import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from foreword.engine.suggest.starters.whole_words import WholeWords, starting_with
from foreword.protocol.messages import Floats, Ids, Probs
from foreword.protocol.trees import Tree

LONGEST = 40  # Letters that are read.
_SYLLABLE = 6  # Letters in the longest.
_RAREST = 2e-7  # The least share of a word of several characters.
_SECOND_READING, _INITIALS, _UNFINISHED = 0.1, 0.01, 0.05
"""The weights of a character's second reading, of nh for nihao, and of niha for it."""
BREAK = "{"
"""Stands for the apostrophe of xi'an, and sorts after every letter."""
_NEEDLESS = re.compile(rf"\{BREAK}(?![aeo])")


def as_read(typed: str) -> str | None:
    """Return a key in the form that `Pinyin` reads, or None if it cannot be pinyin."""
    letters = _NEEDLESS.sub("", typed.replace("ü", "v").replace("'", BREAK))
    return (
        letters
        if re.fullmatch(rf"[a-z][a-z\{BREAK}]*", letters) and len(letters) <= LONGEST
        else None
    )


@dataclass(frozen=True)
class Pinyin:
    """Sorted readings, each with a word's place in a `WholeWords` and its weight."""

    readings: list[str]
    places: Ids
    weights: Floats

    @classmethod
    def of(cls, whole: WholeWords) -> Self:
        from pypinyin import Style, lazy_pinyin, pinyin

        found = list[tuple[str, int, float]]()
        for place, (word, share) in enumerate(zip(whole.words, whole.shares.tolist(), strict=True)):
            if len(word) == 1:
                own = pinyin(word, Style.NORMAL, heteronym=True)[0]
                weights = share, share * _SECOND_READING
                found += ((a, place, b) for a, b in zip(own, weights, strict=False))
            elif share > _RAREST:
                syllables = lazy_pinyin(word)
                spelt = {"".join(syllables), _NEEDLESS.sub("", BREAK.join(syllables))}
                found += ((each, place, share) for each in spelt)
                found.append(("".join(each[0] for each in syllables), place, share * _INITIALS))
        readings, places, shares = zip(*sorted(e for e in found if e[0].isascii()), strict=True)
        return cls([*readings], np.array(places, np.int32), np.array(shares, np.float32))

    def tree(self) -> Tree:
        return vars(self) | {"readings": "\n".join(self.readings)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(**tree | {"readings": tree["readings"].split("\n")})

    def read(
        self, typed: str, whole: WholeWords, suiting: Probs | Floats, most: int
    ) -> dict[str, float]:
        """Return the likeliest texts for some pinyin, of one word or several, with their weights.

        `suiting` has a factor for each character, by id, to come first.
        """

        def words(start: int, end: int, count: int) -> list[tuple[float, str]]:
            some = starting_with(self.readings, letters := typed[start:end])
            finished = starting_with(self.readings, letters + "a").start - some.start
            some = some if end == len(typed) else slice(some.start, some.start + finished)
            if some.start == some.stop:
                return []
            weights, places = self.weights[some].astype(float), self.places[some]
            weights[finished:] *= _UNFINISHED
            if not start:
                weights *= suiting[whole.characters[0, places]]
            best = np.argsort(-weights)[:count].tolist()
            return [(float(weights[each]), whole.words[places[each]]) for each in best]

        heads: dict[int, tuple[float, str]] = {0: (1.0, "")}
        found = dict[str, float]()
        for start in range(len(typed)):
            if start not in heads:
                continue
            weight, head = heads[start]
            start += typed[start] == BREAK
            for share, word in words(start, len(typed), most):
                found[head + word] = found.get(head + word, 0) + weight * share
            for end in range(start + 1, len(typed)):
                if (some := starting_with(self.readings, typed[start:end])).start == some.stop:
                    break
                for share, word in words(start, end, 1):
                    heads[end] = max(heads.get(end, (0, "")), (weight * share, head + word))
        return found

    def found_in(self, text: str, typed: str, whole: WholeWords) -> dict[str, float]:
        """Count the runs of two or more characters in a text that some pinyin spells or begins."""

        @cache
        def syllables(start: int) -> dict[str, tuple[int, float]]:
            """Return the characters that the letters from `start` on may begin with."""
            start += typed[start] == BREAK
            found = {}
            for end in range(start + 1, min(start + _SYLLABLE, len(typed)) + 1):
                some = starting_with(self.readings, letters := typed[start:end])
                stop = some.stop if end == len(typed) else bisect_right(self.readings, letters)
                places = self.places[some.start : stop]
                for at in np.flatnonzero(whole.characters[1, places] == 0).tolist():
                    weight = 1.0 if self.readings[some.start + at] == letters else _UNFINISHED
                    found[whole.words[places[at]]] = end, weight
            return found

        counts = defaultdict[str, float](float)
        for begun in re.finditer(f"[{''.join(syllables(0))}]", text) if syllables(0) else ():
            at = first = begun.start()
            read, weight = 0, 1.0
            while read < len(typed) and text[at : at + 1] in syllables(read):
                (read, weight), at = syllables(read)[text[at]], at + 1
            if read == len(typed) and at > first + 1:
                counts[text[first:at]] += weight
        return counts
