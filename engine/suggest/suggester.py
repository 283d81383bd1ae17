"""Makes one user's suggestions, which depend only on the text, the profile and the base model."""

import math
from collections import OrderedDict
from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from foreword.engine.suggest import words
from foreword.engine.suggest.base_model import BaseModel
from foreword.engine.suggest.columns import Columns
from foreword.engine.suggest.document import Document
from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.passwords import is_secret
from foreword.engine.suggest.personal_model import PersonalModel
from foreword.engine.suggest.ranking import Suggestion, best
from foreword.engine.suggest.user_text import ProfileCounts, UserText
from foreword.engine.suggest.words import APOSTROPHES, HYPHENS, Cursor
from foreword.protocol.api import SUGGEST_CONTEXT

if TYPE_CHECKING:
    from foreword.engine.core.forecast import Forecast
    from foreword.engine.suggest.pretrained_words import PretrainedWords

Result = TypeVar("Result")
Asking = Generator[list[str], "Forecast | None", Result]
"""Yields the tokens that it needs the shared model's forecast for, which may take a while."""
Found = dict[str, Suggestion]
"""Suggestions, by the key of the whole word that each would leave before the cursor."""

SURE, LONGEST_PHRASE = 0.5, 6
"""A phrase goes on while the next word is more likely than this, up to so many words."""
COMPOUND = 0.7
"""After a hyphen or the like: the share of the words that are known whole, if any is."""
_ELIDED_BEFORE = tuple("aeiouyh")
"""After an apostrophe these letters may start a word, as in l'école. Others start an ending."""
_CACHED_MODELS = 8


class Suggester:
    """Suggests words and phrases for one profile, and caches its recent personal models."""

    def __init__(self, base: BaseModel, pretrained: "PretrainedWords | None" = None) -> None:
        self._base, self._pretrained = base, pretrained
        self._profile_counts: ProfileCounts | None = None
        self._personal_models: OrderedDict[str, PersonalModel] = OrderedDict()
        self._document: Document | None = None
        self._stamp: object = None

    def personal(self, before: str, memory: Memory) -> Asking[PersonalModel]:
        """Return the personal model after `before`, cached so that typing a word only filters."""
        before, stamp = before[-SUGGEST_CONTEXT:], (memory, memory.place, self._base.tokens)
        if self._stamp != stamp:
            self._personal_models.clear()
            self._stamp = stamp
        if before not in self._personal_models:
            _, self._personal_models[before] = yield from self.mix(before, memory)
            if len(self._personal_models) > _CACHED_MODELS:
                self._personal_models.popitem(last=False)
        return self._personal_models[before]

    def mix(self, before: str, memory: Memory) -> Asking[tuple[Columns, PersonalModel]]:
        """Work out the columns after `before`, and their mixture."""
        base, document = self._base, self._document
        if not (document and document.suits(memory)):
            document = self._document = Document(memory)
        cleaned, typed = document.read(before)
        written = memory.latest_text + cleaned
        context = base.context(written)
        forecast = (yield context) if context else None
        base.update()
        counts = self._profile_counts = ProfileCounts.of(memory, base.lexicon, self._profile_counts)
        text = UserText.of(counts, document, written, typed, base.lexicon)
        prediction, sources = base.prediction(forecast, text)
        columns = Columns(sources, text, len(base.lexicon))
        model = PersonalModel(base, prediction, columns, document, before)
        if self._pretrained and not Cursor.after(before).prefix:  # Not after the hyphen of a word.
            model.add_pretrained(self._pretrained, columns)
        return columns, model

    def suggest(
        self, text: str, memory: Memory, k: int, phrases: bool, repeats: bool
    ) -> Asking[list[Suggestion]]:
        cursor, passed = Cursor.after(text), set[str]()
        for length in range(0 if repeats else min(len(cursor.prefix), 64)):
            earlier = Cursor(cursor.before, cursor.prefix[:length])
            passed |= (yield from self._words(earlier, memory, k, passed)).keys()
        found = [*(yield from self._words(cursor, memory, k, passed)).values()]
        if phrases and found and (phrase := (yield from self._phrase(text, memory, found[0]))):
            found = sorted([*found[: k - 1], phrase], key=lambda each: -each.probability)
        return found

    def _words(self, cursor: Cursor, memory: Memory, k: int, passed: set[str]) -> Asking[Found]:
        personal = yield from self.personal(cursor.before, memory)
        part, cluster = cursor.last_part(), cursor.last_cluster()
        if is_secret(cursor.prefix):  # It is not corrected, and not repeated.
            return best(personal, cursor, k, passed, words.key(cursor.prefix))
        if part != cursor:
            found = yield from self._compounds(cursor, part, memory, k, passed)
        elif cluster:
            found = yield from self._clusters(cursor, cluster, memory, k, passed)
        else:
            return best(personal, cursor, k, passed)
        return dict(sorted(found.items(), key=lambda item: -item[1].probability)[:k])

    def _compounds(
        self, cursor: Cursor, part: Cursor, memory: Memory, k: int, passed: set[str]
    ) -> Asking[Found]:
        """Complete a word such as well-paid or l'école: whole, or as its last part alone.

        Either way, what was typed before that part stays.
        """
        head = part.before[len(cursor.before) :]
        personal = yield from self.personal(cursor.before, memory)
        if head[-1] in APOSTROPHES and not plain(words.key(part.prefix)).startswith(_ELIDED_BEFORE):
            return best(personal, cursor, k, passed, words.key(head))
        wholes = best(personal, cursor, k, passed, words.key(head), slips=False)
        share = COMPOUND if wholes else 0.0
        found = {key: _scaled(each, share) for key, each in wholes.items()}
        personal = yield from self.personal(part.before, memory)
        for each in best(personal, part, k + len(passed), set(), "").values():
            key = words.key(head + each.text)
            if head[-1] in APOSTROPHES + HYPHENS:
                if not words.is_word(key) or is_secret(key):
                    continue
                each = replace(each, text=head + each.text, start=len(cursor.before))
            if key not in passed and not memory.hides(key):
                known = found.get(key) or _scaled(each, 0)
                probability = known.probability + (1 - share) * each.probability
                found[key] = replace(known, probability=probability)
        return found

    def _clusters(
        self, cursor: Cursor, cluster: Cursor, memory: Memory, k: int, passed: set[str]
    ) -> Asking[Found]:
        """After a letter of an unspaced script, offer its vowels and marks, or the next letter."""
        personal = yield from self.personal(cursor.before, memory)
        key = words.key(cluster.prefix)
        following = best(personal, cursor, k, passed)
        if not best(personal, cluster, 1, {key}, key):
            return following
        personal = yield from self.personal(cluster.before, memory)
        numbers, _ = personal.match(cluster.prefix)
        odds = {personal.key(each): float(personal.probs[each]) for each in numbers.tolist()}
        total = sum(each for other, each in odds.items() if other.startswith(key)) or 1
        marked = best(personal, cluster, k, passed | {key}, key)
        unmarked_share = odds.get(key, 0) / total
        found = {f"{key} {n}": _scaled(each, unmarked_share) for n, each in following.items()}
        found |= {n: replace(each, probability=odds[n] / total) for n, each in marked.items()}
        return {n: each for n, each in found.items() if each.probability}

    def _phrase(self, text: str, memory: Memory, first: Suggestion) -> Asking[Suggestion | None]:
        phrase, last = first, first.text
        for _ in range(LONGEST_PHRASE - 1):
            space = "" if words.is_unspaced(last) else " "
            after = Cursor(text[: first.start] + phrase.text + space, "")
            personal = yield from self.personal(after.before, memory)
            word = next(iter(best(personal, after, 1, set()).values()), None)
            if not word or word.probability <= SURE:
                break
            longer, last = phrase.text + space + word.text, word.text
            phrase = replace(first, text=longer, probability=phrase.probability * word.probability)
        return None if phrase is first else phrase

    def surprise(self, before: str, word: str, memory: Memory) -> Asking[float | None]:
        """Return a word's negative log probability in bits, or None for an unknown word."""
        personal = yield from self.personal(before, memory)
        number = personal.number(words.key(word))
        if number is None or not personal.probs[number]:
            return None
        return -math.log2(personal.probs[number])


def _scaled(suggestion: Suggestion, share: float) -> Suggestion:
    return replace(suggestion, probability=share * suggestion.probability)
