"""Chooses among the ways to write a word, by the base model's votes and the user's own."""

from collections import Counter

from foreword.engine.suggest.base_model import BaseModel, BasePrediction
from foreword.engine.suggest.casing import Style
from foreword.engine.suggest.columns import Columns
from foreword.engine.suggest.document import Document
from foreword.engine.suggest.words import Cursor

_LEARNT_SPELLING = 1.1
"""The vote for each of the user's uses of a spelling. The base model's votes sum to about 1."""
_USUAL_SPELLING = 1.5
"""How many uses of a spelling after the same word weigh as much as all the other votes."""
_I_FORMS = "i", "i'm", "i'll", "i've", "i'd"
_SMALL_I = 2  # How many more uses in lower case than with a capital make that a habit.


class Spellings:
    """Writes words as one user would at one place in a text."""

    def __init__(
        self,
        base: BaseModel,
        prediction: BasePrediction,
        columns: Columns,
        document: Document,
        before: str,
    ) -> None:
        self._base, self._prediction = base, prediction
        self._memory, self._typed = document.memory, document.written
        self._history, self._followers = columns.text.history, columns.followers
        self._chosen: dict[str, str] = {}
        self.style = Style(
            before, self._memory.latest_text, self._is_abbreviation, self._is_acronym
        )

    def _is_abbreviation(self, key: str) -> bool:
        """Return whether lower case follows a word's dot. After a title such as Dr it does not."""
        known = self._base.conventions(self._prediction)
        listed = any(key in each.abbreviations and key not in each.titles for each in known)
        return self._memory.abbreviations[key] + 3 * listed > 0

    def _is_acronym(self, key: str) -> bool:
        votes = self._base.spellings(key, self._prediction, False)
        return max(votes, key=votes.__getitem__, default=key).isupper()

    def written(self, key: str, cursor: Cursor) -> str:
        """Return a word as the user would write it at the cursor."""
        return self.style.apply(self.within_sentence(key), cursor, self._memory.is_turkic(key))

    def within_sentence(self, key: str) -> str:
        """Return a word's likeliest mid-sentence spelling, given the word before it."""
        if key not in self._chosen:
            self._chosen[key] = (
                key if key in _I_FORMS and self._writes_small_i() else self._vote(key)
            )
        return self._chosen[key]

    def _writes_small_i(self) -> bool:
        uses = Counter[bool]()
        for key in _I_FORMS:
            for word, vote in self._memory.spellings.get(key, {}).items():
                uses[word.islower()] += round(vote)
        typed = [self._typed[key].islower() for key in _I_FORMS if key in self._typed]
        return all(typed) and uses[True] + _SMALL_I * len(typed) - uses[False] >= _SMALL_I

    def _vote(self, key: str) -> str:
        memory, starts_sentence = self._memory, self.style.starts_sentence
        votes = self._base.spellings(key, self._prediction, starts_sentence)
        if key in _I_FORMS and key.capitalize() in votes:
            return key.capitalize()
        for word, vote in memory.spellings.get(key, {}).items():
            # One capital, as in a title, does not make a name of a common word.
            weight = _LEARNT_SPELLING / (2 if word == key.capitalize() else 1)
            votes[word] = votes.get(word, 0) + weight * vote
        if len(votes) > 1 and key in memory.spellings and not starts_sentence:
            places = self._followers[self._followers < len(memory.history)]
            places = places[self._history[places] == memory.lexicon.numbers[key]]
            worth = sum(votes.values()) / _USUAL_SPELLING
            for word, uses in memory.written_at(places[-100:]).items():
                if not word.isupper():
                    votes[word] += worth * uses
        best = max(votes, key=votes.__getitem__, default=self._typed.get(key, key))
        # Seen only at the start of a sentence, it is a name only if a large lexicon lacks it.
        opening = 0 < votes.get(best, 0) < 1e-3 and best.istitle() and key not in _I_FORMS
        if opening and not self._base.is_large:
            turkic = memory.is_turkic(key)
            return (best.replace("I", "ı") if turkic else best).replace("İ", "i").lower()
        return best
