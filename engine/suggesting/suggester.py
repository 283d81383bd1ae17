"""Suggestions for one typist. They depend only on the text, the profile and the shared model."""

import math
from collections import OrderedDict
from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from foreword.engine.suggesting import words
from foreword.engine.suggesting.common import Common
from foreword.engine.suggesting.folding import plain
from foreword.engine.suggesting.memory import Memory
from foreword.engine.suggesting.outlook import Outlook, Standing
from foreword.engine.suggesting.passwords import is_secret
from foreword.engine.suggesting.ranking import Suggestion, best
from foreword.engine.suggesting.words import APOSTROPHES, HYPHENS, Cursor
from foreword.protocol.api import SUGGEST_CONTEXT

if TYPE_CHECKING:
    from foreword.engine.mixer import Forecast

Result = TypeVar("Result")
Asking = Generator[list[str], "Forecast | None", Result]
"""Yields the tokens that it needs the shared model's forecast for, which may take a while."""
Found = dict[str, Suggestion]
"""By the key of the whole word that each would leave before the cursor."""

SURE, LONGEST_PHRASE = 0.5, 6
"""A phrase goes on while the next word is more likely than this, up to so many words."""
COMPOUND = 0.7
"""After a hyphen or the like: the share of the words that are known whole, if any is."""
_ELIDED_BEFORE = tuple("aeiouyh")
"""After an apostrophe these letters may start a word, as in l'école. Others start an ending."""
_KEPT = 8


class Suggester:
    def __init__(self, common: Common) -> None:
        self._common = common
        self._standing: Standing | None = None
        self._outlooks: OrderedDict[str, Outlook] = OrderedDict()
        self._stamp: object = None

    def outlook(self, before: str, memory: Memory) -> Asking[Outlook]:
        """The last few are kept, so a keystroke within a word only filters."""
        common, before = self._common, before[-SUGGEST_CONTEXT:]
        if self._stamp != (stamp := (memory, memory.place, common.tokens)):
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

    def suggest(
        self, text: str, memory: Memory, k: int, phrases: bool, repeats: bool
    ) -> Asking[list[Suggestion]]:
        cursor, passed = Cursor.after(text), set[str]()
        for length in range(0 if repeats else min(len(cursor.prefix), 64)):
            earlier = Cursor(cursor.before, cursor.prefix[:length])
            passed |= (yield from self._words(earlier, memory, k, passed)).keys()
        found = [*(yield from self._words(cursor, memory, k, passed)).values()]
        if phrases and found and (phrase := (yield from self._extended(text, memory, found[0]))):
            found = sorted([*found[: k - 1], phrase], key=lambda each: -each.probability)
        return found

    def _words(self, cursor: Cursor, memory: Memory, k: int, passed: set[str]) -> Asking[Found]:
        outlook = yield from self.outlook(cursor.before, memory)
        part, cluster = cursor.last_part(), cursor.last_cluster()
        if is_secret(cursor.prefix):  # It is not corrected, and not repeated.
            return best(outlook, cursor, k, passed, words.key(cursor.prefix))
        if part != cursor:
            found = yield from self._joined(cursor, part, memory, k, passed)
        elif cluster:
            found = yield from self._marked(cursor, cluster, memory, k, passed)
        else:
            return best(outlook, cursor, k, passed)
        return dict(sorted(found.items(), key=lambda item: -item[1].probability)[:k])

    def _joined(
        self, cursor: Cursor, part: Cursor, memory: Memory, k: int, passed: set[str]
    ) -> Asking[Found]:
        """Complete a word such as well-paid or l'école: whole, or as its last part alone.

        Either way, what was typed before that part stays.
        """
        head = part.before[len(cursor.before) :]
        outlook = yield from self.outlook(cursor.before, memory)
        if head[-1] in APOSTROPHES and not plain(words.key(part.prefix)).startswith(_ELIDED_BEFORE):
            return best(outlook, cursor, k, passed, words.key(head))
        wholes = best(outlook, cursor, k, passed, words.key(head), slips=False)
        share = COMPOUND * bool(wholes)
        found = {key: _weighed(each, share) for key, each in wholes.items()}
        outlook = yield from self.outlook(part.before, memory)
        for each in best(outlook, part, k + len(passed), set(), "").values():
            key = words.key(head + each.text)
            if head[-1] in APOSTROPHES + HYPHENS:
                if not words.is_word(key) or is_secret(key):
                    continue
                each = replace(each, text=head + each.text, start=len(cursor.before))
            if key not in passed and not memory.hides(key):
                known = found.get(key) or _weighed(each, 0)
                probability = known.probability + (1 - share) * each.probability
                found[key] = replace(known, probability=probability)
        return found

    def _marked(
        self, cursor: Cursor, cluster: Cursor, memory: Memory, k: int, passed: set[str]
    ) -> Asking[Found]:
        """After a letter of an unspaced script, offer its vowels and marks, or the next letter."""
        outlook, key = (yield from self.outlook(cursor.before, memory)), words.key(cluster.prefix)
        following = best(outlook, cursor, k, passed)
        if not best(outlook, cluster, 1, {key}, key):
            return following
        outlook = yield from self.outlook(cluster.before, memory)
        numbers, _ = outlook.match(cluster.prefix)
        odds = {outlook.key(each): float(outlook.probs[each]) for each in numbers.tolist()}
        total = sum(each for other, each in odds.items() if other.startswith(key)) or 1
        marked = best(outlook, cluster, k, passed | {key}, key)
        found = {
            f"{key} {n}": _weighed(each, odds.get(key, 0) / total) for n, each in following.items()
        }
        found |= {n: replace(each, probability=odds[n] / total) for n, each in marked.items()}
        return {n: each for n, each in found.items() if each.probability}

    def _extended(self, text: str, memory: Memory, first: Suggestion) -> Asking[Suggestion | None]:
        phrase, last = first, first.text
        for _ in range(LONGEST_PHRASE - 1):
            space = "" if words.is_unspaced(last) else " "
            after = Cursor(text[: first.start] + phrase.text + space, "")
            outlook = yield from self.outlook(after.before, memory)
            word = next(iter(best(outlook, after, 1, set()).values()), None)
            if not word or word.probability <= SURE:
                break
            longer, last = phrase.text + space + word.text, word.text
            phrase = replace(first, text=longer, probability=phrase.probability * word.probability)
        return None if phrase is first else phrase

    def surprise(self, before: str, word: str, memory: Memory) -> Asking[float | None]:
        """In bits, or None for an unknown word."""
        outlook = yield from self.outlook(before, memory)
        number = outlook.number(words.key(word))
        if number is None or not outlook.probs[number]:
            return None
        return -math.log2(outlook.probs[number])


def _weighed(suggestion: Suggestion, share: float) -> Suggestion:
    return replace(suggestion, probability=share * suggestion.probability)
