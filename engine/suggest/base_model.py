"""The base model: next-word probabilities from the shared model and the starter."""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggest import words
from foreword.engine.suggest.document import window
from foreword.engine.suggest.lexicon import Lexicon, Numbers
from foreword.engine.suggest.passwords import is_secret
from foreword.engine.suggest.starter import Starter
from foreword.engine.suggest.starters.conventions import Conventions, conventions
from foreword.engine.suggest.starters.language import Language
from foreword.engine.suggest.unknown_words import UnknownWords
from foreword.engine.suggest.user_text import UserText
from foreword.engine.suggest.words import NOT_A_WORD
from foreword.protocol.messages import UNKNOWN, Floats, Probs

if TYPE_CHECKING:
    from foreword.engine.core.forecast import Forecast
    from foreword.engine.core.learner import Learner

WINDOW = 1000, 4000
"""The fewest and the most characters that the shared model reads, where there are so many."""
YOUTH = 50_000
"""Once it has learnt so many tokens, a model's spellings count for as much as the starter's."""
_CASELESS_VOTE = 0.01
"""What a spelling counts for, if it is from a list of words without capitals."""
_LARGE = 5000  # Words. That a smaller lexicon lacks a word is no sign of a name or a misspelling.
_IN_USE = 0.1  # The least share of a language whose conventions hold.
_CONTEXT = 16  # The latest pieces of text that a starter reads.


class Source(NamedTuple):
    """Distributions by lexicon number, where 0 is all but words. The rest is for unknown words."""

    probs: Floats
    prior: Floats
    """The words' probabilities without context."""
    signals: dict[str, float]


@dataclass(frozen=True)
class BasePrediction:
    """What is kept of a prediction, to spell and correct words by."""

    prior: Floats
    """Each word's frequency in the starter or the shared model, whichever is higher."""
    by_id: Probs
    listed: Floats
    """The starter's own prediction."""
    languages: Probs
    """The share of each of the starter's languages."""
    last_keys: list[str]
    experts: dict[str, float]


class BaseModel:
    """The shared model and the starter over one lexicon, for all users."""

    def __init__(self, learner: "Learner | None", languages: Sequence[str]) -> None:
        self.lexicon, self._learner = Lexicon(), learner
        self.starter = Starter(languages, self.lexicon) if languages else None
        self.lexicon.add([NOT_A_WORD])
        self._keys = np.empty(0, np.intp)  # By the model's id.
        # The ids of a key are chained, from its newest to 0.
        self._newest, self._older = array("i"), array("i")
        self._counted, self._counts, self._prior = -1, np.zeros(0), np.zeros(0, np.float32)
        self._priors_for: object = None
        self._unknown_words: tuple[int, UnknownWords] | None = None
        self.update()

    @property
    def tokens(self) -> int:
        """Return how many tokens the shared model has learnt."""
        return self._learner.totals.tokens if self._learner else 0

    @property
    def is_large(self) -> bool:
        return len(self.lexicon) >= _LARGE

    @property
    def unknown_words(self) -> UnknownWords:
        """Return a model of spelling, which is counted anew when the lexicon has grown by much."""
        spare = max(len(self.lexicon).bit_length() - 4, 0)
        size = len(self.lexicon) >> spare << spare
        if not self._unknown_words or self._unknown_words[0] != size:
            self._unknown_words = size, UnknownWords(self.lexicon.keys[1:size])
        return self._unknown_words[1]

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

    def _by_key(self, probs: Probs) -> Floats:
        known = slice(UNKNOWN + 1, len(probs))
        return np.bincount(self._keys[known], probs[known], len(self.lexicon)).astype(np.float32)

    def context(self, before: str) -> list[str] | None:
        """Return the tokens to give the shared model as context, or None if there is no model."""
        if not self._learner:
            return None
        read = window(before, *WINDOW)
        tokens = self._learner.empty.context(read)
        vocabulary, variants = self._learner.engine.vocabulary, {}
        # An unknown token becomes its commonest variant in case or apostrophe.
        for token in {*tokens}:
            if token not in vocabulary and (ids := [*self._ids(words.key(token))]):
                variants[token] = vocabulary.words[max(ids, key=self._counts.__getitem__)]
        return ["\n", *map(variants.get, tokens, tokens)]

    def prediction(
        self, forecast: "Forecast | None", text: UserText
    ) -> tuple[BasePrediction, dict[str, Source]]:
        """Predict the word after the user's text. Call `update` before numbering that."""
        sources, experts, by_id, probs = {}, {}, np.zeros(0), np.zeros(0, np.float32)
        languages, last = np.zeros(0), text.last_keys(_CONTEXT)
        if self.starter:
            languages = self.starter.shares(text)
        if self._priors_for != (stamp := (len(self.lexicon), self._counted, languages.tobytes())):
            listed = self.starter.frequencies(languages) if self.starter else probs
            self._priors_for, self._listed = stamp, self._padded(listed)
            self._highest = np.maximum(self._listed, self._padded(self._prior))
        if self.starter:
            probs = self._padded(self.starter.predict(languages, last))
            signals = {"starter has context": self.starter.share_with_context(languages)}
            sources["starter"] = Source(probs, self._listed, signals)
        if forecast and self._learner:
            by_id = forecast.probs
            signals = {"model size": math.log1p(min(self.tokens, 10**6)) / 4 - 2.5}
            sources["model"] = Source(self._by_key(by_id), self._prior, signals)
            names = self._learner.engine.settings.experts
            shares = zip(names, forecast.weights.tolist(), strict=True)
            experts = {name: weight for name, weight in shares if weight}
        return BasePrediction(self._highest, by_id, probs, languages, last, experts), sources

    def _padded(self, probs: Floats) -> Floats:
        missing = len(self.lexicon) - len(probs)
        return np.append(probs, np.zeros(missing, np.float32)) if missing else probs

    def following(self, prediction: BasePrediction, *keys: str) -> Floats:
        """Return roughly, without asking the shared model, the distribution after more words."""
        if not self.starter:
            return prediction.prior
        return self.starter.predict(prediction.languages, [*prediction.last_keys, *keys])

    def capitalised(self, numbers: Numbers) -> NDArray[np.bool_]:
        """Return which of some words the starter writes with a capital."""
        listed = self.starter.capitalised if self.starter else np.zeros(1, np.bool_)
        return listed.take(numbers, mode="clip") & (numbers < len(listed))

    def language(self, prediction: BasePrediction) -> tuple[int, Language] | None:
        """Return the starter's likeliest language, after its place among them."""
        if not self.starter:
            return None
        return (row := int(prediction.languages.argmax())), self.starter.languages[row]

    def conventions(self, prediction: BasePrediction) -> list[Conventions]:
        """Return those of the languages that the user may be writing, the likeliest first."""
        rows = np.argsort(-prediction.languages)[: np.count_nonzero(prediction.languages > _IN_USE)]
        return [conventions(self.starter.languages[row].code) for row in rows if self.starter]

    def spellings(
        self, key: str, prediction: BasePrediction, starts_sentence: bool
    ) -> dict[str, float]:
        """Return votes, about 1 in all, for the ways to write a word within a sentence."""
        votes, grown = dict[str, float](), self.tokens / (YOUTH + self.tokens)
        for each in self._ids(key):
            if self._learner and each < len(prediction.by_id):
                word = self._learner.engine.vocabulary.words[each].strip(" ")
                # Any word gets a capital at the start of a sentence, so there the context misleads.
                odds = self._counts[each] * (50 if word.islower() else 1)
                votes[word] = votes.get(word, 0) + (
                    odds if starts_sentence else prediction.by_id[each]
                )
        last, total = "".join(prediction.last_keys[-1:]), sum(votes.values())
        listed = self.starter.spelling(key, last, prediction.languages) if self.starter else None
        if not listed:
            return {word: vote / total for word, vote in votes.items()}
        word, language = listed
        if language.code == "en" and word.partition("'")[0] == "I":  # Even if a corpus has "i".
            return {word: 1}
        vote = 1.0 if language.has_capitals or not word.islower() else _CASELESS_VOTE
        if word.islower() and word not in votes:
            # The model may know the word only from the start of sentences, and then it is far less
            # likely here than the starter finds it.
            expected = float(prediction.listed[self.lexicon.numbers[key]])
            grown *= 0 if starts_sentence else total / (total + expected)
        votes = {each: grown * own / total for each, own in votes.items()}
        return votes | {word: votes.get(word, 0) + vote * (1 - grown)}
