"""Suggestions for one typist. They depend only on the text, the profile and the shared model."""

import math
from collections import OrderedDict
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from foreword.engine.suggesting import words
from foreword.engine.suggesting.common import Common
from foreword.engine.suggesting.outlook import Outlook, Standing
from foreword.engine.suggesting.profile import Memory, Profile
from foreword.engine.suggesting.words import Cursor
from foreword.engine.tokenise import starts_word
from foreword.protocol.api import SUGGEST_CONTEXT

if TYPE_CHECKING:
    from foreword.engine.mixer import Forecast

Result = TypeVar("Result")
Asking = Generator[list[str], "Forecast | None", Result]
"""Yields the tokens that it needs the shared model's forecast for, which may take a while."""

SURE, LONGEST_PHRASE = 0.5, 6
"""A phrase goes on while the next word is more likely than this, up to so many words."""
AS_TYPED = 0.01
"""The weight of a word that has been typed in full, since taking it would save nothing."""
COMPOUND = 0.7
"""After a hyphen: the share of the compounds that are known whole."""
_SPELT = 0.1
"""The chance that an unknown word has each letter that was typed."""
_KEPT = 8


@dataclass(frozen=True)
class Suggestion:
    text: str
    """The whole word or phrase."""
    probability: float
    start: int
    end: int
    """It takes the place of `text[start:end]` of the text that was given."""


class Suggester:
    def __init__(self, common: Common, profile: Profile) -> None:
        self.profile, self._common = profile, common
        self._standing: Standing | None = None
        self._outlooks: OrderedDict[str, Outlook] = OrderedDict()
        self._stamp: object = None

    def outlook(self, before: str, memory: Memory) -> Asking[Outlook]:
        """The last few are kept, so a keystroke within a word only filters."""
        common, before = self._common, before[-SUGGEST_CONTEXT:]
        if self._stamp != (stamp := (memory, memory.last, common.tokens)):
            self._outlooks.clear()
            self._stamp = stamp
        if before not in self._outlooks:
            context = common.context(before)
            prospect = common.prospect((yield context) if context else None)
            self._standing = Standing.of(memory, common, self._standing)
            self._outlooks[before] = Outlook(common, prospect, memory, self._standing, before)
            if len(self._outlooks) > _KEPT:
                self._outlooks.popitem(last=False)
        return self._outlooks[before]

    def suggest(self, text: str, k: int, phrases: bool, repeats: bool) -> Asking[list[Suggestion]]:
        cursor, memory, passed = Cursor.after(text), self.profile.memory(), set[str]()
        if words.is_secret(cursor.prefix) and not len(memory.added):
            return []
        for length in range(0 if repeats else min(len(cursor.prefix), 64)):
            earlier = Cursor(cursor.before, cursor.prefix[:length])
            passed |= (yield from self._words(earlier, memory, k, passed)).keys()
        found = [*(yield from self._words(cursor, memory, k, passed)).values()]
        if phrases and found and (phrase := (yield from self._extended(cursor, memory, found[0]))):
            found = sorted([*found[: k - 1], phrase], key=lambda each: -each.probability)
        return found

    def _words(
        self, cursor: Cursor, memory: Memory, k: int, passed: set[str]
    ) -> Asking[dict[str, Suggestion]]:
        """By key. The shared model may know a compound only as its parts."""
        outlook = yield from self.outlook(cursor.before, memory)
        found = _best(outlook, cursor, k, passed)
        head, hyphen, tail = cursor.prefix.rpartition("-")
        if hyphen:
            part = Cursor(cursor.before + head + hyphen, tail)
            outlook = yield from self.outlook(part.before, memory)
            found = {
                key: replace(each, probability=COMPOUND * each.probability)
                for key, each in found.items()
                if key.startswith(words.key(head + hyphen))
            }
            for each in _best(outlook, part, k + len(passed), set()).values():
                key = words.key(text := head + hyphen + each.text)
                if words.is_word(key) and not (
                    key in passed or words.is_secret(key) or memory.hides(key)
                ):
                    whole = found.get(key) or Suggestion(text, 0, len(cursor.before), each.end)
                    found[key] = replace(
                        whole, probability=whole.probability + (1 - COMPOUND) * each.probability
                    )
        return dict(sorted(found.items(), key=lambda item: -item[1].probability)[:k])

    def _extended(
        self, cursor: Cursor, memory: Memory, first: Suggestion
    ) -> Asking[Suggestion | None]:
        phrase, last = first, first.text
        for _ in range(LONGEST_PHRASE - 1):
            after = Cursor(cursor.before + phrase.text + " " * bool(starts_word(last)), "")
            outlook = yield from self.outlook(after.before, memory)
            best = next(iter(_best(outlook, after, 1, set()).values()), None)
            if not best or best.probability <= SURE:
                break
            text, last = after.before[first.start :] + best.text, best.text
            phrase = replace(first, text=text, probability=phrase.probability * best.probability)
        return None if phrase is first else phrase

    def surprise(self, before: str, word: str) -> Asking[float | None]:
        """In bits, or None for an unknown word."""
        outlook = yield from self.outlook(before, self.profile.memory())
        number = outlook.number(words.key(word))
        return (
            None
            if number is None or not outlook.probs[number]
            else -math.log2(outlook.probs[number])
        )


def _best(outlook: Outlook, cursor: Cursor, k: int, passed: set[str]) -> dict[str, Suggestion]:
    typed, start = words.key(cursor.prefix), len(cursor.before)

    def written(key: str) -> str:
        return outlook.style.apply(outlook.spelling(key), cursor)

    numbers, weights = outlook.match(typed)
    if (whole := outlook.number(typed)) is not None and typed and written(typed) == cursor.prefix:
        weights[numbers == whole] *= AS_TYPED
    # With no prefix, a comma or the line's end may come too, and those keep their shares.
    total = weights.sum() + outlook.unknown * _SPELT ** len(typed) if typed else 1
    wanted = min(k + len(passed) + 8, len(weights))
    while True:
        found: dict[str, Suggestion] = {}
        top = np.argpartition(-weights, wanted - 1)[:wanted] if wanted else numbers
        for each in top[np.lexsort((numbers[top], -weights[top]))].tolist():
            key = outlook.key(numbers[each])
            if (
                len(found) < k
                and weights[each]
                and key not in passed
                and not outlook.memory.hides(key)
            ):
                end = start + len(cursor.prefix)
                found[key] = Suggestion(written(key), float(weights[each] / total), start, end)
        if len(found) == k or wanted == len(weights) or not weights[top].all():
            return found
        wanted = min(4 * wanted, len(weights))
