"""The base model: next-word probabilities from the shared model and the starter word list."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.lexicon import UNMARKED, Lexicon
from foreword.engine.suggest.passwords import is_secret
from foreword.protocol.messages import UNKNOWN, Probs
from foreword.protocol.trees import Tree

if TYPE_CHECKING:
    from foreword.engine.core.mixer import Forecast
    from foreword.engine.core.streams import Learner

CONTEXT = 15
"""Tokens that the model reads. With the one to come they fill a tile of the CPU's kernels."""
YOUTH = 50_000
"""A model that has learnt so many tokens counts for as much as the starter."""
_STARTER_FLOOR = 0.02
_SHORTEST_MISSPELT, _COMMON = 5, 2e-6
"""Most shorter words are a typo away from another, and a new word beats a rarer correction."""
_NEVER_OFFERED = "\0"
"""The key of all the model's tokens that are never offered."""


@dataclass(frozen=True)
class BasePrediction:
    """The next word's distribution, before any user's profile is applied."""

    probs: Probs
    """Indexed by lexicon number. The remaining probability is for unknown words."""
    prior: Probs
    """The same without context."""
    by_id: Probs
    weights: dict[str, float]
    """The mixing weights of the shared model as a whole and of the starter."""
    experts: dict[str, float]


class BaseModel:
    """Mixes the shared model and the starter over one lexicon, for all users."""

    def __init__(self, learner: "Learner | None", starter: Tree | None) -> None:
        self.lexicon, self._learner = Lexicon(), learner
        self.lexicon.add([_NEVER_OFFERED])
        listed: list[str] = starter["words"] if starter else []
        self._starter_keys = self.lexicon.add(map(words.key, listed))
        self._starter_words = dict(zip(self._starter_keys.tolist(), listed, strict=True))
        self._starter_probs = (
            starter["counts"] / max(starter["counts"].sum(), 1) if starter else np.zeros(0)
        )
        self._keys = np.empty(0, np.intp)  # By the model's id.
        # The ids of a key are chained, from its newest to 0.
        self._newest, self._older = array("i"), array("i")
        self._counted, self._counts, self._prior = -1, np.zeros(0), np.zeros(0)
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
                else _NEVER_OFFERED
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
        tokens = self._learner.context(before[-16 * CONTEXT :])
        return [self._known_variant(each) for each in ["\n", *tokens][-CONTEXT:]]

    def _known_variant(self, token: str) -> str:
        """Return the token, or if it is unknown, its commonest variant in case or apostrophe."""
        assert self._learner
        vocabulary = self._learner.engine.vocabulary
        ids = [] if token in vocabulary else [*self._ids(words.key(token))]
        return vocabulary.words[max(ids, key=self._counts.__getitem__)] if ids else token

    def prediction(self, forecast: "Forecast | None") -> BasePrediction:
        self.update()
        share = 1.0 if forecast else 0.0
        if self._starter_words:
            share *= (1 - _STARTER_FLOOR) * self.tokens / (self.tokens + YOUTH)
        rest = 1 - share if self._starter_words else 0.0
        probs = prior = np.bincount(
            self._starter_keys, rest * self._starter_probs, len(self.lexicon)
        ).astype(np.float64)
        if not (forecast and self._learner):
            return BasePrediction(probs, prior, np.zeros(0), {"model": 0.0, "starter": rest}, {})
        probs, prior = probs + share * self._by_key(forecast.mixture), prior + share * self._prior
        experts = zip(self._learner.engine.settings.experts, forecast.weights.tolist(), strict=True)
        used = {name: weight for name, weight in experts if weight}
        weights = {"model": share, "starter": rest}
        return BasePrediction(probs, prior, forecast.mixture, weights, used)

    def correction(self, key: str, prediction: BasePrediction) -> int | None:
        """Return the commonest word that differs by one typo, but not merely in its ending."""
        if len(key) < _SHORTEST_MISSPELT:
            return None
        numbers, fits = self.lexicon.match(key)
        near = numbers[(fits < UNMARKED) & (numbers < len(prediction.prior))]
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
        if word := self._starter_words.get(self.lexicon.numbers.get(key, 0), ""):
            pronoun = word.partition("'")[0] == "I"
            votes[word] = np.inf if pronoun else votes.get(word, 0) + prediction.weights["starter"]
        return votes
