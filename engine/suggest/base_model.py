"""The base model: next-word probabilities from the shared model and the starter."""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.document import window
from foreword.engine.suggest.lexicon import UNMARKED, Lexicon, Numbers
from foreword.engine.suggest.passwords import is_secret
from foreword.engine.suggest.starter import Starter
from foreword.engine.suggest.starters.language import NOT_A_WORD
from foreword.engine.suggest.user_text import UserText
from foreword.protocol.messages import UNKNOWN, Probs

if TYPE_CHECKING:
    from foreword.engine.core.forecast import Forecast
    from foreword.engine.core.learner import Learner

WINDOW = 1000, 4000
"""The fewest and the most characters that the shared model reads, where there are so many."""
YOUTH = 50_000
"""Once it has learnt so many tokens, a model's spellings count for as much as the starter's."""
_CASELESS_VOTE = 0.01
"""What a spelling counts for, if it is from a list of words without capitals."""
_SHORTEST_MISSPELT, _COMMON = 5, 2e-6
"""Most shorter words are a typo away from another, and a new word beats a rarer correction."""


class Source(NamedTuple):
    """Distributions by lexicon number, where 0 is all but words. The rest is for unknown words."""

    probs: Probs
    prior: Probs
    """The words' probabilities without context."""
    signals: dict[str, float]


@dataclass(frozen=True)
class BasePrediction:
    """What is kept of a prediction, to spell and correct words by."""

    prior: Probs
    """Each word's frequency in the starter or the shared model, whichever is higher."""
    by_id: Probs
    languages: Probs
    """The share of each of the starter's languages."""
    experts: dict[str, float]


class BaseModel:
    """The shared model and the starter over one lexicon, for all users."""

    def __init__(self, learner: "Learner | None", languages: Sequence[str]) -> None:
        self.lexicon, self._learner = Lexicon(), learner
        self._starter = Starter(languages, self.lexicon) if languages else None
        self.lexicon.add([NOT_A_WORD])
        self._keys = np.empty(0, np.intp)  # By the model's id.
        # The ids of a key are chained, from its newest to 0.
        self._newest, self._older = array("i"), array("i")
        self._counted, self._counts, self._prior = -1, np.zeros(0), np.zeros(0)
        self._priors_for: object = None
        self._near = lru_cache(1024)(self._one_typo_away)
        self.update()

    @property
    def tokens(self) -> int:
        """Return how many tokens the shared model has learnt."""
        return self._learner.totals.tokens if self._learner else 0

    def update(self) -> None:
        """Take in the words that the model has learnt since the last call."""
        if not self._learner:
            return
        engine = self._learner.engine
        if new := [each.strip(" ") for each in engine.vocabulary.words[len(self._keys) :]]:
            # Raw text that has been through another tool's vocabulary is full of "<unk>".
            keys = (
                words.key(each)
                if words.is_word(each) and not is_secret(each) and each != "unk"
                else NOT_A_WORD
                for each in new
            )
            self._keys = np.append(self._keys, numbers := self.lexicon.add(keys))
            self._newest.extend([0] * (len(self.lexicon) - len(self._newest)))
            for number in numbers.tolist():
                self._older.append(self._newest[number])
                self._newest[number] = len(self._older) - 1
        if new or self.tokens > 1.01 * self._counted:
            self._counted, self._counts = self.tokens, engine.word_counts()
            self._prior = self._by_key(self._counts / self._counts.sum())

    def _ids(self, key: str) -> Iterator[int]:
        number = self.lexicon.numbers.get(key)
        each = self._newest[number] if number and self._learner else 0
        while each:
            yield each
            each = self._older[each]

    def _by_key(self, probs: Probs) -> Probs:
        known = slice(UNKNOWN + 1, len(probs))
        return np.bincount(self._keys[known], probs[known], len(self.lexicon)).astype(np.float64)

    def context(self, before: str) -> list[str] | None:
        """Return the tokens to give the shared model as context, or None if there is no model."""
        if not self._learner:
            return None
        read = window(before, *WINDOW)
        tokens = self._learner.empty.context(read)
        variants = {each: self._known_variant(each) for each in {*tokens}}
        return ["\n", *map(variants.__getitem__, tokens)]

    def _known_variant(self, token: str) -> str:
        """Return the token, or if it is unknown, its commonest variant in case or apostrophe."""
        assert self._learner
        vocabulary = self._learner.engine.vocabulary
        ids = [] if token in vocabulary else [*self._ids(words.key(token))]
        return vocabulary.words[max(ids, key=self._counts.__getitem__)] if ids else token

    def prediction(
        self, forecast: "Forecast | None", text: UserText
    ) -> tuple[BasePrediction, dict[str, Source]]:
        """Predict the word after the user's text. Call `update` before numbering that."""
        sources, experts, by_id = {}, {}, np.zeros(0)
        languages = self._starter.shares(text) if self._starter else np.zeros(0)
        if self._priors_for != (stamp := (len(self.lexicon), self._counted, languages.tobytes())):
            listed = self._starter.frequencies(languages) if self._starter else np.zeros(0)
            self._priors_for, self._listed = stamp, self._padded(listed)
            self._highest = np.maximum(self._listed, self._padded(self._prior))
        if self._starter:
            probs = self._padded(self._starter.predict(languages, text))
            signals = {"starter has context": self._starter.share_with_context(languages)}
            sources["starter"] = Source(probs, self._listed, signals)
        if forecast and self._learner:
            by_id = forecast.probs
            signals = {"model size": math.log1p(min(self.tokens, 10**6)) / 4 - 2.5}
            sources["model"] = Source(self._by_key(by_id), self._prior, signals)
            names = self._learner.engine.settings.experts
            shares = zip(names, forecast.weights.tolist(), strict=True)
            experts = {name: weight for name, weight in shares if weight}
        return BasePrediction(self._highest, by_id, languages, experts), sources

    def _padded(self, probs: Probs) -> Probs:
        missing = len(self.lexicon) - len(probs)
        return np.append(probs, np.zeros(missing)) if missing else probs

    def _one_typo_away(self, key: str, size: int) -> Numbers:
        numbers, fits = self.lexicon.match(key)
        return numbers[(fits < UNMARKED) & (numbers < size)]

    def correction(self, key: str, prediction: BasePrediction) -> int | None:
        """Return the commonest word that differs by one typo, but not merely in its ending."""
        if len(key) < _SHORTEST_MISSPELT:
            return None
        near = self._near(key, len(prediction.prior))
        near = near[prediction.prior[near] > _COMMON]
        for number in near[np.argsort(-prediction.prior[near])].tolist():
            word = self.lexicon.keys[number]
            if abs(len(word) - len(key)) <= 1 and word[-1] == key[-1] and word.isalpha():
                return int(number)
        return None

    def spellings(
        self, key: str, prediction: BasePrediction, starts_sentence: bool
    ) -> dict[str, float]:
        """Return votes, about 1 in all, for the ways to write a word within a sentence."""
        votes = dict[str, float]()
        for each in self._ids(key):
            if self._learner and each < len(prediction.by_id):
                word = self._learner.engine.vocabulary.words[each].strip(" ")
                # Any word gets a capital at the start of a sentence, so there the context misleads.
                odds = self._counts[each] * (50 if word.islower() else 1)
                votes[word] = votes.get(word, 0) + (
                    odds if starts_sentence else prediction.by_id[each]
                )
        votes = {word: vote / sum(votes.values()) for word, vote in votes.items()}
        number = self.lexicon.numbers.get(key, 0)
        if listed := self._starter and self._starter.spelling(number, prediction.languages):
            word, language = listed
            vote = YOUTH / (YOUTH + self.tokens) if language.code == "en" else _CASELESS_VOTE
            votes[word] = np.inf if word.partition("'")[0] == "I" else votes.get(word, 0) + vote
        return votes
