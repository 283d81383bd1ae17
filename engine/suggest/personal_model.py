"""The personal model: one user's next word, as the gate mixes it from all the columns."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from foreword.engine.suggest import gate, words
from foreword.engine.suggest.base_model import BaseModel, BasePrediction
from foreword.engine.suggest.casing import Style
from foreword.engine.suggest.columns import Columns
from foreword.engine.suggest.document import Document
from foreword.engine.suggest.lexicon import Numbers, Weights
from foreword.protocol.messages import Probs

if TYPE_CHECKING:
    from foreword.engine.suggest.pretrained_words import PretrainedWords

_ADDED_WORD = 1e-4  # The probability of each word that the user has added.
_ALL_ADDED_WORDS = 0.02  # The most probability that added words have together.
_LEARNT_SPELLING = 1.1
"""The vote for each of the user's uses of a spelling. The base model's votes sum to about 1."""
_USUAL_SPELLING = 1.5
"""How many uses of a spelling after the same word weigh as much as all the other votes."""
_SMALL_LEXICON = 5000  # Words. That a smaller lexicon lacks a word is no sign that it is a name.


def _by_source(weights: dict[str, float]) -> dict[str, float]:
    """Sum columns' weights by source. A blend of two sources counts half for each."""
    totals = defaultdict[str, float](float)
    for name, weight in weights.items():
        for source in (sources := name.partition("/")[0].split("+")):
            totals[source] += weight / len(sources)
    return dict(totals)


class PersonalModel:
    """One user's next-word distribution. Numbers span the base, profile and text's lexicons."""

    def __init__(
        self,
        base: BaseModel,
        prediction: BasePrediction,
        columns: Columns,
        document: Document,
        before: str,
    ) -> None:
        self.memory = memory = document.memory
        self.style, self._typed = Style(before, memory.abbreviations), document.written
        self._base, self._prediction = base, prediction
        text = columns.text
        self._lexicons = [(each, len(each)) for each in (base.lexicon, *text.lexicons)]
        self._history, self._shared, self._followers = text.history, text.shared, columns.followers
        self._corrections: dict[int, int | None] = {}
        self._spellings: dict[str, str] = {}

        listed = min(_ALL_ADDED_WORDS, _ADDED_WORD * len(memory.added))
        added = np.zeros(len(text.shared))
        added[memory.added] = listed / max(len(memory.added), 1)
        weights = gate.shipped("words").weights(columns.names, columns.signals)
        weights = {name: weight * (1 - listed) for name, weight in weights.items()}
        self.probs: Probs = columns.mixed(weights, added)
        self.unknown = max(1 - float(self.probs.sum()), 1e-9)
        self.weights, self.experts = _by_source(weights), prediction.experts

    def add_pretrained(self, pretrained: "PretrainedWords", columns: Columns) -> None:
        """Mix a pretrained transformer's next-word distribution into this one."""
        added, signals = pretrained.columns(self.probs, columns)
        weights = gate.shipped("pretrained").weights(added, columns.signals | signals)
        self.probs = sum((weights[name] * added[name] for name in added), np.zeros(1))
        self.unknown = max(1 - float(self.probs.sum()), 1e-9)
        sources = _by_source(weights)
        others = sources.pop("others")
        self.weights = sources | {name: others * each for name, each in self.weights.items()}

    def match(self, prefix: str, typos: bool = True) -> tuple[Numbers, Weights]:
        """Return the numbers of the words that a prefix may stand for, and how well each fits."""
        numbers, fits, first = [], [], 0
        for lexicon, size in self._lexicons:
            found, fit = lexicon.match(prefix, typos)
            if len(lexicon) > size:  # It has grown since.
                found, fit = found[found < size], fit[found < size]
            numbers.append(first + found)
            fits.append(fit)
            first += size
        return np.concatenate(numbers), np.concatenate(fits)

    def key(self, number: int) -> str:
        for lexicon, size in self._lexicons:
            if number < size:
                return lexicon.keys[number]
            number -= size
        raise IndexError(number)

    def number(self, key: str) -> int | None:
        first = 0
        for lexicon, size in self._lexicons:
            if (number := lexicon.numbers.get(key, size)) < size:
                return first + number
            first += size
        return None

    def written(self, key: str, cursor: words.Cursor) -> str:
        """Return a word as the user would write it at the cursor."""
        return self.style.apply(self._spelling(key), cursor, self.memory.is_turkic(key))

    def _spelling(self, key: str) -> str:
        """Return a word's likeliest mid-sentence spelling, given the word before it."""
        if key not in self._spellings:
            self._spellings[key] = self._vote_on_spelling(key)
        return self._spellings[key]

    def _vote_on_spelling(self, key: str) -> str:
        votes = self._base.spellings(key, self._prediction, self.style.starts_sentence)
        for word, vote in self.memory.spellings.get(key, {}).items():
            # One capital, as in a title, does not make a name of a common word.
            weight = _LEARNT_SPELLING / (2 if word == key.capitalize() else 1)
            votes[word] = votes.get(word, 0) + weight * vote
        if len(votes) > 1 and key in self.memory.spellings and not self.style.starts_sentence:
            places = self._followers[self._followers < len(self.memory.history)]
            places = places[self._history[places] == self.memory.lexicon.numbers[key]]
            worth = sum(votes.values()) / _USUAL_SPELLING
            for word, uses in self.memory.written_at(places[-100:]).items():
                if not word.isupper() and worth < np.inf:
                    votes[word] += worth * uses
        best = max(votes, key=votes.__getitem__, default=self._typed.get(key, key))
        # Seen only at the start of a sentence, it is a name only if a large lexicon lacks it.
        opening = 0 < votes.get(best, 0) < 1e-3 and best.istitle() and best[:2] not in ("I", "I'")
        if opening and len(self._base.lexicon) < _SMALL_LEXICON:
            turkic = self.memory.is_turkic(key)
            return (best.replace("I", "ı") if turkic else best).replace("İ", "i").lower()
        return best

    def correction(self, number: int) -> int | None:
        """Return the word that was meant, if one of the user's own seems to be a misspelling.

        It must have been typed once, in lower case, and among words that are known, as those of
        another language are not.
        """
        first = self._lexicons[0][1]
        own = number - first
        if own >= 0 and number not in self._corrections:
            key = self.key(number)
            self._corrections[number] = None
            places = np.flatnonzero(self._history == own)
            if len(places) == 1 and own not in self.memory.added and self._spelling(key).islower():
                around = self._history[max(places[0] - 3, 0) : places[0] + 4].tolist()
                unknown = (n for n in around if self._shared[n] < 0)
                if {n for n in unknown if self.key(first + n).isalpha()} == {own}:
                    self._corrections[number] = self._base.correction(key, self._prediction)
        return self._corrections.get(number)
